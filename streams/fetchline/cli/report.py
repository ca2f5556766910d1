"""fetchline report"""

import msgspec

from fetchline.cli.options import Config, Json
from fetchline.cli.output.lines import counted, note
from fetchline.cli.query_options import Filters, Limit, ask, rows_wanted, selection_of
from fetchline.cli.screen import Cell, place, say, say_if_unreadable, say_json, say_stalls, say_table, when
from fetchline.queries.activity import owner_of
from fetchline.queries.report import Grouping, Report, ReportRow, reconcile

_USUAL_ROWS = 20
# The broker aborts a dead worker's transaction after 30 s, and looks for such every 10 s.
_PATIENCE_S = 45
_HEADS = ("RECEIVED", "ACCEPTED", "REJECTED", "FAILED", "REPEATS", "OPEN", "YIELD", "RETRIES", "POLLS")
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
    filters: Filters | None = None,
    limit: Limit = None,
    config: Config = None,
    as_json: Json = False,
) -> int:
    """Check that received = accepted + rejected + failed + repeats + open, and show yield and retries.

    Exits with 1 if it does not add up.

    Parameters
    ----------
    by
        A row for each of these, those with the most retries first.
    """
    selection, wanted = selection_of(filters), rows_wanted(limit, _USUAL_ROWS, as_json=as_json)
    found, sight = ask(
        config, lambda view: (reconcile(view, selection, by), view.freshness()), patience_s=_PATIENCE_S
    )
    if as_json:
        for tally in found.groups[:wanted]:
            say_json({"by": by, **msgspec.to_builtins(tally)})
        more = {"since": found.since, "earlier_open": found.earlier_open, "examples": found.examples}
        say_json({"by": "total", **msgspec.to_builtins(found.total), **more, "sight": sight})
    else:
        _show(found, by, wanted, when(found.since or sight.oldest_request))
        say_if_unreadable(sight)
        say_stalls(sight)
    if not found.total.adds_up:
        counts = [f"{count:,} {kind}" for kind in _DISCREPANCIES if (count := getattr(found.total, kind))]
        counts += ["unread requests behind an open transaction"] if sight.has_unseen_requests else []
        note(f"the report does not add up: {', '.join(counts)}")
    return 0 if found.total.adds_up else 1


def _show(found: Report, by: Grouping, wanted: int | None, since: str | None) -> None:
    total = found.total
    expiry = "; Kafka has expired the outcomes of earlier ones" if found.since_is_forced else ""
    say(f"Requests since {since}{expiry}" if since else "No request has been received.")
    rows = [_row(tally.name or "(none)", tally) for tally in found.groups[:wanted]]
    say()
    say_table((by.upper(), *(f">{head}" for head in _HEADS), "TOP REASON"), [*rows, _row("total", total)])
    if len(found.groups) > len(rows):
        say(f"The total includes {len(found.groups) - len(rows):,} more; --limit shows them.")
    if total.reasons:
        say()
        reasons = [(code, count, owner_of(code)) for code, count in total.reasons.items()]
        say_table(("REASON", ">OUTCOMES", "OWNER"), reasons)
    say()
    if total.pages:
        say(f"Site jobs also gave {counted(total.pages, 'page outcome')}, which are not requests.")
    if total.cost:
        say(f"Providers reported a cost of {total.cost:,g}, in their own units.")
    if found.earlier_open:
        say(f"Also still open: {counted(found.earlier_open, 'earlier request')}.")
    terms = ("accepted", "rejected", "failed", "repeats", "open")
    right = " + ".join(f"{getattr(total, term):,} {term}" for term in terms)
    if total.adds_up:
        say(f"It adds up: {total.received:,} received = {right}.")
        return
    say(f"IT DOES NOT ADD UP: {total.received:,} received, against {right}.")
    for kind, meaning in _DISCREPANCIES.items():
        if count := getattr(total, kind):
            say(f"  {count:,} {kind}: {meaning}")
            for example in found.examples:
                if example.kind == kind:
                    say(f"    {example.id} ({place(example.origin)})")


def _row(name: str, tally: ReportRow) -> tuple[Cell, ...]:
    counts = (tally.received, tally.accepted, tally.rejected, tally.failed, tally.repeats, tally.open)
    share = None if tally.yield_ is None else f"{tally.yield_:.1%}"
    remark = next(iter(tally.reasons), "") if tally.adds_up else "DOES NOT ADD UP"
    return name, *counts, share, tally.retries, tally.polls, remark
