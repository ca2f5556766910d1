"""Says what open jobs wait for, one at a time or counted by domain. The core's `blockers` decides that."""

import math
from collections import Counter
from typing import NamedTuple

import msgspec

from fetchline.core.domains import places
from fetchline.core.jobs import blockers
from fetchline.core.jobs.causes import Blocker, Cause
from fetchline.core.state.budget_rows import Credit, budget_row_name
from fetchline.core.state.domain_rows import Domain
from fetchline.core.state.partitioning import partition_of, site_of
from fetchline.core.state.worker_limits import WorkerLimits
from fetchline.queries.answers import WaitingJobs
from fetchline.queries.cache.tables import Wait, decode_wait
from fetchline.queries.view import View, time_or_none
from fetchline.queries.wording import describe_selectors

# Each follows "waits for". `{its}` and `{it}` become "their" and "them" for several jobs.
_WORDS = {
    Cause.CALL_IN_FLIGHT: "the provider's answer",
    Cause.PAGE_READING: "{its} page to be read and stored",
    Cause.CRAWL: "{its} pages",
    Cause.MISSING_PROVIDER: "{its} provider: the workers' settings have no [providers.{provider}]",
    Cause.NOT_BEFORE: "{its} `not_before` time",
    Cause.LOST_LEASE_DELAY: "a delay, because workers were lost during {its} calls",
    Cause.REDIRECT_DELAY: "the end of {its} redirect's Retry-After",
    Cause.RETRY_DELAY: "{its} retry",
    Cause.POLL_DELAY: "{its} next poll",
    Cause.POLL_EVENT: "{its} poll event",
    Cause.BUDGET_CREDIT: "credit from the partition that keeps the budget of {provider}",
    Cause.BUDGET_RESERVED: "the cost of running jobs, for which the rest of {detail} is reserved",
    Cause.BUDGET_USED_UP: "the renewal of {detail}, which is used up",
    Cause.PAUSE: "a resume: {detail}",
    Cause.BREAKER_REVIEW: "a resume: the breaker of {domain} needs a review ({detail})",
    Cause.BREAKER_PROBE: "the breaker of {domain} ({detail})",
    Cause.BREAKER_COOLOFF: "the breaker of {domain} ({detail})",
    Cause.ROBOTS_TXT: "robots.txt",
    Cause.MAX_IN_FLIGHT: "{its} turn under {domain}'s `max_in_flight`",
    Cause.UNREAD_PAGES: "earlier pages of {domain} to be read",
    Cause.EGRESS: "the worker's own network: {detail}",
    Cause.RETRY_AFTER: "the end of {domain}'s Retry-After or 429 backoff",
    Cause.RATE_LIMIT: "{its} turn under {domain}'s rate limit",
    Cause.RETRY_BUDGET: "{its} turn under {domain}'s retry budget",
    Cause.SITE_MAX_IN_FLIGHT: "{its} turn under {detail}'s `site_max_in_flight`",
    Cause.SITE_RATE_LIMIT: "{its} turn at {detail}, which 429s from several of its hosts have slowed",
    Cause.ACCOUNT_CREDITS: "the account at {provider}, which is out of credit (provider.credits)",
    Cause.ACCOUNT_CREDENTIALS: "the account at {provider}, whose key is refused (provider.credentials)",
    Cause.ACCOUNT_OUTAGE: "the end of an outage at {provider}, which has opened the account's breaker",
    Cause.ACCOUNT_UNTRIED: "a first reply from {provider}, to show that the account's key works",
    Cause.ACCOUNT_BACKOFF: "the end of the account's Retry-After or 429 backoff at {provider}",
    Cause.ACCOUNT_SLOWED: "{its} turn at the account at {provider}, which 429s have slowed",
    Cause.MAX_JOBS: "room under the account's `max_jobs` at {provider}",
    Cause.SUBMITS_PER_MIN: "{its} turn under the account's `submits_per_min` at {provider}",
    Cause.POLLS_PER_MIN: "{its} turn under the account's `polls_per_min` at {provider}",
    Cause.WORKER_SLOTS: "one of {its} worker's call slots, which are all in use (`worker.concurrency`)",
    Cause.TENANT_SLOTS: "one of {its} tenant's call slots, which are a share of `worker.concurrency`",
    Cause.BODY_MEMORY: "memory for {its} tenant's earlier pages (`worker.body_memory_bytes`)",
    Cause.NO_WORKER: "a worker: none is running",
    Cause.IN_TRANSIT: "{its} partition to take {it}",
    Cause.TURN: "{its} turn",
}
_CALLS = {"fetch": "the site's answer", "robots": "robots.txt", "submit": "the provider to take {it}"}
# When one of these ends, some job goes on, but it need not be this one.
_WITHOUT_TIME = (Cause.RATE_LIMIT, Cause.RETRY_BUDGET, Cause.POLL_EVENT)


class Explanation(NamedTuple):
    """What a job waits for. Jobs with equal explanations are counted together."""

    cause: Cause
    template: str
    domain: str
    provider: str | None
    detail: str | None

    def words(self, jobs: int = 1) -> str:
        its, it = ("its", "it") if jobs == 1 else ("their", "them")
        return self.template.format(its=its, it=it, **self._asdict())


