"""Pace, calls in flight, Retry-After and robots.txt."""

from fetchline.core.calls import CallKind, Failed, RobotsRead
from fetchline.core.pace import LOOKAHEAD_S
from fetchline.messages.times import parse_time
from tests.simulation.checks.base import Check, require
from tests.simulation.history import number_of
from tests.simulation.scenario import CLOCKS, STALLS

_TO_SITE = (CallKind.FETCH, CallKind.ROBOTS, CallKind.SUBMIT)
_ROUNDING_S = 0.003
# Another worker knows when a call was planned, not how long its commit delayed it.
_COMMIT_S = 0.02


class Politeness(Check):
    def __init__(self, run):
        super().__init__(run)
        self._next_lease_at = {}
        self._last_visit = {}
        self._asked_to_wait = {}
        self._held_until = {}
        self._has_robots = set()

    def called(self, visit):
        """As the site sees it, in true time."""
        call = visit.call
        if call.kind not in _TO_SITE:
            return
        if call.kind is CallKind.FETCH and self.policy_of(call.hop_domain).robots:
            require(call.hop_domain in self._has_robots, "robots", "not read before", call.url)
            require("/private/" not in call.url, "robots", call.url, "is disallowed")
        last, self._last_visit[call.hop_domain] = self._last_visit.get(call.hop_domain), visit
        if last is None:
            return
        gap_s, least_s = visit.at - last.at, self._spacing_s(last.call.hop_domain, last.call.kind)
        if not self.scenario.has(CLOCKS, STALLS):
            require(gap_s >= least_s - _COMMIT_S, "pace", gap_s, "s between calls to", call.hop_domain)
        if last.worker is visit.worker and not self.scenario.has({"clock_jump"}):
            require(gap_s >= least_s - _ROUNDING_S, "pace", gap_s, "s between calls to", call.hop_domain)

    def answered(self, visit, result):
        if isinstance(result, RobotsRead):
            self._has_robots.add(visit.call.hop_domain)
        elif isinstance(result, Failed) and result.retry_after_s:
            holders = [visit.number] + [visit.call.hop_domain] * (result.status is not None)
            self._asked_to_wait[result.detail] = (holders, result.retry_after_s)

    def committed(self, commit):
        """As the ledgers plan it, by their own clocks. This holds under every fault."""
        # A clock that is ahead forgets a domain at a time which the others have yet to reach.
        for domain in commit.forgotten if self.scenario.has(CLOCKS) else ():
            self._next_lease_at[domain] = self._held_until[domain] = 0
        histories = [job.history for _, job in commit.changes if job]
        for history in histories + [outcome.history for *_, outcome in commit.outcomes]:
            if history and (asked := self._asked_to_wait.pop(history[-1].detail, None)):
                for holder in asked[0]:
                    until = parse_time(history[-1].at) + asked[1] - _ROUNDING_S
                    self._held_until[holder] = max(self._held_until.get(holder, 0), until)
        for _, job in commit.leases:
            if not self.scenario.has(CLOCKS):
                require(job.leased_at >= self._held_until.get(number_of(job.request), 0), "Retry-After", job)
            if job.call in _TO_SITE:
                self._check_lease(commit.partition, job)

    def _check_lease(self, partition, job):
        domain, starts_by = job.at, job.leased_at + LOOKAHEAD_S + _ROUNDING_S
        require(starts_by >= self._held_until.get(domain, 0), "Retry-After", domain, "is not paused")
        next_at = self._next_lease_at.get(domain, 0)
        require(starts_by >= next_at, "pace", "a lease for", domain, next_at - starts_by, "s early")
        spacing_s = self._spacing_s(domain, None)
        self._next_lease_at[domain] = max(next_at, job.leased_at) + spacing_s if spacing_s else 0
        jobs = self.history.jobs[partition].values()
        in_flight = sum(other.call in _TO_SITE and other.at == domain for other in jobs)
        limit = self.policy_of(domain).max_in_flight
        require(not limit or in_flight <= limit, "max_in_flight", in_flight, "calls to", domain)

    def _spacing_s(self, domain, kind):
        policy = self.policy_of(domain)
        asked_s = self.scenario.crawl_delay_s if policy.robots and kind is CallKind.FETCH else 0
        return max(1 / policy.rate_per_s if policy.rate_per_s else 0, asked_s)
