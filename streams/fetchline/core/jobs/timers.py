"""Fires the timers that are due. Each kind has a limit for each step, so a flood of one delays no other."""

import math
from collections.abc import Callable, Iterator

from fetchline.core import reconciler
from fetchline.core.jobs import elapsed_budget, endings, routing
from fetchline.core.jobs.context import JobContext
from fetchline.core.jobs.guard import JobGuard
from fetchline.core.jobs.poll_events import PollEvents
from fetchline.core.state import queues
from fetchline.core.state.command_rows import StoredCommand
from fetchline.core.state.crawl_rows import CrawlState
from fetchline.core.state.domain_rows import Domain
from fetchline.core.state.job_rows import Job, Marker

MAX_PER_STEP = 500
# Each expiry builds an outcome, which takes longer, so fewer of them fit in a step.
MAX_EXPIRIES_PER_STEP = 50
MAX_STEP_BYTES = 4 * 1024 * 1024
# How long each kind of timer waits for other work to share a transaction with. Stale rows are never urgent.
_SLACK_S = {queues.DUE: 0, queues.EXPIRING: 0, queues.WAKING: 0, queues.STALE: 1}


class Timers:
    """Handles due jobs, expired jobs, domains whose wait has ended, and rows that are no longer needed."""

    def __init__(self, context: JobContext, poll_events: PollEvents) -> None:
        self._context = context
        self._poll_events = poll_events
        self._woken_with_open_breaker: dict[str, None] = {}

    def fire(self) -> Iterator[None]:
        """Fires the timers that are due, and yields after each."""
        yield from self._fire_for_jobs(queues.DUE, self._poll_events.on_timer, MAX_PER_STEP)
        yield from self._fire_for_jobs(queues.EXPIRING, self._expire, MAX_EXPIRIES_PER_STEP)
        for name in self._due_names(queues.WAKING, MAX_PER_STEP):
            domain = self._context.domains.touch(name)
            domain.wake_at = None
            self._context.table.put(domain)
            if domain.breaker.state != "closed":
                self._woken_with_open_breaker[name] = None
            yield
        yield from self._context.domains.save_each_touched()
        for key in self._due_names(queues.STALE, MAX_PER_STEP):
            self._delete_stale(key)
            yield

    def end_breaker_waits(self) -> None:
        """Ends the jobs that have waited `max_breaker_wait_s`.

        Call it after the scheduler has run, so that a job that can be the probe is not failed instead.
        """
        context = self._context
        names, self._woken_with_open_breaker = self._woken_with_open_breaker, {}
        left = MAX_EXPIRIES_PER_STEP
        for name in names:
            domain = context.domains.touch(name)
            for render in (False, True):
                while left and (first := context.domains.first_breaker_wait(domain, render)):
                    ends_at, job_name = first
                    if ends_at > context.now or self._step_is_full():
                        break
                    job = context.table.require(Job, job_name)
                    with JobGuard(job):
                        endings.exhaust(context, job, "breaker_wait", "max_breaker_wait_s ran out")
                    left -= 1

    def next_at(self) -> float:
        """When the next timer is due."""
        firsts = {queue: self._context.index.first(queue) for queue in _SLACK_S}
        due_times = [queues.time_of(item) + _SLACK_S[queue] for queue, item in firsts.items() if item]
        return min(due_times, default=math.inf)

    def _due_names(self, queue: bytes, most: int) -> Iterator[str]:
        """Yields the name at the head of a queue while that is due. The caller must remove or move it."""
        context = self._context
        for done in range(most):
            item = context.index.first(queue)
            if item is None or queues.time_of(item) > context.now or (done and self._step_is_full()):
                return
            yield queues.name_of(item)

    def _fire_for_jobs(self, queue: bytes, handle: Callable[[Job], None], most: int) -> Iterator[None]:
        for name in self._due_names(queue, most):
            job = self._context.table.require(Job, name)
            with JobGuard(job):
                reconciler.update_job(self._context, job)
                handle(job)
            yield

    def _step_is_full(self) -> bool:
        return self._context.step_bytes > MAX_STEP_BYTES

    def _expire(self, job: Job) -> None:
        context = self._context
        if (job.elapsed_check_at or job.deadline) > context.now:  # new settings have given it more time
            return
        if job.crawl_name and (deadline := self._deadline_of_crawl(job, job.crawl_name)) > context.now:
            routing.extend_deadline(job, deadline)
            context.table.put(job)
        elif job.deadline <= context.now:
            endings.exhaust(context, job, "deadline", "the deadline passed")
        elif elapsed_budget.time_left_s(context, job) <= 0:
            endings.exhaust(context, job, "elapsed", "max_elapsed_s ran out")
        else:
            elapsed_budget.schedule_check(context, job)
            context.table.put(job)

    def _deadline_of_crawl(self, job: Job, name: str) -> float:
        """A crawl's default deadline counts from its last progress, so that only a stalled one ends by it."""
        if not routing.has_default_deadline(job):
            return job.deadline
        return (
            self._context.table.require(CrawlState, name).progress_at
            + self._context.policy_of(job).deadline_s
        )

    def _delete_stale(self, key: str) -> None:
        context = self._context
        row = context.table.by_key(key)
        if isinstance(row, Marker) and row.accepted_at is not None:
            # `remember_s` may have been raised since the marker was saved.
            row.expires_at = row.accepted_at + context.settings.worker.remember_s
            if row.expires_at > context.now:
                context.table.put(row)
                return
        elif isinstance(row, Domain):
            context.breakers.forget(row)
        elif isinstance(row, StoredCommand):
            context.cancels.forget(row)
        context.table.delete(row)
