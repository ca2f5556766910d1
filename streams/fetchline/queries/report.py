"""Reconciles the requests topic with what became of each of its records, and counts the yield."""

from msgspec import Struct, structs

from fetchline.messages.times import Time
from fetchline.queries.cache import sums
from fetchline.queries.tallies import Basis, Discrepancy, Grouping, Order, ReportRow, Tallies
from fetchline.queries.view import Selection, View, time_or_none

YIELD_LABELS: dict[Basis, str] = {"sent": "yield by send time", "ended": "yield by end time"}


class Report(Struct, kw_only=True):
    """What became of the requests that were sent in a period, or which outcomes came in it."""

    basis: Basis
    yield_label: str
    since: Time | None
    since_is_forced: bool
    """No start was asked for, but earlier requests have outcomes that Kafka has expired."""
    groups: list[ReportRow]
    more_groups: int
    """How many groups are beyond the limit. The total includes them."""
    total: ReportRow
    examples: list[Discrepancy]
    earlier_open: int
    """Open jobs whose requests came before the period."""


def reconcile(
    view: View,
    selection: Selection,
    by: Grouping,
    *,
    basis: Basis = "sent",
    order: Order = "retries",
    limit: int | None = None,
) -> Report:
    """Counts the records of the requests topic, and matches each to its job or outcome by its offset.

    By end time, it counts the outcomes alone. Groups that do not add up come first, whatever the order.
    """
    forced = _start_after_expiry(view, selection) if basis == "sent" else None
    selection = structs.replace(selection, since=selection.since or forced)
    tallies = Tallies(view, selection, basis)
    if by == "domain" and limit and selection.spans_domains:
        # Every figure is added up only for the domains that are shown, and the total comes from the rollups.
        names, count = tallies.first_domains(order, limit)
        tallies.fill(domains=names)
        groups = tallies.groups(by, order, limit)
        tallies.fill(rolled_up=True)
    else:
        tallies.fill(rolled_up=by in ("tenant", "batch") and selection.spans_domains)
        groups = tallies.groups(by, order, limit)
        count = tallies.count_groups(by) if len(groups) == limit else len(groups)
    total = tallies.total()
    total.adds_up &= basis == "ended" or not view.has_unseen_requests
    return Report(
        basis=basis,
        yield_label=YIELD_LABELS[basis],
        since=time_or_none(selection.since),
        since_is_forced=forced is not None,
        groups=groups,
        more_groups=count - len(groups),
        total=total,
        examples=[] if total.adds_up else tallies.examples(),
        earlier_open=_earlier_open(view, selection, total) if basis == "sent" else 0,
    )


def _start_after_expiry(view: View, selection: Selection) -> float | None:
    """A start time that leaves out the requests whose outcomes have expired, if there are any.

    A batch, or a period that the user asked for, is never cut short.
    """
    if selection.since is not None or selection.batch is not None or not view.answers_lost_until:
        return None
    last: float | None = view.cache.one(
        """SELECT sent_at FROM requests WHERE sent_at <= ?
           AND EXISTS (SELECT 1 FROM suspects WHERE suspects.origin = requests.origin AND sure)
           ORDER BY sent_at DESC LIMIT 1""",
        view.answers_lost_until,
    )
    return None if last is None else last + 0.0005


def _earlier_open(view: View, selection: Selection, total: ReportRow) -> int:
    """Counts the open jobs whose requests were sent before the period."""
    if not selection.since:
        return 0
    ever, lost = (
        view.db.execute(f"SELECT total({count}) FROM ({source}) WHERE {selection.in_scope}", selection.values)
        for count, source in (
            ("unanswered", sums.since(view.cache, None, sums.REQUESTS, rolled_up=selection.spans_domains)),
            ("1", "SELECT scope FROM suspects CROSS JOIN requests USING (origin)"),
        )
    )
    return int(ever.fetchone()[0] - lost.fetchone()[0]) - total.open
