"""Keeps the cache bounded, by dropping the jobs that ended first."""

from fetchline.queries.cache import sums
from fetchline.queries.cache.tables import Cache

MAX_EVENTS = 20_000
_KEPT_SHARE = 0.9


def prune(cache: Cache, max_jobs: int) -> None:
    """Deletes the oldest events, and the oldest ended jobs if there are more than `max_jobs`."""
    for table in ("events", "commands"):
        cache.db.execute(
            f"DELETE FROM {table} WHERE rowid <= (SELECT max(rowid) FROM {table}) - {MAX_EVENTS}"
        )
    if (cache.one("SELECT total(count) FROM ended_sums WHERE grain = ?", sums.DAY_S)) <= max_jobs:
        return
    floor = cache.one(
        "SELECT finished_at FROM answers ORDER BY finished_at DESC LIMIT 1 OFFSET ?",
        int(max_jobs * _KEPT_SHARE),
    )
    db = cache.db
    db.execute("CREATE TEMP TABLE pruned (origin INTEGER PRIMARY KEY)")
    db.execute(
        """INSERT OR IGNORE INTO pruned
           SELECT origin FROM answers WHERE finished_at <= ?1 AND page = '' AND origin IS NOT NULL
           UNION ALL SELECT origin FROM suspects JOIN requests USING (origin) WHERE sure AND sent_at <= ?1""",
        (floor,),
    )
    pruned = "origin IN pruned"
    sums.add(cache, sums.REQUESTS, pruned, sign=-1)
    sums.add(cache, sums.ANSWERS, pruned, sign=-1)
    sums.add(cache, sums.ENDINGS, f"at <= ? OR {pruned}", floor, sign=-1)
    db.execute(f"DELETE FROM answers WHERE finished_at <= ? OR {pruned}", (floor,))
    db.execute(f"DELETE FROM requests WHERE {pruned}")
    db.execute(f"DELETE FROM suspects WHERE {pruned}")
    db.execute("DROP TABLE pruned")
    db.execute("DELETE FROM received_sums WHERE received = 0")
    db.execute("DELETE FROM ended_sums WHERE count = 0")
    db.execute("DELETE FROM throughput WHERE at < ?", (int(floor),))
    db.execute(
        f"""DELETE FROM scopes WHERE scope NOT IN (SELECT scope FROM received_sums WHERE grain = {sums.DAY_S}
            UNION SELECT scope FROM ended_sums WHERE grain = {sums.DAY_S} UNION SELECT scope FROM jobs)"""
    )
    db.execute("DELETE FROM redrives WHERE scope NOT IN (SELECT scope FROM scopes)")
    db.execute(
        "DELETE FROM sources WHERE domain NOT IN (SELECT domain FROM scopes UNION SELECT domain FROM domains)"
    )
    cache.forget_scopes()
    cache.advance_fact("pruned until", floor)
