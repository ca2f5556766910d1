"""Lists the alerts that are firing, of every kind.

The ledgers' rows say what is firing, because the events topic expires. An alert's event, while there is one,
gives its time and its detail.
"""

from collections.abc import Iterator
from typing import NamedTuple

import msgspec

from fetchline.core.agreement import describe_mismatch
from fetchline.core.budgets.terms import format_amount
from fetchline.core.state.budget_rows import owner_of
from fetchline.core.state.domain_rows import Domain
from fetchline.messages.events import AlertKind, Event
from fetchline.messages.reasons import Code
from fetchline.messages.urls import mask_password
from fetchline.queries.answers import AlertStatus
from fetchline.queries.budgets import list_budgets
from fetchline.queries.cache.severity import Severity, alerts_of
from fetchline.queries.cache.sums import DAY_S
from fetchline.queries.cache.tables import decode_wait
from fetchline.queries.view import Selection, View, decode_domain, time_or_none
from fetchline.queries.watches import held_mirrors
from fetchline.queries.wording import counted, describe_selectors

NEVER_CLEARED: tuple[AlertKind, ...] = ("changelog_diverged", "records_expired", "marker_skipped")
"""These report something that has happened, so each kind is listed for a day after its last event."""


class Alerts(NamedTuple):
    """The worst of the alerts that are firing, and how many there are."""

    shown: list[AlertStatus]
    total: int


class OpenBreakers(NamedTuple):
    """How many domains, and how many provider accounts, have a breaker that is not closed."""

    domains: int
    accounts: int


class StoppedProviders(NamedTuple):
    """The providers that are refusing, down or missing, and the budgets that are used up."""

    accounts: set[str]
    budgets: set[tuple[str, str | None]]
    """Each is a provider and a tenant, which is None for the whole account."""

    def __bool__(self) -> bool:
        return bool(self.accounts or self.budgets)


def list_alerts(view: View, selection: Selection, limit: int | None = None) -> Alerts:
    """Lists the alerts of the deployment, of its providers and of its watches, and then those of domains.

    With a domain or a source, it leaves out other domains' alerts, and those of providers that have none of
    the selected domains' open jobs.
    """
    others = [*_of_deployment(view), *_of_providers(view), *_of_watches(view)]
    if selection.names:
        providers = _providers_in_use(view, selection) if any(each.provider for each in others) else None
        others = [each for each in others if _is_selected(each, selection, providers)]
    selected = f"{selection.in_domains} AND {selection.in_tenants_domains}"
    troubled = f"FROM domains WHERE trouble >= {Severity.ALERT} AND {selected}"
    values = selection.values | {"limit": limit or -1}
    total = view.db.execute(f"SELECT total(alerts) {troubled}", values).fetchone()[0]
    rows = view.db.execute(f"SELECT value {troubled} ORDER BY trouble DESC, jobs DESC LIMIT :limit", values)
    of_domains = [alert for (value,) in rows for alert in _of_domain(view, decode_domain(value))]
    shown = [_with_event(view, alert) for alert in [*others, *of_domains][:limit]]
    return Alerts(shown, len(others) + int(total))


def open_breakers(view: View) -> OpenBreakers:
    domains = view.cache.one("SELECT count(*) FROM domains WHERE trouble >= ?", Severity.OPEN_BREAKER)
    return OpenBreakers(domains, len(_account_alerts(view)))


def stopped_providers(view: View) -> StoppedProviders:
    missing = {provider for progress in view.progress for provider in progress.held_jobs}
    used_up = {(each.provider, each.tenant) for each in list_budgets(view) if each.alert_percent == 100}
    return StoppedProviders({*_account_alerts(view), *missing}, used_up)


def _account_alerts(view: View) -> dict[str, Code]:
    """The reason for each account's alert, by provider. The alerts of several workers count as one."""
    return {name: code for progress in view.progress for name, code in progress.account_alerts.items()}


def _of_deployment(view: View) -> Iterator[AlertStatus]:
    for kind in NEVER_CLEARED:
        query = "SELECT 1 FROM events WHERE fired = ? AND domain IS NULL AND at > ?"
        if view.cache.one(query, kind, view.now - DAY_S):
            yield AlertStatus(alert=kind, detail="")
    if any(progress.refusing for progress in view.progress):
        detail = f"{view.settings.names.requests} was deleted and created again, and intake has stopped"
        yield AlertStatus(alert="topic_recreated", detail=detail)
    if any("egress_failing" in progress.alerts for progress in view.progress):
        detail = "a worker's own proxy, resolver or network fails"
        yield AlertStatus(alert="egress_failing", reason=Code.EGRESS, detail=detail)
    agreement = view.progress[0].agreement
    for kind in agreement.alerts if agreement else ():
        is_mismatch = kind == "settings_mismatch"
        detail = describe_mismatch(view.settings_digests) if is_mismatch else "a worker refused its settings"
        yield AlertStatus(alert=kind, detail=detail)


