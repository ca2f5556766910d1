"""A domain's circuit breaker."""

from msgspec import Struct

from fetchline.core.jobs.backoff import longest_backoff_s
from fetchline.messages.events import BreakerState
from fetchline.messages.reasons import Code
from fetchline.settings import Policy

MAX_COOLOFF_S = 3600


class Breaker(Struct, omit_defaults=True, gc=False):
    state: BreakerState = "closed"
    failures: int = 0
    code: Code | None = None
    detail: str | None = None
    opened_at: float = 0
    """When it last left `closed`. A failed probe does not move it."""
    cooloff_s: float = 0
    probe_at: float = 0
    probe: str | None = None
    """The job that holds the probe slot."""
    needs_review: bool = False
    resumed_by: str | None = None
    resumed_at: float = 0
    note: str | None = None
    published: bool = False

    def stops(self, render: bool) -> bool:
        """An empty shell is what a browser cures, so jobs that ask for one still go."""
        return self.state != "closed" and not (render and self.code is Code.JS_SHELL)

    @property
    def next_probe_at(self) -> float | None:
        return None if self.needs_review or self.probe else self.probe_at

    def count(self, code: Code, detail: str, policy: Policy, now: float) -> None:
        """A job's first failure while closed."""
        self.failures += 1
        self.code, self.detail = code, detail
        if self.failures >= policy.breaker_failures:
            self.opened_at = now
            self.resumed_by, self.resumed_at, self.note = None, 0, None
            self._open(policy.breaker_cooloff_s, policy, now)

    def fail_probe(self, code: Code, detail: str, policy: Policy, now: float) -> None:
        self.failures += 1
        self.code, self.detail = code, detail
        self._open(max(self.cooloff_s, min(self.cooloff_s * 2, MAX_COOLOFF_S)), policy, now)

    def await_elsewhere(self, policy: Policy, now: float) -> None:
        """The probe was redirected to another domain, where it may be held up, so its slot is not kept."""
        self.probe_at = now + min(self.cooloff_s, policy.attempt_timeout_s)

    def close(self) -> None:
        self.state, self.failures, self.probe, self.needs_review = "closed", 0, None, False

    def resume(self, by: str | None, note: str | None, now: float) -> None:
        """Lets a probe go at once. Only the probe can close the breaker."""
        self.needs_review, self.probe_at = False, now
        self.resumed_by, self.resumed_at, self.note = by, now, note

    def apply_policy(self, policy: Policy, now: float) -> None:
        """Gives a breaker that is not closed the cool-off and the review that the policy now asks for."""
        shortest_s, failed_probes = policy.breaker_cooloff_s, self.failures - policy.breaker_failures
        longest_s = longest_backoff_s(shortest_s, MAX_COOLOFF_S, failed_probes)
        cooloff_s = max(shortest_s, min(self.cooloff_s, longest_s))
        resumed = self.probe_at == self.resumed_at
        if self.state == "open" and not resumed:
            self.probe_at += cooloff_s - self.cooloff_s
            self.needs_review = self.code in policy.reviewed_codes
        elif not resumed:
            self.probe_at = min(self.probe_at, now + cooloff_s)
        self.cooloff_s = cooloff_s

    def _open(self, cooloff_s: float, policy: Policy, now: float) -> None:
        self.state, self.probe = "open", None
        self.cooloff_s, self.probe_at = cooloff_s, now + cooloff_s
        self.needs_review = self.code in policy.reviewed_codes
