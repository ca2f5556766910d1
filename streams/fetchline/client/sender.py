"""Produces requests."""

import asyncio
from collections.abc import Iterable, Sequence
from itertools import islice
from typing import NamedTuple, Self

from fetchline.client.session import PATIENCE_S, Session
from fetchline.errors import FetchlineError
from fetchline.kafka.errors import LogError
from fetchline.kafka.producer import Producer, drop_producer
from fetchline.kafka.timeouts import REQUEST_TIMEOUT_S
from fetchline.messages.outcome import Origin

_RECORDS_IN_FLIGHT = 2000


class Outgoing(NamedTuple):
    value: bytes
    key: bytes | None = None
    headers: Sequence[tuple[str, bytes]] = ()


class Sender:
    """An async context manager. It connects at its first send, so a reader needs no right to write."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._topic = session.names.requests
        self._producer: Producer | None = None
        self._starting = asyncio.Lock()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._drop(self._producer)

    async def send(self, records: Iterable[Outgoing]) -> list[Origin]:
        """Returns when Kafka has stored them all, with where each one stands."""
        origins: list[Origin] = []
        unsent = iter(records)
        while chunk := list(islice(unsent, _RECORDS_IN_FLIGHT)):
            producer = await self._session.persist(self._started)
            try:
                origins += await self._store(producer, chunk)
            except (LogError, FetchlineError) as error:
                await self._drop(producer)  # aiokafka never repairs a producer's sequence
                raise self._session.failure(error) if isinstance(error, LogError) else error from None
        return origins

    async def _store(self, producer: Producer, chunk: list[Outgoing]) -> list[Origin]:
        producer.follow_cluster()
        with producer.errors(f"write to {self._topic}"):
            async with asyncio.timeout(PATIENCE_S):  # aiokafka retries for ever
                acks = [await producer.send(self._topic, v, key, headers=list(h)) for v, key, h in chunk]
                # Shielded, so that a caller who gives up does not cancel futures that the producer owns.
                stored = await asyncio.shield(asyncio.gather(*acks))
        return [Origin(self._topic, ack.partition, ack.offset) for ack in stored]

    async def _started(self) -> Producer:
        async with self._starting:
            if self._producer is None:
                producer = Producer(self._session.cluster, [self._topic], enable_idempotence=True)
                try:
                    with producer.errors(f"write to {self._topic}"):
                        await asyncio.wait_for(producer.start(), REQUEST_TIMEOUT_S)
                except BaseException:
                    await drop_producer(producer)
                    raise
                self._producer = producer
            return self._producer

    async def _drop(self, producer: Producer | None) -> None:
        if producer and producer is self._producer:
            self._producer = None
            await drop_producer(producer)
