"""A provider account, as one worker sees it: its share of the limits, and its breaker."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from typing import NamedTuple

from fetchline.core.calls import CallKind, Failed, ProviderTraits
from fetchline.core.domains.pace import LOOKAHEAD_S, Pace
from fetchline.core.jobs.causes import Cause
from fetchline.core.providers.account_breaker import OUTAGE_FAILURES, AccountBreaker
from fetchline.core.providers.allowance import AllowanceOf429s
from fetchline.core.providers.completion_times import CompletionTimes
from fetchline.core.state.worker_limits import AccountLimit
from fetchline.messages.reasons import ACCOUNT_REFUSALS, Code

# Partitions do not wake each other, so one that waits for another checks again after this time.
RECHECK_S = 0.05
_OPEN_BREAKER_RECHECK_S = 0.5
# A partition that cannot commit holds up the other partitions' calls for no longer than this.
MAX_COMMIT_WAIT_S = 5
_STALE_WAITER_S = 1
_SLOWING_CODES = ACCOUNT_REFUSALS | {Code.PROVIDER_RATE_LIMITED}
_REFUSALS = {Code.CREDITS: Cause.ACCOUNT_CREDITS, Code.CREDENTIALS: Cause.ACCOUNT_CREDENTIALS}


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
class _StagedChanges:
    """What a partition's step will change in the account when it commits."""

    since: float
    replies: list[AccountReply] = field(default_factory=list)
    failures: int = 0
    slows_account: bool = False
    """One of the replies is a refusal, a 429 or a Retry-After."""
    probe_at: float | None = None
    """The start of a call that tests an account whose breaker is open, or whose key is untried."""


class _SharedRateLimiter:
    """A rate limit that partitions share. When several wait, the one with the lowest rank goes first."""

    def __init__(self, per_min: float) -> None:
        self.full_rate = per_min / 60
        self.rate = self.full_rate
        self.pace = Pace()
        self.waiters: dict[int, tuple[float, float]] = {}
        """The rank of each partition that has a call waiting, and when that entry goes stale."""

    def opens_at(self, partition: int, rank: float, now: float) -> float:
        """Notes that the partition is waiting, and returns when it may lease a call."""
        opens_at = self.pace.opens_at - LOOKAHEAD_S
        self.waiters[partition] = (rank, max(opens_at, now) + _STALE_WAITER_S)
        if opens_at > now:
            return opens_at
        return now + RECHECK_S if self.pace.rate(self.rate, now) and self.outranked(rank, now) else now

    def outranked(self, rank: float, now: float) -> bool:
        """Whether another waiting partition should go first."""
        # Ranks within the lookahead count as equal, so that a high rate can start several calls at once.
        return any(other < rank - LOOKAHEAD_S and until > now for other, until in self.waiters.values())


