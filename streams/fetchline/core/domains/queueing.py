"""Domain rows: when each may next go, and which tenant's turn it is there."""

from fetchline.core.active_commands import ActiveCommands
from fetchline.core.context import Context
from fetchline.core.domains import robots
from fetchline.core.domains.breaker_transitions import BreakerTransitions
from fetchline.core.domains.pace import LOOKAHEAD_S, RETRY_FLOOR
from fetchline.core.state import queues
from fetchline.core.state.queues import Route
from fetchline.core.state.rows import Domain, Lane, Robots
from fetchline.messages.request import DIRECT
from fetchline.settings import Policy

# A domain is offered to its next few tenants only, so that a start costs the same with thousands of them.
OFFERED_TENANTS = 4
IDLE_S = 3600
TROUBLED_IDLE_S = 86_400
MAX_CRAWL_DELAY_S = 3600


def rate_limit(domain: Domain, policy: Policy) -> float:
    """Requests a second, by the policy and Crawl-delay; 0 for no limit."""
    if not (domain.crawl_delay_s and policy.robots):
        return policy.rate_per_s
    asked = 1 / min(domain.crawl_delay_s, MAX_CRAWL_DELAY_S)
    return min(policy.rate_per_s, asked) if policy.rate_per_s else asked


def set_crawl_delay(domain: Domain, rules: Robots) -> None:
    domain.crawl_delay_s = robots.crawl_delay(rules.rules) or 0
    domain.crawl_delay_agent = rules.agent if domain.crawl_delay_s else None


