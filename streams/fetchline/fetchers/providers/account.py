"""A [providers.NAME] section, laid over its description and ready to be called."""

from collections.abc import Callable
from typing import Any, NamedTuple

import ada_url

from fetchline.core.calls import ProviderTraits
from fetchline.core.providers import completion_times
from fetchline.errors import UsageError
from fetchline.fetchers.providers import catalog
from fetchline.fetchers.providers.credentials import Credentials
from fetchline.fetchers.providers.description import Description, Phase
from fetchline.fetchers.providers.http import ProviderClient
from fetchline.fetchers.providers.reads import ReadBudget, ReadMemory
from fetchline.messages.urls import origin_of, parse_url
from fetchline.settings.model import Settings
from fetchline.settings.provider import ProviderSettings


class Step(NamedTuple):
    """One HTTP call, with its secrets masked."""

    phase: Phase
    method: str
    url: str
    sent: str
    status: int | None
    received: str
    took_s: float


class Account:
    def __init__(self, name: str, settings: Settings, on_step: Callable[[Step], None] | None) -> None:
        own, section = settings.providers[name], f"providers.{name}"
        self.name = name
        self.settings = settings
        self.on_step = on_step
        self.description, self.options, adapter = catalog.load(own.kind, section, own.options)
        self.origin, self.base_path = _split_base(own.base_url or self.description.base_url, section)
        self.credentials = Credentials(self.description.auth, own.api_key_env, f"{section}.api_key_env")
        self.adapter = adapter(self.credentials.key, self.options) if adapter else None
        self.traits = traits_of(self.description, own)
        self.max_reply_bytes = own.max_reply_bytes
        self.read_budget = ReadBudget(_limit("reads_per_min", self.description, own))
        self.read_memory = ReadMemory()
        self.client = ProviderClient(self.origin, settings.network)


def traits_of(description: Description, own: ProviderSettings) -> ProviderTraits:
    timing, site = description.timing, description.site
    return ProviderTraits(
        replays_keys=bool(description.idempotency and description.idempotency.replays),
        resubmit_unknown=own.resubmit_unknown,
        can_cancel=bool(description.cancel or (site and site.cancel)),
        submits_per_min=_limit("submits_per_min", description, own),
        polls_per_min=_limit("polls_per_min", description, own),
        max_jobs=_limit("max_jobs", description, own),
        first_poll_s=timing.first_poll_s,
        poll_cap_s=timing.poll_cap_s,
        max_polls=max(timing.max_polls or 0, completion_times.MAX_POLLS)
        if own.adaptive_polling
        else timing.max_polls,
        max_elapsed_s=timing.max_elapsed_s,
        adaptive_polling=own.adaptive_polling,
    )


def _limit(key: str, description: Description, own: ProviderSettings) -> Any:
    value = getattr(own, key)
    return getattr(description.limits, key) if value is None else value


def _split_base(base_url: str | None, section: str) -> tuple[str, str]:
    key = f"`{section}.base_url`"
    if base_url is None:
        raise UsageError(f"{key} is required for this kind of provider")
    try:
        href = parse_url(base_url).href
    except ValueError as error:
        raise UsageError(f"{key} is not usable: {error}") from None
    url = ada_url.URL(href)
    if url.username or url.password or url.search or url.hash:
        raise UsageError(f"{key} takes no credentials, query or fragment; the key goes in `api_key_env`")
    return origin_of(href), url.pathname.rstrip("/")
