"""The [store] section."""

from fetchline.settings.section import Count, Section


class StoreSettings(Section, frozen=True):
    url: str = ".fetchline/pages"
    inline_max_bytes: Count = 524_288
