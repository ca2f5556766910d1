"""Lists domains with their breakers, rates and backlogs, the pauses in force, and their history."""

import contextlib
from collections.abc import Iterator
from functools import cache
from itertools import islice

import msgspec
from msgspec import structs

from fetchline.core.domains.queueing import rate_limit
from fetchline.core.jobs.causes import Cause
from fetchline.core.pauses import PauseIndex
from fetchline.core.state.command_rows import Pause
from fetchline.core.state.domain_rows import Domain
from fetchline.messages.command import Command
from fetchline.messages.events import Event
from fetchline.messages.outcome import Origin
from fetchline.messages.parsing import Refusal, parse_object
from fetchline.messages.times import format_time
from fetchline.messages.urls import mask_password
from fetchline.queries.alerts import StoppedProviders, stopped_providers
from fetchline.queries.answers import DomainStatus, HistoryEntry, PauseStatus
from fetchline.queries.cache.severity import Severity, alerts_of
from fetchline.queries.cache.tables import Wait, decode_wait
from fetchline.queries.view import Selection, View, decode_domain, time_or_none
from fetchline.queries.waits import DomainWaits
from fetchline.queries.wording import describe_selectors, format_author, format_relative

# The other phrases of a domain's `why` already tell of these, or its count of requests in flight does.
_TOLD_ELSEWHERE = frozenset(
    {Cause.BREAKER_REVIEW, Cause.BREAKER_PROBE, Cause.BREAKER_COOLOFF, Cause.RETRY_AFTER}
    | {Cause.CALL_IN_FLIGHT, Cause.PAGE_READING, Cause.CRAWL}
)
_WAITS_TOLD = 3


def list_domains(
    view: View, selection: Selection, *, troubled: bool = False, limit: int | None = None
) -> list[DomainStatus]:
    """Lists domains by their `Severity`, the worst first, and then by their backlogs."""
    rows = view.db.execute(
        f"""SELECT value FROM (
                SELECT partition, domain, severity, jobs FROM ({_ranked(view, selection)})
                WHERE {"severity" if troubled else 1} ORDER BY severity DESC, jobs DESC, domain LIMIT :limit
            ) AS chosen CROSS JOIN domains USING (partition, domain)
            ORDER BY severity DESC, chosen.jobs DESC, domain""",
        selection.values | {"limit": limit or -1},
    )
    return [_status(view, decode_domain(value)) for (value,) in rows]


def list_pauses(view: View, selection: Selection) -> list[PauseStatus]:
    """The pauses in force, including those of domains that have no jobs."""
    if selection.domain:
        return [
            _pause_status(pause) for pause in _pauses_of(view.pauses_for(selection.domain), selection.domain)
        ]
    return [_pause_status(pause) for pause in view.pauses if _matches(view, pause.command, selection)]


def history(view: View, selection: Selection, limit: int | None) -> list[HistoryEntry]:
    """Lists breaker changes, alerts and operators' actions, the newest first."""
    entries = [
        *_unapplied(view, selection),
        *islice(_redrives(view, selection), limit),
        *_events(view, selection, limit),
    ]
    return sorted(entries, key=lambda entry: entry.at, reverse=True)[:limit]


def _ranked(view: View, selection: Selection) -> str:
    """SQL for the selected domains, each with its `severity`.

    `LIMIT -1` limits nothing. It keeps SQLite from merging a subquery into the query around it, which would
    call the Python functions more often.
    """
    cases = [f"WHEN trouble >= {Severity.PAUSED} THEN trouble"]
    if any(pause.command.domain or pause.command.source for pause in view.pauses):
        view.define("is_paused", lambda number, name: bool(_pauses_of(view.pause_indexes[number], name)))
        cases.append(f"WHEN is_paused(partition, domain) THEN {Severity.PAUSED}")
    if stopped := stopped_providers(view):
        view.define("is_held", cache(lambda wait: _is_held(decode_wait(wait), stopped)))
        held = "SELECT domain FROM (SELECT DISTINCT domain, wait FROM jobs LIMIT -1) WHERE is_held(wait)"
        cases.append(f"WHEN NOT trouble AND domain IN ({held}) THEN {Severity.HELD_BY_PROVIDER}")
    return f"""SELECT partition, domain, jobs, CASE {" ".join(cases)} ELSE trouble END AS severity
               FROM domains WHERE {selection.in_domains} LIMIT -1"""


