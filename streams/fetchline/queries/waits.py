"""Puts into words what an open job is waiting for. The core's `blockers` module decides what that is."""

import math

from fetchline.core.jobs.blockers import Cause, domain_blocker, main_blocker
from fetchline.core.state.domain_rows import Domain
from fetchline.queries.cache.tables import OpenJobDetails
from fetchline.queries.domains import describe_selectors, find_domain
from fetchline.queries.view import View

_CALLS = {"fetch": "the site's answer", "robots": "robots.txt", "submit": "the provider to take it"}
_WORDS = {
    Cause.MISSING_PROVIDER: "its provider: the workers' settings have no [providers.{provider}]",
    Cause.NOT_BEFORE: "its `not_before` time",
    Cause.LOST_LEASE_DELAY: "a delay, because workers were lost during its calls",
    Cause.RETRY_DELAY: "its retry",
    Cause.POLL_DELAY: "its next poll",
    Cause.POLL_EVENT: "its poll event",
    Cause.BREAKER_REVIEW: "a resume: the breaker of {domain} needs a review ({code})",
    Cause.BREAKER_PROBE: "the breaker of {domain} ({code})",
    Cause.BREAKER_COOLOFF: "the breaker of {domain} ({code})",
    Cause.ROBOTS_TXT: "robots.txt",
    Cause.MAX_IN_FLIGHT: "its turn under {domain}'s `max_in_flight`",
    Cause.RETRY_AFTER: "the end of {domain}'s Retry-After",
    Cause.RATE_LIMIT: "its turn under {domain}'s rate limit",
    Cause.RETRY_BUDGET: "its turn under {domain}'s retry budget",
}
# When one of these ends, some job goes on, but it need not be this one.
_WITHOUT_TIME = (Cause.RATE_LIMIT, Cause.RETRY_BUDGET, Cause.POLL_EVENT)


def waiting_for(view: View, job: OpenJobDetails, *, in_transit: bool) -> tuple[str, float | None]:
    """What the job waits for, and until when if that is known."""
    domain = find_domain(view, job.current_domain) or Domain(name=job.current_domain)
    pause = view.pauses_for(domain.name).pause_of(domain.name, job.provider)
    of_domain = None
    if job.route is not None:
        # This machine may not have the workers' `max_in_flight`, but the row shows its effect: a ready job
        # gives its domain an offer or a wake time, unless a limit without an end time blocks it.
        is_full = job.is_in_lane and not domain.offers and domain.wake_at is None
        of_domain = domain_blocker(domain, job.route, is_paused=pause is not None, is_full=is_full)
    blocker = main_blocker(job.blocker, of_domain, view.now)
    if blocker is None:
        if in_transit:
            return "its partition to take it", None
        return ("its next poll", job.ready_at) if job.route is None else ("its turn", None)
    cause, until = blocker
    if cause is Cause.CALL_IN_FLIGHT:
        return _CALLS.get(job.call or "", "the provider's answer"), None
    if cause is Cause.PAUSE and pause:
        return f"a resume: {pause.command.by or 'someone'} paused {describe_selectors(pause.command)}", None
    if cause is Cause.RETRY_AFTER:
        until = domain.pace.hold_until  # the call starts then, although it is leased a moment earlier
    words = _WORDS[cause].format(domain=domain.name, code=domain.breaker.code, provider=job.provider)
    return words, None if until == math.inf or cause in _WITHOUT_TIME else until
