"""A [providers.NAME] section."""

from typing import Any

from fetchline.settings.section import Count, PositiveCount, Rate, Section


class ProviderSettings(Section, frozen=True):
    """One account at a provider. `kind` names the description of the provider's API."""

    kind: str = "generic"
    base_url: str | None = None
    api_key_env: str | None = None
    options: dict[str, Any] = {}
    """Options of this kind of provider. Its description declares and validates them."""

    # For these four limits, None means the value in the provider's description, and 0 means no limit.
    submits_per_min: Rate | None = None
    polls_per_min: Rate | None = None
    reads_per_min: Rate | None = None
    max_jobs: Count | None = None

    resubmit_unknown: bool = False
    adaptive_polling: bool = False
    max_reply_bytes: PositiveCount = 33_554_432
