"""Brings the cache to a consistent snapshot, while the workers keep running.

A request moves one way: unread, on the jobs topic, in a ledger (perhaps by way of others), answered. Each
stage is read after the one before it, so a request that has left one is found in a later one.
"""

import math
import time
from collections.abc import Callable, Collection
from functools import partial
from typing import Literal

from fetchline.core.state.positions import positions_in
from fetchline.core.state.replay import can_resume, holds_every_row
from fetchline.errors import FetchlineError
from fetchline.kafka.cluster import Cluster
from fetchline.kafka.errors import OutOfRange, RetriableError
from fetchline.kafka.offsets import read_bounds
from fetchline.kafka.records import Bounds
from fetchline.ledger.replay import DamagedChangelog
from fetchline.queries.cache import corrections, ledgers, public, sums, watches
from fetchline.queries.cache.follower import Follower, StoreMessages, all_of
from fetchline.queries.cache.tables import Cache, pack, unplaced

Subject = Literal["jobs", "watches"]
"""What a query is about. Watches need no requests or outcomes, which take the longest to read."""

_ANSWER_TOPICS: dict[str, StoreMessages] = {
    "accepted": partial(public.store_outcomes, "accepted"),
    "rejected": partial(public.store_outcomes, "rejected"),
    "events": public.store_events,
}
_TRIES = 10

MAX_JOBS = 3_000_000
MAX_EVENTS = 20_000
_KEPT_SHARE = 0.9


class Rewound(Exception):
    """A topic ends before what the cache has read of it, as after a restore from a backup."""


