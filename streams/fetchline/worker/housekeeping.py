"""Chores beside the ledgers. The guarantee needs none of them, so a failed one waits for its next turn."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Coroutine

import structlog

from fetchline.errors import FetchlineError
from fetchline.faults import FaultKind, Faults
from fetchline.kafka.errors import RetriableError
from fetchline.ledger.kafka_log import KafkaLog
from fetchline.ledger.rocksdb_store import RocksStore
from fetchline.worker.partitions import Partitions

_MIRROR_EVERY_S = 1
# A group without members loses its offsets after some days.
_MIRROR_AGAIN_S = 3600
_WATCH_EVERY_S = 3
_TRIM_EVERY_S = 20
_SHRINK_FROM_ROWS = 10_000
_RECREATED = "it was deleted and created again; `fetchline topics --adopt` reads the new topic from its start"

logger = structlog.get_logger()


class Housekeeping:
    def __init__(self, log: KafkaLog, partitions: Partitions, faults: Faults) -> None:
        self.heard_at = time.monotonic()
        """When Kafka last answered."""
        self.unreachable_because: str | None = None
        self._log, self._partitions, self._faults = log, partitions, faults
        self._reading = True
        self._mirrored: dict[str, dict[int, int]] = {}
        self._mirrored_at = 0.0
        self._trimmed: dict[int, int] = {}
        self._most_rows: dict[int, int] = {}

    def chores(self) -> list[Coroutine[None, None, None]]:
        """Each runs until it is cancelled."""
        return [
            self._keep_watching_topics(),
            self._repeat(_MIRROR_EVERY_S, "copying offsets for lag tools", self.mirror_positions),
            self._repeat(_TRIM_EVERY_S, "reading the topics' size limits", self._log.read_limits),
            self._repeat(_TRIM_EVERY_S, f"trimming {self._log.names.jobs}", self._trim_jobs),
            self._repeat(_TRIM_EVERY_S, "compacting the local stores", self._shrink_disks),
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

    async def _repeat(self, every_s: float, subject: str, chore: Callable[[], Awaitable[None]]) -> None:
        """Not even a missing ACL stops the worker, because jobs can go on without the chore."""
        while True:
            await asyncio.sleep(every_s)
            try:
                await chore()
            except (RetriableError, FetchlineError) as error:
                self._faults.report(FaultKind.HOUSEKEEPING_FAILING, subject, error)
            else:
                self._faults.clear(FaultKind.HOUSEKEEPING_FAILING, subject)

    async def _keep_watching_topics(self) -> None:
        """Raises FetchlineError if an internal topic has been recreated or has grown."""
        while True:
            await asyncio.sleep(_WATCH_EVERY_S)
            await self._watch_topics()

    async def _watch_topics(self) -> None:
        """Also tells the log of each outage and each change of a topic, once."""
        log, requests = self._log, self._log.names.requests
        was_missing, was_reading = log.missing, self._reading
        try:
            changed = await log.refresh_topics()
        except RetriableError as error:
            if not self._faults.muted:
                logger.warning("kafka_unreachable", cause=str(error))
            self._faults.muted, self.unreachable_because = True, str(error)
            return
        if self._faults.muted:
            logger.info("kafka_reachable", after_s=round(time.monotonic() - self.heard_at))
        self.heard_at, self._faults.muted, self.unreachable_because = time.monotonic(), False, None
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
        """A partition that cannot be trimmed does not keep the others from it."""
        failure = None
        for partition, ledger in self._partitions.ledgers.items():
            position = ledger.positions.get("jobs", {}).get(partition, 0)
            if position > self._trimmed.get(partition, 0):
                try:
                    await self._log.cluster.delete_before(self._log.names.jobs, partition, position)
                    self._trimmed[partition] = position
                except RetriableError as error:
                    failure = error
        if failure:
            raise failure

    async def _shrink_disks(self) -> None:
        """RocksDB drops deleted rows only as it takes new ones, which an idle partition does not."""
        for partition, ledger in self._partitions.ledgers.items():
            most = self._most_rows[partition] = max(self._most_rows.get(partition, 0), ledger.rows)
            shrunk = most >= _SHRINK_FROM_ROWS and ledger.rows < most / 4
            if shrunk and ledger.serving and isinstance(ledger.disk, RocksStore):
                await ledger.disk.shrink()
                self._most_rows[partition] = ledger.rows
