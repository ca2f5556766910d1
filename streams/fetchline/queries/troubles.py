"""Lists everything that needs attention, each with its owner and its remedy, the worst first."""

from collections.abc import Collection, Iterator
from itertools import chain, islice
from typing import Literal, NamedTuple

from msgspec import Struct

from fetchline.core.domains.queueing import rate_limit
from fetchline.core.state.domain_rows import Domain
from fetchline.messages.reasons import Code
from fetchline.queries import remedies
from fetchline.queries.activity import owner_of
from fetchline.queries.alerts import Alerts, list_alerts, stopped_providers
from fetchline.queries.answers import AlertStatus, DomainStatus, PauseStatus, WatchStatus
from fetchline.queries.cache.severity import Severity
from fetchline.queries.cache.tables import decode_wait
from fetchline.queries.domains import list_domains, list_pauses
from fetchline.queries.jobs import list_jobs
from fetchline.queries.remedies import Remedy
from fetchline.queries.view import Selection, View, decode_domain
from fetchline.queries.watch_wording import BEHIND, NO_CAUSE
from fetchline.queries.wording import counted, describe_selectors, format_author, format_relative

Impact = Literal["stopped", "degraded", "intended"]
"""Work is stopped or lost; work goes on, but badly; or an operator has stopped it."""
_Budgets = Collection[tuple[str, str | None]]
"""Budgets, each as its provider and its tenant."""

UNREAD_AFTER_S = 10
_MOST_ALERTS_SEARCHED = 500
_OPERATOR = "operator"
_DEGRADING_ALERTS = ("yield_dropped", "reason_surged", "watch_behind", "settings_mismatch", "reload_failed")


class Trouble(Struct, kw_only=True):
    """One thing that needs attention."""

    kind: str
    """An alert's name, or `paused`, `failing`, `slowed`, `watch_refused` or `requests_unread`."""
    impact: Impact
    subject: str
    """What it concerns, in words. The next three fields give the same as names."""
    domain: str | None = None
    tenant: str | None = None
    watch: str | None = None
    reason: str | None = None
    since: str | None = None
    """How long ago it began, in words."""
    causes: list[str]
    owner: str
    remedy: Remedy


class Troubles(NamedTuple):
    """The worst troubles, and how many there are."""

    shown: list[Trouble]
    total: int


def list_troubles(view: View, selection: Selection, limit: int | None = None) -> Troubles:
    """Lists the alerts, then refused watches and domains that have begun to fail, and last the pauses."""
    used_up = stopped_providers(view).budgets
    alerts, alert_count = _worst_alerts(view, selection, limit, used_up)
    unread, pauses = list(_unread_requests(view, selection)), _pauses(view, selection)
    query = "SELECT name, cause FROM declarations WHERE state = 'refused' ORDER BY name"
    refused = [] if selection.names else view.db.execute(query).fetchall()
    failing = _failing_domains(view, selection)
    troubles = chain(
        unread,
        (_of_alert(view, alert, used_up) for alert in alerts),
        (_of_refused_watch(*row) for row in refused),
        (_of_failing_domain(view, name) for name in failing),
        (_of_pause(view, pause) for pause in pauses),
    )
    total = alert_count + len(unread) + len(pauses) + len(refused) + len(failing)
    return Troubles(list(islice(troubles, limit)), total)


def troubles_of_watch(view: View, watch: WatchStatus) -> list[Trouble]:
    """What needs attention in one watch, or in a list."""
    name, troubles = watch.name.removesuffix("/"), []
    if watch.held_removals:
        alerts = list_alerts(view, Selection(), _MOST_ALERTS_SEARCHED).shown
        troubles += [_of_alert(view, alert) for alert in alerts if alert.watch == (watch.held_by or name)]
    if watch.behind:
        behind = AlertStatus(alert="watch_behind", subject=f"watch {name}", watch=name, detail=BEHIND)
        troubles.append(_of_alert(view, behind))
    if watch.refused:
        troubles.append(_of_refused_watch(name, watch.refusal))
    return troubles


def _worst_alerts(view: View, selection: Selection, limit: int | None, used_up: _Budgets) -> Alerts:
    """The alerts that stop work come first, so that no number of warnings can push them off a short list."""
    found, total = list_alerts(view, selection, limit and max(limit, _MOST_ALERTS_SEARCHED))
    selected = [each for each in found if each.watch is None or _has_jobs_on(view, selection, each.domain)]
    selected.sort(key=lambda alert: _impact_of(alert, used_up) != "stopped")
    return Alerts(selected, total - len(found) + len(selected))


def _impact_of(alert: AlertStatus, used_up_budgets: _Budgets) -> Impact:
    if alert.alert == "budget":
        return "stopped" if (alert.provider, alert.tenant) in used_up_budgets else "degraded"
    return "degraded" if alert.alert in _DEGRADING_ALERTS else "stopped"


