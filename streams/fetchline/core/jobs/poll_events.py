"""Sends a poll event when a poll or a retry comes due, and goes on without it if events stop arriving."""

from collections import OrderedDict

from fetchline.core.context import Context
from fetchline.core.jobs.backoff import backoff_s
from fetchline.core.jobs.lifecycle import Jobs
from fetchline.core.jobs.states import State
from fetchline.core.state.rows import Job
from fetchline.messages.due import Due
from fetchline.messages.times import format_time

# A job waits up to 3 s for its first event and 6 s for its second.
RESEND_S = 3
MAX_SENDS = 2


class PollEvents:
    """Once a job has waited in vain, the partition's later jobs do not wait at all.

    Their events are still sent, and the first that comes back in good time ends that.
    """

    def __init__(self, context: Context, jobs: Jobs) -> None:
        self._context = context
        self._jobs = jobs
        self._arriving = True
        self._not_awaited: OrderedDict[int, float] = OrderedDict()
        """When each recent event that no job waits for was sent, by token."""

    def come_due(self, job: Job) -> None:
        """A first attempt becomes ready here. A poll or a retry does when its event comes back."""
        context, now = self._context, self._context.now
        if job.state is State.PENDING or job.deadline <= now:
            self._jobs.make_ready(job, now)
            return
        if not job.poll_events_sent:
            job.ready_at = job.due_at
        if job.poll_events_sent >= MAX_SENDS:
            # A job near its deadline waits so briefly that it proves nothing about the events.
            self._arriving &= now - (job.ready_at or now) < RESEND_S
            self._go_on_unanswered(job)
        elif not self._arriving:
            self._send(job)
            self._forget_old_events()
            self._not_awaited[job.token] = now
            self._go_on_unanswered(job)
        else:
            self._send(job)
            wait_s = backoff_s(RESEND_S, 2 * RESEND_S, job.poll_events_sent, context.rng)
            job.due_at = now + min(wait_s, (job.deadline - now) / 3)
            job.poll_events_sent += 1
            context.table.put(job)

    def receive(self, token: int, job: Job | None) -> None:
        """Takes an event that came back. `job` is None if the token is stale."""
        if not self._arriving:
            self._forget_old_events()
            self._arriving = token in self._not_awaited
        if job is not None and job.poll_events_sent:
            self._make_ready(job, delayed=job.poll_events_sent > 1)

    def _go_on_unanswered(self, job: Job) -> None:
        self._context.batch.unanswered_poll_events += 1
        self._make_ready(job, delayed=job.poll_events_sent > 0)

    def _make_ready(self, job: Job, *, delayed: bool) -> None:
        """The wait for a lost event is our fault, so it does not count towards `max_elapsed_s`."""
        now = self._context.now
        due_at = job.ready_at or now
        if delayed and job.started_at is not None:
            job.paused_time_s += max(0.0, now - due_at)
        self._jobs.make_ready(job, due_at)

    def _send(self, job: Job) -> None:
        context = self._context
        due = Due(
            v=1,
            type="poll" if job.state is State.POLLING else "retry",
            at=format_time(job.ready_at or context.now),
            domain=job.current_domain,
            id=job.id,
            tenant=job.request.tenant,
            provider=job.provider,
            provider_job_id=job.provider_job_id,
            job=job.name,
            token=job.token,
        )
        context.batch.due.append(due)

    def _forget_old_events(self) -> None:
        sent = self._not_awaited
        while sent and next(iter(sent.values())) < self._context.now - RESEND_S:
            sent.popitem(last=False)
