"""A [providers.NAME] section."""

from fetchline.settings.section import Count, Rate, Section


class ProviderSettings(Section, frozen=True):
    kind: str = "generic"
    base_url: str | None = None
    api_key_env: str | None = None
    submits_per_min: Rate | None = None
    polls_per_min: Rate | None = None
    max_jobs: Count | None = None
    resubmit_unknown: bool = False
    adaptive_polling: bool = False
