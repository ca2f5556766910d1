"""A provider account, as one worker sees it: its share of the limits, and its breaker."""

import math
from collections.abc import Collection

from fetchline.core.adaptive import CompletionTimes
from fetchline.core.breaker import MAX_COOLOFF_S
from fetchline.core.calls import CallKind, Failed, ProviderTraits
from fetchline.core.pace import LOOKAHEAD_S, Pace
from fetchline.messages.events import Event
from fetchline.messages.reasons import ACCOUNT_REFUSALS, Code
from fetchline.messages.times import format_time

# Partitions do not wake each other, so one that waits on another looks again this soon.
RECHECK_S = 0.05
# Until a first reply shows that the key works, calls go out this far apart, so a bad key ends one job.
FIRST_REPLY_WAIT_S = 1
OUTAGE_FAILURES = 20
OUTAGE_COOLOFF_S = 5
OUTAGE_MAX_COOLOFF_S = 60
_STALE_CLAIM_S = 1


class _Turnstile:
    """A rate that partitions share. When it is scarce, the lowest rank goes first."""

    def __init__(self, per_min: float) -> None:
        self.full_rate = per_min / 60
        self.rate = self.full_rate
        self.pace = Pace()
        self.claims: dict[int, tuple[float, float]] = {}

    def opens_at(self, partition: int, rank: float, now: float) -> float:
        opens_at = self.pace.opens_at - LOOKAHEAD_S
        self.claims[partition] = (rank, max(opens_at, now) + _STALE_CLAIM_S)
        if opens_at > now:
            return opens_at
        return now + RECHECK_S if self.pace.rate(self.rate, now) and self.outranked(rank, now) else now

    def outranked(self, rank: float, now: float) -> bool:
        # Claims within the lookahead are as good as equal, which lets a high rate start several at once.
        return any(other < rank - LOOKAHEAD_S and until > now for other, until in self.claims.values())


