"""Notices when a run's requests wait behind a transaction that another producer has left open."""

import asyncio
from typing import NoReturn

from fetchline.cli.batch.progress import RunProgress
from fetchline.client.session import Session
from fetchline.kafka.offsets import read_bounds
from fetchline.kafka.records import Bounds
from fetchline.kafka.retry import retry
from fetchline.messages.outcome import Origin

_CHECK_INTERVAL_S = 2


async def wait_until_readable(session: Session, progress: RunProgress) -> None:
    """Returns when no open transaction hides any of the requests that are in Kafka now."""
    bounds = await _bounds(session)
    last_offsets = {partition: each.end - 1 for partition, each in enumerate(bounds)}
    while stalls := _stalls(session, bounds, last_offsets):
        progress.blocked_by = stalls
        await asyncio.sleep(_CHECK_INTERVAL_S)
        bounds = await _bounds(session)
    progress.blocked_by = []


async def watch_requests(session: Session, sent: list[Origin], progress: RunProgress) -> NoReturn:
    """Keeps `progress.blocked_by` up to date. A transaction counts once two checks in a row have seen it."""
    last_offsets = {origin.partition: origin.offset for origin in sorted(sent, key=lambda o: o.offset)}
    before: list[Origin] = []
    while True:
        await asyncio.sleep(_CHECK_INTERVAL_S)
        stalls = _stalls(session, await _bounds(session), last_offsets)
        progress.blocked_by, before = [stall for stall in stalls if stall in before], stalls


def _stalls(session: Session, bounds: list[Bounds], last_offsets: dict[int, int]) -> list[Origin]:
    """The start of each open transaction that is at or before its partition's entry in `last_offsets`."""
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
