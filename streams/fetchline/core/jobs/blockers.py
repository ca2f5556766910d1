"""Says why a job cannot start. The scheduler and the queries both use these functions, so they agree.

They go only by stored rows. `limit_record` stores which of the limits in a worker's memory are in the way.
"""

import math
from collections.abc import Iterable

from fetchline.core.domains.pace import LOOKAHEAD_S
from fetchline.core.jobs.causes import Blocker, Cause
from fetchline.core.jobs.states import State
from fetchline.core.state.budget_rows import Credit
from fetchline.core.state.domain_rows import Domain
from fetchline.core.state.job_rows import Job
from fetchline.core.state.queues import Route
from fetchline.core.state.worker_limits import WorkerLimits
from fetchline.messages.request import DIRECT

# These have no end time, but another job's call may end them at any moment.
_BRIEF = frozenset(
    {Cause.ROBOTS_TXT, Cause.MAX_IN_FLIGHT, Cause.UNREAD_PAGES, Cause.ACCOUNT_UNTRIED, Cause.ACCOUNT_SLOWED}
    | {Cause.MAX_JOBS, Cause.SUBMITS_PER_MIN, Cause.POLLS_PER_MIN}
    | {Cause.WORKER_SLOTS, Cause.TENANT_SLOTS, Cause.BODY_MEMORY}
    | {Cause.SITE_MAX_IN_FLIGHT, Cause.SITE_RATE_LIMIT}
)
# A slowed site that has not used its next start for this long is held by something other than its pace.
_PACE_UNUSED_S = 1


def job_blocker(job: Job) -> Blocker | None:
    """What keeps the job out of the ready queues. None if it is ready."""
    if job.call is not None:
        return Cause.PAGE_READING if job.answered else Cause.CALL_IN_FLIGHT, math.inf
    if job.waits_for_slot:
        return Cause.TENANT_SLOTS, math.inf
    if job.state is State.CRAWLING:
        return Cause.CRAWL, math.inf
    if job.hold:
        return Cause.MISSING_PROVIDER, math.inf
    if job.waits_for_credit_since is not None:
        return Cause.BUDGET_CREDIT, math.inf
    if job.due_at is None:
        return None
    if job.poll_events_sent:
        return Cause.POLL_EVENT, job.due_at
    if job.lost_leases:
        return Cause.LOST_LEASE_DELAY, job.due_at
    if job.state is State.POLLING:
        return Cause.POLL_DELAY, job.due_at
    if job.redirect_chain:
        return Cause.REDIRECT_DELAY, job.due_at
    return Cause.RETRY_DELAY if job.state is State.RETRY_PENDING else Cause.NOT_BEFORE, job.due_at


def budget_blocker(credit: Credit | None) -> Blocker:
    """Why a job that waits for credit has none. `credit` is its tenant's row on the job's partition."""
    if credit is None or credit.shortage is None or credit.covers_a_job:
        return Cause.BUDGET_CREDIT, math.inf
    until = credit.used_up_until
    return (Cause.BUDGET_USED_UP, until) if until else (Cause.BUDGET_RESERVED, math.inf)


def domain_blocker(domain: Domain, route: Route, *, is_paused: bool, is_full: bool) -> Blocker:
    """The domain's limit that blocks this route for longest. The route is open if its time has passed.

    `is_full` says that the domain has as many calls leased, or pages unread, as `max_in_flight` allows.
    """
    if is_paused:
        return Cause.PAUSE, math.inf
    breaker, pace = domain.breaker, domain.pace
    breaker_blocks = breaker.blocks(route.render)
    if breaker_blocks and breaker.next_probe_at is None:
        return Cause.BREAKER_REVIEW if breaker.needs_review else Cause.BREAKER_PROBE, math.inf
    if domain.reading_robots and route.provider == DIRECT:
        return Cause.ROBOTS_TXT, math.inf
    if is_full:
        is_idle = domain.unread_pages and not domain.unanswered_calls
        return Cause.UNREAD_PAGES if is_idle else Cause.MAX_IN_FLIGHT, math.inf
    pace_opens_at = pace.opens_at - LOOKAHEAD_S
    if breaker_blocks:  # a probe needs no token from the retry budget
        if breaker.probe_at > pace_opens_at:
            return Cause.BREAKER_COOLOFF, breaker.probe_at
    elif route.retry and domain.budget.opens_at > pace_opens_at:
        return Cause.RETRY_BUDGET, domain.budget.opens_at
    if pace.hold_until <= pace.next_at:
        return Cause.RATE_LIMIT, pace_opens_at
    return Cause.EGRESS if domain.egress_fault else Cause.RETRY_AFTER, pace_opens_at


def site_blocker(domain: Domain, site: Domain | None, now: float) -> Blocker | None:
    """The site's limit that the scheduler found in the way. `site` is the row with the site's name."""
    if not domain.waits_for_site:
        return None
    pace = site.site_pace if site else None
    is_paced = pace is not None and pace.rate(0, now) and now < pace.opens_at + _PACE_UNUSED_S
    return Cause.SITE_RATE_LIMIT if is_paced else Cause.SITE_MAX_IN_FLIGHT, math.inf


def worker_blocker(limits: WorkerLimits, provider: str, tenant: str, *, is_poll: bool) -> Blocker | None:
    """The limit in the worker's memory that the scheduler found in the way of such a call."""
    if limit := (limits.polls if is_poll else limits.submits).get(provider):
        return limit.cause, limit.until or math.inf
    cause = limits.tenants.get(tenant, Cause.WORKER_SLOTS if limits.lacks_slots else None)
    return None if cause is None else (cause, math.inf)


def expected_end(blocker: Blocker, now: float) -> float:
    """When the blocker may end, for comparing it with others."""
    return now if blocker[0] in _BRIEF else blocker[1]


def main_blocker(blockers: Iterable[Blocker | None], now: float) -> Blocker | None:
    """The blocker that will last longest, or of several such the first. None if there is none."""
    return max(filter(None, blockers), key=lambda blocker: expected_end(blocker, now), default=None)