class Domains:
    def __init__(
        self, context: Context, active_commands: ActiveCommands, breakers: BreakerTransitions
    ) -> None:
        self._context = context
        self._active_commands = active_commands
        self._breakers = breakers
        self._touched: dict[str, Domain] = {}
        self.tenants: dict[str, dict[str, None]] = {}
        """By provider, the tenants that some domain may have an offer for, in the order of their turns."""

    def touch(self, name: str) -> Domain:
        """The domain's row, about to be changed. `refile` saves it."""
        domain = self._touched.get(name)
        if domain is None:
            domain = self._context.table.get(Domain, name)
            if domain is None:
                domain = Domain(name=name, source=self._source_matching(name))
            elif self._context.table.progress.sweep:
                self._apply_settings(domain)
            self._touched[name] = domain
            self._run_held_clock(domain)
        return domain

    def join_line(self, domain: Domain, route: Route, tenant: str) -> None:
        context = self._context
        name = queues.lane_name(domain.name, route, tenant)
        if context.table.get(Lane, name) is None:
            lane = Lane(name=name, domain=domain.name, route=route, tenant=tenant, turn=context.next_turn())
            context.table.put(lane)
            if route not in domain.routes:
                domain.routes += (route,)

    def leave_line_if_done(self, domain: Domain, route: Route, tenant: str) -> None:
        context = self._context
        name = queues.lane_name(domain.name, route, tenant)
        if context.index.first(queues.ready(name)) is None:
            context.table.delete(context.table.require(Lane, name))
            if context.index.first(queues.lanes(domain.name, route)) is None:
                domain.routes = tuple(other for other in domain.routes if other != route)

    def opens_at(self, domain: Domain, route: Route, policy: Policy) -> float | None:
        """When a job on this route may be leased; None until something other than time changes."""
        if 0 < policy.max_in_flight <= domain.in_flight:
            return None
        if domain.reading_robots and route.provider == DIRECT:
            return None
        if self._active_commands.pause_of(domain.name, route.provider):
            return None
        opens_at = domain.pace.opens_at - LOOKAHEAD_S
        if domain.breaker.stops(route.render):
            probe_at = domain.breaker.next_probe_at
            return None if probe_at is None else max(opens_at, probe_at)
        return max(opens_at, domain.budget.opens_at) if route.retry else opens_at

    def patience_ends_at(self, domain: Domain, render: bool) -> tuple[float, str] | None:
        """The job that will be the first to have waited `max_breaker_wait_s`, and when."""
        context = self._context
        if not domain.breaker.stops(render):
            return None
        max_wait_s = context.settings.policy_of(domain.name).max_breaker_wait_s
        item = context.index.first(queues.impatient(domain.name, render))
        if item is None or max_wait_s is None:
            return None
        return max(queues.time_of(item), domain.breaker.opened_at) + max_wait_s, queues.name_of(item)

    def refile(self) -> None:
        """Saves the touched domains, each in the queues that fit it now."""
        touched, self._touched = self._touched, {}
        for domain in touched.values():
            self._refile(domain)
            self._context.table.put(domain)

    def note_offers(self, domain: Domain) -> None:
        for provider, tenant, _ in domain.offers:
            self.tenants.setdefault(provider, {}).setdefault(tenant)

    def _apply_settings(self, domain: Domain) -> None:
        """Updates what the row derived from earlier settings. `refile` then updates its queue entries."""
        context = self._context
        policy, source = context.settings.policy_of(domain.name), self._source_matching(domain.name)
        source_changed = domain.source != source
        if source_changed and domain.blocked:
            self._active_commands.keep_paused(domain, is_paused=self._is_paused(domain, policy))
        domain.source = source
        if domain.crawl_delay_agent != robots.agent_of(policy):
            domain.crawl_delay_s, domain.crawl_delay_agent = 0, None
        domain.pace.apply_limit(rate_limit(domain, policy), context.now)
        domain.budget.apply_cap(policy.retry_ratio)
        self._breakers.apply_policy(domain, source_changed=source_changed)

    def _source_matching(self, name: str) -> str:
        source = self._context.settings.source_of(name)
        return "" if source == name else source

    def _refile(self, domain: Domain) -> None:
        context = self._context
        policy = context.settings.policy_of(domain.name)
        ranks: dict[tuple[str, str], int] = {}
        wakes = []
        for route in domain.routes:
            opens_at = self.opens_at(domain, route, policy)
            if opens_at is not None and opens_at > context.now:
                wakes.append(opens_at)
            elif opens_at is not None:
                self._rank_next_tenants(domain, route, ranks)
        if domain.breaker.state != "closed":
            wakes += [ends[0] for render in (False, True) if (ends := self.patience_ends_at(domain, render))]
        if ranks and not domain.offers:
            domain.turn = context.next_turn()
        domain.offers = tuple([(provider, tenant, rank) for (provider, tenant), rank in ranks.items()])
        domain.wake_at = min(wakes) if wakes else None
        self.note_offers(domain)
        domain.blocked = domain.breaker.state != "closed" or self._is_paused(domain, policy)
        if domain.blocked or domain.pace.hold_until > context.now:
            domain.blocked_time_at = context.now
        domain.expires_at = None if domain.jobs else self._idle_until(domain)

    def _rank_next_tenants(self, domain: Domain, route: Route, ranks: dict[tuple[str, str], int]) -> None:
        context = self._context
        for item in context.index.head(queues.lanes(domain.name, route), OFFERED_TENANTS):
            lane = context.table.require(Lane, queues.name_of(item))
            best = context.index.first(queues.ready(lane.name))
            assert best is not None, "a lane outlived its jobs"
            key = (route.provider, lane.tenant)
            ranks[key] = min(best[0], ranks.get(key, best[0]))

    def _is_paused(self, domain: Domain, policy: Policy) -> bool:
        pause_of = self._active_commands.pause_of
        return bool(pause_of(domain.name, policy.provider)) or any(
            pause_of(domain.name, route.provider) for route in domain.routes
        )

    def _run_held_clock(self, domain: Domain) -> None:
        now = self._context.now
        until = now if domain.blocked else min(now, domain.pace.hold_until)
        if domain.blocked_time_at and until > domain.blocked_time_at:
            domain.blocked_time_s += until - domain.blocked_time_at
            domain.blocked_time_at = until

    def _idle_until(self, domain: Domain) -> float | None:
        """A domain without jobs is kept while it remembers anything that its next job must obey."""
        breaker = domain.breaker
        if breaker.needs_review:
            return None
        troubled = breaker.published or domain.pace.lowered_rate or domain.budget.tokens < RETRY_FLOOR
        idle_s = TROUBLED_IDLE_S if troubled else min(IDLE_S, self._context.settings.worker.remember_s)
        return max(
            self._context.now + max(idle_s, domain.yields.kept_s), domain.pace.opens_at, breaker.probe_at
        )
