"""A provider account, as one worker sees it: its share of the limits, and its breaker."""

import math
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from typing import NamedTuple

from fetchline.core.calls import CallKind, Failed, ProviderTraits
from fetchline.core.domains.breaker import MAX_COOLOFF_S
from fetchline.core.domains.pace import LOOKAHEAD_S, Pace
from fetchline.core.providers.completion_times import CompletionTimes
from fetchline.messages.reasons import ACCOUNT_REFUSALS, Code

# Partitions do not wake each other, so one that waits on another looks again this soon.
RECHECK_S = 0.05
# Until a first reply shows that the key works, calls go out this far apart, so a bad key ends one job.
FIRST_REPLY_WAIT_S = 1
OUTAGE_FAILURES = 20
OUTAGE_COOLOFF_S = 5
OUTAGE_MAX_COOLOFF_S = 60
# A partition that cannot commit holds up the other partitions' calls for no longer than this.
MAX_COMMIT_WAIT_S = 5
_STALE_CLAIM_S = 1
_SLOWING = ACCOUNT_REFUSALS | {Code.PROVIDER_RATE_LIMITED}


class AccountReply(NamedTuple):
    """What the result of one submit or poll says about the account."""

    job: str
    token: int
    kind: CallKind
    failure: Failed | None
    """Set only for a failure that concerns the account."""
    leased_at: float
    at: float
    ages: tuple[float, float] | None = None
    """For a poll that found its job done, the job's age at the poll before and at this one."""