class Account:
    def __init__(self, name: str, traits: ProviderTraits, cooloff_s: float) -> None:
        self.name = name
        self.traits = traits
        self.completion_times = CompletionTimes()
        self.jobs: dict[int, int] = {}
        """Jobs at the provider, by partition."""
        self.unannounced: list[Event] = []
        self.open_for: Code | None = None
        self._first_cooloff_s = cooloff_s
        self._cooloff_s = 0.0
        self._opened_at = 0.0
        self._last_open = (0.0, 0.0)
        self._polls_go_on = False
        self._next_try_at = 0.0
        self._proven = False
        self._failures = 0
        self._job_shares: dict[int, int] = {}
        self._served_at: dict[int, float] = {}
        self._turnstiles = {
            CallKind.SUBMIT: _Turnstile(traits.submits_per_min),
            CallKind.POLL: _Turnstile(traits.polls_per_min),
        }

    def share(self, owned: Collection[int], partitions: int) -> None:
        """Takes the part of each limit that goes with these partitions."""
        for turnstile in self._turnstiles.values():
            turnstile.rate = turnstile.full_rate * max(len(owned), 1) / partitions
        each, extra = divmod(self.traits.max_jobs, partitions)
        self._job_shares = {partition: each + (partition < extra) for partition in owned}
        self.jobs = {partition: count for partition, count in self.jobs.items() if partition in owned}

    def submit_opens_at(self, partition: int, now: float) -> float:
        turnstile = self._turnstiles[CallKind.SUBMIT]
        rank = self._served_at.get(partition, 0)
        opens_at = turnstile.opens_at(partition, rank, now)
        if self.traits.max_jobs:
            # A partition that is still being taken over may have its whole share in use.
            used = sum(self.jobs.get(owned, share) for owned, share in self._job_shares.items())
            free = max(1, sum(self._job_shares.values())) - used
            if free <= 0 or (free < len(turnstile.claims) and turnstile.outranked(rank, now)):
                opens_at = max(opens_at, now + RECHECK_S)
        return self._behind_breaker(opens_at, now)

    def poll_opens_at(self, partition: int, due_at: float, now: float) -> float:
        opens_at = self._turnstiles[CallKind.POLL].opens_at(partition, due_at, now)
        return opens_at if self._polls_go_on else self._behind_breaker(opens_at, now)

    def open_s(self, since: float, now: float) -> float:
        """How much of this time the breaker was open, the last time that it was."""
        opened_at, closed_at = self._last_open
        return max(0.0, min(now, closed_at) - max(since, opened_at))

    def withdraw(self, kind: CallKind, partition: int) -> None:
        """The partition has no such call waiting."""
        self._turnstiles[kind].claims.pop(partition, None)

    def take(self, kind: CallKind, partition: int, earliest: float) -> float:
        """Books a call, and returns when it may start."""
        turnstile = self._turnstiles[kind]
        start_at = max(earliest, turnstile.pace.opens_at)
        turnstile.pace.take(start_at, turnstile.rate)
        if kind is CallKind.SUBMIT:
            self._served_at[partition] = start_at
        elif self._polls_go_on:
            return start_at
        if self.open_for:
            # This call is the probe. If its verdict is lost, another goes after the same cool-off.
            self._next_try_at = start_at + self._cooloff_s
        elif not self._proven:
            self._next_try_at = start_at + FIRST_REPLY_WAIT_S
        return start_at

    def hear(self, kind: CallKind, failure: Failed | None, leased_at: float, now: float) -> None:
        """Learns from a call's result; `failure` is one that concerns the account."""
        if failure is None:
            self._failures = 0
            self._proven = True
            if not self.open_for:
                self._next_try_at = 0
            elif leased_at > self._opened_at and not (kind is CallKind.POLL and self._polls_go_on):
                self._announce("the account works again", now, firing=False)
                self.open_for, self._next_try_at, self._polls_go_on = None, 0, False
                self._last_open = (self._last_open[0], now)
            return
        if failure.retry_after_s:
            for turnstile in self._turnstiles.values():
                turnstile.pace.hold(failure.retry_after_s, now)
        if not self.open_for:
            self._next_try_at = 0
        if failure.code is Code.PROVIDER_RATE_LIMITED:
            turnstile = self._turnstiles[kind]
            turnstile.pace.lower(turnstile.rate, leased_at, now)
        elif failure.code in ACCOUNT_REFUSALS:
            # An empty balance stops new jobs. Those paid for can still be read, which proves nothing.
            self._polls_go_on = failure.code is Code.CREDITS and kind is CallKind.SUBMIT
            self._trip(failure, self._first_cooloff_s, MAX_COOLOFF_S, leased_at, now)
        else:
            self._failures += 1
            if self._failures >= OUTAGE_FAILURES:
                first_s = min(OUTAGE_COOLOFF_S, self._first_cooloff_s)
                self._trip(failure, first_s, OUTAGE_MAX_COOLOFF_S, leased_at, now)

    def resume(self) -> None:
        self._next_try_at = 0

    def _behind_breaker(self, opens_at: float, now: float) -> float:
        if self._next_try_at <= now:
            return opens_at
        # A reply or a resume that another partition handles may end the wait early.
        return max(opens_at, min(self._next_try_at, now + (0.5 if self.open_for else RECHECK_S)))

    def _trip(self, failure: Failed, first_s: float, cap_s: float, leased_at: float, now: float) -> None:
        if self.open_for and leased_at <= self._opened_at:
            return
        if not self.open_for:
            self._last_open = (now, math.inf)
        self._cooloff_s = max(first_s, min(self._cooloff_s * 2, cap_s)) if self.open_for else first_s
        self._opened_at, self._next_try_at = now, now + self._cooloff_s
        if not self.open_for or (failure.code in ACCOUNT_REFUSALS and self.open_for not in ACCOUNT_REFUSALS):
            self.open_for = failure.code
            self._announce(failure.detail, now, firing=True)

    def _announce(self, detail: str, now: float, *, firing: bool) -> None:
        self.unannounced.append(
            Event(
                v=1,
                type="alert",
                at=format_time(now),
                domain=f"provider:{self.name}",
                alert="provider_account",
                status="firing" if firing else "cleared",
                provider=self.name,
                reason=self.open_for,
                detail=detail,
                owner="operator" if self.open_for is None else self.open_for.owner,
            )
        )