def _is_held(wait: Wait, stopped: StoppedProviders) -> bool:
    if (
        wait.cause is Cause.BUDGET_CREDIT
        and {(wait.provider, None), (wait.provider, wait.tenant)} & stopped.budgets
    ):
        return True
    return wait.provider in stopped.accounts


def _status(view: View, domain: Domain) -> DomainStatus:
    breaker, policy = domain.breaker, view.policy_of(domain)
    pause = view.pauses_for(domain.name).pause_of_domain(domain, policy)
    pause = pause or next(iter(_pauses_of(view.pauses_for(domain.name), domain.name)), None)
    limit = rate_limit(domain, policy)
    is_closed = breaker.state == "closed"
    status = DomainStatus(
        domain=domain.name,
        source=view.source_of(domain.name) if domain.source is None else domain.source or domain.name,
        breaker=breaker.state,
        failures=breaker.failures,
        reason=breaker.code if breaker.failures else None,
        detail=breaker.detail if breaker.failures else None,
        opened_at=None if is_closed else time_or_none(breaker.opened_at),
        probe_at=time_or_none(breaker.next_probe_at) if breaker.state == "open" else None,
        needs_review=breaker.needs_review,
        resumed_by=breaker.resumed_by,
        resumed_at=time_or_none(breaker.resumed_at),
        note=breaker.note,
        paused=None if pause is None else _pause_status(pause),
        held_until=time_or_none(domain.pace.hold_until) if domain.pace.hold_until > view.now else None,
        rate_per_s=round(domain.pace.rate(limit, view.now), 4),
        limit_per_s=round(limit, 4),
        backlog=domain.jobs,
        # The calls beyond the limit are leased ahead, and wait in the worker for a place.
        in_flight=min(domain.unanswered_calls, policy.max_in_flight or domain.unanswered_calls),
        max_in_flight=policy.max_in_flight,
        alerts=alerts_of(domain),
        waiting=DomainWaits(view, domain).count() if domain.jobs else [],
    )
    status.why = list(_describe_trouble(status, domain))
    return status


def _describe_trouble(status: DomainStatus, domain: Domain) -> Iterator[str]:
    if pause := status.paused:
        only = describe_selectors(structs.replace(pause, domain=None, source=None))
        what = f"paused for {only}," if only else "paused"
        yield f"{what} {format_relative(pause.at)} {format_author(pause.by, pause.note)}"
    if status.reason:
        yield status.reason + (f", opened {format_relative(status.opened_at)}" if status.opened_at else "")
    if status.needs_review:
        yield "needs a review, then `fetchline resume`"
    elif status.probe_at:
        yield f"probe due {format_relative(status.probe_at)}"
    if status.resumed_at and status.breaker != "closed":
        yield f"resumed {format_relative(status.resumed_at)} {format_author(status.resumed_by, status.note)}"
    if domain.is_rate_limited:
        yield "rate_limited: it answers only 429"
    if incident := domain.yields.incident:
        yield f"{incident.alert}: {incident.reason} rose {format_relative(format_time(incident.since))}"
    if status.held_until and not domain.egress_fault:
        yield f"429 backoff or Retry-After ends {format_relative(status.held_until)}"
    if status.rate_per_s != status.limit_per_s:
        yield "slowed by 429s"
    is_all_paused = pause is not None and not (pause.provider or pause.tenant)
    told = _TOLD_ELSEWHERE | {Cause.PAUSE} if is_all_paused else _TOLD_ELSEWHERE
    for each in islice((each for each in status.waiting if each.cause not in told), _WAITS_TOLD):
        yield f"{each.jobs:,} {'waits' if each.jobs == 1 else 'wait'} for {each.waiting_for}"


