"""Running sums, so that a report reads a row for each day and scope instead of one for each job.

Each sum is also kept as a rollup over all of a tenant's and a batch's domains, which may be very many.
"""

from collections.abc import Mapping
from typing import NamedTuple

from fetchline.queries.cache.tables import Cache

DAY_S, MINUTE_S = 86_400, 60


class SumSource(NamedTuple):
    """A table of sums, and a query that gives each row's contribution under the same column names."""

    table: str
    keys: str
    measures: tuple[str, ...]
    query: str


_RECEIVED = ("received", "unanswered", "accepted", "rejected", "failed", "repeats", "recovered")
REQUESTS = SumSource(
    "received_sums",
    "scope",
    _RECEIVED,
    """SELECT origin, sent_at AS at, scope, 1 AS received, 1 AS unanswered,
              0 AS accepted, 0 AS rejected, 0 AS failed, 0 AS repeats, 0 AS recovered FROM requests""",
)
ANSWERS = SumSource(
    "received_sums",
    "scope",
    _RECEIVED,
    """SELECT answer, origin, sent_at AS at, requests.scope, 0 AS received, -(fault IS NULL) AS unanswered,
              state = 'accepted' AS accepted, state = 'rejected' AS rejected,
              state = 'failed_terminal' AS failed, state = 'repeat' AS repeats, recovered
       FROM answers JOIN requests USING (origin) WHERE page = ''""",
)
ENDINGS = SumSource(
    "ended_sums",
    "scope, state, code",
    ("count", "pages", "retries", "polls", "cost", "recovered"),
    """SELECT answer, origin, finished_at AS at, scope, state, code, 1 AS count, page != '' AS pages,
              max(attempts - 1, 0) AS retries, polls, cost, recovered FROM answers""",
)


def add(cache: Cache, source: SumSource, where: str, *values: object, sign: int = 1) -> None:
    """Adds some rows to their sums, or with a negative sign takes them out."""
    changes = ", ".join(f"{sign} * sum({name}) AS {name}" for name in source.measures)
    totals = ", ".join(f"sum({name})" for name in source.measures)
    updates = ", ".join(f"{name} = {name} + excluded.{name}" for name in source.measures)
    rolled_up = source.keys.replace("scope", "rollup")
    coarser = [
        f"SELECT {grain}, day, {keys}, {at}, {totals} FROM minutes GROUP BY {keys}, {at}"
        for grain, keys, at in (
            (DAY_S, source.keys, "day"),
            (-DAY_S, rolled_up, "day"),
            (-MINUTE_S, rolled_up, "minute"),
        )
    ]
    cache.db.execute(
        f"""INSERT INTO {source.table} WITH minutes AS MATERIALIZED (
                SELECT {_start_of(DAY_S)} AS day, {source.keys}, {_start_of(MINUTE_S)} AS minute, {changes},
                       (SELECT rollup FROM scopes WHERE scopes.scope = new.scope) AS rollup
                FROM ({source.query}) AS new WHERE {where} GROUP BY {source.keys}, minute)
            SELECT {MINUTE_S}, day, {source.keys}, minute, {", ".join(source.measures)} FROM minutes
            UNION ALL {" UNION ALL ".join(coarser)} ON CONFLICT DO UPDATE SET {updates}""",
        values,
    )


def since(
    cache: Cache,
    moment: float | None,
    *sources: SumSource,
    where: str = "1",
    rolled_up: bool = False,
    only: Mapping[str, str] | None = None,
) -> str:
    """SQL for rows that add up to the sums from a moment on: whole days, minutes, and single rows.

    It starts from whichever end of the day, and of the minute, leaves less to read. Some rows may therefore
    be negative, and a group that adds up to nothing must be left out. With `rolled_up`, a row's scope has the
    right tenant and batch, but not the right domain. `only` replaces the columns with the scope and these
    named sums of measures, which is quicker if they are few.
    """
    table, keys, measures, _ = sources[0]
    keys, columns = ("scope", only) if only else (keys, {name: name for name in measures})
    days, minutes = (f"grain = {-grain if rolled_up else grain}" for grain in (DAY_S, MINUTE_S))

    def part(source: str, span: str, sign: str, total: str = "") -> str:
        values = ", ".join(f"{sign}{total}({sql}) AS {name}" for name, sql in columns.items())
        return (
            f"SELECT {keys}, {values} FROM {source} WHERE {span} AND {where} {total and f'GROUP BY {keys}'}"
        )

    if not moment:
        return part(table, days, "")
    day, minute = moment // DAY_S * DAY_S, _nearest_minute(moment)
    fewer_before = f"""SELECT total({measures[0]} * (at < ?1)) < total({measures[0]} * (at >= ?1))
                       FROM {table} WHERE grain = {-MINUTE_S} AND day = ?2"""
    if cache.one(fewer_before, minute, day):
        days, minutes, sign = f"{days} AND day >= {day}", f"{minutes} AND at < {minute}", "-"
    else:
        days, minutes, sign = f"{days} AND day > {day}", f"{minutes} AND at >= {minute}", ""
    seconds = seconds_to_minute(moment)
    parts = [part(table, days, ""), part(table, f"{minutes} AND day = {day}", sign, "sum")]
    parts += [part(f"({each.query})", seconds, "" if moment < minute else "-") for each in sources]
    return " UNION ALL ".join(parts)


def seconds_to_minute(moment: float) -> str:
    """An SQL condition for the rows between a moment and the nearest whole minute, which no sum covers."""
    first, last = sorted((moment, _nearest_minute(moment)))
    return f"at >= {first!r} AND at < {last!r}"


def _nearest_minute(moment: float) -> int:
    return round(moment / MINUTE_S) * MINUTE_S


def _start_of(grain: int) -> str:
    return f"CAST(at / {grain} AS INTEGER) * {grain}"