class Snapshot:
    """One update of the cache. `_read_all` explains the order in which it reads the topics."""

    def __init__(self, cluster: Cluster, cache: Cache, on_progress: Callable[[int], None]) -> None:
        self._cluster, self._cache = cluster, cache
        self._follower = Follower(cluster, cache, on_progress)
        self._ledgers = range(len(cluster.topics[cache.settings.names.state].leaders))

    async def take(self, patience_s: float, subjects: Collection[Subject]) -> None:
        """Updates what the cache has on these subjects, and commits it. Raises RetriableError."""
        db = self._cache.db
        if "jobs" in subjects:
            await self._read_jobs(patience_s)
        else:
            await self._read_changelogs()
            # A request that is not in the cache yet is checked when it has been read.
            db.execute("DELETE FROM suspects WHERE origin NOT IN (SELECT origin FROM requests)")
        if "watches" in subjects:
            await self._read_declarations()
        db.commit()

    async def _read_jobs(self, patience_s: float) -> None:
        await self._read_all(None)
        # A transaction shows on its topics at different moments, and not behind one that is still open.
        unsure = self._cache.one("SELECT 1 FROM suspects WHERE NOT sure")
        if unsure and await self._read_all(patience_s):
            self._cache.db.execute("UPDATE suspects SET sure = 1 WHERE NOT sure")
        ledgers.index_jobs_without_requests(self._cache)
        corrections.restamp_expired(self._cache)
        _prune(self._cache)

    async def _read_declarations(self) -> None:
        """Reads the watches topic. It comes after the ledgers, so it has every record that they have read."""
        cache, name = self._cache, self._cache.settings.names.watches
        try:
            topic, problem = (await self._cluster.describe(name)).get(name), f"there is no topic {name}"
        except FetchlineError as error:  # a deployment without watches needs no access to it
            topic, problem = None, str(error)
        cache.set_fact("watches topic problem", "" if topic else problem)
        if cache.fact("watches topic") != (topic_id := topic.id if topic else ""):
            watches.forget_declarations(cache)
            cache.set_fact("watches topic", topic_id)
        if topic is None:
            return
        # The events end first, so that each refusal among them finds its declaration.
        events, declarations = (await self._bounds("events"))["events"], await self._bounds("watches")
        await self._read("watches", declarations["watches"], watches.store_declarations)
        watches.settle_declarations(cache, len(self._ledgers), topic.id, len(topic.leaders))
        if cache.one("SELECT 1 FROM declarations WHERE state = 'refused' AND cause IS NULL"):
            await self._read(watches.REFUSALS, events, watches.store_refusals)

    async def _read_all(self, patience_s: float | None) -> bool:
        """Reads every topic once. Returns whether no open transaction hid anything."""
        # 1. The ledgers, which say how far the requests have been read, and the jobs between them.
        complete = await self._read_ledgers(patience_s)
        # 2. Where the answers end: at or beyond those of all the jobs that the ledgers no longer had.
        answers = await self._bounds(*_ANSWER_TOPICS)
        wait_until = _deadline(patience_s)
        # 3. The requests, which end later still, so that each of those answers finds its own.
        inputs = await self._bounds("requests", "control")
        await self._read("requests", inputs["requests"], public.store_requests)
        await self._read("control", inputs["control"], public.store_commands)
        # 4. The answers.
        for role, store in _ANSWER_TOPICS.items():
            complete &= await self._read(role, answers[role], store, wait_until)
        self._find_suspects()
        return complete

    async def _read_ledgers(self, patience_s: float | None) -> bool:
        for _ in range(_TRIES):
            await self._read_changelogs()
            transits, wait_until = (await self._bounds("jobs"))["jobs"], _deadline(patience_s)
            try:
                return await all_of(self._read_transit(n, transits[n], wait_until) for n in self._ledgers)
            except OutOfRange:
                continue  # a ledger has taken those jobs since, and trimmed them away
        raise RetriableError(f"{self._cache.settings.names.jobs} is trimmed beyond what its ledger has read")

    async def _read_changelogs(self) -> None:
        changelogs = (await self._bounds("state"))["state"]
        await all_of(self._read_changelog(number, changelogs[number]) for number in self._ledgers)

    async def _read_changelog(self, partition: int, bounds: Bounds) -> bool:
        cache, follower = self._cache, self._follower
        checked = f"changelog {partition} checked at"
        for tries in range(4):
            if not can_resume(cache.position("state", partition), bounds.start):
                ledgers.forget_partition(cache, partition)
                follower.skip_to("state", partition, bounds.start)
            await follower.read("state", partition, bounds, ledgers.store_changelog)
            if cache.fact(checked) == bounds.stable or holds_every_row(
                ledgers.count_rows(cache, partition), cache.progress(partition)
            ):
                cache.set_fact(checked, bounds.stable)
                return True
            # Compaction may only have replaced a row with a later one, so read on once before rebuilding.
            if tries == 1:
                ledgers.forget_partition(cache, partition)
            bounds = (await self._bounds("state"))["state"][partition]
        raise DamagedChangelog(
            f"{cache.settings.names.state} partition {partition} does not hold the rows that its last"
            " transaction counted; it must be compacted only, and written only by workers"
        )

    async def _read_transit(self, partition: int, bounds: Bounds, wait_until: float | None) -> bool:
        taken = self._cache.progress(partition).positions.get("jobs", {}).get(partition, 0)
        ledgers.drop_transit_before(self._cache, partition, taken)
        self._follower.skip_to("jobs", partition, taken)
        return await self._follower.read("jobs", partition, bounds, ledgers.store_in_transit, wait_until)

    async def _read(
        self, role: str, partitions: list[Bounds], store: StoreMessages, wait_until: float | None = None
    ) -> bool:
        cache, follower = self._cache, self._follower
        starts = [max(bounds.start, cache.position(role, n)) for n, bounds in enumerate(partitions)]
        unread = sum(max(bounds.stable - start, 0) for bounds, start in zip(partitions, starts, strict=True))
        # More than the cache would keep is not read. Half of the offsets may be transaction markers.
        too_old = max(0.0, 1 - 2 * MAX_JOBS / max(unread, 1))
        for number, (bounds, start) in enumerate(zip(partitions, starts, strict=True)):
            start += math.floor(max(bounds.stable - start, 0) * too_old)
            if role in _ANSWER_TOPICS and start > cache.position(role, number):
                lost_until = await follower.time_of_first(role, number, start, bounds.stable)
                cache.advance_fact("answers lost until", lost_until)
            follower.skip_to(role, number, start)
        return await all_of(
            follower.read(role, number, bounds, store, wait_until) for number, bounds in enumerate(partitions)
        )

    def _find_suspects(self) -> None:
        """Finds the requests that a ledger has read, but that have neither an open job nor an answer.

        Each request is checked when a ledger has read it, and again whenever its job leaves a partition.
        """
        cache = self._cache
        routed: dict[int, int] = {}
        for ledger in self._ledgers:
            routed |= positions_in(cache.progress(ledger), "requests", cache.requests.id)
        for partition, offset in routed.items():
            if (checked := cache.fact(f"routed {partition}") or 0) < offset:
                cache.db.execute(
                    f"""INSERT OR IGNORE INTO suspects (origin) SELECT origin FROM requests
                        WHERE origin >= ? AND origin < ? AND {unplaced("requests")}""",
                    (pack(partition, checked), pack(partition, offset)),
                )
                cache.set_fact(f"routed {partition}", offset)
        cache.db.execute(
            f"""DELETE FROM suspects WHERE NOT sure AND NOT ({unplaced("suspects")}
                AND EXISTS (SELECT 1 FROM requests WHERE requests.origin = suspects.origin))"""
        )

    async def _bounds(self, *roles: str) -> dict[str, list[Bounds]]:
        prefix = self._cache.settings.names.prefix
        found = await read_bounds(self._cluster, *(f"{prefix}.{role}" for role in roles))
        by_role = dict(zip(roles, found.values(), strict=True))
        for role in by_role.keys() - {"jobs"}:
            if any(self._cache.position(role, n) > bounds.end for n, bounds in enumerate(by_role[role])):
                raise Rewound
        return by_role


