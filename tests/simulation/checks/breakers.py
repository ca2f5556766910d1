"""No call while a breaker is open, but for one probe at its time. The breakers topic says when it is."""

from fetchline.core.calls import CallKind, Failed
from fetchline.messages.reasons import COUNTED_BY_BREAKER, Code
from fetchline.messages.times import parse_time
from tests.simulation.checks.base import Check, require
from tests.simulation.scenario import CLOCKS


class Breakers(Check):
    def __init__(self, run):
        super().__init__(run)
        self._failed_jobs = {}
        self._probes = {}
        self._cooled_at = {}
        self._leased_for = {}
        self._withdrawn = set()
        self._alerts = set()

    def answered(self, visit, result):
        if isinstance(result, Failed) and result.code in COUNTED_BY_BREAKER and not result.own_rule:
            for domain in (visit.call.domain, visit.call.hop_domain):
                self._failed_jobs.setdefault(domain, set()).add(visit.job)

    def committed(self, commit):
        for before, row in commit.breakers:
            if row:
                self._check_move(before, row, commit.config.settings.policy_of(row.domain))
        jobs = self.history.jobs[commit.partition]
        for before, job in commit.leases:
            was_probe = before and (before.probing or (before.probing_own_domain and not before.hop_domain))
            if before and before.redirect_chain and not was_probe and not self.scenario.has(CLOCKS):
                cooled_at = self._cooled_at.get(job.current_domain, 0) if job.probing else 0
                is_fresh = not job.redirect_chain or (before.ready_at or job.leased_at) >= cooled_at - 0.01
                require(is_fresh, "stale redirect", "a probe asks for a saved URL:", job)
            row = self.history.breakers.get(job.current_domain)
            cured = row and row.reason is Code.JS_SHELL and job.request.render
            if row and row.state != "closed" and job.call is not CallKind.POLL and not cured:
                require(
                    row.state == "half_open", "breaker", "a call to", job.current_domain, "while it is open"
                )
                name, token = self._probes.get(job.current_domain, (None, None))
                last = jobs.get(f"job/{name}".encode())
                busy = last and last is not job and (last.token == token and last.call)
                require(not busy, "breaker", "two probes at once to", job.current_domain)
                self._probes[job.current_domain] = (job.name, job.token)
        for event in commit.events:
            if event.alert in ("breaker_open", "egress_failing"):
                subject = event.domain or commit.partition
                require((subject in self._alerts) != (event.status == "firing"), "one alert", event)
                self._alerts ^= {subject}

    def heard(self, worker, batch):
        """Calls that were leased and have not begun must not begin."""
        for event in batch.events:
            if event.type == "breaker_opened":
                self._withdrawn.update(self._leased_for.pop((worker, event.domain), ()))
        for call in batch.calls:
            if call.kind in (CallKind.FETCH, CallKind.SUBMIT, CallKind.ROBOTS):
                self._leased_for.setdefault((worker, call.hop_domain), []).append(call.token)

    def called(self, visit):
        require(
            visit.call.token not in self._withdrawn, "breaker", "a call began after it opened:", visit.call
        )

    def finished(self):
        require(not self._alerts, "one alert", "never cleared:", self._alerts)

    def _check_move(self, before, row, policy):
        was = before.state if before else "closed"
        if row.state == "open" and was != "open":
            self._probes.pop(row.domain, None)
            require(row.needs_review == (row.reason in policy.reviewed_codes), "review", row)
        if row.state == "open" and was == "closed":
            failed = len(self._failed_jobs.get(row.domain, ()))
            require(0 < policy.breaker_failures <= failed, "breaker", failed, "failed jobs opened", row)
        if row.state == "half_open" and was != "half_open":
            self._cooled_at[row.domain] = parse_time(before.probe_at) if before and before.probe_at else 0
            require(was == "open" and not before.needs_review, "review", "a probe went after", before)
            require(
                parse_time(row.updated_at) >= parse_time(before.probe_at), "breaker", "an early probe:", row
            )
        if before and before.needs_review and not row.needs_review:
            still_wanted = (
                before.reason in policy.reviewed_codes and 0 < policy.breaker_failures <= before.failures
            )
            require(row.resumed_at or not still_wanted, "review", "nobody resumed", row)
