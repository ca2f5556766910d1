"""Reads one partition over a connection of its own.

aiokafka's consumer does not serve here: it prefetches without a bound that the caller controls, lets one idle
partition's long poll hold up the others, hides the moves over markers that end a replay, and ignores leader
epochs.
"""

import asyncio
import time
from collections.abc import Iterator
from typing import Any, NamedTuple

from aiokafka.errors import OffsetOutOfRangeError

from fetchline.kafka.batches import committed_batches
from fetchline.kafka.cluster import METADATA_MAX_AGE_S, Cluster
from fetchline.kafka.errors import OutOfRange, RetriableError, check, kafka_errors
from fetchline.kafka.metadata import Leader
from fetchline.kafka.offsets import partition_bounds
from fetchline.kafka.protocol import fetch_request
from fetchline.kafka.records import Bounds, Fetched, Message, Partition
from fetchline.kafka.timeouts import ReplyTimeout

# This counts compressed bytes. The broker still sends a larger batch whole.
FETCH_BYTES = 128 * 1024
# One call of `fetch` stops decoding at the first batch that passes either limit.
MAX_MESSAGES = 500
MAX_UNPACKED_BYTES = 2**20

# A fetch names its topic and not its id, so after a pause this long it may reach a recreated topic.
_RECHECK_TOPIC_AFTER_S = 0.2


class _Reply(NamedTuple):
    """One partition's part of a Fetch reply."""

    partition: int
    error_code: int
    high_watermark: int
    last_stable_offset: int
    log_start_offset: int
    aborted: list[tuple[int, int]] | None
    """The producer id and first offset of each aborted transaction that the data touches."""
    preferred_replica: int
    data: bytes | None


class KafkaReader:
    """Reads one partition's committed records, and moves to a new leader when the metadata names one."""

    def __init__(
        self,
        cluster: Cluster,
        topic: str,
        partition: int,
        topic_id: str | None = None,
        *,
        committed: bool = True,
    ) -> None:
        """With `topic_id`, it refuses to read another topic of the same name.

        Without `committed`, it also reads open and aborted transactions.
        """
        self._committed = committed
        self.has_open_transaction = False
        self._cluster, self._partition, self._topic_id = cluster, Partition(topic, partition), topic_id
        self._connection: Any = None
        self._connected_node = -1
        self._timeout = ReplyTimeout()
        self._batches: Iterator[Fetched] = iter(())
        self._batches_at = -1
        self._answered_at = 0.0

    async def bounds(self) -> Bounds:
        await self._find_leader(max_age_s=0)
        (bounds,) = await partition_bounds(self._cluster, [self._partition])
        return bounds

    async def fetch(self, offset: int, wait_s: float) -> Fetched:
        """The next committed messages from `offset`. It waits up to `wait_s` for the first."""
        await asyncio.sleep(0)  # a long replay must let the loop run, even when the next batches are at hand
        if offset == self._batches_at and (fetched := self._unpack(offset)).next_offset > offset:
            return fetched
        if (reply := await self._request(offset, wait_s)) is None:
            return Fetched([], offset)
        self.has_open_transaction = reply.last_stable_offset < reply.high_watermark
        self._batches = committed_batches(reply.data or b"", reply.aborted or [], offset)
        return self._unpack(offset)

    async def is_aborted(self, offset: int) -> bool:
        """Whether an aborted transaction spans the offset. It assumes a partition with one producer."""
        reply = None
        while reply is None:
            reply = await self._request(offset, 0)
        return any(first_offset <= offset for _, first_offset in reply.aborted or ())

    def close(self) -> None:
        connection, self._connection = self._connection, None
        if connection is not None:
            connection.close()

    def _unpack(self, offset: int) -> Fetched:
        """Decodes the next batches of the last fetch, up to the limits."""
        messages: list[Message] = []
        size = 0
        self._batches_at = -1
        with kafka_errors(f"read {self._partition}"):
            for batch, offset in self._batches:
                messages += batch
                size += sum(len(message.value or b"") for message in batch)
                if len(messages) >= MAX_MESSAGES or size >= MAX_UNPACKED_BYTES:
                    self._batches_at = offset
                    break
        return Fetched(messages, offset)

    async def _request(self, offset: int, wait_s: float) -> _Reply | None:
        """Sends one fetch. Returns None if the client is over its quota; the broker then delays the next one.

        Any error closes the connection, so that the next fetch looks up the leader.
        """
        try:
            with kafka_errors(f"read {self._partition}"):
                epoch = await self._connect_to_leader()
                sending = self._connection.send(
                    fetch_request(
                        *self._partition, epoch, offset, FETCH_BYTES, wait_s, committed=self._committed
                    )
                )
                paused = time.monotonic() > self._answered_at + _RECHECK_TOPIC_AFTER_S
                response = await self._timeout.wait_for(sending, wait_s)
                self._answered_at = time.monotonic()
                check(response.error_code, self._partition.topic)
                if not response.topics:
                    return None
                if paused and self._topic_id:
                    await self._find_leader(max_age_s=0)
                reply = _Reply(*response.topics[0][1][0])
                if reply.error_code == OffsetOutOfRangeError.errno:
                    raise OutOfRange(f"{self._partition} has no offset {offset}")
                check(reply.error_code, self._partition.topic)
                return reply
        except BaseException:
            self.close()
            raise

    async def _connect_to_leader(self) -> int:
        """Makes sure that the connection is to the current leader, and returns the leader's epoch."""
        epoch, node = await self._find_leader(METADATA_MAX_AGE_S if self._connection else 0)
        if self._connection is None or not self._connection.connected() or node != self._connected_node:
            self.close()
            brokers = self._cluster.brokers
            self._connection, self._connected_node = await brokers.connect(brokers.addresses[node]), node
            self._answered_at = time.monotonic()
        return epoch

    async def _find_leader(self, max_age_s: float) -> Leader:
        topic = self._partition.topic
        await self._cluster.refresh(topic, max_age_s=max_age_s)
        if self._topic_id not in (None, self._cluster.topics[topic].id):
            raise RetriableError(f"{topic} was recreated")
        return self._cluster.leader(self._partition)
