"""A provider account's circuit breaker.

It shares its cool-off rule with a domain's breaker (`domains/breaker.py`). The rest must differ:

- An account is used by all of a worker's partitions, and no partition owns it. Its breaker therefore lives
  in the worker's memory, while a domain's is part of a row and commits with the jobs that it counts.
- For the same reason its probe is a time slot and not a named job. That job's partition could move to
  another worker, and the probe would then never be given back.
- A domain's breaker counts failed jobs. This one opens at the first refusal of the key or the balance, or
  after many failed calls, and it also holds calls back until a first reply has shown that the key works.
"""

import math

from fetchline.core.calls import CallKind, Failed
from fetchline.core.domains.breaker import MAX_COOLOFF_S, doubled_cooloff_s
from fetchline.messages.reasons import ACCOUNT_REFUSALS, Code

# Until a first reply shows that the key works, calls go out this far apart, so a bad key ends one job.
FIRST_REPLY_WAIT_S = 1
# An alert from before a restart or a new key ends after this long, if no job tries the account.
UNTRIED_ALERT_S = 10
OUTAGE_FAILURES = 20
OUTAGE_COOLOFF_S = 5
OUTAGE_MAX_COOLOFF_S = 60


class AccountBreaker:
    """Stops one worker's calls to a provider that refuses the account or keeps failing."""

    def __init__(self, first_cooloff_s: float) -> None:
        self.open_for: Code | None = None
        """The code of the failure that opened the breaker. None while it is closed."""
        self.detail = ""
        self.failures = 0
        """How many calls in a row have failed in a way that suggests an outage."""
        self.next_try_at = 0.0
        self.allows_polls = False
        """It is open only for an empty balance, so the jobs that were paid for can still be collected."""
        self._first_cooloff_s = first_cooloff_s
        self._cooloff_s = 0.0
        self._opened_at = 0.0
        self._last_open_period = (0.0, 0.0)
        self._has_succeeded = False
        self._last_resume = ""
        self._idle_since: float | None = None

    @property
    def is_healthy(self) -> bool:
        """Whether a call has succeeded, and the breaker is closed."""
        return self._has_succeeded and not self.open_for

    def open_s(self, since: float, now: float) -> float:
        """How much of the time from `since` to `now` fell in the breaker's last open period."""
        opened_at, closed_at = self._last_open_period
        return max(0.0, min(now, closed_at) - max(since, opened_at))

    def set_first_cooloff(self, cooloff_s: float) -> None:
        """Takes a new `breaker_cooloff_s`, also for the wait after a refusal that is under way."""
        if self.open_for in ACCOUNT_REFUSALS and cooloff_s != self._first_cooloff_s:
            self.next_try_at = self.next_try_at and self.next_try_at - self._cooloff_s + cooloff_s
            self._cooloff_s = cooloff_s
        self._first_cooloff_s = cooloff_s

    def resume(self, command: str) -> None:
        """Lets one probe go now, however many partitions read the command, and however often."""
        if command != self._last_resume:
            self._last_resume, self.next_try_at = command, 0

    def reset(self, now: float) -> None:
        """Forgets a refusal, because the key has changed. The next call tries the new key, as at a start."""
        if self.open_for:
            self._close(now)
            self.failures, self._has_succeeded, self._idle_since = 0, False, None

    def why_alert_ends(self, now: float, *, has_jobs: bool) -> str | None:
        """Why the account's alert should be cleared, or None if it stands. Ask at each step while it fires.

        A worker that has no job for the account would never see a call work, although other workers may.
        """
        if self.is_healthy:
            return "the account works again"
        if self.open_for or self.failures or has_jobs or self._idle_since is None:
            self._idle_since = now
        if now < self._idle_since + UNTRIED_ALERT_S:
            return None
        return "the worker has restarted or has a new key, and no job to try it with; a refusal alerts again"

    def record_probe(self, start_at: float) -> None:
        """Blocks other calls while a probe runs. If its result is lost, another goes after the same wait."""
        if not self.is_healthy:
            self.next_try_at = start_at + (self._cooloff_s if self.open_for else FIRST_REPLY_WAIT_S)

    def record_success(self, kind: CallKind, leased_at: float, now: float) -> None:
        """Closes the breaker, if the call began after it opened and was of a kind that it blocks."""
        self.failures, self._has_succeeded = 0, True
        if not self.open_for:
            self.next_try_at = 0
        elif leased_at > self._opened_at and not (kind is CallKind.POLL and self.allows_polls):
            self._close(now)

    def record_failure(self, kind: CallKind, failure: Failed, leased_at: float, now: float) -> None:
        """Counts a failure. A 429 does not count, because the account's rate limiter handles it."""
        if not self.open_for:
            self.next_try_at = 0
        if failure.code in ACCOUNT_REFUSALS:
            self.allows_polls = failure.code is Code.CREDITS and kind is CallKind.SUBMIT
            self._open(failure, self._first_cooloff_s, MAX_COOLOFF_S, leased_at, now)
        elif failure.code is not Code.PROVIDER_RATE_LIMITED:
            self.failures += 1
            if self.failures >= OUTAGE_FAILURES:
                first_s = min(OUTAGE_COOLOFF_S, self._first_cooloff_s)
                self._open(failure, first_s, OUTAGE_MAX_COOLOFF_S, leased_at, now)

    def _close(self, now: float) -> None:
        self.open_for, self.next_try_at, self.allows_polls = None, 0, False
        self._last_open_period = (self._last_open_period[0], now)

    def _open(self, failure: Failed, first_s: float, cap_s: float, leased_at: float, now: float) -> None:
        if not self.open_for:
            self._last_open_period, self._cooloff_s = (now, math.inf), first_s
        elif leased_at > self._opened_at:
            self._cooloff_s = doubled_cooloff_s(self._cooloff_s, first_s, cap_s)
        else:  # the call began before the breaker opened, so it was not a probe
            return
        self._opened_at, self.next_try_at = now, now + self._cooloff_s
        if not self.open_for or (failure.code in ACCOUNT_REFUSALS and self.open_for not in ACCOUNT_REFUSALS):
            self.open_for, self.detail = failure.code, failure.detail
