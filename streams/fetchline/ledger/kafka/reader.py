"""Reads one partition over a connection of its own.

aiokafka's consumer does not serve here: it prefetches without a bound that the caller controls, lets one idle
partition's long poll hold up the others, and hides the moves over markers that end a replay.
"""

import asyncio
import time
from collections.abc import Iterator
from typing import Any

from aiokafka.errors import OffsetOutOfRangeError
from aiokafka.protocol.fetch import FetchRequest
from aiokafka.protocol.offset import OffsetRequest

from fetchline.ledger.kafka.batches import committed_batches
from fetchline.ledger.kafka.cluster import Cluster, check, kafka_errors
from fetchline.ledger.log import Bounds, Fetched, LogError, Message, OutOfRange

# Compressed. The broker sends a larger batch whole.
FETCH_BYTES = 128 * 1024
# What one call of `fetch` unpacks, give or take a batch.
MAX_MESSAGES = 500
MAX_UNPACKED_BYTES = 2**20

# A fetch names its topic, so one that follows a pause may reach a new topic of the same name.
_TRUST_S = 0.2

_UNCOMMITTED, _COMMITTED = 0, 1
_LATEST, _EARLIEST = -1, -2


class KafkaReader:
    def __init__(self, cluster: Cluster, topic: str, partition: int, topic_id: str | None = None) -> None:
        """With `topic_id`, it refuses to read another topic of the same name."""
        self._cluster, self._topic, self._partition, self._topic_id = cluster, topic, partition, topic_id
        self._connection: Any = None
        self._batches: Iterator[Fetched] = iter(())
        self._batches_at = -1
        self._answered_at = 0.0

    async def bounds(self) -> Bounds:
        start = await self.offset_at(_EARLIEST)
        return Bounds(start, await self.offset_at(_LATEST), await self.offset_at(_LATEST, _UNCOMMITTED))

    async def offset_at(self, timestamp_ms: int, isolation: int = _COMMITTED) -> int:
        """The first offset with this time or a later one, or -1."""
        question = OffsetRequest(-1, isolation, [(self._topic, [(self._partition, timestamp_ms)])])
        offset: int = (await self._ask(question))[3]
        return offset

    async def fetch(self, offset: int, wait_s: float) -> Fetched:
        await asyncio.sleep(0)  # a long replay must let the loop run, even when the next batches are at hand
        if offset == self._batches_at and (fetched := self._unpack(offset)).next_offset > offset:
            return fetched
        wanted = [(self._topic, [(self._partition, offset, FETCH_BYTES)])]
        reply = await self._ask(FetchRequest(int(wait_s * 1000), 1, FETCH_BYTES, _COMMITTED, wanted))
        if reply is None:
            return Fetched([], offset)
        *_, aborted, _, data = reply
        self._batches = committed_batches(data or b"", aborted or [], offset)
        return self._unpack(offset)

    def close(self) -> None:
        connection, self._connection = self._connection, None
        if connection is not None:
            connection.close()

    def _unpack(self, offset: int) -> Fetched:
        messages: list[Message] = []
        size = 0
        self._batches_at = -1
        with kafka_errors(f"read {self._topic}"):
            for batch, offset in self._batches:
                messages += batch
                size += sum(len(message.value or b"") for message in batch)
                if len(messages) >= MAX_MESSAGES or size >= MAX_UNPACKED_BYTES:
                    self._batches_at = offset
                    break
        return Fetched(messages, offset)

    async def _ask(self, question: Any) -> Any:
        """The reply's part for this partition, if any. After any trouble, the leader is looked up again."""
        try:
            with kafka_errors(f"read {self._topic}"):
                if self._connection is None:
                    self._connection = await self._cluster.connect(await self._leader())
                    self._answered_at = time.monotonic()
                asking = self._connection.send(question)
                paused = time.monotonic() > self._answered_at + _TRUST_S
                reply = await asking
                self._answered_at = time.monotonic()
                if not reply.topics:  # over its quota; the broker holds back the next answer
                    return None
                if paused and self._topic_id:
                    await self._leader()
                answer = reply.topics[0][1][0]
                if answer[1] == OffsetOutOfRangeError.errno:
                    raise OutOfRange(self._topic)
                check(answer[1], self._topic)
                return answer
        except BaseException:
            self.close()
            raise

    async def _leader(self) -> int:
        node, topic = await self._cluster.leader(self._topic, self._partition)
        if self._topic_id not in (None, topic.id):
            raise LogError(f"{self._topic} was recreated")
        return node
