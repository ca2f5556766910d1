"""Reads committed records from chosen partitions, with no consumer group."""

import asyncio
from collections.abc import AsyncGenerator, Iterable, Mapping
from typing import Self

import msgspec
from aiokafka import AIOKafkaConsumer, ConsumerRecord, TopicPartition

from fetchline.client.cluster import Partitions, answering, close_quietly, start_or_stop
from fetchline.errors import FetchlineError
from fetchline.ledger.connection import client_options
from fetchline.messages.events import Event
from fetchline.messages.outcome import Outcome
from fetchline.settings import Settings

Offsets = dict[TopicPartition, int]

# A partition that is resumed joins only the next fetch, so this bounds the delay of a live fetch.
_FETCH_WAIT_MS = 50
_FETCH_BYTES = 8 * 2**20
_POLL_MS = 100

_outcomes = msgspec.json.Decoder(Outcome)
_events = msgspec.json.Decoder(Event)


class Reader:
    """Holds every partition of some topics, each paused until it is given an offset to read from."""

    def __init__(self, settings: Settings, partitions: Partitions, topics: Iterable[str]) -> None:
        self.partitions = [partition for topic in topics for partition in partitions[topic]]
        self._settings = settings
        self._bounded_read = asyncio.Lock()
        self._consumer = AIOKafkaConsumer(
            **client_options(settings.kafka),
            isolation_level="read_committed",
            enable_auto_commit=False,
            auto_offset_reset="earliest",
            fetch_max_wait_ms=_FETCH_WAIT_MS,
            fetch_max_bytes=_FETCH_BYTES,
        )

    async def __aenter__(self) -> Self:
        await start_or_stop(self._consumer, self._settings)
        self._consumer.assign(self.partitions)
        self.pause(self.partitions)
        return self

    async def __aexit__(self, *_: object) -> None:
        await close_quietly(self._consumer.stop())

    async def ends(self, partitions: Iterable[TopicPartition]) -> Offsets:
        async with answering(self._settings, "read offsets"):
            return dict(await self._consumer.end_offsets(list(partitions)))

    async def offsets_at(self, partitions: list[TopicPartition], seconds: float) -> Offsets:
        """Where each partition's records from that time on begin."""
        ends = await self.ends(partitions)
        async with answering(self._settings, "read offsets"):
            times = dict.fromkeys(partitions, max(int(seconds * 1000), 0))
            found = await self._consumer.offsets_for_times(times)
        return {
            partition: at.offset if (at := found.get(partition)) else end for partition, end in ends.items()
        }

    def resume(self, offsets: Mapping[TopicPartition, int]) -> None:
        for partition, offset in offsets.items():
            self._consumer.seek(partition, offset)
            self._consumer.resume(partition)

    def pause(self, partitions: Iterable[TopicPartition]) -> None:
        self._consumer.pause(*partitions)

    async def poll(self) -> list[ConsumerRecord]:
        """What has arrived, oldest first; nothing after a short wait."""
        async with answering(self._settings, "read"):
            batches = await self._consumer.getmany(timeout_ms=_POLL_MS)
        records = [record for batch in batches.values() for record in batch]
        return sorted(records, key=lambda record: record.timestamp) if len(batches) > 1 else records

    async def for_ever(self, starts: Offsets) -> AsyncGenerator[ConsumerRecord, None]:
        self.resume(starts)
        while True:
            for record in await self.poll():
                yield record

    async def to_end(self, starts: Offsets) -> AsyncGenerator[ConsumerRecord, None]:
        """The records from `starts` to where the partitions end now. Close it with `aclosing`."""
        async with self._bounded_read:
            ends = {p: end for p, end in (await self.ends(starts)).items() if starts[p] < end}
            self.resume({partition: starts[partition] for partition in ends})
            try:
                while ends:
                    async with answering(self._settings, "read"):
                        while not (records := await self.poll()) and not await self._reached(ends):
                            pass
                    for record in records:
                        if record.offset < ends.get(TopicPartition(record.topic, record.partition), 0):
                            yield record
                    for partition in await self._reached(ends):
                        self.pause([partition])
                        del ends[partition]
            finally:
                self.pause(ends)

    async def _reached(self, ends: Offsets) -> list[TopicPartition]:
        # By position, because a transactional log ends in a marker that is never delivered.
        return [
            partition for partition, end in ends.items() if await self._consumer.position(partition) >= end
        ]


def outcome_in(record: ConsumerRecord) -> Outcome:
    try:
        return _outcomes.decode(record.value or b"")
    except (ValueError, RecursionError) as error:
        place = f"{record.topic} partition {record.partition} offset {record.offset}"
        raise FetchlineError(f"the record at {place} is not an outcome: {error}") from None


def event_in(record: ConsumerRecord) -> Event | None:
    """None for an event that this version does not know."""
    try:
        return _events.decode(record.value or b"")
    except (ValueError, RecursionError):
        return None
