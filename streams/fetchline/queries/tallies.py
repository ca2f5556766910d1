"""Adds up the figures of a report, for each tenant, source, domain or batch."""

from collections.abc import Sequence
from typing import Any, Literal

import msgspec
from msgspec import Struct

from fetchline.messages.outcome import Origin
from fetchline.queries.cache import sums
from fetchline.queries.cache.tables import STILL_OPEN, unpack
from fetchline.queries.jobs import SUSPECT_STATE
from fetchline.queries.view import Selection, View
from fetchline.queries.wording import format_share

Grouping = Literal["tenant", "source", "domain", "batch"]
Basis = Literal["sent", "ended"]
"""What puts a job in a period: the time of its request, or that of its outcome."""
Order = Literal["retries", "yield"]

MAX_EXAMPLES = 5


class ReportRow(Struct, gc=False, rename={"yield_": "yield"}):
    """The counts for one group of requests, or for all of them."""

    name: str | None = None

    # By send time, these count the requests that were sent in the period. By end time, they count the
    # outcomes of the period, those of crawled pages too, and `received` and `open` are 0.
    received: int = 0
    accepted: int = 0
    rejected: int = 0
    failed: int = 0
    repeats: int = 0
    open: int = 0
    recovered: int = 0
    """Those of the rejected and the failed that were accepted after a redrive."""

    # These are the discrepancies that keep the counts from adding up. They are sought only by send time.
    missing: int = 0
    doubled: int = 0
    unasked: int = 0
    """Outcomes that name a record which is not on the requests topic."""
    expired: int = 0
    ending: int = 0
    blocked: int = 0
    """Requests behind another producer's open transaction. They are not counted as received yet."""

    # These count the jobs that ended in the period or are running, whenever they were sent.
    retries: int = 0
    polls: int = 0
    pages: int = 0
    """The outcomes of crawls' and site jobs' pages. They are not requests."""
    pages_accepted: int = 0
    cost: float = 0

    adds_up: bool = True
    yield_: float | None = None
    yield_text: str | None = None
    reasons: dict[str, int] = {}


class Discrepancy(Struct, kw_only=True):
    """An example of a request or an outcome that keeps the report from adding up."""

    kind: str
    id: str
    origin: Origin


_FIELDS = ReportRow.__struct_fields__
_MEASURES = _FIELDS[_FIELDS.index("received") : _FIELDS.index("adds_up")]
_FAULTS = _FIELDS[_FIELDS.index("missing") : _FIELDS.index("retries")]
_HIDDEN = ("faults", "activity")
_ENDED = "(accepted + rejected + failed)"
_STATES = {"accepted": "accepted", "rejected": "rejected", "failed": "failed_terminal", "repeats": "repeat"}
_BY_STATE = {name: f"count * (state = '{state}')" for name, state in _STATES.items()}
# A group has a row if it has requests, or if it has this much to show of jobs that ended or are running.
_ACTIVITY: dict[Basis, str] = {
    "sent": "count * (code != '') + pages + retries + polls + cost",
    "ended": "count",
}
_HAS_ROW = "(received OR faults OR round(activity, 6))"
_ADDS_UP: dict[Basis, str] = {
    "sent": f"(received = {_ENDED} + repeats + open AND NOT faults)",
    "ended": "(1 = 1)",
}
_ORDERS: dict[Order, str] = {
    "retries": f"retries DESC, CASE WHEN received THEN received ELSE {_ENDED} END DESC",
    "yield": f"coalesce(1.0 * accepted / {_ENDED}, 2), {_ENDED} DESC",
}
_DISCREPANCIES = f"""
    SELECT requests.scope, {SUSPECT_STATE} AS kind, id, origin
    FROM suspects CROSS JOIN requests USING (origin) WHERE sent_at >= :since
    UNION ALL SELECT coalesce(requests.scope, answers.scope), fault, answers.id, origin
    FROM answers LEFT JOIN requests USING (origin)
    WHERE fault IS NOT NULL AND coalesce(sent_at, finished_at) >= :since
    UNION ALL SELECT scope, 'blocked', id, origin FROM blocked WHERE is_committed AND sent_at >= :since"""


