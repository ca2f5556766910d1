"""Adds jobs to a partition, leases them, changes their states and removes them, and keeps count of them.

A lease records a call in flight. It is committed before the call starts.
"""

from fetchline.core.calls import CallKind
from fetchline.core.domains import places
from fetchline.core.jobs import elapsed_budget, waiting
from fetchline.core.jobs.context import JobContext
from fetchline.core.jobs.states import TRANSITIONS, Trigger
from fetchline.core.state.job_rows import Job


def enter(context: JobContext, job: Job) -> None:
    """Counts a job into this partition and its current domain. The caller then queues or ends it."""
    domain = context.domains.touch(job.current_domain)
    domain.jobs += 1
    elapsed_budget.follow_domain_clock(job, domain)
    counts = context.table.progress.states
    counts[job.state] = counts.get(job.state, 0) + 1


def transition(context: JobContext, job: Job, trigger: Trigger) -> None:
    """Changes the job's state as the state machine says."""
    counts = context.table.progress.states
    counts[job.state] -= 1
    job.state = TRANSITIONS[job.state, trigger]
    counts[job.state] = counts.get(job.state, 0) + 1


def leave(context: JobContext, job: Job) -> None:
    """Deletes the row of a job that has ended or is moving to another domain, and frees what it held."""
    domain = context.domains.touch(job.current_domain)
    context.breakers.free_probe_slot(domain, job)
    waiting.stop_waiting(context, job, delete=True)
    elapsed_budget.exclude_blocked_time(job, domain)
    if job.hold:
        waiting.count_held(context, job, -1)
    domain.jobs -= 1
    context.table.progress.states[job.state] -= 1


def close_crawl(job: Job) -> None:
    """Lets a crawl's parent end, now that it has no children left."""
    job.crawl_name = None


def take_lease(context: JobContext, job: Job, kind: CallKind) -> None:
    """Saves the job as leased. Any call but a poll counts towards its domain's `max_in_flight`."""
    transition(context, job, Trigger.CALL)
    job.call, job.leased_at = kind, context.now
    waiting.renew_token(context, job)
    waiting.stop_waiting(context, job)
    count_lease(context, job, 1)
    if kind is not CallKind.POLL:
        domain = context.domains.touch(job.current_domain)
        domain.in_flight += 1
        domain.reading_robots |= kind is CallKind.ROBOTS


def free_place(context: JobContext, job: Job) -> None:
    """Frees the place that an answered call had at its domain and its site. The job keeps its lease."""
    if not job.answered:
        if job.call is not CallKind.POLL:
            places.count_unread_page(context.domains.touch(job.current_domain), job.request.tenant, 1)
            context.domains.sites.count_call(job.current_domain, -1)
        job.answered = True
        context.table.put(job)


def release_lease(context: JobContext, job: Job) -> CallKind:
    """Frees what the lease held, and returns its kind of call. The caller then queues or ends the job."""
    kind = job.call
    assert kind is not None
    count_lease(context, job, -1)
    if kind is not CallKind.POLL:
        domain = context.domains.touch(job.current_domain)
        domain.in_flight -= 1
        domain.reading_robots &= kind is not CallKind.ROBOTS
        if job.answered:
            places.count_unread_page(domain, job.request.tenant, -1)
    job.call, job.answered = None, False
    return kind


def count_lease(context: JobContext, job: Job, change: int) -> None:
    """Updates the counts that are kept only in memory. A takeover makes them anew from the leased jobs."""
    context.shared.slots.count_call(job.request.tenant, context.partition, change)
    if job.call is not CallKind.POLL and not job.answered:
        context.domains.sites.count_call(job.current_domain, change)
