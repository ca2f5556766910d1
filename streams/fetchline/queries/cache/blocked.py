"""Finds what waits behind an open transaction on an input topic, where no reader of committed records gets.

These records are read uncommitted, anew for each query, into the temporary table `blocked`.
"""

import asyncio
import time
from collections import defaultdict

from fetchline.kafka.batches import record_batches
from fetchline.kafka.cluster import Cluster
from fetchline.kafka.errors import kafka_errors
from fetchline.kafka.offsets import read_bounds
from fetchline.kafka.protocol import fetch_request
from fetchline.kafka.records import Bounds, Message, Partition
from fetchline.queries.answers import OpenTransaction
from fetchline.queries.cache.public import request_row
from fetchline.queries.cache.tables import Cache

# How much of one partition is read.
MAX_RECORDS = 10_000
_MAX_BYTES = 16 * 2**20

# A healthy producer's transaction usually ends within this time.
_GRACE_S = 2
_FETCH_BYTES = 2**20

# The columns of `requests`, the offset of the transaction that holds each back, and whether it is committed.
_TABLE = """CREATE TEMP TABLE blocked (
    origin INTEGER PRIMARY KEY, scope, sent_at, id, url, name, params, redrive, behind, is_committed)"""

BlockedPartitions = dict[Partition, Bounds]
"""For each partition, where an open transaction begins and where the partition ended."""


async def wait_for_transactions(cluster: Cluster, topics: list[str], patience_s: float) -> BlockedPartitions:
    """Gives the transactions that are open now a moment to end, and returns the partitions of the rest."""
    give_up_at = time.monotonic() + min(patience_s, _GRACE_S)
    first = latest = await read_bounds(cluster, *topics)
    while True:
        blocked = {
            Partition(topic, number): now._replace(end=before.end)
            for topic in topics
            for number, (before, now) in enumerate(zip(first[topic], latest[topic], strict=False))
            if now.stable < before.end
        }
        if not blocked or time.monotonic() > give_up_at:
            return blocked
        await asyncio.sleep(0.1)
        latest = await read_bounds(cluster, *topics)


async def store_blocked(cluster: Cluster, cache: Cache, blocked: BlockedPartitions) -> list[OpenTransaction]:
    """Fills the table `blocked`. Call it after the cache is up to date. Raises RetriableError."""
    cache.db.execute(_TABLE)
    found = []
    for partition, bounds in blocked.items():
        role = cache.settings.names.role(partition.topic)
        start = max(bounds.stable, cache.position(role, partition.number))
        if start >= bounds.end:  # the transaction has ended since
            continue
        committed, undecided, fully_read = await _read_uncommitted(cluster, partition, start, bounds.end)
        found.append(OpenTransaction(*partition, start, len(committed), fully_read))
        if role == "requests":
            rows = [
                (*request_row(cache, partition.number, message), start, messages is committed)
                for messages in (committed, undecided)
                for message in messages
            ]
            cache.db.executemany("INSERT INTO blocked VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)", rows)
    cache.db.commit()
    return found


async def _read_uncommitted(
    cluster: Cluster, partition: Partition, offset: int, end: int
) -> tuple[list[Message], list[Message], bool]:
    """The committed records, those of transactions that are still open, and whether `end` was reached."""
    committed: list[Message] = []
    by_producer: dict[int, list[Message]] = defaultdict(list)
    count = size = 0

    def wants_more() -> bool:
        return offset < end and count < MAX_RECORDS and size < _MAX_BYTES

    with kafka_errors(f"read {partition.topic}"):
        while wants_more() and (data := await _fetch(cluster, partition, offset)):
            for batch in record_batches(data):
                messages, offset = [] if batch.is_marker else batch.messages(offset), batch.next_offset
                if batch.producer_id is None:
                    committed += messages
                elif batch.is_marker:
                    ended = by_producer.pop(batch.producer_id, [])
                    committed += ended if batch.ending() else []
                else:
                    by_producer[batch.producer_id] += messages
                count += len(messages)
                size += sum(len(message.value or b"") for message in messages)
                if not wants_more():
                    break
    return committed, [message for messages in by_producer.values() for message in messages], offset >= end


async def _fetch(cluster: Cluster, partition: Partition, offset: int) -> bytes:
    """Fetches uncommitted records. The result is empty if the broker is throttling this client."""
    epoch = cluster.leader(partition).epoch
    request = fetch_request(*partition, epoch, offset, _FETCH_BYTES, wait_s=0, committed=False)
    answers = await cluster.ask_leaders([partition], lambda _: request)
    return (answers[partition][-1] or b"") if answers else b""
