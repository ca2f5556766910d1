"""The `report` command, which reconciles requests with their outcomes."""

from typing import Annotated

import msgspec
from cyclopts import Parameter

from fetchline.cli.freshness import print_stalls, print_unreadable_records
from fetchline.cli.options import Config, Json
from fetchline.cli.query_options import Filters, Limit, parse_filters, row_limit, run_query
from fetchline.cli.screen import Cell, note, print_json, print_line, print_table
from fetchline.queries.activity import owner_of
from fetchline.queries.budgets import BudgetStatus, first_tenants, list_budgets
from fetchline.queries.report import YIELD_LABELS, Report, reconcile
from fetchline.queries.status_wording import describe_budget
from fetchline.queries.tallies import Basis, Grouping, ReportRow
from fetchline.queries.wording import counted, format_moment, format_position

_DEFAULT_ROWS = 20
# The broker aborts a dead worker's transaction after 30 s, and checks for expired ones every 10 s.
_OPEN_TRANSACTION_WAIT_S = 45
_COUNTS: dict[Basis, tuple[str, ...]] = {
    "sent": ("received", "accepted", "rejected", "failed", "repeats", "open"),
    "ended": ("accepted", "rejected", "failed", "repeats"),
}
_DISCREPANCIES = {
    "missing": "read by a worker, with no job and no outcome",
    "doubled": "a second outcome for one request",
    "unasked": "an outcome for a record that is not a request",
    "expired": "Kafka no longer has the outcome; --since leaves these out",
    "ending": "behind a transaction that is still open; ask again",
    "blocked": "sent, but not received, because another producer's transaction is open before it",
}


def report(
    *,
    by: Grouping = "tenant",
    basis: Annotated[Basis, Parameter(name="--time")] = "sent",
    filters: Filters | None = None,
    limit: Limit = None,
    config: Config = None,
    as_json: Json = False,
) -> int:
    """Check that received = accepted + rejected + failed + repeats + open, and show yield and spending.

    Exits with 1 if it does not add up.

    Parameters
    ----------
    by
        A row for each of these, those with the most retries first.
    basis
        Count the requests that were sent in the period, or the outcomes that ended in it, as the dashboard
        does. Only the first can be checked.
    """
    selection, max_rows = parse_filters(filters), row_limit(limit, _DEFAULT_ROWS, as_json=as_json)
    found, budgets, freshness = run_query(
        config,
        lambda view: (
            reconcile(view, selection, by, basis=basis, limit=max_rows),
            list_budgets(view, selection.tenant),
            view.freshness(),
        ),
        patience_s=_OPEN_TRANSACTION_WAIT_S,
        selection=selection,
    )
    if as_json:
        for row in found.groups:
            print_json({"by": by, **msgspec.to_builtins(row)})
        more = {"since": found.since, "earlier_open": found.earlier_open, "examples": found.examples}
        print_json(
            {
                "by": "total",
                "time": basis,
                **msgspec.to_builtins(found.total),
                **more,
                "budgets": budgets,
                "sight": freshness,
            }
        )
    else:
        _show(found, by, freshness.oldest_request)
        _show_budgets(budgets, max_rows)
        print_unreadable_records(freshness)
        print_stalls(freshness)
    if not found.total.adds_up:
        counts = [f"{count:,} {kind}" for kind in _DISCREPANCIES if (count := getattr(found.total, kind))]
        counts += ["unread requests behind an open transaction"] if freshness.has_unseen_requests else []
        note(f"the report does not add up: {', '.join(counts)}")
    return 0 if found.total.adds_up else 1


