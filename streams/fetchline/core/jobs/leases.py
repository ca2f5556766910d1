"""A job's lease, which records a call in flight. It is committed before the call starts."""

from fetchline.core.calls import CallKind
from fetchline.core.jobs import lifecycle, waiting
from fetchline.core.jobs.context import JobContext
from fetchline.core.jobs.states import Trigger
from fetchline.core.state.job_rows import Job


def take_lease(context: JobContext, job: Job, kind: CallKind) -> None:
    """Saves the job as leased. Any call but a poll counts towards its domain's `max_in_flight`."""
    lifecycle.transition(context, job, Trigger.CALL)
    job.call, job.leased_at = kind, context.now
    waiting.renew_token(context, job)
    waiting.stop_waiting(context, job)
    if kind is not CallKind.POLL:
        domain = context.domains.touch(job.current_domain)
        domain.in_flight += 1
        domain.reading_robots |= kind is CallKind.ROBOTS


def release_lease(context: JobContext, job: Job) -> CallKind:
    """Frees what the lease held, and returns its kind of call. The caller then queues or ends the job."""
    kind, job.call = job.call, None
    assert kind is not None
    if kind is not CallKind.POLL:
        domain = context.domains.touch(job.current_domain)
        domain.in_flight -= 1
        domain.reading_robots &= kind is not CallKind.ROBOTS
    return kind


def count_lost_lease(job: Job) -> None:
    job.lost_leases += 1


def reset_lost_leases(job: Job) -> None:
    job.lost_leases = 0