def _pauses_of(pauses: PauseIndex, domain: str) -> list[Pause]:
    """The pauses that cover a domain, without those that name no domain or source, and so cover all."""
    return [pause for pause in pauses.covering(domain) if pause.command.domain or pause.command.source]


def _pause_status(pause: Pause) -> PauseStatus:
    command = pause.command
    return PauseStatus(
        domain=command.domain,
        source=command.source,
        provider=command.provider,
        tenant=command.tenant,
        by=command.by,
        note=command.note,
        at=format_time(pause.at),
    )


def _matches(view: View, selecting: Command | Event, selection: Selection) -> bool:
    if selection.domain is None and selection.source is None:
        return True
    source = selecting.source or (selecting.domain and view.source_of(selecting.domain))
    if selection.domain and selecting.domain:
        return selection.domain == selecting.domain
    if selection.domain:
        return source == view.source_of(selection.domain)
    return selection.source in (None, source)


def _events(view: View, selection: Selection, limit: int | None) -> list[HistoryEntry]:
    """History entries from the events topic. All confirmations of one command become one entry."""
    found: dict[Origin | int, HistoryEntry] = {}
    query = "SELECT rowid, value FROM events WHERE at >= ? ORDER BY at DESC, rowid DESC"
    for rowid, value in view.db.execute(query, (selection.since or 0,)):
        event = msgspec.json.decode(value, type=Event)
        # A `breaker_open` alert is left out, because the breaker's own event says the same.
        if event.alert == "breaker_open" or not _matches(view, event, selection):
            continue
        key = event.origin if event.origin and event.origin.topic == view.settings.names.control else rowid
        if known := found.get(key):
            # A pause of a source is on every partition, and so is lifted on every one.
            known.count = None if event.type == "resumed" else (known.count or 0) + (event.count or 0)
        elif limit is None or len(found) < limit:
            found[key] = HistoryEntry(
                at=event.at,
                type=f"{event.alert} {event.status}" if event.alert else event.type,
                subject=describe_selectors(event),
                domain=None if event.provider else event.domain,
                by=event.by,
                note=event.note,
                reason=event.reason,
                detail=event.detail and mask_password(event.detail),
                count=event.count,
            )
    return list(found.values())


def _redrives(view: View, selection: Selection) -> Iterator[HistoryEntry]:
    for at, by, note, count, domain, domains in view.db.execute(
        f"""SELECT at, by, note, sum(count), min(domain), count(DISTINCT domain)
            FROM redrives JOIN scopes USING (scope) WHERE at >= :from AND {selection.in_scope}
            GROUP BY at, by, note ORDER BY at DESC""",
        selection.values | {"from": format_time(selection.since or 0)},
    ):
        subject = domain if domains == 1 else f"{domains:,} domains"
        yield HistoryEntry(at=at, type="redriven", subject=subject, by=by, note=note or None, count=count)


def _unapplied(view: View, selection: Selection) -> Iterator[HistoryEntry]:
    """History entries for the commands that some ledger has not read yet."""
    commands = view.db.execute("SELECT * FROM commands WHERE at >= ?", (selection.since or 0,))
    for partition, offset, at, value in commands:
        if all(
            progress.positions.get("control", {}).get(partition, 0) > offset for progress in view.progress
        ):
            continue
        with contextlib.suppress(Refusal):
            command = parse_object(value, Command)
            if _matches(view, command, selection):
                yield HistoryEntry(
                    at=format_time(at),
                    type=command.type,
                    subject=describe_selectors(command),
                    by=command.by,
                    note=command.note,
                    applied=False,
                )
