"""Builds a worker from its parts, runs it, and shuts it down in order."""

import asyncio
import contextlib
import gc
import uuid
from collections.abc import Collection
from pathlib import Path
from typing import Any

import structlog

from fetchline.agents.app import Agents
from fetchline.agents.membership import Membership
from fetchline.core.calls import Call
from fetchline.core.context import KAFKA_RECORD_LIMIT, Shared
from fetchline.errors import FetchlineError
from fetchline.faults import Faults
from fetchline.kafka.acls import check_worker_access
from fetchline.kafka.cluster import Cluster
from fetchline.kafka.errors import RetriableError
from fetchline.kafka.patches import tune_aiokafka
from fetchline.kafka.retry import retry
from fetchline.kafka.topics import SETTLE_S, prepare_topics
from fetchline.ledger.kafka_log import KafkaLog
from fetchline.ledger.ledger import LedgerResources
from fetchline.ledger.rocksdb_store import StateFolder
from fetchline.messages.due import Due
from fetchline.monitoring.observer import Observer
from fetchline.monitoring.status import Status
from fetchline.settings import Settings
from fetchline.worker.caller import Caller
from fetchline.worker.housekeeping import Housekeeping
from fetchline.worker.partitions import SUBMIT_DRAIN_S, Partitions
from fetchline.worker.poll_event_sender import PollEventSender
from fetchline.worker.runner import Runner
from fetchline.worker.topic_monitor import TopicMonitor

logger = structlog.get_logger()


class Worker:
    """One member of the workers' group. It serves the partitions that the group assigns to it."""

    def __init__(self, settings: Settings, observer: Observer | None = None) -> None:
        self.settings = settings
        self.client_id = f"{settings.names.prefix}.worker.{uuid.uuid4().hex[:12]}"
        self.faults = Faults()
        self._observer = observer or Observer()
        self._limits: dict[str, int] = {}
        self._phase: str | None = "starting"

    def status(self) -> Status:
        """A snapshot for the health checks and the metrics."""
        if self._phase == "starting":
            return Status(self._phase, {})
        backlogs = {p: ledger.backlog for p, ledger in self._partitions.ledgers.items() if ledger.serving}
        open_accounts = tuple(name for name, account in self._shared.accounts.items() if account.open_for)
        not_ready_reason = self._phase or self._not_ready_reason()
        in_flight, partitions = self._runner.in_flight, self._shared.partitions
        return Status(not_ready_reason, backlogs, in_flight, open_accounts, partitions, self.faults)

    async def run(self, stop: asyncio.Event) -> None:
        """Runs until `stop` is set. Raises FetchlineError for an error that a person must fix."""
        settings = self.settings
        tune_aiokafka()
        async with contextlib.AsyncExitStack() as cleanup:
            caller = Caller(
                settings, lambda: self._limits.get(settings.names.accepted, KAFKA_RECORD_LIMIT), self.faults
            )
            cleanup.push_async_callback(caller.aclose)
            folder = StateFolder(Path(settings.worker.state_dir), settings.kafka.partitions)
            cleanup.callback(folder.close)
            cluster = await cleanup.enter_async_context(Cluster(settings.kafka, self.client_id))
            self._wire(await self._open_log(cluster), caller, folder)
            _tune_garbage_collector()
            await self._serve(stop)

    async def _open_log(self, cluster: Cluster) -> KafkaLog:
        log = KafkaLog(cluster, self.settings.names, await prepare_topics(cluster, self.settings))
        await check_worker_access(cluster, self.settings)
        await retry(cluster, log.read_limits, SETTLE_S)
        await retry(cluster, log.refresh_topics, SETTLE_S)
        self._limits = log.record_limits
        return log

    def _wire(self, log: KafkaLog, caller: Caller, folder: StateFolder) -> None:
        settings = self.settings
        self._log, self._caller = log, caller
        self._shared = Shared(
            settings, log.layout.partitions, caller.providers.traits, caller.refusal, log.record_limits
        )
        resources = LedgerResources(self._shared, log, faults=self.faults)
        self._runner = Runner(caller.perform, resources.clock, self._observer)
        self._membership = Membership(log.cluster, settings.names.workers_group, self.client_id)
        self._agents = Agents(
            settings,
            log.cluster,
            self._membership,
            folder,
            self._runner.start,
            self.faults,
            SUBMIT_DRAIN_S,
        )
        self._poll_events = PollEventSender(log.cluster, settings.names.polls, self.faults)
        self._partitions = Partitions(resources, self._runner, self, folder.open, self._observer)
        self._housekeeping = Housekeeping(log, self._partitions, self.faults)
        self._topics = TopicMonitor(log, self.faults, self._wake_ledgers)

    async def _serve(self, stop: asyncio.Event) -> None:
        services = (self._agents.run(self._partitions), self._poll_events.run(), self._topics.run())
        coroutines = (*services, *self._housekeeping.tasks(), stop.wait())
        tasks: list[asyncio.Future[Any]] = [asyncio.ensure_future(each) for each in coroutines]
        self._phase = None
        logger.info("worker_started", client_id=self.client_id, prefix=self.settings.names.prefix)
        orderly = False
        try:
            done, _ = await asyncio.wait(
                [*tasks, self._partitions.fault], return_when=asyncio.FIRST_COMPLETED
            )
            for task in done:
                task.result()
            orderly = True
        finally:
            self._phase = "stopping"
            if orderly:
                # If this fails, the next owner copies the positions.
                with contextlib.suppress(RetriableError, FetchlineError, TimeoutError):
                    await asyncio.wait_for(self._housekeeping.copy_positions(), 1)
            # The ledgers make their last commits first. Once the worker leaves the group, it may be fenced.
            await self._partitions.close(orderly=orderly)
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)
        logger.info("worker_stopped")

    def _not_ready_reason(self) -> str | None:
        if reason := self._topics.outage or self.faults.reason_not_ready:
            return reason
        if self._partitions.assigned is None:
            return "joining the group"
        if restoring := self._partitions.restoring:
            return f"taking over partitions {', '.join(map(str, restoring))}"
        if not self._log.inputs[self.settings.names.requests].adopted:
            return f"{self.settings.names.requests} was recreated, and intake has stopped"
        return None

    def _wake_ledgers(self) -> None:
        for ledger in self._partitions.ledgers.values():
            ledger.wake()

    # The GroupConnection interface.

    async def owns(self, partition: int) -> bool:
        return await self._membership.owns(partition)

    def on_assignment(self, partitions: Collection[int]) -> None:
        self._caller.providers.set_share(max(len(partitions), 1) / self._shared.partitions)

    def submit(self, calls: list[Call]) -> None:
        self._agents.submit(calls)

    def send_poll_events(self, partition: int, due: list[Due]) -> None:
        self._poll_events.send(partition, due)


def _tune_garbage_collector() -> None:
    """Makes collections rare. What is loaded by now stays, and reference counts free a job's objects."""
    gc.freeze()
    gc.set_threshold(5000)


async def serve(settings: Settings, stop: asyncio.Event, ready: asyncio.Event | None = None) -> None:
    """Runs a worker until `stop` is set. Sets `ready` once it serves its partitions."""
    worker = Worker(settings)
    running = asyncio.ensure_future(worker.run(stop))
    try:
        while ready and not running.done() and not ready.is_set():
            await asyncio.wait([running], timeout=0.02)
            if worker.status().not_ready_reason is None:
                ready.set()
        await running
    finally:
        running.cancel()