class Account:
    """Decides when a worker's partitions may submit to a provider or poll it.

    Replies and probes change the account only when their step commits, so a repeated step counts once. While
    that commit is in flight, no partition starts a call that the change might forbid.
    """

    def __init__(self, traits: ProviderTraits, cooloff_s: float) -> None:
        self.traits = traits
        self.completion_times = CompletionTimes()
        self.jobs: dict[int, int] = {}
        """Jobs at the provider, by partition. A submit counts at once, and an ending when it commits."""
        self.alerting: set[int] = set()
        """The partitions that have raised the account's alert."""
        self.breaker = AccountBreaker(cooloff_s)
        self._allowance = AllowanceOf429s()
        self._share = 1.0
        self._staged: dict[int, _StagedChanges] = {}
        self._job_shares: dict[int, int] = {}
        self._served_at: dict[int, float] = {}
        self._limiters = {
            CallKind.SUBMIT: _SharedRateLimiter(traits.submits_per_min),
            CallKind.POLL: _SharedRateLimiter(traits.polls_per_min),
        }

    @property
    def open_for(self) -> Code | None:
        """Why the account's breaker is open. None if it is closed."""
        return self.breaker.open_for

    @property
    def has_alert(self) -> bool:
        """Whether one of this worker's partitions has raised the alert."""
        return not self.alerting.isdisjoint(self._job_shares)

    def set_owned_partitions(self, owned: Collection[int], partitions: int) -> None:
        """Splits the limits by partition: a worker that owns 2 of 8 partitions gets a quarter of each."""
        for limiter in self._limiters.values():
            limiter.rate = limiter.full_rate * max(len(owned), 1) / partitions
        self._share = max(len(owned), 1) / partitions
        kept = self._job_shares.keys() & owned
        self._staged = {partition: one for partition, one in self._staged.items() if partition in kept}
        each, extra = divmod(self.traits.max_jobs, partitions)
        self._job_shares = {partition: each + (partition < extra) for partition in owned}
        self.jobs = {partition: count for partition, count in self.jobs.items() if partition in owned}

    def reconfigure(
        self, traits: ProviderTraits, cooloff_s: float, owned: Collection[int], partitions: int, now: float
    ) -> None:
        """Takes new limits, and plans the next submit and the next poll again under them."""
        self.traits = traits
        self.breaker.set_first_cooloff(cooloff_s)
        self._limiters[CallKind.SUBMIT].full_rate = traits.submits_per_min / 60
        self._limiters[CallKind.POLL].full_rate = traits.polls_per_min / 60
        self.set_owned_partitions(owned, partitions)
        for limiter in self._limiters.values():
            limiter.pace.apply_limit(limiter.rate, now)
            limiter.waiters.clear()

    def submit_opens_at(self, partition: int, own_jobs: int, now: float) -> float:
        """When the partition may next lease a submit. `own_jobs` is its current count of provider jobs."""
        limiter = self._limiters[CallKind.SUBMIT]
        rank = self._served_at.get(partition, 0)
        opens_at = limiter.opens_at(partition, rank, now)
        if self._is_at_max_jobs(partition, own_jobs, rank, now):
            opens_at = max(opens_at, now + RECHECK_S)
        return self._delay_for_breaker(self._delay_for_replies(opens_at, now), now)

    def poll_opens_at(self, partition: int, due_at: float, now: float) -> float:
        """When the partition may next lease a poll. The poll that has been due longest goes first."""
        opens_at = self._limiters[CallKind.POLL].opens_at(partition, due_at, now)
        opens_at = self._delay_for_replies(opens_at, now)
        return opens_at if self.breaker.allows_polls else self._delay_for_breaker(opens_at, now)

    def limit_on(self, kind: CallKind, partition: int, own_jobs: int, now: float) -> AccountLimit | None:
        """The limit that keeps the partition's waiting calls of this kind from going, if one does."""
        limiter, breaker = self._limiters[kind], self.breaker
        if partition not in limiter.waiters:
            return None
        (rank, _), pace, is_submit = limiter.waiters[partition], limiter.pace, kind is CallKind.SUBMIT
        obeys_breaker = is_submit or not breaker.allows_polls
        waits_for_breaker = obeys_breaker and self._delay_for_breaker(now, now) > now
        if waits_for_breaker and breaker.open_for:
            probe_at = breaker.next_try_at if breaker.next_try_at > now else None
            return AccountLimit(_REFUSALS.get(breaker.open_for, Cause.ACCOUNT_OUTAGE), probe_at)
        if pace.hold_until - LOOKAHEAD_S > now:
            return AccountLimit(Cause.ACCOUNT_BACKOFF, pace.hold_until)
        if is_submit and self._is_at_max_jobs(partition, own_jobs, rank, now):
            return AccountLimit(Cause.MAX_JOBS)
        rate = pace.rate(limiter.rate, now)
        if pace.next_at - LOOKAHEAD_S > now or (rate and limiter.outranked(rank, now)):
            own_limit = Cause.SUBMITS_PER_MIN if is_submit else Cause.POLLS_PER_MIN
            return AccountLimit(own_limit if 0 < rate == limiter.rate else Cause.ACCOUNT_SLOWED)
        return AccountLimit(Cause.ACCOUNT_UNTRIED) if waits_for_breaker else None

    def stop_waiting(self, kind: CallKind, partition: int) -> None:
        """Notes that the partition has no call of this kind waiting."""
        self._limiters[kind].waiters.pop(partition, None)

    def reserve_call(self, kind: CallKind, partition: int, earliest: float, now: float) -> float:
        """Reserves a start under the rate limit, and returns its time. If the step fails, it goes unused."""
        limiter = self._limiters[kind]
        start_at = max(earliest, limiter.pace.opens_at)
        limiter.pace.reserve(start_at, limiter.rate)
        if kind is CallKind.SUBMIT:
            self._served_at[partition] = start_at
        if not self.breaker.is_healthy and (kind is CallKind.SUBMIT or not self.breaker.allows_polls):
            self._staged.setdefault(partition, _StagedChanges(now)).probe_at = start_at
        return start_at

    def reserve_jobs(self, partition: int, count: int) -> None:
        """Raises the partition's count of provider jobs at once. It falls only at a commit."""
        self.jobs[partition] = max(count, self.jobs.get(partition, 0))

    def stage(self, partition: int, reply: AccountReply) -> None:
        """Keeps a reply until the partition's step commits."""
        staged = self._staged.setdefault(partition, _StagedChanges(reply.at))
        staged.replies.append(reply)
        if failure := reply.failure:
            staged.failures += 1
            staged.slows_account |= bool(failure.retry_after_s) or failure.code in _SLOWING_CODES

    def commit(self, partition: int, jobs: int) -> None:
        """Applies what the partition's step staged. `jobs` is its count of jobs at the provider."""
        self.jobs[partition] = jobs
        staged = self._staged.pop(partition, None)
        if staged is None:
            return
        for reply in staged.replies:
            self._apply_reply(reply)
        if staged.probe_at is not None:
            self.breaker.record_probe(staged.probe_at)

    def recover(self, partition: int, jobs: int, was_committed: Callable[[AccountReply], bool]) -> None:
        """Settles a step whose commit failed, or may have. Its calls never started, so it made no probe."""
        if staged := self._staged.get(partition):
            staged.replies = [reply for reply in staged.replies if was_committed(reply)]
            staged.probe_at = None
        self.commit(partition, jobs)

    def _is_at_max_jobs(self, partition: int, own_jobs: int, rank: float, now: float) -> bool:
        """Whether the worker's share of `max_jobs` is used, or the rest is owed to other partitions."""
        if not self.traits.max_jobs:
            return False
        # A partition that is still being taken over may have its whole share in use.
        jobs, limiter = self.jobs | {partition: own_jobs}, self._limiters[CallKind.SUBMIT]
        used = sum(jobs.get(owned, share) for owned, share in self._job_shares.items())
        free = max(1, sum(self._job_shares.values())) - used
        return free <= 0 or (free < len(limiter.waiters) and limiter.outranked(rank, now))

    def _apply_reply(self, reply: AccountReply) -> None:
        if reply.ages:
            self.completion_times.observe(*reply.ages)
        if reply.failure is None:
            self._limiters[reply.kind].pace.end_run_of_429s()
            self.breaker.record_success(reply.kind, reply.leased_at, reply.at)
            return
        if reply.failure.retry_after_s:
            for limiter in self._limiters.values():
                limiter.pace.hold(reply.failure.retry_after_s, reply.at)
        if reply.failure.code is Code.PROVIDER_RATE_LIMITED:
            limiter = self._limiters[reply.kind]
            limiter.pace.halve(limiter.rate, reply.leased_at, reply.at)
            if hold_s := self._allowance.spend(self.traits.max_429s_per_min * self._share, reply.at):
                for limiter in self._limiters.values():
                    limiter.pace.hold(hold_s, reply.at)
        self.breaker.record_failure(reply.kind, reply.failure, reply.leased_at, reply.at)

    def _awaited_commits(self, now: float) -> list[_StagedChanges]:
        """The uncommitted steps that are recent enough for other partitions to wait for."""
        return [step for step in self._staged.values() if abs(now - step.since) < MAX_COMMIT_WAIT_S]

    def _delay_for_replies(self, opens_at: float, now: float) -> float:
        """Delays a call while uncommitted replies could open the breaker or lower a rate."""
        steps = self._awaited_commits(now)
        failures = sum(step.failures for step in steps)
        outage = failures and self.breaker.failures + failures >= OUTAGE_FAILURES
        if outage or any(step.slows_account for step in steps):
            return max(opens_at, now + RECHECK_S)
        return opens_at

    def _delay_for_breaker(self, opens_at: float, now: float) -> float:
        """Delays a call until the cool-off has ended and no other probe is under way."""
        if not self.breaker.is_healthy and any(
            step.probe_at is not None for step in self._awaited_commits(now)
        ):
            opens_at = max(opens_at, now + RECHECK_S)
        if self.breaker.next_try_at <= now:
            return opens_at
        # A reply or a resume that another partition handles may end the wait early.
        recheck_s = _OPEN_BREAKER_RECHECK_S if self.open_for else RECHECK_S
        return max(opens_at, min(self.breaker.next_try_at, now + recheck_s))
