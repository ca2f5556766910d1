"""Tells a domain's breaker how jobs fare, and tells the world what the breaker does."""

from msgspec import structs

from fetchline.core.context import Context
from fetchline.core.domains.yields import AlertChange
from fetchline.core.state.handoffs import Ending
from fetchline.core.state.rows import Domain, Job
from fetchline.messages.events import BreakerRow
from fetchline.messages.reasons import Code
from fetchline.messages.records import Record
from fetchline.messages.stored import encode
from fetchline.messages.times import format_time


class BreakerTransitions:
    def __init__(self, context: Context) -> None:
        self._context = context

    def start_probe(self, domain: Domain, job: Job) -> None:
        breaker = domain.breaker
        breaker.probe, job.probing = job.name, True
        if breaker.state == "open":
            breaker.state = "half_open"
            self._context.job_event("breaker_probing", job, reason=breaker.code)
            self.publish_row(domain)

    def succeeded(self, domain: Domain, *, probing: bool) -> None:
        """Only a probe closes the breaker: a call from before it opened proves nothing about now."""
        breaker = domain.breaker
        if breaker.state == "half_open" and probing:
            self.close(domain, "the probe got its page")
        elif breaker.state == "closed" and breaker.failures:
            breaker.failures = 0
            self.publish_row(domain)

    def failed(self, domain: Domain, code: Code, detail: str, *, probing: bool, first: bool) -> bool:
        """Takes a failure that the breaker counts. Returns whether it was counted."""
        context, breaker = self._context, domain.breaker
        policy = context.settings.policy_of(domain.name)
        was_closed = breaker.state == "closed"
        if breaker.state == "half_open" and probing:
            breaker.fail_probe(code, detail, policy, context.now)
        elif was_closed and first and policy.breaker_failures:
            breaker.count(code, detail, policy, context.now)
        else:
            return False
        if breaker.state == "open":
            context.batch.stopped_domains.add(domain.name)
            until = None if breaker.needs_review else format_time(breaker.probe_at)
            context.event("breaker_opened", domain.name, reason=code, detail=detail, until=until)
            if was_closed:
                wait = (
                    "until an operator resumes it" if breaker.needs_review else f"for {breaker.cooloff_s:g} s"
                )
                story = f"{breaker.failures} jobs failed in a row; open {wait}: {detail}"
                self._alert(domain, AlertChange("breaker_open", "firing", code, story))
        self.publish_row(domain)
        return True

    def ended(self, domain: Domain, code: Code | None) -> None:
        """Watches the yield. While the breaker is open, its own alert covers the incident."""
        if domain.breaker.state == "closed":
            for notice in domain.yields.count(code, self._context.now):
                self._alert(domain, notice)

    def ended_elsewhere(self, domain: Domain, ending: Ending) -> None:
        """One of the domain's jobs ended on the domain that it was redirected to."""
        if ending.accepted_at is not None:
            self.succeeded(domain, probing=ending.probing)
        elif ending.code:
            self.failed(domain, ending.code, ending.detail, probing=ending.probing, first=not ending.counted)
        elif ending.probing and domain.breaker.state == "half_open":
            domain.breaker.probe_at = self._context.now

    def close(self, domain: Domain, why: str) -> None:
        domain.breaker.close()
        self._context.event("breaker_closed", domain.name, detail=why)
        self._alert(domain, AlertChange("breaker_open", "cleared", domain.breaker.code, why))
        self.publish_row(domain)

    def apply_policy(self, domain: Domain, *, source_changed: bool) -> None:
        """Brings the breaker, and its record on the breakers topic, in line with the settings."""
        breaker, policy = domain.breaker, self._context.settings.policy_of(domain.name)
        before = structs.replace(breaker)
        if breaker.state != "closed" and not 0 < policy.breaker_failures <= breaker.failures:
            self.close(domain, f"`breaker_failures` is now {policy.breaker_failures}")
            return
        if breaker.state != "closed":
            breaker.apply_policy(policy, self._context.now)
        elif not policy.breaker_failures:
            breaker.failures = 0
        if breaker.published and (source_changed or breaker != before):
            self.publish_row(domain)

    def forget(self, domain: Domain) -> None:
        if domain.breaker.state != "closed":
            self.close(domain, "the domain has had no jobs for a day")
        for notice in domain.yields.forget():
            self._alert(domain, notice)
        if domain.breaker.published:
            self._send_row(domain, None)

    def publish_row(self, domain: Domain) -> None:
        breaker = domain.breaker
        breaker.published = True
        waiting = breaker.state == "open" and not breaker.needs_review
        row = BreakerRow(
            v=1,
            domain=domain.name,
            source=self._context.settings.source_of(domain.name),
            state=breaker.state,
            failures=breaker.failures,
            reason=breaker.code,
            detail=breaker.detail,
            opened_at=format_time(breaker.opened_at) if breaker.opened_at else None,
            probe_at=format_time(breaker.probe_at) if waiting else None,
            needs_review=breaker.needs_review,
            resumed_by=breaker.resumed_by,
            resumed_at=format_time(breaker.resumed_at) if breaker.resumed_at else None,
            note=breaker.note,
            updated_at=format_time(self._context.now),
        )
        self._send_row(domain, encode(row))

    def _send_row(self, domain: Domain, value: bytes | None) -> None:
        self._context.batch.send(Record(self._context.names.breakers, None, domain.name.encode(), value))

    def _alert(self, domain: Domain, notice: AlertChange) -> None:
        settings, firing = self._context.settings, self._context.table.progress.alerts
        firing[notice.alert] = firing.get(notice.alert, 0) + (1 if notice.status == "firing" else -1)
        self._context.event(
            "alert",
            domain.name,
            alert=notice.alert,
            status=notice.status,
            source=settings.source_of(domain.name),
            owner=settings.policy_of(domain.name).owner,
            reason=notice.reason,
            detail=notice.detail,
        )
