"""Finds outcomes among those that are written already."""

from collections.abc import AsyncGenerator
from contextlib import aclosing
from datetime import datetime

from aiokafka import TopicPartition
from aiokafka.partitioner import murmur2

from fetchline.client.cluster import Partitions
from fetchline.client.reader import Reader, outcome_in
from fetchline.errors import FetchlineError
from fetchline.messages.events import FirstJob
from fetchline.messages.outcome import Outcome, OutcomeState
from fetchline.messages.times import parse_time
from fetchline.settings import Settings

# `finished_at` is rounded, and the record's timestamp may be cut off.
_ROUNDING_S = 0.002


def partition_of(key: bytes, partitions: list[TopicPartition]) -> TopicPartition:
    """Where Kafka's default partitioner puts a key."""
    return partitions[(murmur2(key) & 0x7FFFFFFF) % len(partitions)]


async def find_first(reader: Reader, partitions: Partitions, first: FirstJob) -> Outcome:
    """The outcome that a `duplicate` event points at."""
    assert first.outcome is not None
    key = first.outcome.key.encode()
    partition = partition_of(key, partitions[first.outcome.topic])
    starts = await reader.offsets_at([partition], parse_time(first.outcome.finished_at) - _ROUNDING_S)
    async with aclosing(reader.to_end(starts)) as records:
        async for record in records:
            outcome = outcome_in(record) if record.key == key else None
            if outcome and outcome.origin == first.origin and outcome.parent_id is None:
                return outcome
    raise FetchlineError(
        f"{first.outcome.key!r} repeats a job whose outcome Kafka no longer has; give it a new id or batch"
    )


async def read_outcomes(
    settings: Settings,
    partitions: Partitions,
    *,
    follow: bool,
    tenant: str | None = None,
    batch: str | None = None,
    state: OutcomeState | None = None,
    since: datetime | None = None,
) -> AsyncGenerator[tuple[Outcome, bytes], None]:
    """Each matching outcome, with its record's value."""
    names = settings.names
    both = [names.accepted, names.rejected]
    topics = both if state is None else [names.accepted if state == "accepted" else names.rejected]
    key_start = b"" if tenant is None else f"{tenant}/".encode()
    async with Reader(settings, partitions, topics) as reader:
        starts = await reader.offsets_at(reader.partitions, since.timestamp() if since else 0)
        async with aclosing(reader.for_ever(starts) if follow else reader.to_end(starts)) as records:
            async for record in records:
                if not (record.key or b"").startswith(key_start):
                    continue
                outcome = outcome_in(record)
                pairs = ((tenant, outcome.tenant), (batch, outcome.batch), (state, outcome.state))
                if all(wanted in (None, actual) for wanted, actual in pairs):
                    yield outcome, record.value