class Tallies:
    """The figures of each scope, in temporary tables. SQLite groups and sorts them far faster than Python."""

    def __init__(self, view: View, selection: Selection, basis: Basis) -> None:
        self._view, self._db, self._selection, self._basis = view, view.db, selection, basis
        self._values = selection.values | {"lost_until": view.answers_lost_until}
        self._selected = "1"
        if selection.names:
            self._empty_table("selected", "scope INTEGER PRIMARY KEY")
            self._db.execute(f"INSERT INTO selected {selection.scopes}", self._values)
            is_all = view.cache.one("SELECT (SELECT count(*) FROM selected) = (SELECT count(*) FROM scopes)")
            self._selected = "1" if is_all else "+scope IN selected"
        self._in_scope, self._rolled_up = self._selected, False
        self._summed_seconds: dict[sums.SumSource, sums.SumSource] = {}

    def fill(self, *, domains: Sequence[str] | None = None, rolled_up: bool = False) -> None:
        """Adds up every figure, for these domains or for all. The rollups cannot be grouped by domain."""
        self._in_scope, self._rolled_up = self._selected, rolled_up
        if domains is not None:
            self._values["domains"] = msgspec.json.encode(domains).decode()
            listed = "SELECT scope FROM scopes WHERE domain IN (SELECT value FROM json_each(:domains))"
            self._in_scope += f" AND scope IN ({listed})"
        self._start()
        if self._basis == "sent":
            counts = {name: name for name in sums.REQUESTS.measures if name != "unanswered"}
            self._add(self._sums(sums.REQUESTS, sums.ANSWERS), open="unanswered", **counts)
        self._empty_table("endings", f"{sums.ENDINGS.keys}, {', '.join(sums.ENDINGS.measures)}")
        endings = self._sums(sums.ENDINGS, where=_ACTIVITY[self._basis])
        self._db.execute(f"INSERT INTO endings SELECT * FROM {endings}", self._values)
        measures = {name: name for name in ("pages", "retries", "polls", "cost")}
        if self._basis == "ended":
            measures |= {**_BY_STATE, "recovered": "recovered"}
        measures["activity"] = _ACTIVITY[self._basis]
        self._add("endings", pages_accepted="pages * (code = '')", **measures)

    def first_domains(self, order: Order, limit: int) -> tuple[list[str], int]:
        """The first domains, and how many there are. It adds up only what decides that."""
        self._start()
        self._sum_seconds_once()
        outcomes = ("accepted", "rejected", "failed")
        of_endings = {"retries": "retries", "activity": _ACTIVITY[self._basis]}
        if self._basis == "ended":
            of_endings |= {name: _BY_STATE[name] for name in outcomes}
        else:
            counts = {name: name for name in ("received", *(outcomes if order == "yield" else ()))}
            sources = (sums.REQUESTS, sums.ANSWERS) if order == "yield" else (sums.REQUESTS,)
            self._add(self._sums(*sources, only=counts), **counts)
        endings = self._sums(sums.ENDINGS, where=_ACTIVITY[self._basis], only=of_endings)
        self._add(endings, **{name: name for name in of_endings})
        summed = ", ".join(f"sum({name}) AS {name}" for name in ("received", "retries", *outcomes, *_HIDDEN))
        ranked = (
            f"SELECT domain AS name, {summed} FROM scopes CROSS JOIN tallies USING (scope) GROUP BY domain"
        )
        rows = self._db.execute(
            f"""WITH ranked AS MATERIALIZED (SELECT * FROM ({ranked}) WHERE {_HAS_ROW})
                SELECT name, (SELECT count(*) FROM ranked) FROM ranked
                ORDER BY NOT faults, {_ORDERS[order]}, name LIMIT ?""",
            (limit,),
        ).fetchall()
        return [name for name, _ in rows], rows[0][1] if rows else 0

    def groups(self, by: Grouping, order: Order, limit: int | None) -> list[ReportRow]:
        rows = self._db.execute(
            f"""SELECT name, {", ".join(_MEASURES)}, {_ADDS_UP[self._basis]} AS adds_up
                FROM ({self._grouped(by)}) ORDER BY adds_up, {_ORDERS[order]}, name LIMIT ?""",
            (limit or -1,),
        )
        groups = {row[0]: _report_row(row) for row in rows}
        for name, code, count in self._db.execute(
            f"""SELECT {by}, code, sum(count) FROM endings CROSS JOIN {_scopes(by)} USING (scope)
                WHERE code != '' GROUP BY 1, 2 HAVING sum(count) ORDER BY 3 DESC, 2"""
        ):
            if name in groups:
                groups[name].reasons[code] = count
        return list(groups.values())

    def count_groups(self, by: Grouping) -> int:
        count: int = self._view.cache.one(f"SELECT count(*) FROM ({self._grouped(by)})")
        return count

    def total(self) -> ReportRow:
        summed = ", ".join(f"coalesce(sum({name}), 0) AS {name}" for name in (*_MEASURES, *_HIDDEN))
        query = (
            f"SELECT '', {', '.join(_MEASURES)}, {_ADDS_UP[self._basis]} FROM (SELECT {summed} FROM tallies)"
        )
        total = _report_row(self._db.execute(query).fetchone())
        query = """SELECT code, sum(count) FROM endings WHERE code != ''
                   GROUP BY code HAVING sum(count) ORDER BY 2 DESC, 1"""
        total.reasons = dict(map(tuple, self._db.execute(query)))
        return total

    def examples(self) -> list[Discrepancy]:
        query = f"SELECT kind, id, origin FROM ({_DISCREPANCIES}) WHERE {self._in_scope} LIMIT {MAX_EXAMPLES}"
        requests = self._view.settings.names.requests
        return [
            Discrepancy(kind=kind, id=job_id, origin=Origin(requests, *unpack(origin)))
            for kind, job_id, origin in self._db.execute(query, self._values)
        ]

    def _start(self) -> None:
        """Empties the tallies, and adds what has no running sums: the open jobs and the discrepancies."""
        measures = ", ".join(f"{name} DEFAULT 0" for name in (*_MEASURES, *_HIDDEN))
        self._empty_table("tallies", f"scope INTEGER PRIMARY KEY, {measures}")
        running = f"""(SELECT scope, sum(max(attempts - 1, 0)) AS retries, sum(polls) AS polls FROM jobs
            WHERE (attempts > 1 OR polls > 0) AND {self._in_scope} AND {STILL_OPEN} GROUP BY scope)"""
        self._add(running, retries="retries", polls="polls", activity="retries + polls")
        if self._basis == "sent":
            faults = {name: f"kind = '{name}'" for name in _FAULTS}
            selected = f"(SELECT * FROM ({_DISCREPANCIES}) WHERE {self._in_scope})"
            self._add(selected, open="-(kind IN ('missing', 'expired', 'ending'))", faults="1", **faults)

    def _sum_seconds_once(self) -> None:
        """Adds up the single rows at the start of the period, for several passes. A burst makes them many."""
        if not (since := self._selection.since):
            return
        sources = (sums.ENDINGS, sums.REQUESTS, sums.ANSWERS) if self._basis == "sent" else (sums.ENDINGS,)
        for number, source in enumerate(sources):
            table, totals = f"seconds_{number}", ", ".join(f"sum({name})" for name in source.measures)
            self._empty_table(table, f"at, {source.keys}, {', '.join(source.measures)}")
            self._db.execute(
                f"""INSERT INTO {table} SELECT min(at), {source.keys}, {totals} FROM ({source.query})
                    WHERE {sums.seconds_to_minute(since)} AND {self._selected} GROUP BY {source.keys}"""
            )
            self._summed_seconds[source] = source._replace(query=f"SELECT * FROM {table}")

    def _sums(self, *sources: sums.SumSource, where: str = "1", only: dict[str, str] | None = None) -> str:
        cache, since, where = self._view.cache, self._selection.since, f"{self._in_scope} AND ({where})"
        sources = tuple(self._summed_seconds.get(each, each) for each in sources)
        return f"({sums.since(cache, since, *sources, where=where, rolled_up=self._rolled_up, only=only)})"

    def _add(self, source: str, **measures: str) -> None:
        """Adds a source's rows to their scopes' tallies. Each measure is an SQL expression."""
        updates = ", ".join(f"{name} = {name} + excluded.{name}" for name in measures)
        self._db.execute(
            f"""INSERT INTO tallies (scope, {", ".join(measures)})
                SELECT scope, {", ".join(measures.values())} FROM {source} WHERE 1
                ON CONFLICT DO UPDATE SET {updates}""",
            self._values,
        )

    def _grouped(self, by: Grouping) -> str:
        summed = ", ".join(f"sum({name}) AS {name}" for name in (*_MEASURES, *_HIDDEN))
        tables = f"tallies JOIN {_scopes(by)} USING (scope)"
        return f"SELECT * FROM (SELECT {by} AS name, {summed} FROM {tables} GROUP BY {by}) WHERE {_HAS_ROW}"

    def _empty_table(self, name: str, columns: str) -> None:
        # It is not dropped afterwards, which SQLite refuses while the caller has another query open.
        self._db.execute(f"CREATE TEMP TABLE IF NOT EXISTS {name} ({columns})")
        self._db.execute(f"DELETE FROM {name}")


def _scopes(by: Grouping) -> str:
    return "(SELECT * FROM scopes CROSS JOIN sources USING (domain))" if by == "source" else "scopes"


def _report_row(values: Sequence[Any]) -> ReportRow:
    """Takes the name, the measures and `adds_up`."""
    row = ReportRow(*values)
    ended = row.accepted + row.rejected + row.failed
    row.name, row.cost, row.adds_up = row.name or None, round(row.cost, 6) or 0, bool(row.adds_up)
    row.yield_ = round(row.accepted / ended, 4) if ended else None
    row.yield_text = format_share(row.accepted, ended)
    return row
