"""Reads partitions into the cache, each from where the last query stopped."""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable

from fetchline.kafka.cluster import Cluster
from fetchline.kafka.reader import KafkaReader
from fetchline.kafka.records import Bounds, Message
from fetchline.queries.cache.tables import Cache

StoreMessages = Callable[[Cache, int, list[Message]], None]

_READERS = 4
_COMMIT_EVERY_S = 2
_FETCH_WAIT_S = 0.1
# Outcomes from several workers are not quite in the order of their times.
_MAX_CLOCK_SKEW_S = 5


class Follower:
    """Reads records into the cache, and stores the position in each partition with them.

    A role is a topic's name without the prefix. With a colon and a label, it has a position of its own.
    """

    def __init__(self, cluster: Cluster, cache: Cache, on_progress: Callable[[int], None]) -> None:
        self._cluster, self._cache, self._on_progress = cluster, cache, on_progress
        self._readers = asyncio.Semaphore(_READERS)
        self._committed_at = time.monotonic()

    def skip_to(self, role: str, partition: int, offset: int) -> bool:
        """Moves the position forward to this offset, and returns whether that skipped anything."""
        if skipping := offset > self._cache.position(role, partition):
            self._cache.db.execute("REPLACE INTO positions VALUES (?, ?, ?3, ?3)", (role, partition, offset))
        return skipping

    async def read(
        self, role: str, partition: int, bounds: Bounds, store: StoreMessages, wait_until: float | None = None
    ) -> bool:
        """Reads what is committed. With `wait_until`, it also waits for the transactions that were open.

        Returns whether it got that far. Raises RetriableError.
        """
        offset, end = (
            self._cache.position(role, partition),
            bounds.stable if wait_until is None else bounds.end,
        )
        if offset >= end:
            return True
        async with self._reader(role, partition) as reader:
            while offset < end:
                if wait_until is not None and offset >= bounds.stable and time.monotonic() > wait_until:
                    return False
                messages, offset = await reader.fetch(offset, _FETCH_WAIT_S)
                self._store(role, partition, [m for m in messages if m.offset < end], min(offset, end), store)
        return True

    async def time_of_first(self, role: str, partition: int, start: int, end: int) -> float:
        """A time that no record before `start` is later than."""
        async with self._reader(role, partition) as reader:
            while start < end:
                messages, start = await reader.fetch(start, _FETCH_WAIT_S)
                if messages and messages[0].sent_at is not None:
                    return min(messages[0].sent_at + _MAX_CLOCK_SKEW_S, time.time())
        return time.time()

    def _store(
        self, role: str, partition: int, messages: list[Message], offset: int, store: StoreMessages
    ) -> None:
        """Stores records and their position. Nothing here awaits, so both are always committed together."""
        db = self._cache.db
        if not db.in_transaction:
            db.execute("BEGIN")
        try:
            if messages:
                store(self._cache, partition, messages)
            db.execute(
                "INSERT INTO positions VALUES (?, ?, 0, ?) ON CONFLICT DO UPDATE SET next = excluded.next",
                (role, partition, offset),
            )
        except BaseException:
            self._committed_at = float("inf")  # half a fetch is stored, which no other reader may commit
            raise
        if time.monotonic() > self._committed_at + _COMMIT_EVERY_S:
            db.commit()
            self._committed_at = time.monotonic()
        self._on_progress(len(messages))

    @contextlib.asynccontextmanager
    async def _reader(self, role: str, partition: int) -> AsyncIterator[KafkaReader]:
        topic = f"{self._cache.settings.names.prefix}.{role.partition(':')[0]}"
        async with self._readers:
            reader = KafkaReader(self._cluster, topic, partition, self._cluster.topics[topic].id)
            with contextlib.closing(reader):
                yield reader


async def all_of(reads: Iterable[Awaitable[bool]]) -> bool:
    """Runs the reads concurrently, and returns whether all gave True. The first error cancels the rest."""
    tasks = [asyncio.ensure_future(read) for read in reads]
    try:
        return all(await asyncio.gather(*tasks))
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
