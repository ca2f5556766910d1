"""Brings a partition's rows in line with the settings in force.

The progress row holds a digest of the settings that the rows follow. When it differs, a sweep visits every
domain and then every job, a bounded number in each step. Until the sweep ends, a row is also updated just
before it is used, so no decision waits for the sweep. Updating a row twice changes nothing.
"""

from collections.abc import Generator, Iterator

from fetchline.core.jobs import attempts, elapsed_budget, routing, waiting
from fetchline.core.jobs.backoff import backoff_s, longest_backoff_s
from fetchline.core.jobs.context import JobContext
from fetchline.core.jobs.guard import JobGuard
from fetchline.core.jobs.states import State
from fetchline.core.providers.polling import last_poll_at, poll_schedule
from fetchline.core.state.domain_rows import Domain
from fetchline.core.state.job_rows import Job
from fetchline.core.state.progress import Sweep

SWEEP_ROWS = 500
MAX_SWEEP_BYTES = 2 * 1024 * 1024


def start_sweep_if_needed(context: JobContext) -> None:
    """Starts a sweep if the rows follow other settings. Call it before the step uses any row."""
    progress, digest = context.table.progress, context.shared.settings_digest
    if progress.settings != digest:
        progress.settings, progress.sweep = digest, Sweep(Domain.kind)
        context.pauses.extend_scopes()


def continue_sweep(context: JobContext) -> Iterator[None]:
    """Updates the next rows, and yields after each. Call it before the step adds any."""
    progress = context.table.progress
    if progress.sweep and progress.sweep.kind == Domain.kind:
        if not (yield from _update_rows(context, Domain, progress.sweep)):
            return
        context.pauses.record_missing_scopes()
        context.cancels.record_missing_scopes()
        progress.sweep = Sweep(Job.kind)
    if progress.sweep and (yield from _update_rows(context, Job, progress.sweep)):
        progress.sweep = None


def update_job(context: JobContext, job: Job) -> None:
    """Updates a stored job, if a sweep is under way. It may hold or release the job, but never ends it."""
    if context.table.progress.sweep is None or job.state is State.CRAWLING:
        return
    routing.apply_default_deadline(job, context.policy_of(job))
    if job.call is None and not job.hold and context.lacks_provider(job):
        waiting.hold(context, job, job.scheduled_at)
    elif job.hold and not context.lacks_provider(job):
        waiting.end_hold(context, job)
    if job.route is not None:
        waiting.update_breaker_wait_limit(context, job)
        elapsed_budget.bring_check_forward(context, job)
    else:
        _shorten_wait(context, job)
    context.table.put(job)


def update_arrival(context: JobContext, job: Job) -> None:
    """Updates a job from the jobs topic, which a worker with other settings may have sent."""
    routing.apply_default_deadline(job, context.policy_of(job))
    _shorten_wait(context, job)


def _update_rows(context: JobContext, kind: type[Domain | Job], sweep: Sweep) -> Generator[None, None, bool]:
    """Updates the next rows of one kind, and returns whether it has reached the last."""
    table = context.table
    names = table.names(kind, sweep.after, SWEEP_ROWS)
    for name in names:
        if kind is Domain:
            context.domains.touch(name)
        elif job := table.get(Job, name):
            with JobGuard(job):
                update_job(context, job)
        sweep.after = name
        yield
        if table.touched_bytes > MAX_SWEEP_BYTES:
            return False
    return len(names) < SWEEP_ROWS


def _shorten_wait(context: JobContext, job: Job) -> None:
    """Brings a retry or a poll forward, if it would wait longer from now than the settings ask."""
    due_at = job.scheduled_at
    if due_at is None or job.started_at is None or job.lost_leases or job.state is State.PENDING:
        return
    planned_at = due_at
    if job.state is State.POLLING:
        schedule = poll_schedule(context, job)
        planned_at = min(due_at, last_poll_at(job))
    else:
        schedule = attempts.retry_schedule(job, context.policy_of(job))
    if planned_at > context.now + longest_backoff_s(*schedule):
        planned_at = context.now + backoff_s(*schedule, context.rng)
    waiting.set_due_time(job, min(due_at, max(planned_at, job.requested_wait_end(due_at))))
