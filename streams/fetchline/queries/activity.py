"""The dashboard's figures: throughput, backlog, yields and reasons.

They go by when a job ended, and they count each page of a crawl or a site job.
"""

import math
import sqlite3
from collections import Counter, defaultdict

from fetchline.messages.reasons import Code
from fetchline.messages.times import format_time
from fetchline.queries.answers import BacklogSummary, DomainYield, OutcomeRate, ReasonCount, ThroughputPoint
from fetchline.queries.cache import sums
from fetchline.queries.cache.tables import STILL_OPEN, TRANSIT, unplaced
from fetchline.queries.view import Selection, View, time_or_none

RATE_WINDOW_S = 60

_OWNERS = {code.value: code.owner for code in Code}


def throughput(view: View, since: float, step_s: int) -> list[ThroughputPoint]:
    """The outcomes in each interval of `step_s` from `since` to now. The last interval is not over yet."""
    start = int(since // step_s * step_s)
    query = "SELECT at / ?1 * ?1, state, sum(count) FROM throughput WHERE at >= ?2 GROUP BY 1, 2"
    return throughput_points(view.db.execute(query, (step_s, start)), start, view.now, step_s)


def throughput_points(rows: sqlite3.Cursor, start: int, end: float, step_s: int) -> list[ThroughputPoint]:
    """A point for every interval, from rows of an interval's start, a state and a count."""
    counts: dict[int, Counter[str]] = defaultdict(Counter)
    for at, state, count in rows:
        counts[at][state] = count
    return [
        ThroughputPoint(
            at=format_time(at),
            accepted=counts[at]["accepted"],
            rejected=counts[at]["rejected"],
            failed=counts[at]["failed_terminal"],
        )
        for at in range(start, math.ceil(end), step_s)
    ]


def outcome_rate(view: View) -> OutcomeRate:
    """The outcomes a second, over the last whole seconds. A repeat is no outcome."""
    end = int(view.now)
    query = "SELECT total(count) FROM throughput WHERE at >= ? AND at < ? AND state != 'repeat'"
    per_s = view.cache.one(query, end - RATE_WINDOW_S, end) / RATE_WINDOW_S
    digits = 0 if per_s >= 100 or not per_s else 1 if per_s >= 1 else 2
    return OutcomeRate(text=f"{per_s:,.{digits}f}", window_s=RATE_WINDOW_S)


def backlog(view: View) -> BacklogSummary:
    """Counts the unread requests and the open jobs, and finds the oldest of them."""
    one = view.cache.one
    states: Counter[str] = Counter()
    for partition, progress in enumerate(view.progress):
        states.update({state.value: count for state, count in progress.states.items()})
        states["pending"] += one(
            "SELECT count(*) FROM jobs WHERE partition = ? AND key > ?", partition, TRANSIT
        )
    times = [one(f"SELECT created_at FROM jobs WHERE {STILL_OPEN} ORDER BY created_at LIMIT 1")]
    not_read, blocked_since = view.db.execute(
        "SELECT count(*), min(sent_at) FROM blocked WHERE is_committed"
    ).fetchone()
    times.append(blocked_since)
    for origins in view.unread_origins():
        unread = "FROM requests WHERE origin BETWEEN ? AND ?"
        not_read += one(f"SELECT count(*) {unread}", *origins)
        times.append(one(f"SELECT sent_at {unread} AND {unplaced('requests')} LIMIT 1", *origins))
    oldest_at = time_or_none(min(filter(None, times), default=None))
    return BacklogSummary(not_read=not_read, states=dict(+states), oldest_at=oldest_at)


def yields(view: View, since: float | None, limit: int) -> list[DomainYield]:
    """The outcomes of the domains that have the most."""
    states: dict[str, Counter[str]] = defaultdict(Counter)
    codes: dict[str, Counter[str]] = defaultdict(Counter)
    for domain, state, code, count in view.db.execute(
        f"""SELECT domain, state, code, sum(count) FROM ({sums.since(view.cache, since, sums.ENDINGS)})
            JOIN scopes USING (scope) WHERE state != 'repeat' AND domain != '' GROUP BY 1, 2, 3
            HAVING sum(count)"""
    ):
        states[domain][state] += count
        if code:
            codes[domain][code] += count
    return [
        DomainYield(
            domain=domain,
            accepted=counts["accepted"],
            rejected=counts["rejected"],
            failed=counts["failed_terminal"],
            top_reason=codes[domain].most_common(1)[0][0] if codes[domain] else None,
        )
        for domain, counts in sorted(states.items(), key=lambda item: -item[1].total())[:limit]
    ]


def owner_of(code: str) -> str:
    """Who should act on a reason code. A newer worker may give a code that this release does not know."""
    return _OWNERS.get(code, "unknown")


def reasons(view: View, selection: Selection) -> list[ReasonCount]:
    """Counts rejections by reason code, the commonest first."""
    endings = sums.since(view.cache, selection.since, sums.ENDINGS, rolled_up=selection.spans_domains)
    rows = view.db.execute(
        f"""SELECT code, sum(count) FROM ({endings})
            WHERE code != '' AND {selection.in_scope} GROUP BY code HAVING sum(count) ORDER BY 2 DESC, 1""",
        selection.values,
    )
    return [ReasonCount(code=code, owner=owner_of(code), count=count) for code, count in rows]
