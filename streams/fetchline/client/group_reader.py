"""Reads committed records in a consumer group, at least once each."""

import asyncio
from collections.abc import AsyncGenerator, Callable, Collection, Iterator
from contextlib import aclosing, contextmanager, suppress
from typing import TypeVar

from fetchline.client.reader import TopicRecord, fetch_partition
from fetchline.client.session import Offsets, Session
from fetchline.kafka.group_member import GroupMember
from fetchline.kafka.records import Fetched, Partition

T = TypeVar("T")

_REBALANCE_CHECK_S = 0.25

_Arrivals = asyncio.Queue[tuple[Partition, Fetched] | Exception]


async def read_in_group(
    session: Session,
    group: str,
    topics: Collection[str],
    select: Callable[[TopicRecord], T | None],
    *,
    follow: bool,
    since: float = 0,
) -> AsyncGenerator[T, None]:
    """What `select` makes of each record in this member's partitions. None passes over a record.

    A record is committed when the caller asks for the next one. Partitions change hands only at that moment,
    so two members do not work on one partition at once. `since` is where a partition with no committed offset
    starts. Without `follow`, it ends when it has read what its partitions held when it got them.
    """
    handled: Offsets = {}
    """Offsets that the caller has passed, but that the group refused because this member was out of date."""

    async def commit(partition: Partition, offset: int) -> None:
        if offset > positions[partition]:
            positions[partition] = offset
            if not await member.commit(partition, offset):
                handled[partition] = offset

    async with session.group_member(group, topics) as member:
        while True:
            positions = await _start_offsets(session, member, await member.join(), since)
            refused, handled = handled, {}
            for partition in refused.keys() & positions.keys():
                await commit(partition, refused[partition])
            ends = None if follow else await session.ends(positions)
            with _fetch_ahead(session, positions, ends) as arrivals:
                while not member.must_rejoin():
                    if ends is not None and all(positions[p] >= end for p, end in ends.items()):
                        return
                    if (arrival := await _next_arrival(arrivals)) is None:
                        continue
                    partition, (messages, next_offset) = arrival
                    for message in messages:
                        if member.must_rejoin():
                            break
                        if (item := select(TopicRecord.of(partition, message))) is not None:
                            yield item
                            await commit(partition, message.offset + 1)
                    else:
                        await commit(partition, next_offset)  # past the markers, so that the lag reaches 0


async def _start_offsets(
    session: Session, member: GroupMember, partitions: list[Partition], since: float
) -> Offsets:
    committed = await member.committed(partitions)
    new = await session.offsets_at([p for p in partitions if p not in committed], since)
    for partition, offset in new.items():
        await member.commit(partition, offset)  # a restart with a later `since` must not skip anything
    return committed | new


@contextmanager
def _fetch_ahead(session: Session, starts: Offsets, ends: Offsets | None) -> Iterator[_Arrivals]:
    """Reads each partition one fetch ahead of the caller."""
    arrivals = _Arrivals(maxsize=1)

    async def fetch_into_queue(partition: Partition, start: int) -> None:
        end = None if ends is None else ends[partition]
        try:
            async with aclosing(fetch_partition(session, partition, start, end)) as runs:
                async for fetched in runs:
                    await arrivals.put((partition, fetched))
        except Exception as error:
            await arrivals.put(error)

    tasks = [asyncio.create_task(fetch_into_queue(*start)) for start in starts.items()]
    try:
        yield arrivals
    finally:
        for task in tasks:
            task.cancel()


async def _next_arrival(arrivals: _Arrivals) -> tuple[Partition, Fetched] | None:
    """The next fetch, or None when it is time to look for a rebalance."""
    arrival = None
    with suppress(TimeoutError):
        async with asyncio.timeout(_REBALANCE_CHECK_S):
            arrival = await arrivals.get()
    if isinstance(arrival, Exception):
        raise arrival
    return arrival
