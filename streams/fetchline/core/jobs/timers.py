"""Acts on the times that have come. Each kind has a bound per step, so a flood of one delays no other."""

import math
from collections.abc import Callable

from fetchline.core.active_commands import ActiveCommands
from fetchline.core.context import Context
from fetchline.core.domains.breaker_transitions import BreakerTransitions
from fetchline.core.domains.queueing import Domains
from fetchline.core.jobs.lifecycle import Jobs
from fetchline.core.jobs.poll_events import PollEvents
from fetchline.core.reconciler import Reconciler
from fetchline.core.state import queues
from fetchline.core.state.rows import Domain, Job, Marker, StoredCommand

MAX_PER_STEP = 500
# Each makes an outcome, and a step holds up the worker's loop, so a flood of deadlines goes in small steps.
MAX_EXPIRIES_PER_STEP = 50
MAX_STEP_BYTES = 4 * 1024 * 1024
# Forgetting is never urgent, so it rides along with other work rather than making transactions of its own.
STALE_SLACK_S = 1


class Timers:
    def __init__(
        self,
        context: Context,
        jobs: Jobs,
        domains: Domains,
        active_commands: ActiveCommands,
        breakers: BreakerTransitions,
        poll_events: PollEvents,
        reconciler: Reconciler,
    ) -> None:
        self._context = context
        self._jobs = jobs
        self._domains = domains
        self._active_commands = active_commands
        self._breakers = breakers
        self._poll_events = poll_events
        self._reconciler = reconciler
        self._broken: dict[str, None] = {}

    def fire(self) -> None:
        self._each_due(queues.DUE, lambda name: self._come_due(self._job(name)))
        self._each_due(queues.EXPIRING, lambda name: self._expire(self._job(name)), MAX_EXPIRIES_PER_STEP)
        self._context.subject = None
        self._each_due(queues.WAKING, self._wake)
        self._domains.refile()
        self._each_due(queues.STALE, self._forget)

    def end_breaker_waits(self) -> None:
        """Comes after the calls have started, so that a job that can be the probe is not failed instead."""
        broken, self._broken = self._broken, {}
        left = MAX_EXPIRIES_PER_STEP
        for name in broken:
            domain = self._domains.touch(name)
            for render in (False, True):
                while left and (ends := self._domains.patience_ends_at(domain, render)):
                    if ends[0] > self._context.now or self._is_full():
                        break
                    self._jobs.exhaust(self._job(ends[1]), "breaker_wait", "max_breaker_wait_s ran out")
                    left -= 1

    def next_at(self) -> float:
        firsts = [
            queues.time_of(item) + slack_s
            for queue, slack_s in (
                (queues.DUE, 0),
                (queues.EXPIRING, 0),
                (queues.WAKING, 0),
                (queues.STALE, STALE_SLACK_S),
            )
            if (item := self._context.index.first(queue))
        ]
        return min(firsts, default=math.inf)

    def _each_due(self, queue: bytes, handle: Callable[[str], None], most: int = MAX_PER_STEP) -> None:
        context = self._context
        for done in range(most):
            item = context.index.first(queue)
            if item is None or queues.time_of(item) > context.now or (done and self._is_full()):
                return
            handle(queues.name_of(item))

    def _is_full(self) -> bool:
        return self._context.batch.record_bytes + self._context.table.touched_bytes > MAX_STEP_BYTES

    def _job(self, name: str) -> Job:
        job = self._context.subject = self._context.table.require(Job, name)
        return job

    def _come_due(self, job: Job) -> None:
        self._reconciler.update_job(job)
        if not job.hold:
            self._poll_events.come_due(job)

    def _expire(self, job: Job) -> None:
        self._reconciler.update_job(job)
        if (job.elapsed_check_at or job.deadline) > self._context.now:
            return
        if job.deadline <= self._context.now:
            self._jobs.exhaust(job, "deadline", "the deadline passed")
        elif self._jobs.time_left_s(job) <= 0:
            self._jobs.exhaust(job, "elapsed", "max_elapsed_s ran out")
        else:
            self._jobs.time_elapsed_budget(job)
            self._context.table.put(job)

    def _wake(self, name: str) -> None:
        domain = self._domains.touch(name)
        domain.wake_at = None
        self._context.table.put(domain)
        if domain.breaker.state != "closed":
            self._broken[name] = None

    def _forget(self, key: str) -> None:
        row = self._context.table.by_key(key)
        assert row is not None, f"a queue names {key}, which is gone"
        if isinstance(row, Marker) and row.accepted_at is not None:
            # `remember_s` may have been raised since.
            row.expires_at = row.accepted_at + self._context.settings.worker.remember_s
            if row.expires_at > self._context.now:
                self._context.table.put(row)
                return
        elif isinstance(row, Domain):
            self._breakers.forget(row)
        elif isinstance(row, StoredCommand):
            self._active_commands.forget(row)
        self._context.table.delete(row)