def _show(found: Report, by: Grouping, oldest_request: str | None) -> None:
    total, counts = found.total, _COUNTS[found.basis]
    print_line(_describe_period(found, oldest_request))
    print_line()
    headings = [f">{name.upper()}" for name in (*counts, "yield", "retries", "polls")]
    rows = [_cells(row.name or "(none)", row, counts) for row in found.groups]
    print_table((by.upper(), *headings, "TOP REASON"), [*rows, _cells("total", total, counts)])
    if found.more_groups:
        print_line(f"The total includes {found.more_groups:,} more; --limit shows them.")
    if total.reasons:
        print_line()
        reasons = [(code, count, owner_of(code)) for code, count in total.reasons.items()]
        print_table(("REASON", ">OUTCOMES", "OWNER"), reasons)
    print_line()
    if total.yield_text:
        other: Basis = "ended" if found.basis == "sent" else "sent"
        print_line(
            f"The {found.yield_label} is {total.yield_text}; --time {other} gives the {YIELD_LABELS[other]}."
        )
    if total.recovered:
        print_line(
            f"Of the {total.rejected + total.failed:,} rejected or failed, {total.recovered:,}"
            f" {'was' if total.recovered == 1 else 'were'} accepted after a redrive."
            " A redrive counts as a request of its own."
        )
    if total.pages:
        pages = counted(total.pages, "page outcome")
        what = (
            f"also gave {pages}, which are not requests"
            if found.basis == "sent"
            else f"gave {pages} of these"
        )
        print_line(
            f"Crawls {what}: {total.pages_accepted:,} accepted, {total.pages - total.pages_accepted:,} not."
        )
    if total.cost:
        print_line(f"Providers reported a cost of {total.cost:,g}, in their own units.")
    if found.earlier_open:
        print_line(f"Also still open: {counted(found.earlier_open, 'earlier request')}.")
    if found.basis == "sent":
        _show_check(found)


def _describe_period(found: Report, oldest_request: str | None) -> str:
    if found.basis == "ended":
        return f"Outcomes since {format_moment(found.since)}" if found.since else "All known outcomes"
    since = format_moment(found.since or oldest_request)
    expiry = "; Kafka has expired the outcomes of earlier ones" if found.since_is_forced else ""
    return f"Requests since {since}{expiry}" if since else "No request has been received."


def _show_check(found: Report) -> None:
    total = found.total
    terms = ("accepted", "rejected", "failed", "repeats", "open")
    right = " + ".join(f"{getattr(total, term):,} {term}" for term in terms)
    if total.adds_up:
        print_line(f"It adds up: {total.received:,} received = {right}.")
        return
    print_line(f"IT DOES NOT ADD UP: {total.received:,} received, against {right}.")
    for kind, meaning in _DISCREPANCIES.items():
        if count := getattr(total, kind):
            print_line(f"  {count:,} {kind}: {meaning}")
            for example in found.examples:
                if example.kind == kind:
                    print_line(f"    {example.id} ({format_position(example.origin)})")


def _show_budgets(budgets: list[BudgetStatus], max_tenants: int | None) -> None:
    if not budgets:
        return
    shown = first_tenants(budgets, max_tenants)
    print_line()
    print_line("Spending in each budget's current period, in the provider's unit:")
    headings = ("PROVIDER", "TENANT", "BUDGET", ">SPENT", ">RESERVED", ">LEFT", "RENEWS", "ALERT")
    print_table(headings, [_budget_cells(budget) for budget in shown])
    if len(budgets) > len(shown):
        print_line(f"There are {counted(len(budgets) - len(shown), 'more tenant')}; --limit shows them.")


def _budget_cells(budget: BudgetStatus) -> tuple[Cell, ...]:
    *amounts, alert = describe_budget(budget)
    return budget.provider, budget.tenant or "(all)", *amounts, format_moment(budget.renews_at), alert


def _cells(name: str, row: ReportRow, counts: tuple[str, ...]) -> tuple[Cell, ...]:
    remark = next(iter(row.reasons), "") if row.adds_up else "DOES NOT ADD UP"
    remark += f" ({row.recovered:,} accepted after a redrive)" if row.recovered else ""
    return name, *(getattr(row, count) for count in counts), row.yield_text, row.retries, row.polls, remark
