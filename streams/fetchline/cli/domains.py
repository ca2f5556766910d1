"""fetchline domains"""

from typing import Annotated

from cyclopts import Parameter

from fetchline.cli.options import Config, Json
from fetchline.cli.query_options import Filters, Flag, Limit, ask, rows_wanted, selection_of
from fetchline.cli.screen import Cell, ago, clipped, say, say_json, say_stalls, say_table, signed
from fetchline.queries.answers import DomainStatus, HistoryEntry
from fetchline.queries.domains import describe_selectors, history, list_domains, list_pauses
from fetchline.queries.view import Selection, View

_USUAL_ROWS = 30
_USUAL_HISTORY = 10
_ALL_HISTORY = 100_000


def domains(
    domain: str | None = None,
    *,
    source: str | None = None,
    troubled: Flag = False,
    only_history: Annotated[Flag, Parameter(name="--history")] = False,
    since: str | None = None,
    limit: Limit = None,
    config: Config = None,
    as_json: Json = False,
) -> None:
    """Show each domain's breaker, rate and backlog, and who opened, paused or resumed what.

    Parameters
    ----------
    domain
        Only this domain.
    source
        Only this source's domains.
    troubled
        Only those that are paused, failing or slowed down.
    only_history
        Only the history: breakers, alerts and operators' actions.
    since
        The history from this time on: an age, as 15m, or a time, as 2030-01-02T03:04:05Z.
    """
    selection = selection_of(Filters(domain=domain, source=source, since=since))
    wanted = rows_wanted(limit, _USUAL_ROWS, as_json=as_json)

    def show(view: View) -> None:
        if as_json and only_history:
            for happening in history(view, selection, wanted or _ALL_HISTORY):
                say_json(happening)
        elif as_json:
            for status in list_domains(view, selection, troubled=troubled, limit=wanted):
                say_json(status)
        elif only_history:
            _show_history(history(view, selection, wanted or _ALL_HISTORY), "Nothing has happened.")
        else:
            _show_domains(view, selection, troubled, wanted)
            if happenings := history(view, selection, _USUAL_HISTORY):
                say()
                _show_history(happenings, "")
            say_stalls(view.freshness())

    ask(config, show)


def _show_domains(view: View, selection: Selection, troubled: bool, wanted: int | None) -> None:
    found = list_domains(view, selection, troubled=troubled, limit=wanted and wanted + 1)
    if found:
        heads = ("DOMAIN", "BREAKER", ">FAILURES", ">RATE/S", ">BACKLOG", ">IN FLIGHT", "WHY")
        say_table(heads, map(_domain_row, found[:wanted]))
    else:
        say("No domain is in trouble." if troubled else "No such domain has had jobs lately.")
    if wanted and len(found) > wanted:
        say(f"These are the {wanted:,} with the most trouble and backlog; --limit shows more.")
    shown = {status.domain for status in found[:wanted] if status.paused}
    for pause in list_pauses(view, selection):
        if pause.domain not in shown:
            say(f"Paused: {describe_selectors(pause)}, {ago(pause.at)} {signed(pause.by, pause.note)}")


def _domain_row(status: DomainStatus) -> tuple[Cell, ...]:
    why = []
    if pause := status.paused:
        why.append(f"paused {ago(pause.at)} {signed(pause.by, pause.note)}")
    if status.reason:
        why.append(status.reason + (f", opened {ago(status.opened_at)}" if status.opened_at else ""))
    if status.needs_review:
        why.append("needs a review, then `fetchline resume`")
    elif status.probe_at:
        why.append(f"probe due {ago(status.probe_at)}")
    if status.resumed_at and status.breaker != "closed":
        why.append(f"resumed {ago(status.resumed_at)} {signed(status.resumed_by, status.note)}")
    if status.held_until:
        why.append(f"Retry-After ends {ago(status.held_until)}")
    if status.rate_per_s != status.limit_per_s:
        why.append("slowed by 429s")
    rate = f"{status.rate_per_s:.4g}" if status.rate_per_s else "any"
    counts = (status.failures, rate, status.backlog, status.in_flight)
    return status.domain, status.breaker, *counts, clipped("; ".join(why), 300)


def _show_history(happenings: list[HistoryEntry], if_none: str) -> None:
    if happenings:
        say_table(("WHEN", "WHAT", "OF", "WHO AND WHY"), map(_happening_row, happenings))
    else:
        say(if_none)


def _happening_row(happening: HistoryEntry) -> tuple[Cell, ...]:
    what = happening.type if happening.applied else f"{happening.type} (not applied yet)"
    if happening.type in ("cancelled", "redriven"):
        what += f" {happening.count:,}"
    cause = ": ".join(filter(None, (happening.reason, happening.detail)))
    why = [signed(happening.by, happening.note) if happening.by or happening.note else None, cause]
    return (
        f"{happening.at[:19]}Z",
        what,
        happening.subject or None,
        clipped("; ".join(filter(None, why)), 300),
    )
