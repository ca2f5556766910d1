"""A partition's transactional producer."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable, Sequence
from functools import lru_cache
from itertools import zip_longest
from typing import Any

from aiokafka import AIOKafkaProducer, errors
from aiokafka.partitioner import murmur2

from fetchline.core.step import Record
from fetchline.ledger.kafka.cluster import REQUEST_TIMEOUT_S, Cluster, kafka_errors
from fetchline.ledger.log import LogError

# aiokafka retries for ever. Ours is the shorter limit, so that we give up before the broker does.
COMMIT_TIMEOUT_S = 20
TRANSACTION_TIMEOUT_S = 30
MAX_BATCH_BYTES = 1_000_000

Place = tuple[str, int]


class KafkaWriter:
    def __init__(
        self,
        cluster: Cluster,
        transactional_id: str,
        record_limits: dict[str, int],
        on_too_large: Callable[[str], Awaitable[None]],
    ) -> None:
        self._cluster = cluster
        self._on_too_large = on_too_large
        self._producer = AIOKafkaProducer(
            **cluster.options,
            transactional_id=transactional_id,
            transaction_timeout_ms=TRANSACTION_TIMEOUT_S * 1000,
            request_timeout_ms=REQUEST_TIMEOUT_S * 1000,
            retry_backoff_ms=20,
            compression_type="zstd",
            max_batch_size=min(MAX_BATCH_BYTES, *record_limits.values()),
        )
        self._topics = list(record_limits)

    async def start(self) -> None:
        try:
            with kafka_errors("start a transactional producer"):
                async with asyncio.timeout(COMMIT_TIMEOUT_S):
                    await self._producer.start()
                    await self._producer.client.set_topics(self._topics)
        except BaseException:
            await self.close()
            raise

    async def commit(self, records: Sequence[Record]) -> int:
        producer = self._producer
        last = (records[-1].topic, records[-1].partition or 0)
        sends: list[tuple[Place, int, asyncio.Future[Any]]] = []
        with kafka_errors("commit"):
            try:
                async with asyncio.timeout(COMMIT_TIMEOUT_S):
                    await producer.begin_transaction()
                    # Each partition's first batch before any second, so that they share one request.
                    for round_ in zip_longest(*self._pack(records).values()):
                        for place, batch in filter(None, round_):
                            sent = await producer.send_batch(batch, place[0], partition=place[1])
                            sends.append((place, batch.record_count(), sent))
                    # aiokafka would commit even if a send failed.
                    for place, count, sent in sends:
                        offset = await self._delivered(place[0], sent)
                        if place == last:
                            position = offset + count
                    await producer.commit_transaction()
            except AssertionError as error:  # how aiokafka meets a change of state that it did not expect
                raise LogError(f"cannot commit: the producer is broken ({error})") from error
            finally:
                for *_, sent in sends:
                    if not sent.cancel() and not sent.cancelled():
                        sent.exception()
        return position

    async def close(self) -> None:
        await drop_producer(self._producer)

    async def _delivered(self, topic: str, sent: Awaitable[Any]) -> int:
        try:
            offset: int = (await sent).offset
        except (errors.MessageSizeTooLargeError, errors.RecordListTooLargeError):
            await self._on_too_large(topic)
            raise
        return offset

    def _pack(self, records: Sequence[Record]) -> dict[Place, list[tuple[Place, Any]]]:
        topics = self._producer.client.cluster
        counts: dict[str, int] = {}
        packed: dict[Place, list[tuple[Place, Any]]] = {}
        for topic, partition, key, value, headers, at in records:
            if partition is None:
                if topic not in counts:
                    counts[topic] = len(topics.partitions_for_topic(topic) or ())
                if not counts[topic]:
                    raise LogError(f"cannot commit: {topic} does not exist")
                partition = _hash(key) % counts[topic] if key else 0
            place = (topic, partition)
            batches = packed.setdefault(place, [])
            fields = {"key": key, "value": value, "headers": list(headers)}
            timestamp = None if at is None else round(at * 1000)
            if not batches or batches[-1][1].append(timestamp=timestamp, **fields) is None:
                batches.append((place, self._producer.create_batch()))
                batches[-1][1].append(timestamp=timestamp, **fields)
        return packed


async def drop_producer(producer: AIOKafkaProducer) -> None:
    """Its own `stop` waits for every send, which a fenced producer or an absent broker never completes."""
    producer._closed = True
    if (sender := producer._sender.sender_task) is not None:
        # Once cancelled, it awaits each of its requests; a further cancel ends the one that it is on.
        while not sender.done():
            sender.cancel()
            await asyncio.sleep(0)
    with contextlib.suppress(TimeoutError):
        await asyncio.wait_for(producer.client.close(), 1)


@lru_cache(maxsize=1024)
def _hash(key: bytes) -> int:
    """As Kafka's own clients, so that their users can find a key's partition."""
    return int(murmur2(key)) & 0x7FFFFFFF
