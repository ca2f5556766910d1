"""What each result of a call means for its job, its domain and its account."""

from msgspec import structs

from fetchline.core.calls import (
    Accepted,
    CallKind,
    Failed,
    Redirected,
    Released,
    Result,
    RobotsRead,
    Running,
    SitePages,
)
from fetchline.core.context import Context
from fetchline.core.domains import robots
from fetchline.core.domains.breaker_transitions import BreakerTransitions
from fetchline.core.domains.pace import MAX_HOLD_S
from fetchline.core.domains.queueing import Domains, rate_limit, set_crawl_delay
from fetchline.core.jobs import versions
from fetchline.core.jobs.backoff import backoff_s
from fetchline.core.jobs.lifecycle import Jobs
from fetchline.core.jobs.states import Trigger
from fetchline.core.providers.accounts import AccountReply
from fetchline.core.providers.polling import Polling
from fetchline.core.providers.site_jobs import publish_pages
from fetchline.core.state.rows import Job, Robots
from fetchline.messages.outcome import Failure, Reason
from fetchline.messages.reasons import ACCOUNT_REFUSALS, COUNTED_BY_BREAKER, RETRYABLE_CODES, Code
from fetchline.messages.times import format_time
from fetchline.messages.urls import mask_password, origin_of, parse_url

MAX_HISTORY = 10
MAX_DETAIL_CHARS = 600
MAX_LOST_LEASES = 8
MAX_TRAIL_CHARS = 128 * 1024
ROBOTS_S = 86_400

# The call failed, which says nothing of the provider's job.
_CALL_FAULTS = frozenset({Code.UNAVAILABLE, Code.BAD_REPLY, Code.PROVIDER_RATE_LIMITED, Code.STORE_FAILED})
# After these on a submit, the provider may have the job, and will charge for it.
_MAYBE_PAID = frozenset({Code.SUBMIT_UNKNOWN, Code.BAD_REPLY, Code.STORE_FAILED})
_ACCOUNT_FAULTS = ACCOUNT_REFUSALS | {Code.UNAVAILABLE, Code.PROVIDER_RATE_LIMITED, Code.SUBMIT_UNKNOWN}


