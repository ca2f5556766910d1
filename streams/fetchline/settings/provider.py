"""A [providers.NAME] section."""

from typing import Any

from fetchline.settings.section import Count, PositiveCount, Rate, Section


class ProviderSettings(Section, frozen=True):
    kind: str = "generic"
    base_url: str | None = None
    api_key_env: str | None = None
    options: dict[str, Any] = {}
    """The description declares these, and checks them."""

    submits_per_min: Rate | None = None
    polls_per_min: Rate | None = None
    reads_per_min: Rate | None = None
    max_jobs: Count | None = None
    """For these four, None is the description's value and 0 is no limit."""

    resubmit_unknown: bool = False
    adaptive_polling: bool = False
    max_reply_bytes: PositiveCount = 33_554_432
