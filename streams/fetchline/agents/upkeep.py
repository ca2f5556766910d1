"""Chores beside the ledgers. The guarantee needs none of them, so a failed one waits for its next turn."""

import asyncio
import contextlib
import time
from collections.abc import Awaitable, Callable, Coroutine

import structlog

from fetchline.agents.partitions import Partitions
from fetchline.ledger.disk import RocksDisk
from fetchline.ledger.kafka.log import KafkaLog
from fetchline.ledger.log import LogError

_MIRROR_EVERY_S = 1
# A group without members loses its offsets after some days.
_MIRROR_AGAIN_S = 3600
_WATCH_EVERY_S = 3
_TRIM_EVERY_S = 20
_SHRINK_FROM_ROWS = 10_000
_RECREATED = "it was deleted and created again; `fetchline topics --adopt` reads the new topic from its start"

logger = structlog.get_logger()


class Upkeep:
    def __init__(self, log: KafkaLog, partitions: Partitions) -> None:
        self.heard_at = time.monotonic()
        """When Kafka last answered."""
        self._log, self._partitions = log, partitions
        self._unheard = False
        self._reading = True
        self._mirrored: dict[str, dict[int, int]] = {}
        self._mirrored_at = 0.0
        self._trimmed: dict[int, int] = {}
        self._most_rows: dict[int, int] = {}

    def chores(self) -> list[Coroutine[None, None, None]]:
        """Each runs until it is cancelled."""
        return [
            _every(_MIRROR_EVERY_S, self.mirror_positions),
            _every(_WATCH_EVERY_S, self._watch_topics),
            _every(_TRIM_EVERY_S, self._log.read_limits),
            _every(_TRIM_EVERY_S, self._trim_jobs),
            _every(_TRIM_EVERY_S, self._shrink_disks),
        ]

    async def mirror_positions(self) -> None:
        """Shows the committed positions to lag tools. They are never read back."""
        names, requests = self._log.names, self._log.inputs[self._log.names.requests]
        offsets: dict[str, dict[int, int]] = {}
        for partition, ledger in self._partitions.ledgers.items():
            if ledger.serving and requests.adopted:
                # A partition that has had no record yet needs an offset too, or its lag would not show.
                read = requests.starts | ledger.positions.get("requests", {})
                for number in range(partition, requests.partitions, self._log.layout.partitions):
                    offsets.setdefault(names.requests, {})[number] = read.get(number, 0)
            if ledger.serving and partition == 0:
                offsets[names.control] = ledger.positions.get("control", {})
        offsets = {topic: places for topic, places in offsets.items() if places}
        if offsets and (offsets != self._mirrored or time.monotonic() > self._mirrored_at + _MIRROR_AGAIN_S):
            await self._log.cluster.commit_offsets(names.intake_group, offsets)
            self._mirrored, self._mirrored_at = offsets, time.monotonic()

    async def _watch_topics(self) -> None:
        """Also tells the log of each outage and each change of a topic, once."""
        log, requests = self._log, self._log.names.requests
        was_missing, was_reading = log.missing, self._reading
        try:
            changed = await log.look_at_topics()
        except LogError as error:
            if not self._unheard:
                logger.warning("kafka_unreachable", cause=str(error))
            self._unheard = True
            return
        if self._unheard:
            logger.info("kafka_reachable", after_s=round(time.monotonic() - self.heard_at))
        self.heard_at, self._unheard = time.monotonic(), False
        for topic in sorted(log.missing - was_missing):
            logger.error("topic_missing", topic=topic, detail="work that needs it waits until it is back")
        for topic in sorted(was_missing - log.missing):
            logger.info("topic_back", topic=topic)
        self._reading = log.inputs[requests].adopted
        if was_reading and not self._reading:
            logger.error("intake_stopped", topic=requests, detail=_RECREATED)
        if changed:
            logger.info("input_topics_changed")
            for ledger in self._partitions.ledgers.values():
                ledger.wake()

    async def _trim_jobs(self) -> None:
        for partition, ledger in self._partitions.ledgers.items():
            position = ledger.positions.get("jobs", {}).get(partition, 0)
            if position > self._trimmed.get(partition, 0):
                await self._log.cluster.delete_before(self._log.names.jobs, partition, position)
                self._trimmed[partition] = position

    async def _shrink_disks(self) -> None:
        """RocksDB drops deleted rows only as it takes new ones, which an idle partition does not."""
        for partition, ledger in self._partitions.ledgers.items():
            most = self._most_rows[partition] = max(self._most_rows.get(partition, 0), ledger.rows)
            shrunk = most >= _SHRINK_FROM_ROWS and ledger.rows < most / 4
            if shrunk and ledger.serving and isinstance(ledger.disk, RocksDisk):
                self._most_rows[partition] = ledger.rows
                await ledger.disk.shrink()


async def _every(seconds: float, chore: Callable[[], Awaitable[None]]) -> None:
    while True:
        await asyncio.sleep(seconds)
        with contextlib.suppress(LogError):
            await chore()
