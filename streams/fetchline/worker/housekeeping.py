"""A worker's periodic tasks. The guarantee needs none of them, so a failed one is only tried again later."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Coroutine

from fetchline.errors import FetchlineError
from fetchline.faults import FaultKind, Faults
from fetchline.kafka.errors import RetriableError
from fetchline.ledger.kafka_log import KafkaLog
from fetchline.ledger.rocksdb_store import RocksStore
from fetchline.worker.partitions import Partitions

_COPY_EVERY_S = 1
# Kafka expires the offsets of a group without members, so unchanged ones are committed again.
_COPY_AGAIN_S = 3600
_TRIM_EVERY_S = 20
_SHRINK_FROM_ROWS = 10_000


class Housekeeping:
    """Copies positions for lag tools, trims the jobs topic, reads size limits and compacts the stores."""

    def __init__(self, log: KafkaLog, partitions: Partitions, faults: Faults) -> None:
        self._log, self._partitions, self._faults = log, partitions, faults
        self._copied: dict[str, dict[int, int]] = {}
        self._copied_at = 0.0
        self._trimmed: dict[int, int] = {}
        self._most_rows: dict[int, int] = {}

    def tasks(self) -> list[Coroutine[None, None, None]]:
        """The coroutines for the worker to run. Each repeats until it is cancelled."""
        return [
            self._repeat(_COPY_EVERY_S, "copying offsets for lag tools", self.copy_positions),
            self._repeat(_TRIM_EVERY_S, "reading the topics' size limits", self._log.read_limits),
            self._repeat(_TRIM_EVERY_S, f"trimming {self._log.names.jobs}", self._trim_jobs),
            self._repeat(_TRIM_EVERY_S, "compacting the local stores", self._shrink_disks),
        ]

    async def copy_positions(self) -> None:
        """Commits the input positions to a consumer group, for lag tools. They are never read back."""
        names, requests = self._log.names, self._log.inputs[self._log.names.requests]
        offsets: dict[str, dict[int, int]] = {}
        for partition, ledger in self._partitions.ledgers.items():
            if ledger.serving:
                # A partition that has had no record yet needs an offset too, or its lag would not show.
                read = requests.starts | ledger.positions.get("requests", {})
                for number in requests.share_of(partition, self._log.layout.partitions):
                    offsets.setdefault(names.requests, {})[number] = read.get(number, 0)
            if ledger.serving and partition == 0:
                offsets[names.control] = ledger.positions.get("control", {})
        offsets = {topic: by_partition for topic, by_partition in offsets.items() if by_partition}
        if offsets and (offsets != self._copied or time.monotonic() > self._copied_at + _COPY_AGAIN_S):
            await self._log.cluster.commit_offsets(names.intake_group, offsets)
            self._copied, self._copied_at = offsets, time.monotonic()

    async def _repeat(self, every_s: float, subject: str, task: Callable[[], Awaitable[None]]) -> None:
        """Repeats a task and reports its errors. Not even a missing ACL stops the worker."""
        while True:
            await asyncio.sleep(every_s)
            try:
                await task()
            except (RetriableError, FetchlineError) as error:
                self._faults.report(FaultKind.HOUSEKEEPING_FAILING, subject, error)
            else:
                self._faults.clear(FaultKind.HOUSEKEEPING_FAILING, subject)

    async def _trim_jobs(self) -> None:
        """Deletes the jobs topic's records that have been read. One partition's error spares the rest."""
        failure = None
        for partition, ledger in list(self._partitions.ledgers.items()):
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
        """Compacts a store that has lost most of its rows. RocksDB would wait for new writes to do that."""
        for partition, ledger in list(self._partitions.ledgers.items()):
            most = self._most_rows[partition] = max(self._most_rows.get(partition, 0), ledger.rows)
            shrunk = most >= _SHRINK_FROM_ROWS and ledger.rows < most / 4
            if shrunk and ledger.serving and isinstance(ledger.disk, RocksStore):
                await ledger.disk.shrink()
                self._most_rows[partition] = ledger.rows
