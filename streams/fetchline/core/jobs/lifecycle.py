"""Adds jobs to a partition, changes their states and removes them, and keeps the counts of jobs in step."""

from fetchline.core.jobs import elapsed_budget, waiting
from fetchline.core.jobs.context import JobContext
from fetchline.core.jobs.states import State, Trigger, advance
from fetchline.core.state.job_rows import Job


def enter(context: JobContext, job: Job) -> None:
    """Counts a job into this partition and its current domain. The caller then queues or ends it."""
    domain = context.domains.touch(job.current_domain)
    domain.jobs += 1
    elapsed_budget.follow_domain_clock(job, domain)
    _count(context, job.state, 1)


def transition(context: JobContext, job: Job, trigger: Trigger) -> None:
    """Changes the job's state as the state machine says. Raises IllegalTransition."""
    _count(context, job.state, -1)
    job.state = advance(job.state, trigger)
    _count(context, job.state, 1)


def leave(context: JobContext, job: Job) -> None:
    """Deletes the row of a job that has ended or is moving to another domain, and frees what it held."""
    domain = context.domains.touch(job.current_domain)
    context.breakers.free_probe_slot(domain, job)
    waiting.stop_waiting(context, job, delete=True)
    elapsed_budget.exclude_blocked_time(job, domain)
    if job.hold:
        waiting.count_held(context, job, -1)
    domain.jobs -= 1
    _count(context, job.state, -1)


def _count(context: JobContext, state: State, change: int) -> None:
    states = context.table.progress.states
    states[state] = states.get(state, 0) + change
