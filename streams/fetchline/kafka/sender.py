"""Sends records outside any transaction: requests, commands, poll events and the layout."""

import asyncio
from collections.abc import Iterable
from itertools import islice
from typing import Any, NamedTuple, Self

from fetchline.errors import FetchlineError
from fetchline.kafka.cluster import Cluster
from fetchline.kafka.producer import Producer
from fetchline.kafka.retry import RETRY_FOR_S, retry, without_retry
from fetchline.kafka.timeouts import REQUEST_TIMEOUT_S
from fetchline.messages.outcome import Origin
from fetchline.messages.records import Headers

_RECORDS_IN_FLIGHT = 2000


class RecordToSend(NamedTuple):
    """A record for a `Sender`. With no partition, the key decides; with no key either, chance does."""

    value: bytes | None
    """None makes a tombstone."""
    key: bytes | None = None
    headers: Headers = ()
    partition: int | None = None


class Sender:
    """Writes to one topic through an idempotent producer, and replaces the producer after any error.

    It is an async context manager. It connects at its first send, so a client that only reads needs no ACL
    to write.
    """

    def __init__(self, cluster: Cluster, topic: str, timeout_s: float = RETRY_FOR_S, **options: Any) -> None:
        """`options` are passed on to aiokafka's producer."""
        self._cluster, self._topic, self._timeout_s, self._options = cluster, topic, timeout_s, options
        self._producer: Producer | None = None
        self._starting = asyncio.Lock()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._drop(self._producer)

    async def send(self, records: Iterable[RecordToSend]) -> list[Origin]:
        """Returns each record's position once Kafka has stored them all. Raises FetchlineError."""
        origins: list[Origin] = []
        unsent = iter(records)
        while chunk := list(islice(unsent, _RECORDS_IN_FLIGHT)):
            producer = await retry(self._cluster, self._started_producer, self._timeout_s)
            try:
                # Some of the chunk may have been stored, so a new producer must not send it again.
                with without_retry(self._cluster):
                    origins += await self._send_chunk(producer, chunk)
            except FetchlineError:
                await self._drop(producer)  # aiokafka never repairs a producer's sequence numbers
                raise
        return origins

    async def _send_chunk(self, producer: Producer, chunk: list[RecordToSend]) -> list[Origin]:
        producer.follow_cluster()
        with producer.errors(f"write to {self._topic}"):
            async with asyncio.timeout(self._timeout_s):  # aiokafka retries for ever
                acks = [
                    await producer.send(self._topic, value, key, partition, headers=list(headers))
                    for value, key, headers, partition in chunk
                ]
                # Shielded, so that a caller who gives up does not cancel futures that the producer owns.
                stored = await asyncio.shield(asyncio.gather(*acks))
        return [Origin(self._topic, ack.partition, ack.offset) for ack in stored]

    async def _started_producer(self) -> Producer:
        async with self._starting:
            if self._producer is None:
                producer = Producer(self._cluster, [self._topic], enable_idempotence=True, **self._options)
                try:
                    with producer.errors(f"write to {self._topic}"):
                        await asyncio.wait_for(producer.start(), REQUEST_TIMEOUT_S)
                except BaseException:
                    await producer.drop()
                    raise
                self._producer = producer
            return self._producer

    async def _drop(self, producer: Producer | None) -> None:
        if producer and producer is self._producer:
            self._producer = None
            await producer.drop()