def _deadline(patience_s: float | None) -> float | None:
    return None if patience_s is None else time.monotonic() + patience_s


def _prune(cache: Cache) -> None:
    """Keeps the cache bounded, by deleting the oldest events and the jobs that ended first."""
    db = cache.db
    is_old = f"rowid <= (SELECT max(rowid) FROM {{}}) - {MAX_EVENTS}".format
    db.execute(f"DELETE FROM commands WHERE {is_old('commands')}")
    # Some alerts about the whole deployment are recorded nowhere else.
    is_kept = "fired IS NOT NULL AND domain IS NULL AND at > ?"
    db.execute(
        f"DELETE FROM events WHERE {is_old('events')} AND NOT ({is_kept})", (time.time() - sums.DAY_S,)
    )
    if cache.one("SELECT total(count) FROM ended_sums WHERE grain = ?", -sums.DAY_S) <= MAX_JOBS:
        return
    kept = int(MAX_JOBS * _KEPT_SHARE)
    floor = cache.one("SELECT finished_at FROM answers ORDER BY finished_at DESC LIMIT 1 OFFSET ?", kept)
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
    days = f"WHERE grain = {sums.DAY_S}"
    db.execute(
        f"""WITH used AS (SELECT scope FROM received_sums {days} UNION SELECT scope FROM ended_sums {days}
                          UNION SELECT scope FROM jobs)
            DELETE FROM scopes
            WHERE scope NOT IN used AND scope NOT IN (SELECT rollup FROM scopes WHERE scope IN used)"""
    )
    db.execute("DELETE FROM redrives WHERE scope NOT IN (SELECT scope FROM scopes)")
    db.execute(
        "DELETE FROM sources WHERE domain NOT IN (SELECT domain FROM scopes UNION SELECT domain FROM domains)"
    )
    cache.forget_scopes()
    cache.advance_fact("pruned until", floor)
