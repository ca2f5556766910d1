"""Sends a poll event when a poll or a retry comes due, and goes on without it if events stop arriving."""

from collections import OrderedDict

from fetchline.core.jobs import elapsed_budget, waiting
from fetchline.core.jobs.backoff import backoff_s
from fetchline.core.jobs.context import JobContext
from fetchline.core.jobs.states import State
from fetchline.core.state.job_rows import Job
from fetchline.messages.due import Due
from fetchline.messages.times import format_time

# A job waits up to 3 s for its first event and 6 s for its second.
RESEND_S = 3
MAX_SENDS = 2


class PollEvents:
    """Tracks whether a partition's poll events come back through the polls topic.

    After one job has waited in vain, later jobs do not wait for their events. The events are still sent, and
    jobs wait for them again as soon as one comes back in time.
    """

    def __init__(self, context: JobContext) -> None:
        self._context = context
        self._arriving = True
        self._not_awaited: OrderedDict[int, float] = OrderedDict()
        """When each recent event that no job waits for was sent, by token."""

    def on_timer(self, job: Job) -> None:
        """Handles a job whose timer fired. A first attempt is ready now; any other waits for its event."""
        context, now = self._context, self._context.now
        if job.hold:  # new settings have just taken its provider away
            return
        if job.state is State.PENDING or job.deadline <= now:
            waiting.make_ready(context, job, now)
        elif job.poll_events_sent >= MAX_SENDS:
            # A job near its deadline waits so briefly that it proves nothing about the events.
            self._arriving &= now - self._due_since(job) < RESEND_S
            self._continue_without_event(job)
        elif not self._arriving:
            self._send(job)
            self._forget_old_events()
            self._not_awaited[job.token] = now
            self._continue_without_event(job)
        else:
            self._send(job)
            wait_s = backoff_s(RESEND_S, 2 * RESEND_S, job.poll_events_sent, context.rng)
            waiting.record_poll_event(job, now + min(wait_s, (job.deadline - now) / 3))
            context.table.put(job)

    def note_arrival(self, token: int) -> None:
        """Notes that an event came back, whether or not a job still waits for it."""
        if not self._arriving:
            self._forget_old_events()
            self._arriving = token in self._not_awaited

    def on_event(self, job: Job) -> None:
        """Makes a job ready, if it was waiting for the event that came back."""
        if job.poll_events_sent:
            self._make_ready(job, delayed=job.poll_events_sent > 1)

    def _continue_without_event(self, job: Job) -> None:
        self._context.batch.unanswered_poll_events += 1
        self._make_ready(job, delayed=job.poll_events_sent > 0)

    def _make_ready(self, job: Job, *, delayed: bool) -> None:
        due_since = self._due_since(job)
        if delayed:  # the wait for a lost event is our fault, so it does not count towards `max_elapsed_s`
            elapsed_budget.exclude(job, max(0.0, self._context.now - due_since))
        waiting.make_ready(self._context, job, due_since)

    def _due_since(self, job: Job) -> float:
        return (job.ready_at if job.poll_events_sent else job.due_at) or self._context.now

    def _send(self, job: Job) -> None:
        due = Due(
            v=1,
            type="poll" if job.state is State.POLLING else "retry",
            at=format_time(self._due_since(job)),
            domain=job.current_domain,
            id=job.id,
            tenant=job.request.tenant,
            provider=job.provider,
            provider_job_id=job.provider_job_id,
            job=job.name,
            token=job.token,
        )
        self._context.batch.due.append(due)

    def _forget_old_events(self) -> None:
        sent = self._not_awaited
        while sent and next(iter(sent.values())) < self._context.now - RESEND_S:
            sent.popitem(last=False)
