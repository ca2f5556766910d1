"""Chooses the calls that start next.

Tenants take turns over the partition. A tenant's turn goes to its best domain that can take a call now, and
that domain serves whichever of its own tenants is next. Domains that cannot take a call are in no tenant's
queue, so they cost nothing however many jobs they hold.
"""

import math
from uuid import UUID

from fetchline.core.active_commands import ActiveCommands
from fetchline.core.calls import Call, CallKind
from fetchline.core.context import Context
from fetchline.core.domains import robots
from fetchline.core.domains.breaker_transitions import BreakerTransitions
from fetchline.core.domains.queueing import Domains, rate_limit, set_crawl_delay
from fetchline.core.jobs import versions
from fetchline.core.jobs.lifecycle import Jobs
from fetchline.core.jobs.routing import check_provider
from fetchline.core.reconciler import Reconciler
from fetchline.core.state import queues
from fetchline.core.state.queues import Route
from fetchline.core.state.rows import Domain, Job, Lane, Robots
from fetchline.messages.outcome import Reason
from fetchline.messages.parsing import Refusal
from fetchline.messages.reasons import Code
from fetchline.messages.request import DIRECT
from fetchline.messages.urls import origin_of

MAX_TURNS_PER_STEP = 500


class Scheduler:
    def __init__(
        self,
        context: Context,
        jobs: Jobs,
        domains: Domains,
        active_commands: ActiveCommands,
        breakers: BreakerTransitions,
        reconciler: Reconciler,
    ) -> None:
        self._context = context
        self._jobs = jobs
        self._domains = domains
        self._active_commands = active_commands
        self._breakers = breakers
        self._reconciler = reconciler
        self._submits = True
        self.ask_again_at = math.inf
        """When an account that refused a call may allow one, or there is more to do."""

    def start_calls(self, room: int, *, submits: bool) -> bool:
        """Leases up to `room` calls. Returns whether more could have started."""
        context = self._context
        self._submits = submits
        self.ask_again_at = math.inf
        limit = len(context.batch.calls) + room
        lines = [(self._poll, provider) for provider in context.table.progress.provider_jobs]
        lines += [(self._serve_tenant, provider) for provider in self._domains.tenants]
        if len(lines) > 1:
            context.rng.shuffle(lines)
        for _ in range(MAX_TURNS_PER_STEP):
            if not lines:
                return False
            serve, provider = lines.pop(0)
            if len(context.batch.calls) < limit:
                if serve(provider, True):
                    lines.append((serve, provider))
            elif serve(provider, False):
                return True
        self.ask_again_at = context.now
        return False

    def _poll(self, provider: str, start: bool) -> bool:
        """Returns whether a poll may go, and with `start` leases it. Polls ask nothing of the site."""
        context = self._context
        item = context.index.first(queues.polls(provider))
        account = context.shared.accounts.get(provider)
        if item is None:
            if account:
                account.withdraw(CallKind.POLL, context.partition)
            return False
        if account and not self._is_open(
            account.poll_opens_at(context.partition, queues.time_of(item), context.now)
        ):
            return False
        if start:
            job = context.table.require(Job, queues.name_of(item))
            if self._may_go(job):
                assert account is not None
                job.polls += 1
                job.polls_of_submit += 1
                start_at = account.take(CallKind.POLL, context.partition, context.now, context.now)
                self._call(job, CallKind.POLL, start_at, 0)
            self._domains.refile()
        return True

    def _serve_tenant(self, provider: str, start: bool) -> bool:
        """Returns whether some tenant has a domain that can take a call, and with `start` takes that turn."""
        context = self._context
        tenants = self._domains.tenants[provider]
        while tenants:
            tenant = next(iter(tenants))
            item = context.index.first(queues.offers(provider, tenant))
            if item is None:
                del tenants[tenant]
                continue
            if not self._takes_calls(provider):
                return False
            if start:
                tenants[tenant] = tenants.pop(tenant)
                self._serve_domain(self._domains.touch(queues.name_of(item, queues.RANKED)))
                self._domains.refile()
            return True
        if account := context.shared.accounts.get(provider):
            account.withdraw(CallKind.SUBMIT, context.partition)
        return False

    def _takes_calls(self, provider: str) -> bool:
        context = self._context
        account = context.shared.accounts.get(provider)
        if account is None:
            return True
        jobs = context.table.progress.provider_jobs.get(provider, 0)
        return self._submits and self._is_open(account.submit_opens_at(context.partition, jobs, context.now))

    def _is_open(self, opens_at: float) -> bool:
        if opens_at > self._context.now:
            self.ask_again_at = min(self.ask_again_at, opens_at)
        return opens_at <= self._context.now

    def _serve_domain(self, domain: Domain) -> None:
        context = self._context
        policy = context.settings.policy_of(domain.name)
        domain.turn = context.next_turn()
        routes = [
            route
            for route in domain.routes
            if (opens_at := self._domains.opens_at(domain, route, policy)) is not None
            and opens_at <= context.now
            and self._takes_calls(route.provider)
        ]
        if domain.breaker.state != "closed":
            # A job that has failed already would make a poor probe.
            routes = [route for route in routes if not route.retry] or routes
        if routes:
            job = self._next_job(domain, routes)
            if self._may_go(job):
                self._start(job, domain)

    def _next_job(self, domain: Domain, routes: list[Route]) -> Job:
        """The best job of the tenant whose turn it is. That tenant goes to the back of the line."""
        context, index = self._context, self._context.index
        lines = [index.head(queues.lanes(domain.name, route), 2) for route in routes]
        first = context.table.require(Lane, queues.name_of(min(line[0] for line in lines)))
        alone = len(domain.routes) == 1 and len(lines[0]) == 1
        heads = []
        for route in routes:
            lane = context.table.get(Lane, queues.lane_name(domain.name, route, first.tenant))
            if lane is not None:
                heads += index.head(queues.ready(lane.name), 1)
                if not alone:
                    lane.turn = context.next_turn()
                    context.table.put(lane)
        return context.table.require(Job, queues.name_of(min(heads), queues.PLACE))

    def _may_go(self, job: Job) -> bool:
        """Ends or holds a job that must not be called after all, because timers and sweeps may lag."""
        context = self._context
        context.subject = job
        self._reconciler.update_job(job)
        if order := self._active_commands.cancel_of(job):
            self._jobs.cancel(job, order)
        elif job.deadline <= context.now:
            self._jobs.exhaust(job, "deadline", "the deadline passed")
        elif job.hold:
            return False
        elif job.route and job.history and self._jobs.time_left_s(job) <= 0:
            self._jobs.exhaust(job, "elapsed", "max_elapsed_s ran out")
        elif job.route:
            return self._may_attempt(job)
        else:
            return not self._jobs.end_if_out_of_polls(job)
        return False

    def _may_attempt(self, job: Job) -> bool:
        """Ends a job whose fetch or submit the settings allowed when it was queued, and no longer do."""
        jobs = self._jobs
        if job.submit_in_doubt and not jobs.may_resubmit(job):
            detail = "the provider may or may not have the job, and the settings allow no second submit"
            jobs.reject(job, Reason.of(Code.SUBMIT_UNKNOWN, detail))
            return False
        try:
            check_provider(self._context.shared, job.request, job.provider, jobs.policy_of(job))
        except Refusal as refusal:
            jobs.reject(job, Reason.of(refusal.code, f"under the settings now in force, {refusal.detail}"))
            return False
        is_retry = bool(job.history) and not job.in_attempt
        return not (is_retry and jobs.end_if_out_of_attempts(job))

    def _start(self, job: Job, domain: Domain) -> None:
        context = self._context
        policy = context.settings.policy_of(domain.name)
        kind = CallKind.FETCH if job.provider == DIRECT else CallKind.SUBMIT
        if kind is CallKind.FETCH and policy.robots:
            known = context.table.get(Robots, origin_of(job.url or ""))
            if known is None or known.agent != robots.agent_of(policy):
                kind = CallKind.ROBOTS
            elif not robots.allows(known.rules, job.url or ""):
                detail = f"{known.name}/robots.txt disallows this URL"
                self._jobs.reject(job, Reason.of(Code.ROBOTS, detail))
                return
            else:
                set_crawl_delay(domain, known)
        assert job.route is not None
        if domain.breaker.stops(job.request.render):
            self._breakers.start_probe(domain, job)
        else:
            job.probing = False
            if job.route.retry:
                domain.budget.spend(context.now)
        if not job.history and (job.started_at is None or (job.hop_domain and kind is CallKind.FETCH)):
            domain.budget.earn(policy.retry_ratio)
        if not job.attempts and not job.history:
            # Its time runs from the first attempt, however long ago it read robots.txt or gave a lease back.
            job.started_at, job.paused_time_s = None, 0
        if kind is not CallKind.ROBOTS and not job.in_attempt:
            job.in_attempt = True
            job.attempts += 1
        start_at = max(context.now, domain.pace.opens_at)
        if kind is CallKind.SUBMIT:
            job.provider_job_id = None
            self._jobs.set_at_provider(job, True)
            start_at = context.shared.accounts[job.provider].take(
                kind, context.partition, start_at, context.now
            )
        self._call(job, kind, start_at, domain.pace.take(start_at, rate_limit(domain, policy)))

    def _call(self, job: Job, kind: CallKind, start_at: float, spacing_s: float) -> None:
        context, request = self._context, job.request
        policy = self._jobs.policy_of(job)
        tracked = versions.tracks_changes(context, job)
        if not tracked:
            job.version = None
        elif job.started_at is None or job.version is None:
            job.version = versions.last_version(context, job)
        if job.started_at is None:
            job.started_at, job.domain_clock_mark_s = (
                context.now,
                self._domains.touch(job.current_domain).blocked_time_s,
            )
        self._jobs.lease(job, kind)
        call = Call(
            kind=kind,
            request=request,
            domain=job.domain,
            url=job.url,
            hop_domain=job.current_domain,
            formats=policy.formats if request.formats is None else request.formats,
            track_changes=tracked,
            timeout_s=policy.attempt_timeout_s - job.redirect_time_s,
            attempt=max(job.attempts, 1),
            trail=job.redirect_chain,
            cookies=job.cookies,
            validators=versions.validators_for(job) if kind is CallKind.FETCH else None,
            provider=job.provider,
            idempotency_key=_idempotency_key(job) if kind is CallKind.SUBMIT else "",
            provider_job_id=job.provider_job_id,
            captured=job.captured,
            job=job.name,
            token=job.token,
            start_at=start_at,
            spacing_s=spacing_s,
        )
        context.batch.calls.append(call)


def _idempotency_key(job: Job) -> str:
    origin = job.origin
    name = queues.digest(
        job.name, origin.topic, origin.partition, origin.offset, job.created_at, job.key_generation
    )
    return str(UUID(hex=name, version=4))
