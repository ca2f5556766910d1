"""Changes cached rows in the light of later records, and keeps the running sums in step with them."""

import time

import msgspec

from fetchline.queries.cache import sums
from fetchline.queries.cache.tables import MAX_OFFSET, Cache, is_same_job, pack

# A request that is stamped this much later than it can have been sent comes from a wrong clock.
_MAX_SKEW_S = 60
_LISTED = "IN (SELECT value FROM json_each(?))"


def mark_recovered(cache: Cache, after: int) -> None:
    """Marks the jobs that were not accepted, but whose redrives were. The answers after this one are new.

    The two topics are read independently, so either answer may be the new one.
    """
    is_recovery = "good.redriven AND good.state = 'accepted'"
    if not cache.one(f"SELECT 1 FROM answers AS good INDEXED BY answers_of_redrives WHERE {is_recovery}"):
        return
    pairs = f"""{is_recovery} AND bad.code != '' AND NOT bad.recovered AND bad.finished_at <= good.finished_at
                AND {is_same_job("good", "bad")}"""
    rows = cache.db.execute(
        f"""SELECT bad.answer FROM answers AS good NOT INDEXED CROSS JOIN answers AS bad
            WHERE good.answer > ?1 AND {pairs}
            UNION SELECT bad.answer FROM answers AS bad NOT INDEXED
            CROSS JOIN answers AS good INDEXED BY answers_of_redrives WHERE bad.answer > ?1 AND {pairs}""",
        (after,),
    )
    if answers := [answer for (answer,) in rows]:
        listed, sources = msgspec.json.encode(answers).decode(), (sums.ANSWERS, sums.ENDINGS)
        for each in sources:
            sums.add(cache, each, f"answer {_LISTED}", listed, sign=-1)
        cache.db.execute(f"UPDATE answers SET recovered = 1 WHERE answer {_LISTED}", (listed,))
        for each in sources:
            sums.add(cache, each, f"answer {_LISTED}", listed)


def restamp_answered(cache: Cache, after: int) -> None:
    """Dates a request that is stamped later than its own answer by that answer, if the answer is new."""
    rows = cache.db.execute(
        f"""SELECT origin, finished_at FROM answers NOT INDEXED CROSS JOIN requests USING (origin)
            WHERE answer > ? AND page = '' AND sent_at > finished_at + {_MAX_SKEW_S}""",
        (after,),
    )
    _restamp(cache, dict(map(tuple, rows)))


def restamp_expired(cache: Cache) -> None:
    """Dates by their neighbours the requests whose outcomes may have expired although their stamps are later.

    Without this, a request from a clock that is ahead would be called missing once its outcome has expired.
    """
    lost_until = cache.fact("answers lost until")
    for partition in range(cache.requests.partitions) if lost_until else ():
        first, last = pack(partition, 0), pack(partition, MAX_OFFSET)
        suspects = "FROM suspects CROSS JOIN requests USING (origin) WHERE origin BETWEEN ? AND ?"
        stamped_later = f"SELECT origin {suspects} AND sent_at > ?"
        if cache.one(stamped_later, first, last, lost_until) is None:
            continue
        expired = f"SELECT origin {suspects} AND sent_at <= ? ORDER BY origin DESC"
        last_expired = cache.one(expired, first, last, lost_until) or first
        end = _first_sent_after(cache, lost_until, last_expired, last)
        for (origin,) in cache.db.execute(stamped_later, (first, end - 1, lost_until)).fetchall():
            before = "SELECT sent_at FROM requests WHERE origin BETWEEN ? AND ? ORDER BY origin DESC"
            sent_at = cache.one(before, first, origin - 1) or cache.one("SELECT min(sent_at) FROM requests")
            _restamp(cache, {origin: min(sent_at, lost_until)})


def _first_sent_after(cache: Cache, moment: float, first: int, last: int) -> int:
    """The first of these origins whose stamp is after the moment, and is not ahead of the next one or now."""
    following = """SELECT sent_at FROM requests AS next WHERE next.origin BETWEEN requests.origin + 1 AND ?3
                   ORDER BY next.origin LIMIT 1"""
    origin: int | None = cache.one(
        f"""SELECT origin FROM requests NOT INDEXED WHERE origin BETWEEN ?2 AND ?3 AND sent_at > ?1
            AND sent_at <= min(?4, coalesce(({following}), ?4)) + {_MAX_SKEW_S} ORDER BY origin""",
        moment,
        first,
        last,
        time.time(),
    )
    return last if origin is None else origin


def _restamp(cache: Cache, times: dict[int, float]) -> None:
    if not times:
        return
    listed, sources = msgspec.json.encode(list(times)).decode(), (sums.REQUESTS, sums.ANSWERS)
    for each in sources:
        sums.add(cache, each, f"origin {_LISTED}", listed, sign=-1)
    cache.db.executemany("UPDATE requests SET sent_at = ?2 WHERE origin = ?1", times.items())
    for each in sources:
        sums.add(cache, each, f"origin {_LISTED}", listed)
