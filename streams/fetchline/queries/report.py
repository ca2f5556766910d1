"""Reconciles the requests topic with what became of each of its records."""

from collections import defaultdict
from collections.abc import Collection
from operator import attrgetter
from typing import Any, Literal

from msgspec import Struct, structs

from fetchline.messages.outcome import Origin
from fetchline.messages.times import Time
from fetchline.queries.cache import sums
from fetchline.queries.cache.tables import STILL_OPEN, unpack
from fetchline.queries.jobs import SUSPECT_STATE
from fetchline.queries.view import Selection, View, time_or_none

Grouping = Literal["tenant", "source", "domain", "batch"]

MAX_EXAMPLES = 5


class ReportRow(Struct, kw_only=True, gc=False, rename={"yield_": "yield"}):
    """The counts for one group of requests, or for all of them."""

    name: str | None = None

    # These count the requests that were sent in the period.
    received: int = 0
    accepted: int = 0
    rejected: int = 0
    failed: int = 0
    repeats: int = 0
    open: int = 0
    yield_: float | None = None

    # These are the discrepancies that keep the counts from adding up.
    missing: int = 0
    doubled: int = 0
    unasked: int = 0
    """Outcomes that name a record which is not on the requests topic."""
    expired: int = 0
    ending: int = 0
    blocked: int = 0
    """Requests behind another producer's open transaction. They are not counted as received yet."""
    adds_up: bool = True

    # These count the jobs that ended in the period or are running, whenever they were sent.
    retries: int = 0
    polls: int = 0
    pages: int = 0
    """The outcomes of crawls' and site jobs' pages. They are not requests."""
    pages_accepted: int = 0
    cost: float = 0
    reasons: dict[str, int] = {}


class Discrepancy(Struct, kw_only=True):
    """An example of a request or an outcome that keeps the report from adding up."""

    kind: str
    id: str
    origin: Origin


class Report(Struct, kw_only=True):
    """What became of the requests that were sent in a period."""

    since: Time | None
    since_is_forced: bool
    """No start was asked for, but earlier requests have outcomes that Kafka has expired."""
    groups: list[ReportRow]
    total: ReportRow
    examples: list[Discrepancy]
    earlier_open: int
    """Open jobs whose requests came before the period."""


def reconcile(view: View, selection: Selection, by: Grouping) -> Report:
    """Counts the records of the requests topic, and matches each to its job or outcome by its offset."""
    forced = _start_after_expiry(view, selection)
    selection = structs.replace(selection, since=selection.since or forced)
    values = selection.values | {"lost_until": view.answers_lost_until}
    groups: dict[str, ReportRow] = defaultdict(ReportRow)

    def grouped(source: str, measures: str, *keys: str) -> Any:
        """Sums by scope first, which leaves far fewer rows to join."""
        more = "".join(f", {key}" for key in keys)
        summed = ", ".join(f"sum({name}) AS {name}" for name in measures.split())
        return view.db.execute(
            f"""SELECT {by}{more}, {summed} FROM (
                    SELECT scope{more}, {summed} FROM ({source})
                    WHERE {selection.in_scope} GROUP BY scope{more}
                ) JOIN scopes USING (scope) JOIN sources USING (domain) GROUP BY {by}{more}""",
            values,
        )

    received = sums.since(selection.since, sums.REQUESTS, sums.ANSWERS)
    for name, *counts in grouped(received, "received accepted rejected failed repeats unanswered"):
        tally = groups[name]
        tally.received, tally.accepted, tally.rejected, tally.failed, tally.repeats, tally.open = counts

    discrepancies = f"""
        SELECT requests.scope, {SUSPECT_STATE} AS kind, 1 AS count, id, origin
        FROM suspects CROSS JOIN requests USING (origin) WHERE sent_at >= :since
        UNION ALL SELECT coalesce(requests.scope, answers.scope), fault, 1, answers.id, origin
        FROM answers LEFT JOIN requests USING (origin)
        WHERE fault IS NOT NULL AND coalesce(sent_at, finished_at) >= :since
        UNION ALL SELECT scope, 'blocked', 1, id, origin
        FROM blocked WHERE is_committed AND sent_at >= :since"""
    for name, kind, count in grouped(discrepancies, "count", "kind"):
        tally = groups[name]
        setattr(tally, kind, count)
        tally.open -= count if kind in ("missing", "expired", "ending") else 0
        tally.adds_up = False

    effort = f"""SELECT scope, code, count, pages, retries, polls, cost
                 FROM ({sums.since(selection.since, sums.ENDINGS)})
                 WHERE code != '' OR pages OR retries OR polls OR cost
                 UNION ALL SELECT scope, '', 0, 0, max(attempts - 1, 0), polls, 0
                 FROM jobs WHERE (attempts > 1 OR polls > 0) AND {STILL_OPEN}"""
    for name, code, count, pages, retries, polls, cost in grouped(
        effort, "count pages retries polls cost", "code"
    ):
        tally = groups[name]
        tally.pages += pages
        tally.pages_accepted += 0 if code else pages
        tally.retries += retries
        tally.polls += polls
        tally.cost += cost
        if code:
            tally.reasons[code] = count

    total = _total_of(groups.values())
    total.adds_up &= not view.has_unseen_requests
    for name, tally in (*groups.items(), ("", total)):
        _finish(tally, name)
    examples = (
        f"SELECT kind, id, origin FROM ({discrepancies}) WHERE {selection.in_scope} LIMIT {MAX_EXAMPLES}"
    )
    requests = view.settings.names.requests
    return Report(
        since=time_or_none(selection.since),
        since_is_forced=forced is not None,
        groups=sorted(groups.values(), key=lambda t: (t.adds_up, -t.retries, -t.received, t.name or "")),
        total=total,
        examples=[
            Discrepancy(kind=kind, id=job_id, origin=Origin(requests, *unpack(origin)))
            for kind, job_id, origin in view.db.execute(examples, values)
        ],
        earlier_open=_earlier_open(view, selection, total),
    )


def _total_of(tallies: Collection[ReportRow]) -> ReportRow:
    total = ReportRow(adds_up=all(tally.adds_up for tally in tallies))
    for field in structs.fields(ReportRow):
        if field.type in (int, float):
            setattr(total, field.name, sum(map(attrgetter(field.name), tallies)))
    for tally in tallies:
        for code, count in tally.reasons.items():
            total.reasons[code] = total.reasons.get(code, 0) + count
    return total


def _finish(tally: ReportRow, name: str) -> None:
    ended = tally.accepted + tally.rejected + tally.failed
    tally.name, tally.cost = name or None, round(tally.cost, 6)
    tally.yield_ = round(tally.accepted / ended, 4) if ended else None
    tally.adds_up &= tally.received == ended + tally.repeats + tally.open
    if len(tally.reasons) > 1:
        tally.reasons = dict(sorted(tally.reasons.items(), key=lambda item: (-item[1], item[0])))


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
            ("unanswered", sums.since(None, sums.REQUESTS)),
            ("1", "SELECT scope FROM suspects CROSS JOIN requests USING (origin)"),
        )
    )
    return int(ever.fetchone()[0] - lost.fetchone()[0]) - total.open