def _of_providers(view: View) -> Iterator[AlertStatus]:
    for name, code in _account_alerts(view).items():
        detail = f"the account's breaker is open after {code}"
        yield AlertStatus(
            alert="provider_account", provider=name, reason=code, owner=code.owner, detail=detail
        )
    for name in dict.fromkeys(name for progress in view.progress for name in progress.held_jobs):
        detail = f"jobs are held because the settings have no [providers.{name}]"
        yield AlertStatus(alert="provider_missing", provider=name, detail=detail)
    for budget in list_budgets(view):
        if budget.alert_percent:
            detail = f"the budget has reached {budget.alert_percent}%: {format_amount(budget.spent)} spent"
            yield AlertStatus(alert="budget", provider=budget.provider, tenant=budget.tenant, detail=detail)


def _of_watches(view: View) -> Iterator[AlertStatus]:
    for mirror in held_mirrors(view):
        yield AlertStatus(
            alert="mass_removal",
            domain=mirror.domain,
            source=view.source_of(mirror.domain),
            watch=mirror.watch,
            owner=view.settings.policy_of(mirror.domain).owner or "operator",
            detail=f"the removal of {counted(mirror.gone - mirror.approved, 'page')} is held",
        )
    if any(progress.alerts.get("watch_behind") for progress in view.progress):
        yield AlertStatus(alert="watch_behind", detail="a watch's round takes longer than its interval")


def _of_domain(view: View, domain: Domain) -> Iterator[AlertStatus]:
    breaker, run, incident = domain.breaker, domain.run_of_429s, domain.yields.incident
    for kind in alerts_of(domain):
        since: float | None
        if kind == "rate_limited" and run:
            since, reason, detail = run.fired_at, Code.RATE_LIMITED.value, run.describe()
        elif kind != "breaker_open" and incident:
            since, reason, detail = incident.since, incident.reason, f"{incident.reason} has risen"
        else:
            detail = f"{counted(breaker.failures, 'job')} failed in a row: {breaker.detail}"
            since, reason = breaker.opened_at, breaker.code or ""
        yield AlertStatus(
            alert=kind,
            domain=domain.name,
            source=view.source_of(domain.name),
            reason=reason,
            owner=view.settings.policy_of(domain.name).owner,
            since=time_or_none(since),
            detail=detail,
        )


def _with_event(view: View, alert: AlertStatus) -> AlertStatus:
    """Completes an alert from the last event that raised it, if the cache has that."""
    key = owner_of(alert.provider) if alert.provider else alert.domain
    query = "SELECT value FROM events WHERE fired = ? AND domain IS ? ORDER BY at DESC, rowid DESC"
    events = (
        msgspec.json.decode(value, type=Event) for (value,) in view.db.execute(query, (alert.alert, key))
    )
    if event := next((e for e in events if (e.tenant, e.watch) == (alert.tenant, alert.watch)), None):
        alert.since, alert.owner = event.at, event.owner
        # For these the row is more recent than the event.
        if event.detail and alert.alert not in ("breaker_open", "rate_limited", "settings_mismatch"):
            alert.detail = event.detail
    alert.detail = mask_password(alert.detail)
    named = msgspec.structs.replace(alert, source=None)
    alert.subject = describe_selectors(named) or "the deployment"
    return alert


def _providers_in_use(view: View, selection: Selection) -> set[str]:
    """The providers of the open jobs on the selected domains, or of the selected tenant's."""
    on_domains = f"domain IN (SELECT domain FROM domains WHERE {selection.in_domains})"
    rows = view.db.execute(f"SELECT DISTINCT wait FROM jobs WHERE {on_domains}", selection.values)
    waits = (decode_wait(packed) for (packed,) in rows)
    return {wait.provider for wait in waits if selection.tenant in (None, wait.tenant)}


def _is_selected(alert: AlertStatus, selection: Selection, providers: set[str] | None) -> bool:
    for name in ("domain", "source", "tenant"):
        wanted, own = getattr(selection, name), getattr(alert, name)
        if wanted is not None and own is not None:
            return bool(wanted == own)
    return alert.provider is None or alert.provider in (providers or ())