class DomainWaits:
    """Explains the waits of the jobs that are now on one domain."""

    def __init__(self, view: View, domain: Domain) -> None:
        self._view, self._domain, self._policy = view, domain, view.policy_of(domain)
        self._partition = partition_of(domain.name, view.ledgers)
        self._pauses = view.pauses_for(domain.name)

    def explain(self, wait: Wait, own_until: float) -> tuple[Explanation, float | None]:
        """What a job waits for, and until when if that is known. `own_until` is when its own blocker ends."""
        cause, until = self._blocker(wait, own_until)
        template = _WORDS[cause]
        if cause is Cause.CALL_IN_FLIGHT:
            template = _CALLS.get(wait.call or "", template)
        if cause in (Cause.RETRY_AFTER, Cause.EGRESS):
            until = self._domain.pace.hold_until  # the call starts then, but is leased a moment earlier
        provider = wait.provider if "{provider}" in template else None
        explanation = Explanation(cause, template, self._domain.name, provider, self._detail(cause, wait))
        return explanation, None if until == math.inf or cause in _WITHOUT_TIME else until

    def count(self) -> list[WaitingJobs]:
        """The domain's open jobs by what they wait for, the most first."""
        counts, ends = Counter[Explanation](), dict[Explanation, float]()
        query = "SELECT wait, count(*), min(until), max(until) FROM jobs WHERE domain = ? GROUP BY wait"
        for packed, *group in self._view.db.execute(query, (self._domain.name,)).fetchall():
            for jobs, own_until in self._split(packed, *group):
                explanation, until = self.explain(decode_wait(packed), own_until)
                counts[explanation] += jobs
                ends[explanation] = min(ends.get(explanation, math.inf), until or math.inf)
        return [
            WaitingJobs(
                cause=each.cause, jobs=jobs, waiting_for=each.words(jobs), until=time_or_none(ends[each])
            )
            for each, jobs in counts.most_common()
        ]

    def _split(self, packed: bytes, jobs: int, first: float, last: float) -> list[tuple[int, float]]:
        """Splits a group of jobs by whether their own timers end before another blocker does.

        Each part is its number of jobs, and the earliest end of their timers.
        """
        if first == last:
            return [(jobs, first)]
        until = blockers.expected_end(self._blocker(decode_wait(packed), first), self._view.now)
        query = "SELECT count(*), min(until) FROM jobs WHERE domain = ? AND wait = ? AND until >= ?"
        later, next_end = self._view.db.execute(query, (self._domain.name, packed, until)).fetchone()
        return [part for part in ((jobs - later, first), (later, next_end)) if part[0]]

    def _blocker(self, wait: Wait, own_until: float) -> Blocker:
        view, domain = self._view, self._domain
        own = None if wait.cause is None else (wait.cause, own_until)
        if wait.cause is Cause.BUDGET_CREDIT:
            own = blockers.budget_blocker(self._credit(wait))
        of_domain = of_worker = of_site = None
        if wait.route is not None:
            of_domain = self._domain_blocker(wait)
            if domain.waits_for_site and own is None:
                of_site = blockers.site_blocker(domain, view.domain(site_of(domain.name)), view.now)
        if not wait.has_ended and view.workers != 0:
            limits = view.progress[self._partition].worker_limits or WorkerLimits()
            is_poll = wait.route is None
            of_worker = blockers.worker_blocker(limits, wait.provider, wait.tenant, is_poll=is_poll)
        if wait.cause is Cause.TENANT_SLOTS and of_worker:
            own = None  # a poll that was set aside stays so until it starts, whatever else blocks it by then
        if blocker := blockers.main_blocker((own, of_domain, of_worker, of_site), view.now):
            return blocker
        if wait.in_transit:
            return Cause.IN_TRANSIT, math.inf
        return Cause.NO_WORKER if view.workers == 0 else Cause.TURN, math.inf

    def _domain_blocker(self, wait: Wait) -> Blocker | None:
        domain, policy = self._domain, self._policy
        assert wait.route is not None
        # The workers' `max_in_flight` is not in rows from release 0.1.0, but its effect is: a ready job gives
        # its domain an offer or a wake time, unless a limit without an end time blocks it.
        is_idle = wait.cause is None and not (wait.in_transit or domain.offers) and domain.wake_at is None
        is_full = places.is_full(domain, policy) if domain.policy else is_idle
        is_paused = self._pauses.pause_of(domain.name, wait.provider, wait.tenant) is not None
        blocker = blockers.domain_blocker(domain, wait.route, is_paused=is_paused, is_full=is_full)
        if blocker[1] > self._view.now:
            return blocker
        is_behind = wait.tenant in places.tenants_behind(domain, policy)
        return (Cause.UNREAD_PAGES, math.inf) if is_behind else None

    def _credit(self, wait: Wait) -> Credit | None:
        key = f"{Credit.kind}/{budget_row_name(wait.provider, wait.tenant)}"
        stored = self._view.cache.one(
            "SELECT value FROM rows WHERE partition = ? AND key = ?", self._partition, key
        )
        return msgspec.json.decode(stored, type=Credit) if stored else None

    def _detail(self, cause: Cause, wait: Wait) -> str | None:
        domain = self._domain
        match cause:
            case Cause.BUDGET_RESERVED | Cause.BUDGET_USED_UP if credit := self._credit(wait):
                return credit.describe_budget()
            case Cause.PAUSE if pause := self._pauses.pause_of(domain.name, wait.provider, wait.tenant):
                return f"{pause.command.by or 'someone'} paused {describe_selectors(pause.command)}"
            case Cause.BREAKER_REVIEW | Cause.BREAKER_PROBE | Cause.BREAKER_COOLOFF:
                return domain.breaker.code
            case Cause.EGRESS:
                return domain.egress_fault
            case Cause.SITE_MAX_IN_FLIGHT | Cause.SITE_RATE_LIMIT:
                return site_of(domain.name)
        return None