class Results:
    def __init__(
        self, context: Context, jobs: Jobs, domains: Domains, breakers: BreakerTransitions, polling: Polling
    ) -> None:
        self._context = context
        self._jobs = jobs
        self._domains = domains
        self._breakers = breakers
        self._polling = polling

    def apply(self, job: Job, result: Result) -> None:
        kind = job.call
        assert kind is not None
        self._jobs.release(job)
        if isinstance(result, Released):
            self._repeat_call(job, kind, started=result.started)
            return
        job.lost_leases = 0
        if kind is CallKind.SUBMIT or kind is CallKind.POLL:
            self._hear_provider(job, kind, result)
        match result:
            case Accepted():
                self._accepted(job, result)
            case Failed():
                self._failed(job, kind, result)
            case Redirected():
                self._redirected(job, result)
            case RobotsRead():
                self._robots_read(job, result)
            case Running():
                job.captured, job.last_pending_poll_at = result.captured, job.leased_at
                self._polling.poll_later(job, result.hint_s)
            case SitePages():
                self._site_pages(job, result)

    def lose_lease(self, job: Job) -> None:
        """The worker that made the call is gone. The job may be what killed it, so this is bounded."""
        context, kind = self._context, job.call
        assert kind is not None
        self._jobs.release(job)
        job.lost_leases += 1
        if kind is not CallKind.POLL:
            domain = self._domains.touch(job.current_domain)
            domain.pace.space_from(
                context.now, rate_limit(domain, context.settings.policy_of(job.current_domain))
            )
        if job.lost_leases >= MAX_LOST_LEASES:
            detail = f"a worker was lost during this job's call {job.lost_leases} times in a row"
            self._jobs.reject(job, Reason.of(Code.INTERNAL, detail))
            return
        # Spread out, so that jobs which died beside a deadly one do not meet it again.
        spread_s = 2.0**job.lost_leases if job.lost_leases > 2 else 0
        due_at = context.now + context.rng.uniform(0, spread_s) if spread_s else None
        self._repeat_call(job, kind, started=True, due_at=due_at)

    def _repeat_call(self, job: Job, kind: CallKind, *, started: bool, due_at: float | None = None) -> None:
        jobs, in_doubt = self._jobs, kind is CallKind.SUBMIT and started
        if kind is CallKind.POLL:
            job.polls -= not started
            job.polls_of_submit -= 1
            jobs.move(job, Trigger.AWAIT_PROVIDER)
        elif in_doubt and not (jobs.may_resubmit(job) or jobs.lacks_provider(job)):
            detail = "the worker stopped during the submit, so the provider may or may not have the job"
            jobs.reject(job, Reason.of(Code.SUBMIT_UNKNOWN, detail))
            return
        else:
            if not (started or kind is CallKind.ROBOTS or job.redirect_chain or job.lost_leases):
                job.attempts, job.in_attempt = job.attempts - 1, False
            job.submit_in_doubt |= in_doubt
            jobs.set_at_provider(job, False)
            jobs.free_probe(job)
            jobs.move(job, Trigger.GO_ON)
        jobs.queue(job, due_at)

    def _hear_provider(self, job: Job, kind: CallKind, result: Result) -> None:
        context = self._context
        if (cost := getattr(result, "cost", None)) is not None:
            job.cost = cost
        provider_job_id = getattr(result, "provider_job_id", None)
        if kind is CallKind.SUBMIT and provider_job_id:
            job.provider_job_id, job.submitted_at = provider_job_id, context.now
            job.submit_in_doubt = False
            context.job_event("submitted", job, provider=job.provider, provider_job_id=provider_job_id)
        job.poll_failed = isinstance(result, Failed)
        account = context.shared.accounts.get(job.provider)
        if account is None:
            return
        fault = result if isinstance(result, Failed) and result.code in _ACCOUNT_FAULTS else None
        ages = None
        if kind is CallKind.POLL and isinstance(result, Accepted) and job.submitted_at:
            ages = (
                max(0.0, job.last_pending_poll_at - job.submitted_at),
                max(0.0, job.leased_at - job.submitted_at),
            )
        reply = AccountReply(job.name, job.token, kind, fault, job.leased_at, context.now, ages)
        account.stage(context.partition, reply)

    def _accepted(self, job: Job, result: Accepted) -> None:
        self._site_worked(job)
        tracked = versions.tracks_changes(self._context, job)
        self._jobs.accept(job, result.page, versions.compare(self._context, job, result) if tracked else None)

    def _site_worked(self, job: Job) -> None:
        domain = self._domains.touch(job.current_domain)
        self._breakers.succeeded(domain, probing=job.probing)
        if job.attempts > 1:
            domain.budget.refund()
        self._jobs.set_at_provider(job, False)

    def _redirected(self, job: Job, result: Redirected) -> None:
        job.redirect_chain += (job.url or "",)
        job.cookies = result.cookies
        job.redirect_time_s += result.took_s
        if sum(map(len, job.redirect_chain)) + len(result.url) > MAX_TRAIL_CHARS:
            self._failed(job, CallKind.FETCH, Failed(Code.REDIRECT, "the redirects' URLs are too long"))
        elif job.redirect_time_s >= self._jobs.policy_of(job).attempt_timeout_s:
            self._failed(job, CallKind.FETCH, Failed(Code.TIMEOUT, "the redirects used up attempt_timeout_s"))
        else:
            self._jobs.free_probe(job)
            self._jobs.move(job, Trigger.GO_ON)
            self._jobs.go_to(job, result.url, parse_url(result.url).domain, None)

    def _robots_read(self, job: Job, result: RobotsRead) -> None:
        context = self._context
        policy, domain = (
            context.settings.policy_of(job.current_domain),
            self._domains.touch(job.current_domain),
        )
        known = Robots(
            name=origin_of(job.url or ""),
            rules=result.rules,
            agent=robots.agent_of(policy),
            expires_at=context.now + ROBOTS_S,
        )
        context.table.put(known)
        set_crawl_delay(domain, known)
        # From now, because the call may have been several requests.
        domain.pace.space_from(context.now, rate_limit(domain, policy))
        self._jobs.free_probe(job)
        self._jobs.move(job, Trigger.GO_ON)
        self._jobs.queue(job, None)

    def _site_pages(self, job: Job, result: SitePages) -> None:
        publish_pages(self._context, job, result)
        job.captured = result.captured
        if result.done:
            self._site_worked(job)
            self._jobs.accept(job, None)
        elif result.pages:
            self._jobs.move(job, Trigger.AWAIT_PROVIDER)
            self._jobs.queue(job, None)
        else:
            self._polling.poll_later(job)

    def _failed(self, job: Job, kind: CallKind, failure: Failed) -> None:
        code = failure.code
        if kind is CallKind.ROBOTS and not job.in_attempt:
            job.attempts += 1
        if code is Code.SUBMIT_UNKNOWN and self._replays(job):
            code = Code.UNAVAILABLE
        detail = mask_password(failure.detail)[:MAX_DETAIL_CHARS]
        job.history = (*job.history[1 - MAX_HISTORY :], Failure(format_time(self._context.now), code, detail))
        job.last_page = failure.page and structs.replace(failure.page, content={})
        if job.provider_job_id and code in _CALL_FAULTS:
            self._polling.poll_later(job, retry_after_s=failure.retry_after_s)
            return
        maybe_paid = kind is CallKind.SUBMIT and failure.code in _MAYBE_PAID
        policy = self._jobs.policy_of(job)
        by_status = failure.status is not None and code.boundary == "http"
        retried = failure.status in policy.retry_statuses if by_status else code in RETRYABLE_CODES
        retried |= code is Code.SUBMIT_UNKNOWN and self._jobs.may_resubmit(job)
        blame_site = code in COUNTED_BY_BREAKER and not failure.own_rule
        self._tell_domain(job, failure, detail, retried=retried, blame_site=blame_site)
        self._jobs.set_at_provider(job, False)
        # Its pages have gone out already, and a second run would send them again.
        partly_published = job.crawl is not None and job.crawl.pages > 0
        only_its_id = job.href is None and job.request.params is None
        may_pay_twice = maybe_paid and not self._jobs.may_resubmit(job)
        if not retried or partly_published or only_its_id or may_pay_twice:
            self._jobs.reject(job, Reason.of(code, detail), blame_site=blame_site)
        elif not self._jobs.end_if_out_of_attempts(job, blame_site=blame_site):
            job.submit_in_doubt |= maybe_paid
            self._retry(job, failure, same_key=maybe_paid or (code in _CALL_FAULTS and self._replays(job)))

    def _replays(self, job: Job) -> bool:
        traits = self._context.shared.traits.get(job.provider)
        return traits is not None and traits.replays_keys

    def _tell_domain(
        self, job: Job, failure: Failed, detail: str, *, retried: bool, blame_site: bool
    ) -> None:
        context = self._context
        domain = self._domains.touch(job.current_domain)
        from_site = failure.code.boundary in ("http", "content")
        if from_site and failure.retry_after_s and (retried or failure.status in (429, 503)):
            domain.pace.hold(failure.retry_after_s, context.now)
        if failure.code is Code.RATE_LIMITED:
            domain.pace.lower(
                rate_limit(domain, context.settings.policy_of(job.current_domain)), job.leased_at, context.now
            )
        if blame_site:
            first = not (job.counted_by_hop_breaker if job.hop_domain else job.counted_by_breaker)
            if self._breakers.failed(domain, failure.code, detail, probing=job.probing, first=first):
                job.counted_by_hop_breaker |= job.hop_domain is not None
                job.counted_by_breaker |= job.hop_domain is None

    def _retry(self, job: Job, failure: Failed, *, same_key: bool) -> None:
        context, jobs = self._context, self._jobs
        asked_s = failure.retry_after_s or 0
        delay_s = backoff_s(*jobs.retry_schedule(job), context.rng)
        due_at = context.now + max(delay_s, asked_s)
        if max(due_at, self._domains.touch(job.current_domain).pace.hold_until) >= job.deadline:
            jobs.exhaust(job, "deadline", "the next attempt would come after the deadline")
            return
        if max(delay_s - asked_s, 0) >= jobs.time_left_s(job):
            jobs.exhaust(job, "elapsed", "the next attempt would come after max_elapsed_s")
            return
        # The domain's own clock covers a site's Retry-After, as far as it holds the domain.
        holds_own_domain = failure.code.boundary != "provider" and job.hop_domain is None
        job.paused_time_s += max(0, asked_s - MAX_HOLD_S) if holds_own_domain else asked_s
        job.requested_wait_until = context.now + asked_s if asked_s else 0
        jobs.free_probe(job)
        jobs.move(job, Trigger.RETRY)
        last = job.history[-1]
        context.job_event("deferred", job, reason=last.code, detail=last.detail, until=format_time(due_at))
        job.key_generation += not same_key
        job.in_attempt = job.probing = job.probing_own_domain = False
        job.redirect_chain, job.cookies, job.redirect_time_s = (), (), 0
        job.earlier_cost += job.cost or 0
        job.captured, job.cost, job.polls_of_submit, job.last_pending_poll_at = {}, None, 0, 0
        jobs.go_to(job, None, None, due_at)
