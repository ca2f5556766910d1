"""Which requests the providers of the settings can take, and their limits. It needs none of their keys."""

from collections.abc import Sequence
from typing import Any

from fetchline.core.calls import ProviderTraits
from fetchline.core.providers import completion_times
from fetchline.errors import UsageError
from fetchline.fetchers.providers import catalog, submits
from fetchline.fetchers.providers.description import Description
from fetchline.messages.request import DIRECT, Format, Request
from fetchline.pages import find_rules_error
from fetchline.settings.model import Settings
from fetchline.settings.provider import ProviderSettings


class Capabilities:
    """The loaded descriptions. Workers and commands check requests with it, and so they cannot disagree.

    Raises UsageError if a description, its options or a policy's `render_with` cannot be used.
    """

    def __init__(self, settings: Settings) -> None:
        files = settings.description_files
        self.loaded = {
            name: catalog.load(account.kind, f"providers.{name}", account.options, files.get(account.kind))
            for name, account in settings.providers.items()
        }
        self.traits = {
            name: build_traits(self.loaded[name].description, account)
            for name, account in settings.providers.items()
        }
        for key, policy in settings.policies.items():
            renderer = self.loaded.get(policy.render_with)
            if renderer and not renderer.description.takes.render:
                raise UsageError(
                    f"settings: `{key}.render_with` is {policy.render_with}, which has no `render`"
                )

    def refusal(self, provider: str, request: Request, formats: Sequence[Format]) -> str | None:
        """Says why the provider, or a direct fetch, cannot serve the request. Returns None if it can."""
        if (fault := find_rules_error(request.expect, request.extract)) or provider == DIRECT:
            return fault
        description, options, _ = self.loaded[provider]
        cause = submits.refusal(description, options, request, formats)
        return cause and f"the provider {provider} {cause}"


def build_traits(description: Description, configured: ProviderSettings) -> ProviderTraits:
    """Returns what the core needs to know about a provider to schedule its calls."""
    timing, site = description.timing, description.site
    max_polls: int | None = timing.max_polls
    if configured.adaptive_polling:
        max_polls = max(max_polls or 0, completion_times.MAX_POLLS)
    return ProviderTraits(
        replays_keys=bool(description.idempotency and description.idempotency.replays),
        resubmit_unknown=configured.resubmit_unknown,
        has_side_effects=description.side_effects,
        has_site_jobs=site is not None,
        reports_cost=description.job.cost is not None,
        can_cancel=bool(description.cancel or (site and site.cancel)),
        submits_per_min=effective_limit("submits_per_min", description, configured),
        polls_per_min=effective_limit("polls_per_min", description, configured),
        max_jobs=effective_limit("max_jobs", description, configured),
        max_429s_per_min=description.limits.max_429s_per_min,
        first_poll_s=timing.first_poll_s,
        poll_cap_s=timing.poll_cap_s,
        max_polls=max_polls,
        max_elapsed_s=timing.max_elapsed_s,
        adaptive_polling=configured.adaptive_polling,
    )


def effective_limit(key: str, description: Description, configured: ProviderSettings) -> Any:
    """Returns the limit from the settings, or else the description's default."""
    value = getattr(configured, key)
    return getattr(description.limits, key) if value is None else value
