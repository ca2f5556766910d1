"""Produces requests."""

import asyncio
from collections.abc import Iterable, Sequence
from itertools import islice
from typing import NamedTuple, Self

from aiokafka import AIOKafkaProducer

from fetchline.client.cluster import answering, close_quietly, start_or_stop
from fetchline.ledger.connection import client_options
from fetchline.messages.outcome import Origin
from fetchline.settings import Settings

_RECORDS_IN_FLIGHT = 2000


class Outgoing(NamedTuple):
    value: bytes
    key: bytes | None = None
    headers: Sequence[tuple[str, bytes]] = ()


class Sender:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._producer = AIOKafkaProducer(**client_options(settings.kafka), enable_idempotence=True)

    async def __aenter__(self) -> Self:
        await start_or_stop(self._producer, self._settings)
        return self

    async def __aexit__(self, *_: object) -> None:
        await close_quietly(self._producer.stop())

    async def send(self, records: Iterable[Outgoing]) -> list[Origin]:
        """Returns when Kafka has stored them all, with where each one stands."""
        topic = self._settings.names.requests
        origins: list[Origin] = []
        unsent = iter(records)
        while chunk := list(islice(unsent, _RECORDS_IN_FLIGHT)):
            async with answering(self._settings, f"write to {topic}"):
                acks = [await self._producer.send(topic, v, key, headers=list(h)) for v, key, h in chunk]
                # Shielded, so that a caller who gives up does not cancel futures that the producer owns.
                stored = await asyncio.shield(asyncio.gather(*acks))
            origins += (Origin(topic, ack.partition, ack.offset) for ack in stored)
        return origins
