"""Chooses the jobs whose calls start next.

Tenants take turns over the partition. A tenant's turn goes to its best domain that can take a call now, and
that domain serves whichever of its own tenants is next. Domains that cannot take a call are in no tenant's
queue, so they cost nothing however many jobs they hold.
"""

import math

from fetchline.core.calls import CallKind
from fetchline.core.jobs import starting
from fetchline.core.jobs.context import JobContext
from fetchline.core.jobs.guard import JobGuard
from fetchline.core.state import queues
from fetchline.core.state.domain_rows import Domain, Lane
from fetchline.core.state.job_rows import Job
from fetchline.core.state.queues import Route

# The scheduler cannot give way to the event loop, so each of these keeps its part of a step near 20 ms.
MAX_TURNS_PER_STEP = 128
MAX_BYTES_PER_STEP = 256 * 1024
MAX_ROBOTS_COST_PER_STEP = 8_000_000


class Scheduler:
    """Shares a partition's free call slots between its providers, tenants and domains."""

    def __init__(self, context: JobContext) -> None:
        self._context = context
        self._submits_allowed = True
        self.run_again_at = math.inf
        """When an account that refused a call may allow one, or when there is more to do."""

    def start_calls(self, room: int, *, submits: bool) -> bool:
        """Leases up to `room` calls. Returns whether more could have started."""
        context = self._context
        self._submits_allowed = submits
        self.run_again_at = math.inf
        limit = len(context.batch.calls) + room
        # Each provider's polls, and each provider's fetches or submits, take turns in a round robin.
        turns = [(self._serve_poll, provider) for provider in context.table.progress.provider_jobs]
        turns += [(self._serve_tenant, provider) for provider in context.domains.tenants]
        if len(turns) > 1:
            context.rng.shuffle(turns)
        max_bytes, context.robots_cost = context.table.touched_bytes + MAX_BYTES_PER_STEP, 0
        for _ in range(MAX_TURNS_PER_STEP):
            if not turns:
                return False
            if context.table.touched_bytes > max_bytes or context.robots_cost > MAX_ROBOTS_COST_PER_STEP:
                break
            serve, provider = turns.pop(0)
            if len(context.batch.calls) < limit:
                if serve(provider, start=True):
                    turns.append((serve, provider))
            elif serve(provider, start=False):
                return True
        self.run_again_at = context.now
        return False

    def _serve_poll(self, provider: str, *, start: bool) -> bool:
        """Returns whether a poll may go, and with `start` leases it. Polls ignore a domain's limits."""
        context = self._context
        item = context.index.first(queues.polls(provider))
        account = context.shared.accounts.get(provider)
        if item is None:
            if account:
                account.stop_waiting(CallKind.POLL, context.partition)
            return False
        due_at = queues.time_of(item)
        if account and not self._is_open(account.poll_opens_at(context.partition, due_at, context.now)):
            return False
        if start:
            job = context.table.require(Job, queues.name_of(item))
            with JobGuard(job):
                starting.start_poll(context, job)
            context.domains.save_touched()
        return True

    def _serve_tenant(self, provider: str, *, start: bool) -> bool:
        """Returns whether some tenant has a domain that can take a call, and with `start` takes that turn."""
        context = self._context
        tenants = context.domains.tenants[provider]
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
                self._serve_domain(context.domains.touch(queues.name_of(item, queues.DOMAIN_ORDER)))
                context.domains.save_touched()
            return True
        if account := context.shared.accounts.get(provider):
            account.stop_waiting(CallKind.SUBMIT, context.partition)
        return False

    def _takes_calls(self, provider: str) -> bool:
        """Whether the provider's account allows a submit now. Direct fetches have no account."""
        context = self._context
        account = context.shared.accounts.get(provider)
        if account is None:
            return True
        jobs = context.table.progress.provider_jobs.get(provider, 0)
        return self._submits_allowed and self._is_open(
            account.submit_opens_at(context.partition, jobs, context.now)
        )

    def _is_open(self, opens_at: float) -> bool:
        """Whether that time has come. If not, the scheduler asks to run again then."""
        if opens_at > self._context.now:
            self.run_again_at = min(self.run_again_at, opens_at)
        return opens_at <= self._context.now

    def _serve_domain(self, domain: Domain) -> None:
        context = self._context
        policy = context.settings.policy_of(domain.name)
        domain.turn = context.next_turn()
        routes = [
            route
            for route in domain.routes
            if context.domains.opens_at(domain, route, policy) <= context.now
            and self._takes_calls(route.provider)
        ]
        if domain.breaker.state != "closed":
            # A job that has failed already would make a poor probe.
            routes = [route for route in routes if not route.retry] or routes
        if routes:
            job = self._next_job(domain, routes)
            with JobGuard(job):
                starting.start_fetch_or_submit(context, job, domain)

    def _next_job(self, domain: Domain, routes: list[Route]) -> Job:
        """Returns the best job of the tenant whose turn it is, and sends that tenant to the back."""
        context, index = self._context, self._context.index
        next_lanes = [index.head(queues.lanes(domain.name, route), 2) for route in routes]
        first = context.table.require(Lane, queues.name_of(min(lanes[0] for lanes in next_lanes)))
        alone = len(domain.routes) == 1 and len(next_lanes[0]) == 1
        best_jobs = []
        for route in routes:
            lane = context.table.get(Lane, queues.lane_name(domain.name, route, first.tenant))
            if lane is not None:
                best_jobs += index.head(queues.ready(lane.name), 1)
                if not alone:
                    lane.turn = context.next_turn()
                    context.table.put(lane)
        return context.table.require(Job, queues.name_of(min(best_jobs), queues.JOB_ORDER))
