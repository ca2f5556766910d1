"""The producer for operators' actions."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Sequence
from typing import NamedTuple

from fetchline.kafka.cluster import Cluster
from fetchline.kafka.producer import Producer, drop_producer
from fetchline.messages.outcome import Origin
from fetchline.messages.records import Headers
from fetchline.queries.records import plain_errors

# aiokafka retries for ever.
_TIMEOUT_S = 30


class Sender(NamedTuple):
    producer: Producer
    topic: str

    async def send(
        self, records: Sequence[tuple[bytes, Headers]], partition: int | None = None
    ) -> list[Origin]:
        """Returns when Kafka has stored them all."""
        async with asyncio.timeout(_TIMEOUT_S):
            sends = [
                await self.producer.send(self.topic, value, partition=partition, headers=list(headers))
                for value, headers in records
            ]
            return [Origin(self.topic, ack.partition, ack.offset) for ack in await asyncio.gather(*sends)]


@contextlib.asynccontextmanager
async def sender_to(cluster: Cluster, topic: str) -> AsyncIterator[Sender]:
    producer = Producer(cluster, [topic], enable_idempotence=True)
    try:
        with plain_errors(cluster), producer.errors(f"write {topic}"):
            await asyncio.wait_for(producer.start(), _TIMEOUT_S)
            yield Sender(producer, topic)
    finally:
        await drop_producer(producer)
