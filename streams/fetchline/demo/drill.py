"""The failure drill: its jobs, its settings, and how each job must end."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from fetchline.demo import sites
from fetchline.demo.providers import GenericMock
from fetchline.demo.sites import DemoSites
from fetchline.messages.events import Event
from fetchline.messages.outcome import Outcome
from fetchline.messages.reasons import Code

KEY_VARIABLE = "FETCHLINE_DEMO_KEY"

_COOLOFF_S = 4
_POLLS = 3
_PROVIDER_URL = "https://app.test/report"


class DrillJob(NamedTuple):
    """One request of the drill, with the `state` and reason `code` that its outcome must have."""

    id: str
    situation: str
    url: str
    state: str
    code: Code | None = None
    provider: str | None = None

    def ended_as_expected(self, outcome: Outcome) -> bool:
        return (outcome.state, outcome.reason and outcome.reason.code) == (self.state, self.code)


class Drill:
    """Defines the drill's jobs and settings, and checks the results afterwards."""

    def __init__(self, demo_sites: DemoSites, provider: GenericMock) -> None:
        self._sites = demo_sites
        self._provider = provider
        provider.script(_PROVIDER_URL, pending_polls=_POLLS - 1)
        down, failing = [demo_sites.url(sites.DOWN, f"item/{n}") for n in range(1, 6)], sites.OUTAGE_REQUESTS
        self.jobs = [
            DrillJob("good", "a good page", demo_sites.url(sites.NEWS, "story"), "accepted"),
            DrillJob(
                "slow", "never answers", demo_sites.url(sites.SLOW, "story"), "failed_terminal", Code.TIMEOUT
            ),
            DrillJob(
                "consent",
                "200, a consent wall",
                demo_sites.url(sites.WALLED, "story"),
                "rejected",
                Code.CONSENT,
            ),
            DrillJob("busy", "429, then 200", demo_sites.url(sites.BUSY, "story"), "accepted"),
            DrillJob("polled", "a provider's job", _PROVIDER_URL, "accepted", provider="mock"),
            *(
                DrillJob(f"down-{n}", "503, an outage", url, "failed_terminal", Code.SERVER_ERROR)
                if n <= failing
                else DrillJob(f"down-{n}", "behind the breaker", url, "accepted")
                for n, url in enumerate(down, 1)
            ),
        ]

    def settings_tables(self) -> dict[str, Any]:
        """The drill's settings. They shorten waits that take minutes in production to seconds."""
        return {
            "network": {"allow_private": ["127.0.0.1/32"], "hosts": self._sites.hosts},
            "defaults": {"first_poll_s": 1, "breaker_cooloff_s": _COOLOFF_S},
            "sources": {
                "slow": {"domains": [sites.SLOW], "read_timeout_s": 2, "max_attempts": 2},
                "down": {"domains": [sites.DOWN], "max_attempts": 1, "max_in_flight": 1},
                "docs": {"domains": [sites.DOCS], "rate_per_s": 10},
            },
            "providers": {"mock": {"base_url": self._provider.base_url, "api_key_env": KEY_VARIABLE}},
        }

    def faults(self, outcomes: Sequence[Outcome], events: Sequence[Event]) -> Iterator[str]:
        """Yields a sentence for each check that fails, on the topics or on what the servers saw."""
        counts = Counter(outcome.id for outcome in outcomes)
        for job in self.jobs:
            if counts[job.id] != 1:
                yield f"{job.id} has {counts[job.id]} outcomes, not one"
            elif not all(job.ended_as_expected(outcome) for outcome in outcomes if outcome.id == job.id):
                yield f"{job.id} should have ended as {job.state} {job.code or ''}".strip()
        if len(outcomes) != len(self.jobs):
            yield f"{len(self.jobs)} requests were sent, and {len(outcomes)} outcomes written"
        if _gap_before(self._sites.request_times[sites.BUSY], 1) < sites.RETRY_AFTER_S:
            yield f"{sites.BUSY} was not left alone for its Retry-After"
        if _gap_before(self._sites.request_times[sites.DOWN], sites.OUTAGE_REQUESTS) < _COOLOFF_S:
            yield f"{sites.DOWN} was not left alone while its breaker was open"
        breaker = [event.type for event in events if event.type.startswith("breaker_")]
        if breaker != ["breaker_opened", "breaker_probing", "breaker_closed"]:
            yield f"the breaker should have opened, probed and closed; its events were {breaker}"
        calls = [call.phase for call in self._provider.calls]
        if calls != ["submit"] + ["poll"] * _POLLS:
            yield f"the provider should have seen one submit and {_POLLS} polls; it saw {calls}"


def _gap_before(times: list[float], index: int) -> float:
    """The seconds between request `index` and the one before it, or 0 if there was no such request."""
    return times[index] - times[index - 1] if index < len(times) else 0
