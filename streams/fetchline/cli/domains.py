"""The `domains` command, which shows the domains' breakers, pauses and history."""

from typing import Annotated

from cyclopts import Parameter

from fetchline.cli.freshness import print_stalls
from fetchline.cli.options import Config, Flag, Json
from fetchline.cli.query_options import Filters, Limit, parse_filters, row_limit, run_query
from fetchline.cli.screen import Cell, print_json, print_line, print_table
from fetchline.core.agreement import describe_mismatch
from fetchline.queries.alerts import list_alerts
from fetchline.queries.answers import AlertStatus, DomainStatus, HistoryEntry
from fetchline.queries.domains import history, list_domains, list_pauses
from fetchline.queries.status_wording import describe_history_entry
from fetchline.queries.troubles import list_troubles
from fetchline.queries.view import Selection, View
from fetchline.queries.wording import clipped, describe_selectors, format_author, format_relative

_DEFAULT_ROWS = 30
_DEFAULT_HISTORY_ROWS = 10


def domains(
    domain: str | None = None,
    *,
    source: str | None = None,
    troubled: Flag = False,
    only_alerts: Annotated[Flag, Parameter(name="--alerts")] = False,
    only_history: Annotated[Flag, Parameter(name="--history")] = False,
    since: str | None = None,
    limit: Limit = None,
    config: Config = None,
    as_json: Json = False,
) -> None:
    """Show each domain's breaker, rate and backlog, the alerts, and who paused or resumed what.

    Parameters
    ----------
    domain
        Only this domain.
    source
        Only this source's domains.
    troubled
        Only those that have an alert, or are paused, failing, slowed down or held up by a provider.
        Each trouble is shown with its owner and the command that deals with it.
    only_alerts
        Only the alerts that are firing, those of providers, budgets, watches and Kafka among them.
    only_history
        Only the history: breakers, alerts and operators' actions.
    since
        The history from this time on: an age, as 15m, or a time, as 2030-01-02T03:04:05Z.
    """
    selection = parse_filters(Filters(domain=domain, source=source, since=since))
    max_rows = row_limit(limit, _DEFAULT_ROWS, as_json=as_json)

    def show(view: View) -> None:
        if only_history and as_json:
            for entry in history(view, selection, max_rows):
                print_json(entry)
        elif only_history:
            if entries := history(view, selection, max_rows and max_rows + 1):
                _show_history(entries, max_rows, "--limit")
            else:
                print_line("Nothing has happened.")
        elif only_alerts and as_json:
            for alert in list_alerts(view, selection, max_rows).shown:
                print_json(alert)
        elif only_alerts:
            if not _show_alerts(view, selection, max_rows):
                print_line("No alert is firing.")
        elif as_json:
            for status in list_domains(view, selection, troubled=troubled, limit=max_rows):
                print_json(status)
        else:
            if _show_alerts(view, selection, max_rows):
                print_line()
            _show_domains(view, selection, troubled, max_rows)
            if troubled:
                _show_remedies(view, selection, max_rows)
            if entries := history(view, selection, _DEFAULT_HISTORY_ROWS + 1):
                print_line()
                _show_history(entries, _DEFAULT_HISTORY_ROWS, "--history")
            print_stalls(view.freshness())
            if len(digests := view.settings_digests) > 1:
                print_line(f"{describe_mismatch(digests).capitalize()}.")

    run_query(config, show, selection=selection, reads=("jobs", "watches") if troubled else ("jobs",))


def _show_remedies(view: View, selection: Selection, max_rows: int | None) -> None:
    shown, total = list_troubles(view, selection, max_rows)
    for trouble in shown:
        print_line()
        print_line(f"{trouble.subject}: {trouble.kind} (owner: {trouble.owner})")
        print_line(f"  {trouble.remedy.advice}")
        if trouble.remedy.command:
            print_line(f"    {trouble.remedy.command}")
    if total > len(shown):
        print_line(f"And {total - len(shown):,} more; --limit shows them.")


def _show_alerts(view: View, selection: Selection, max_rows: int | None) -> bool:
    """Prints the alerts that are firing, and returns whether there are any."""
    shown, total = list_alerts(view, selection, max_rows)
    if shown:
        print_table(("ALERT", "OF", "SINCE", "WHY"), map(_alert_row, shown))
    if total > len(shown):
        print_line(f"And {total - len(shown):,} more; --limit shows them.")
    return bool(shown)


def _alert_row(alert: AlertStatus) -> tuple[Cell, ...]:
    return (
        alert.alert,
        alert.subject,
        alert.since and format_relative(alert.since),
        clipped(alert.detail, 300),
    )


def _show_domains(view: View, selection: Selection, troubled: bool, max_rows: int | None) -> None:
    found = list_domains(view, selection, troubled=troubled, limit=max_rows and max_rows + 1)
    if found:
        headings = ("DOMAIN", "BREAKER", ">FAILURES", ">RATE/S", ">BACKLOG", ">IN FLIGHT", "WHY")
        print_table(headings, map(_domain_row, found[:max_rows]))
    else:
        print_line("No domain is in trouble." if troubled else "No such domain has had jobs lately.")
    if max_rows and len(found) > max_rows:
        print_line(f"These are the {max_rows:,} with the most trouble and backlog; --limit shows more.")
    shown = [status.paused for status in found[:max_rows]]
    for pause in list_pauses(view, selection):
        if pause.domain is None or pause not in shown:
            author = format_author(pause.by, pause.note)
            print_line(f"Paused: {describe_selectors(pause)}, {format_relative(pause.at)} {author}")


def _domain_row(status: DomainStatus) -> tuple[Cell, ...]:
    rate = f"{status.rate_per_s:.4g}" if status.rate_per_s else "any"
    counts = (status.failures, rate, status.backlog, status.in_flight)
    return status.domain, status.breaker, *counts, clipped("; ".join(status.why), 300)


def _show_history(entries: list[HistoryEntry], max_rows: int | None, option_for_more: str) -> None:
    print_table(("WHEN", "WHAT", "OF", "WHO AND WHY"), map(_history_row, entries[:max_rows]))
    if max_rows and len(entries) > max_rows:
        print_line(f"These are the newest {max_rows:,}; {option_for_more} shows more.")


def _history_row(entry: HistoryEntry) -> tuple[Cell, ...]:
    what, why = describe_history_entry(entry)
    return f"{entry.at[:19]}Z", what, entry.subject or None, clipped(why, 300)