@dataclass
class _Uncommitted:
    """What a partition's step will change in the account when it commits."""

    since: float
    replies: list[AccountReply] = field(default_factory=list)
    failures: int = 0
    slows_account: bool = False
    """One of the replies is a refusal, a 429 or a Retry-After."""
    probe_at: float | None = None
    """The start of a call that tests an account whose breaker is open, or whose key is untried."""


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
    """Replies and probes change the account only when their step commits, so a repeated step counts once.

    While that commit is in flight, no partition starts a call that the change might forbid.
    """

    def __init__(self, name: str, traits: ProviderTraits, cooloff_s: float) -> None:
        self.name = name
        self.traits = traits
        self.completion_times = CompletionTimes()
        self.jobs: dict[int, int] = {}
        """Jobs at the provider, by partition. A submit counts at once, and an ending when it commits."""
        self.alerting: set[int] = set()
        """The partitions that have raised the account's alert."""
        self.open_for: Code | None = None
        self.detail = ""
        """Of the failure that opened the breaker."""
        self._uncommitted: dict[int, _Uncommitted] = {}
        self._last_resume = ""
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

    @property
    def works(self) -> bool:
        """Whether a call has succeeded, and the breaker is closed."""
        return self._proven and not self.open_for

    @property
    def has_alert(self) -> bool:
        """Whether one of this worker's partitions has raised the alert."""
        return not self.alerting.isdisjoint(self._job_shares)

    def share(self, owned: Collection[int], partitions: int) -> None:
        """Takes the part of each limit that goes with these partitions."""
        for turnstile in self._turnstiles.values():
            turnstile.rate = turnstile.full_rate * max(len(owned), 1) / partitions
        kept = self._job_shares.keys() & owned
        self._uncommitted = {
            partition: one for partition, one in self._uncommitted.items() if partition in kept
        }
        each, extra = divmod(self.traits.max_jobs, partitions)
        self._job_shares = {partition: each + (partition < extra) for partition in owned}
        self.jobs = {partition: count for partition, count in self.jobs.items() if partition in owned}

    def submit_opens_at(self, partition: int, own_jobs: int, now: float) -> float:
        """`own_jobs` is the partition's count of jobs at the provider, as its step has it now."""
        turnstile = self._turnstiles[CallKind.SUBMIT]
        rank = self._served_at.get(partition, 0)
        opens_at = turnstile.opens_at(partition, rank, now)
        if self.traits.max_jobs:
            # A partition that is still being taken over may have its whole share in use.
            jobs = self.jobs | {partition: own_jobs}
            used = sum(jobs.get(owned, share) for owned, share in self._job_shares.items())
            free = max(1, sum(self._job_shares.values())) - used
            if free <= 0 or (free < len(turnstile.claims) and turnstile.outranked(rank, now)):
                opens_at = max(opens_at, now + RECHECK_S)
        return self._behind_breaker(self._behind_replies(opens_at, now), now)

    def poll_opens_at(self, partition: int, due_at: float, now: float) -> float:
        opens_at = self._behind_replies(self._turnstiles[CallKind.POLL].opens_at(partition, due_at, now), now)
        return opens_at if self._polls_go_on else self._behind_breaker(opens_at, now)

    def open_s(self, since: float, now: float) -> float:
        """How much of this time the breaker was open, the last time that it was."""
        opened_at, closed_at = self._last_open
        return max(0.0, min(now, closed_at) - max(since, opened_at))

    def withdraw(self, kind: CallKind, partition: int) -> None:
        """The partition has no such call waiting."""
        self._turnstiles[kind].claims.pop(partition, None)

    def take(self, kind: CallKind, partition: int, earliest: float, now: float) -> float:
        """Books a call, and returns when it may start. If the step fails, that start goes unused."""
        turnstile = self._turnstiles[kind]
        start_at = max(earliest, turnstile.pace.opens_at)
        turnstile.pace.take(start_at, turnstile.rate)
        if kind is CallKind.SUBMIT:
            self._served_at[partition] = start_at
        if not self.works and (kind is CallKind.SUBMIT or not self._polls_go_on):
            self._uncommitted.setdefault(partition, _Uncommitted(now)).probe_at = start_at
        return start_at

    def reserve_jobs(self, partition: int, count: int) -> None:
        self.jobs[partition] = max(count, self.jobs.get(partition, 0))

    def stage(self, partition: int, reply: AccountReply) -> None:
        """Keeps a reply until the partition's step commits."""
        uncommitted = self._uncommitted.setdefault(partition, _Uncommitted(reply.at))
        uncommitted.replies.append(reply)
        if failure := reply.failure:
            uncommitted.failures += 1
            uncommitted.slows_account |= bool(failure.retry_after_s) or failure.code in _SLOWING

    def commit(self, partition: int, jobs: int) -> None:
        """Applies what the partition's step staged. `jobs` is its count of jobs at the provider."""
        self.jobs[partition] = jobs
        uncommitted = self._uncommitted.pop(partition, None)
        if uncommitted is None:
            return
        for reply in uncommitted.replies:
            self._hear(reply.kind, reply.failure, reply.leased_at, reply.at)
            if reply.ages:
                self.completion_times.observe(*reply.ages)
        if uncommitted.probe_at is not None and not self.works:
            # If the probe's result is lost, another goes after the same wait.
            wait_s = self._cooloff_s if self.open_for else FIRST_REPLY_WAIT_S
            self._next_try_at = uncommitted.probe_at + wait_s

    def recover(self, partition: int, jobs: int, was_committed: Callable[[AccountReply], bool]) -> None:
        """Settles a step whose commit failed, or may have. Its calls never started, so it made no probe."""
        if uncommitted := self._uncommitted.get(partition):
            uncommitted.replies = [reply for reply in uncommitted.replies if was_committed(reply)]
            uncommitted.probe_at = None
        self.commit(partition, jobs)

    def resume(self, command: str) -> None:
        """Lets one probe go now, however many partitions read the command, and however often."""
        if command != self._last_resume:
            self._last_resume, self._next_try_at = command, 0

    def _hear(self, kind: CallKind, failure: Failed | None, leased_at: float, now: float) -> None:
        if failure is None:
            self._failures = 0
            self._proven = True
            if not self.open_for:
                self._next_try_at = 0
            elif leased_at > self._opened_at and not (kind is CallKind.POLL and self._polls_go_on):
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

    def _awaited_commits(self, now: float) -> list[_Uncommitted]:
        return [step for step in self._uncommitted.values() if abs(now - step.since) < MAX_COMMIT_WAIT_S]

    def _behind_replies(self, opens_at: float, now: float) -> float:
        """Delays a call while uncommitted replies could open the breaker or lower a rate."""
        steps = self._awaited_commits(now)
        failures = sum(step.failures for step in steps)
        outage = failures and self._failures + failures >= OUTAGE_FAILURES
        if outage or any(step.slows_account for step in steps):
            return max(opens_at, now + RECHECK_S)
        return opens_at

    def _behind_breaker(self, opens_at: float, now: float) -> float:
        if not self.works and any(step.probe_at is not None for step in self._awaited_commits(now)):
            opens_at = max(opens_at, now + RECHECK_S)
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
            self.open_for, self.detail = failure.code, failure.detail
