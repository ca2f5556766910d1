"""The [alerts] section."""

from fetchline.settings.section import Section


class AlertSettings(Section, frozen=True):
    webhook_url: str | None = None
    webhook_url_env: str | None = None
