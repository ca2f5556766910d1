"""Reads committed records and outcomes from chosen partitions, with no consumer group."""

import asyncio
import heapq
import logging
from collections.abc import AsyncGenerator, Callable, Iterator
from contextlib import ExitStack, aclosing, closing, contextmanager
from datetime import datetime
from functools import partial
from typing import NamedTuple, TypeVar, Unpack

import msgspec

from fetchline.client.session import Offsets, Session
from fetchline.client.values import OutcomeFilter
from fetchline.errors import FetchlineError
from fetchline.kafka.errors import OutOfRange
from fetchline.kafka.reader import KafkaReader
from fetchline.kafka.records import Fetched, Message, Partition
from fetchline.kafka.retry import retry
from fetchline.messages.events import Event, OutcomePointer
from fetchline.messages.outcome import Origin, Outcome, OutcomeState
from fetchline.messages.records import Headers
from fetchline.messages.times import parse_time
from fetchline.messages.topics import Names

T = TypeVar("T")

_FETCH_WAIT_S = 1

_outcomes = msgspec.json.Decoder(Outcome)
_events = msgspec.json.Decoder(Event)

# `finished_at` is rounded, and the record's timestamp may be cut off.
_ROUNDING_S = 0.002

# The program that uses the client decides where this goes. By default a warning goes to standard error.
logger = logging.getLogger("fetchline.client")


class TopicRecord(NamedTuple):
    """A record with its position. Records sort by their timestamp."""

    sent_at: float
    topic: str
    partition: int
    offset: int
    key: bytes
    value: bytes
    """Empty for a tombstone."""
    is_tombstone: bool = False
    headers: Headers = ()

    @classmethod
    def of(cls, partition: Partition, message: Message) -> "TopicRecord":
        offset, sent_at, key, value, headers = message
        return cls(sent_at or 0, *partition, offset, key or b"", value or b"", value is None, headers)

    @property
    def place(self) -> Origin:
        return Origin(self.topic, self.partition, self.offset)


# None marks a partition's end.
Arrivals = asyncio.Queue[list[TopicRecord] | Exception | None]


async def fetch_partition(
    session: Session, partition: Partition, offset: int, end: int | None = None, *, committed: bool = True
) -> AsyncGenerator[Fetched, None]:
    """Fetches up to `end`, or for ever. While nothing arrives, an empty fetch comes each second.

    If records expire before they are fetched, it logs a warning and goes on from the oldest that is left.
    """

    async def fetch() -> Fetched:
        try:
            return await reader.fetch(offset, _FETCH_WAIT_S)
        except OutOfRange:
            if (start := (await reader.bounds()).start) <= offset:
                raise
            if partition.topic != session.names.jobs:  # there, workers delete what they have read
                message = "%s: offsets %d to %d expired before they were read"
                logger.warning(message, partition, offset, start - 1)
            return Fetched([], start)

    with closing(KafkaReader(session.cluster, *partition, committed=committed)) as reader:
        while end is None or offset < end:
            messages, offset = await retry(session.cluster, fetch)
            if end is not None and offset > end:
                messages, offset = [message for message in messages if message.offset < end], end
            yield Fetched(messages, offset)


async def read_partition(
    session: Session, partition: Partition, offset: int, end: int | None = None, *, tombstones: bool = False
) -> AsyncGenerator[list[TopicRecord], None]:
    """The records of each fetch of `fetch_partition`."""
    async with aclosing(fetch_partition(session, partition, offset, end)) as runs:
        async for messages, _ in runs:
            yield [TopicRecord.of(partition, m) for m in messages if tombstones or m.value is not None]


async def read(
    session: Session, starts: Offsets, *, follow: bool = False, tombstones: bool = False
) -> AsyncGenerator[TopicRecord, None]:
    """The existing records, oldest first, and with `follow` the new ones. Close it with `aclosing`."""
    ends = await session.ends(starts)
    with ExitStack() as reading:
        streams = [
            reading.enter_context(_read_ahead(session, {partition: start}, ends[partition], tombstones))
            for partition, start in starts.items()
            if start < ends[partition]
        ]
        heads: list[tuple[TopicRecord, AsyncGenerator[TopicRecord, None]]] = []
        for stream in streams:
            if record := await anext(stream, None):
                heapq.heappush(heads, (record, stream))
        while heads:
            record, stream = heapq.heappop(heads)
            yield record
            if following := await anext(stream, None):
                heapq.heappush(heads, (following, stream))
    if follow:
        later = {partition: max(start, ends[partition]) for partition, start in starts.items()}
        with _read_ahead(session, later, None, tombstones) as stream:
            async for record in stream:
                yield record


