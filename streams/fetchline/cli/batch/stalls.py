"""Notices when a run's requests wait behind a transaction that another producer has left open."""

import asyncio
from typing import NoReturn

from fetchline.cli.batch.progress import RunProgress
from fetchline.client.session import Session
from fetchline.kafka.offsets import read_bounds
from fetchline.kafka.records import Bounds
from fetchline.kafka.retry import retry
from fetchline.messages.outcome import Origin

_LOOK_EVERY_S = 2


async def until_readable(session: Session, tally: RunProgress) -> None:
    """Returns when every request that Kafka has now can be read."""
    bounds = await _bounds(session)
    last_offsets = {partition: each.end - 1 for partition, each in enumerate(bounds)}
    while stalls := _stalls(session, bounds, last_offsets):
        tally.blocked_by = stalls
        await asyncio.sleep(_LOOK_EVERY_S)
        bounds = await _bounds(session)
    tally.blocked_by = []


async def watch_requests(session: Session, sent: list[Origin], tally: RunProgress) -> NoReturn:
    """Keeps the tally told of the transactions that have held the requests back for two looks in a row."""
    last_offsets = {origin.partition: origin.offset for origin in sorted(sent, key=lambda o: o.offset)}
    before: list[Origin] = []
    while True:
        await asyncio.sleep(_LOOK_EVERY_S)
        stalls = _stalls(session, await _bounds(session), last_offsets)
        tally.blocked_by, before = [stall for stall in stalls if stall in before], stalls


def _stalls(session: Session, bounds: list[Bounds], last_offsets: dict[int, int]) -> list[Origin]:
    """Where a transaction is open at or before a partition's last offset of interest."""
    return [
        Origin(session.names.requests, partition, each.stable)
        for partition, each in enumerate(bounds)
        if each.stable <= last_offsets.get(partition, -1)
    ]


async def _bounds(session: Session) -> list[Bounds]:
    topic = session.names.requests

    async def look_up() -> list[Bounds]:
        await session.cluster.describe(topic)
        return (await read_bounds(session.cluster, topic))[topic]

    return await retry(session.cluster, look_up)
