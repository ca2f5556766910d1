"""A partition's transactional producer."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from functools import lru_cache
from itertools import zip_longest
from typing import Any, NamedTuple

from aiokafka import AIOKafkaProducer, errors
from aiokafka.partitioner import murmur2

from fetchline.core.step import Record
from fetchline.ledger.kafka.cluster import REQUEST_TIMEOUT_S, Cluster, kafka_errors
from fetchline.ledger.kafka.tuning import drop_client
from fetchline.ledger.log import LogError

# aiokafka retries for ever. Ours is the shorter limit, so that we give up before the broker does.
COMMIT_TIMEOUT_S = 20
TRANSACTION_TIMEOUT_S = 30
MAX_BATCH_BYTES = 1_000_000

Place = tuple[str, int]
_TOO_LARGE = (errors.MessageSizeTooLargeError, errors.RecordListTooLargeError)


class _Send(NamedTuple):
    topic: str
    partition: int
    records: int
    result: "asyncio.Future[Any]"


class KafkaWriter:
    def __init__(
        self,
        cluster: Cluster,
        transactional_id: str,
        record_limits: dict[str, int],
        on_too_large: Callable[[str, int], Awaitable[None]],
    ) -> None:
        """`on_too_large` hears the topic that refused a batch, and the limit that the batch had kept to."""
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
        self._limits_at_start = dict(record_limits)

    async def start(self) -> None:
        try:
            with kafka_errors("start a transactional producer"):
                async with asyncio.timeout(COMMIT_TIMEOUT_S):
                    await self._producer.start()
                    await self._producer.client.set_topics(list(self._limits_at_start))
        except BaseException:
            await self.close()
            raise

    async def commit(self, records: Sequence[Record]) -> int:
        sends: list[_Send] = []
        try:
            with kafka_errors("commit"):
                async with asyncio.timeout(COMMIT_TIMEOUT_S):
                    await self._transact(records, sends)
        except AssertionError as error:  # how aiokafka meets a change of state that it did not expect
            raise LogError(f"cannot commit: the producer is broken ({error})") from error
        except LogError as error:
            # A refused batch breaks its partition's sequence, so another error may be the first to surface.
            for send in sends:
                if isinstance(_error_of(send.result), _TOO_LARGE):
                    await self._on_too_large(send.topic, self._limits_at_start[send.topic])
                    raise LogError(f"cannot commit: {send.topic} refused a batch as too large") from error
            raise
        finally:
            for send in sends:
                _error_of(send.result)
                send.result.cancel()
        last = records[-1]
        final = next(s for s in reversed(sends) if (s.topic, s.partition) == (last.topic, last.partition))
        return int(final.result.result().offset + final.records)

    async def close(self) -> None:
        await drop_producer(self._producer)

    async def _transact(self, records: Sequence[Record], sends: list[_Send]) -> None:
        producer = self._producer
        await producer.begin_transaction()
        # Each partition's first batch before any second, so that they share one request.
        for round_ in zip_longest(*self._pack(records).values()):
            for (topic, partition), batch in filter(None, round_):
                result = await producer.send_batch(batch, topic, partition=partition)
                sends.append(_Send(topic, partition, batch.record_count(), result))
        # aiokafka would commit even if a send failed.
        for send in sends:
            await send.result
        await producer.commit_transaction()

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
    drop_client(producer.client)
    if (sender := producer._sender.sender_task) is not None:
        # Once cancelled, it awaits each of its requests; a further cancel ends the one that it is on.
        while not sender.done():
            sender.cancel()
            await asyncio.sleep(0)


def _error_of(future: "asyncio.Future[Any]") -> BaseException | None:
    """Reading it also keeps asyncio from logging it."""
    return future.exception() if future.done() and not future.cancelled() else None


@lru_cache(maxsize=1024)
def _hash(key: bytes) -> int:
    """As Kafka's own clients, so that their users can find a key's partition."""
    return int(murmur2(key)) & 0x7FFFFFFF