@contextmanager
def _read_ahead(
    session: Session, starts: Offsets, end: int | None, tombstones: bool
) -> Iterator[AsyncGenerator[TopicRecord, None]]:
    """The records of some partitions, each of which is read a fetch ahead of the caller.

    With no `end`, it also reads the partitions that are added to their topics, from the start.
    """
    arrivals = Arrivals(maxsize=1)
    tasks: dict[Partition, asyncio.Task[None]] = {}

    async def read_into_queue(partition: Partition, start: int) -> None:
        try:
            async with aclosing(
                read_partition(session, partition, start, end, tombstones=tombstones)
            ) as runs:
                async for run in runs:
                    await arrivals.put(run)
        except Exception as error:
            await arrivals.put(error)
        await arrivals.put(None)

    async def records() -> AsyncGenerator[TopicRecord, None]:
        topics = {partition.topic for partition in starts}
        for _ in starts:
            while (run := await arrivals.get()) is not None:
                if isinstance(run, Exception):
                    raise run
                for record in run:
                    yield record
                if end is None:  # the readers keep the metadata fresh
                    start_tasks({added: 0 for added in session.partitions(*topics) if added not in tasks})

    def start_tasks(offsets: Offsets) -> None:
        for partition, start in offsets.items():
            tasks[partition] = asyncio.create_task(read_into_queue(partition, start))

    start_tasks(starts)
    try:
        yield records()
    finally:
        # The tasks are not awaited. A loop that is closing ends all generators at once, and waits collide.
        for task in tasks.values():
            task.cancel()


async def read_selected(
    session: Session,
    topics: list[str],
    select: Callable[[TopicRecord], T | None],
    *,
    follow: bool,
    since: float = 0,
) -> AsyncGenerator[T, None]:
    """What `select` makes of each record of the topics from that time on. None passes over a record."""
    await retry(session.cluster, partial(session.cluster.describe, *topics))
    starts = await session.offsets_at(session.partitions(*topics), since)
    async with aclosing(read(session, starts, follow=follow, tombstones=True)) as records:
        async for record in records:
            if (item := select(record)) is not None:
                yield item


def decode_record(decoder: "msgspec.json.Decoder[T]", record: TopicRecord, expected: str) -> T:
    """Raises FetchlineError for a record that is not what was expected."""
    try:
        return decoder.decode(record.value)
    except (ValueError, RecursionError) as error:
        place = f"{record.topic} partition {record.partition} offset {record.offset}"
        raise FetchlineError(f"the record at {place} is not {expected}: {error}") from None


def decode_outcome(record: TopicRecord) -> Outcome:
    """Raises FetchlineError for a record that is not an outcome."""
    return decode_record(_outcomes, record, "an outcome")


def decode_event(record: TopicRecord) -> Event | None:
    """The record's event, or None for one that this release does not know."""
    try:
        return _events.decode(record.value)
    except (ValueError, RecursionError):
        return None


async def find_first(session: Session, origin: Origin, pointer: OutcomePointer) -> Outcome:
    """The outcome that a `duplicate` event points at."""
    key = pointer.key.encode()
    # Every partition is read, because the key had another one if the topic has grown since.
    await session.refresh(pointer.topic)
    partitions = session.partitions(pointer.topic)
    starts = await session.offsets_at(partitions, parse_time(pointer.finished_at) - _ROUNDING_S)
    async with aclosing(read(session, starts)) as records:
        async for record in records:
            outcome = decode_outcome(record) if record.key == key else None
            if outcome and outcome.origin == origin and outcome.parent_id is None:
                return outcome
    raise FetchlineError(
        f"{pointer.key!r} repeats a job whose outcome Kafka no longer has; give it a new id or batch"
    )


def select_outcomes(
    names: Names,
    *,
    tenant: str | None = None,
    batch: str | None = None,
    state: OutcomeState | None = None,
    since: datetime | None = None,
) -> tuple[list[str], Callable[[TopicRecord], tuple[Outcome, bytes] | None], float]:
    """The topics to read, a function that gives a matching outcome with its value, and when to start."""
    both = [names.accepted, names.rejected]
    topics = both if state is None else [names.accepted if state == "accepted" else names.rejected]
    key_start = b"" if tenant is None else f"{tenant}/".encode()

    def select(record: TopicRecord) -> tuple[Outcome, bytes] | None:
        if record.is_tombstone or not record.key.startswith(key_start):
            return None
        outcome = decode_outcome(record)
        pairs = ((tenant, outcome.tenant), (batch, outcome.batch), (state, outcome.state))
        return (outcome, record.value) if all(wanted in (None, actual) for wanted, actual in pairs) else None

    return topics, select, since.timestamp() if since else 0


def read_outcomes(
    session: Session, *, follow: bool, **matching: Unpack[OutcomeFilter]
) -> AsyncGenerator[tuple[Outcome, bytes], None]:
    """Each matching outcome, with its record's value."""
    topics, select, since = select_outcomes(session.names, **matching)
    return read_selected(session, topics, select, follow=follow, since=since)