def _of_alert(view: View, alert: AlertStatus, used_up: _Budgets = ()) -> Trouble:
    trouble = Trouble(
        kind=alert.alert,
        impact=_impact_of(alert, used_up),
        subject=alert.subject,
        domain=alert.domain,
        tenant=alert.tenant,
        watch=alert.watch,
        reason=alert.reason or None,
        since=alert.since and format_relative(alert.since),
        causes=[alert.detail],
        owner=alert.owner or _owner(view, alert.domain, alert.reason),
        remedy=remedies.for_alert(alert),
    )
    if alert.domain and not alert.watch and (status := _status_of(view, alert.domain)):
        trouble.causes.append(_describe_domain(status))
        if alert.alert == "breaker_open":
            trouble.remedy = remedies.for_domain(status)
    return trouble


def _pauses(view: View, selection: Selection) -> list[PauseStatus]:
    """The pauses that may hold the selected jobs. A provider's or a tenant's may hold a domain's."""
    pauses = list_pauses(view, selection)
    if selection.domain:
        rows = view.db.execute("SELECT DISTINCT wait FROM jobs WHERE domain = ?", (selection.domain,))
        waits = [decode_wait(packed) for (packed,) in rows]
        pauses += [
            pause
            for pause in list_pauses(view, Selection())
            if not (pause.domain or pause.source)
            and any(
                pause.provider in (None, each.provider) and pause.tenant in (None, each.tenant)
                for each in waits
            )
        ]
    return [
        pause
        for pause in pauses
        if (pause.tenant is None or selection.tenant in (None, pause.tenant))
        and _has_jobs_on(view, selection, pause.domain)
    ]


def _of_pause(view: View, pause: PauseStatus) -> Trouble:
    causes = [f"paused {format_author(pause.by, pause.note)}"]
    if pause.domain and not (pause.provider or pause.tenant) and (status := _status_of(view, pause.domain)):
        causes.append(counted(status.backlog, "open job"))
    return Trouble(
        kind="paused",
        impact="intended",
        subject=describe_selectors(pause),
        domain=pause.domain,
        tenant=pause.tenant,
        since=format_relative(pause.at),
        causes=causes,
        owner=pause.by or _OPERATOR,
        remedy=remedies.for_pause(pause),
    )


def _has_jobs_on(view: View, selection: Selection, domain: str | None) -> bool:
    """False only if a tenant is selected, and it has had no job on the domain."""
    query = "SELECT 1 FROM scopes WHERE domain = ? AND tenant = ?"
    return None in (selection.tenant, domain) or bool(view.cache.one(query, domain, selection.tenant))


def _of_refused_watch(name: str, cause: str | None) -> Trouble:
    return Trouble(
        kind="watch_refused",
        impact="degraded",
        subject=f"watch {name}",
        watch=name,
        causes=[cause or NO_CAUSE],
        owner="caller",
        remedy=remedies.for_refused_watch(name),
    )


def _failing_domains(view: View, selection: Selection) -> list[str]:
    """The domains that are failing or slowed, and have no alert yet. The largest backlog is first."""
    rows = view.db.execute(
        f"""SELECT value FROM domains WHERE trouble = {Severity.FAILING} AND {selection.in_domains}
            AND {selection.in_tenants_domains} ORDER BY jobs DESC, domain""",
        selection.values,
    )
    domains = (decode_domain(value) for (value,) in rows)
    return [domain.name for domain in domains if domain.breaker.failures or _is_slowed(view, domain)]


def _is_slowed(view: View, domain: Domain) -> bool:
    limit = rate_limit(domain, view.policy_of(domain))
    return domain.pace.rate(limit, view.now) != limit


def _of_failing_domain(view: View, name: str) -> Trouble:
    status = _status_of(view, name)
    assert status is not None
    reason = status.reason or Code.RATE_LIMITED.value
    failures = (
        [f"{counted(status.failures, 'job')} failed in a row: {status.detail}"] if status.failures else []
    )
    return Trouble(
        kind="failing" if status.failures else "slowed",
        impact="degraded",
        subject=name,
        domain=name,
        reason=reason,
        causes=[*failures, _describe_domain(status)],
        owner=_owner(view, name, reason),
        remedy=remedies.for_domain(status),
    )


def _unread_requests(view: View, selection: Selection) -> Iterator[Trouble]:
    """A trouble if requests have long been unread, which is all that shows a frozen worker in the group."""
    if view.workers == 0 or view.open_transactions:
        return  # `describe_stalls` gives these causes
    if next(list_jobs(view, selection, ["not_read"], idle_s=UNREAD_AFTER_S), None):
        yield Trouble(
            kind="requests_unread",
            impact="degraded",
            subject=view.settings.names.requests,
            causes=[f"requests have waited more than {UNREAD_AFTER_S} s for a worker to read them"],
            owner=_OPERATOR,
            remedy=remedies.for_unread_requests(),
        )


def _status_of(view: View, domain: str) -> DomainStatus | None:
    return next(iter(list_domains(view, Selection(domain=domain))), None)


def _describe_domain(status: DomainStatus) -> str:
    return "; ".join([counted(status.backlog, "open job"), *status.why])


def _owner(view: View, domain: str | None, reason: str | None) -> str:
    """The `owner` of the domain's source, or else whoever can fix this kind of failure."""
    configured = view.settings.policy_of(domain).owner if domain else None
    return configured or (owner_of(reason) if reason else _OPERATOR)
