"""A domain's circuit breaker. `providers/account_breaker.py` says why an account needs a different one."""

from msgspec import Struct

from fetchline.core.jobs.backoff import longest_backoff_s
from fetchline.messages.events import BreakerState
from fetchline.messages.reasons import Code
from fetchline.settings import Policy

MAX_COOLOFF_S = 3600


def doubled_cooloff_s(cooloff_s: float, shortest_s: float, cap_s: float) -> float:
    """The cool-off after a failed probe. The cap does not cut it below `shortest_s`."""
    return max(shortest_s, min(cooloff_s * 2, cap_s))


class Breaker(Struct, omit_defaults=True, gc=False):
    """Opens after several jobs in a row have failed, and closes when a single probe gets its page."""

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
    """No probe goes until an operator resumes the domain."""
    resumed_by: str | None = None
    resumed_at: float = 0
    note: str | None = None
    published: bool = False
    """The breakers topic has a record for the domain."""

    def blocks(self, render: bool) -> bool:
        """Whether it blocks a job. If it opened because pages needed JavaScript, `render` jobs still run."""
        return self.state != "closed" and not (render and self.code is Code.JS_SHELL)

    @property
    def next_probe_at(self) -> float | None:
        """When the next probe may start. None while one is running, or while a review is needed."""
        return None if self.needs_review or self.probe else self.probe_at

    def count_failure(self, code: Code, detail: str, policy: Policy, now: float) -> None:
        """Counts a failure. It opens at the policy's limit, and after a failed probe for twice as long."""
        self.failures += 1
        self.code, self.detail = code, detail
        if self.state == "half_open":
            self.cooloff_s = doubled_cooloff_s(self.cooloff_s, self.cooloff_s, MAX_COOLOFF_S)
        elif self.failures >= policy.breaker_failures:
            self.opened_at, self.cooloff_s = now, policy.breaker_cooloff_s
            self.resumed_by, self.resumed_at, self.note = None, 0, None
        else:
            return
        self.state, self.probe, self.probe_at = "open", None, now + self.cooloff_s
        self.needs_review = code in policy.reviewed_codes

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
