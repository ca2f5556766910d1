"""Builds a worker from its parts, runs it, and shuts it down in order."""

import asyncio
import contextlib
import gc
import uuid
from functools import partial
from pathlib import Path
from typing import Any

import structlog
from msgspec import structs

from fetchline.agents.app import Agents
from fetchline.agents.membership import Membership
from fetchline.core.context import Shared
from fetchline.core.state.agreement_rows import SettingsInForce
from fetchline.errors import FetchlineError
from fetchline.faults import LASTING_S, FaultKind, Faults
from fetchline.kafka.acls import check_worker_access, missing_watch_access
from fetchline.kafka.cluster import Cluster
from fetchline.kafka.errors import RetriableError
from fetchline.kafka.patches import tune_aiokafka
from fetchline.kafka.retry import retry
from fetchline.kafka.topics import SETTLE_S, prepare_topics, why_no_watches
from fetchline.ledger.kafka_log import KafkaLog
from fetchline.ledger.ledger import LedgerResources
from fetchline.ledger.rocksdb_store import StateFolder
from fetchline.monitoring.observer import Observer
from fetchline.monitoring.status import Status
from fetchline.settings import Settings
from fetchline.settings.digest import public_digest
from fetchline.worker.body_budget import BodyBudget
from fetchline.worker.caller import Caller, check_usable
from fetchline.worker.housekeeping import Housekeeping
from fetchline.worker.key_rotation import watch_refused_keys
from fetchline.worker.partitions import SUBMIT_DRAIN_S, GroupConnection, Partitions, log_error_while_stopping
from fetchline.worker.poll_event_sender import PollEventSender
from fetchline.worker.runner import Runner
from fetchline.worker.store_check import StoreCheck
from fetchline.worker.token_refresher import refresh_tokens
from fetchline.worker.topic_monitor import TopicMonitor

_CHECK_WATCHES_EVERY_S = 2
_WATCHES_REMEDY = "`fetchline topics` prints the topics and ACLs; add them and restart the workers"

logger = structlog.get_logger()


class Worker:
    """One member of the workers' group. It serves the partitions that the group assigns to it."""

    def __init__(self, settings: Settings, observer: Observer | None = None) -> None:
        self.settings = settings
        self.client_id = f"{settings.names.prefix}.worker.{uuid.uuid4().hex[:12]}"
        self.faults = Faults()
        self._observer = observer or Observer()
        self._phase: str | None = "starting"
        self._why_watches_are_off = ""
        self._caller: Caller | None = None
        self._in_force = SettingsInForce(public_digest(settings))

    def status(self) -> Status:
        """A snapshot for the health checks and the metrics."""
        if self._phase == "starting":
            return Status(self._phase, {}, settings=self._in_force)
        backlogs = {p: ledger.backlog for p, ledger in self._partitions.ledgers.items() if ledger.serving}
        open_accounts = tuple(name for name, account in self._shared.accounts.items() if account.open_for)
        not_ready_reason = self._phase or self._not_ready_reason()
        in_flight, partitions = self._runner.in_flight, self._shared.partitions
        settings, bodies = self._shared.in_force, self._runner.body_budget.usage
        return Status(
            not_ready_reason, backlogs, in_flight, open_accounts, partitions, self.faults, settings, bodies
        )

    async def reload(self, settings: Settings) -> None:
        """Puts other policies and providers in force. Raises UsageError, and then changes nothing."""
        if self._caller is None:
            check_usable(settings)
        else:
            self._caller.reload(settings)
        self.settings, self._in_force = settings, SettingsInForce(public_digest(settings))
        if self._caller and self._phase != "starting":
            await self._partitions.reload(settings, self._caller.providers.traits)

    def note_failed_reload(self) -> None:
        """Publishes that the settings file was refused, until the next reload."""
        self._in_force = structs.replace(self._in_force, reload_failed=True)
        if self._phase != "starting":
            self._partitions.note_failed_reload()

    async def run(self, stop: asyncio.Event) -> None:
        """Runs until `stop` is set. Raises FetchlineError for an error that a person must fix."""
        settings = self.settings
        tune_aiokafka()
        async with contextlib.AsyncExitStack() as cleanup:
            self._caller = caller = Caller(settings, self._page_record_limit, self.faults)
            cleanup.push_async_callback(caller.aclose)
            folder = StateFolder(Path(settings.worker.state_dir), settings.kafka.partitions)
            cleanup.callback(folder.close)
            self._store_check = StoreCheck(settings, self.faults)
            await self._store_check.check(at_start=True)
            cluster = await cleanup.enter_async_context(Cluster(settings.kafka, self.client_id))
            layout = await prepare_topics(cluster, settings)
            await check_worker_access(cluster, settings)
            has_watches = await retry(cluster, lambda: self._can_run_watches(cluster), SETTLE_S)
            self._log = log = KafkaLog(cluster, settings.names, layout, has_watches=has_watches)
            await log.store_suffix_list()
            await retry(cluster, log.read_limits, SETTLE_S)
            await retry(cluster, log.refresh_topics, SETTLE_S)
            self._wire(log, caller, folder)
            # Garbage collection can be rare: what is loaded by now stays, and reference counts free the jobs.
            gc.freeze()
            gc.set_threshold(5000)
            await self._serve(stop)

    async def _can_run_watches(self, cluster: Cluster) -> bool:
        settings = self.settings
        problems = await why_no_watches(cluster, settings, create=settings.kafka.create_topics)
        if problems := problems or await missing_watch_access(cluster, settings):
            self._why_watches_are_off = "; ".join(problems)
            logger.warning("watches_off", cause=self._why_watches_are_off, detail=_WATCHES_REMEDY)
        return not problems

    async def _report_stalled_watches(self) -> None:
        """Runs in a worker that has watches off. That is a fault while its partitions hold any."""
        kind, subject = FaultKind.WATCHES_OFF, "running watches"
        while True:
            await asyncio.sleep(_CHECK_WATCHES_EVERY_S)
            if count := sum(backlog.watches for backlog in self.status().backlogs.values()):
                cause = f"{self._why_watches_are_off}; watches that get no rounds: {count}; {_WATCHES_REMEDY}"
                # Only a restart ends it, so it is lasting from the start.
                self.faults.report(kind, subject, cause, took_s=LASTING_S)
            else:
                self.faults.clear(kind, subject)

    def _page_record_limit(self) -> int:
        """The size of the largest record that every topic with pages takes."""
        names, limits = self.settings.names, self._shared.record_limits
        return min(limits[topic] for topic in (names.accepted, names.pages) if topic in limits)

    def _wire(self, log: KafkaLog, caller: Caller, folder: StateFolder) -> None:
        settings, faults, cluster, count = self.settings, self.faults, log.cluster, log.layout.partitions
        has_watches = settings.names.pages in log.record_limits
        self._shared = Shared(
            settings, count, caller.providers.traits, caller.refusal, log.record_limits, has_watches
        )
        self._shared.in_force = self._in_force
        resources = LedgerResources(self._shared, log, faults=faults)
        body_budget = BodyBudget(settings.worker.body_memory_bytes)
        self._runner = runner = Runner(caller.perform, resources.clock, self._observer, body_budget)
        membership = Membership(cluster, settings.names.workers_group, self.client_id)
        self._agents = Agents(settings, cluster, membership, folder, runner.start, faults, SUBMIT_DRAIN_S)
        self._poll_events = PollEventSender(cluster, settings.names.polls, faults)
        group = GroupConnection(
            owns=membership.owns,
            on_assignment=lambda owned: caller.set_share(max(len(owned), 1) / count),
            submit=self._agents.submit,
            send_poll_events=self._poll_events.send,
        )
        self._partitions = Partitions(resources, runner, group, folder.open, self._observer)
        self._housekeeping = Housekeeping(log, self._partitions, faults)
        self._topics = TopicMonitor(log, self._partitions, faults)
        self._watch_keys = partial(watch_refused_keys, caller, self._shared, faults)

    async def _serve(self, stop: asyncio.Event) -> None:
        services = (self._agents.run(self._partitions), self._poll_events.run(), self._topics.run())
        checks = () if self._shared.has_watches else (self._report_stalled_watches(),)
        coroutines = (*services, *checks, *self._housekeeping.tasks(), self._watch_keys(), stop.wait())
        tasks: list[asyncio.Future[Any]] = [asyncio.ensure_future(each) for each in coroutines]
        tasks.append(asyncio.ensure_future(self._store_check.run()))
        if tokens := self._log.cluster.tokens:
            tasks.append(asyncio.ensure_future(refresh_tokens(tokens, self.faults)))
        self._phase = None
        prefix, digest = self.settings.names.prefix, self._in_force.digest
        logger.info("worker_started", client_id=self.client_id, prefix=prefix, digest=digest)
        tasks.append(self._partitions.fault)
        try:
            done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
            for task in done:
                task.result()
        except BaseException as cause:
            await self._shut_down(tasks, cause)
            raise
        await self._shut_down(tasks, None)
        logger.info("worker_stopped")

    async def _shut_down(self, tasks: list[asyncio.Future[Any]], cause: BaseException | None) -> None:
        """Stops the ledgers and then the tasks. `cause` is the error that stops the worker, if there is one.

        A ledger's error makes an orderly stop fail. Any other new error is logged.
        """
        self._phase, orderly, fault = "stopping", cause is None, self._partitions.fault
        if orderly:
            # If this fails, the next owner copies the positions.
            with contextlib.suppress(RetriableError, FetchlineError, TimeoutError):
                await asyncio.wait_for(self._housekeeping.copy_positions(), 1)
        # The ledgers make their last commits first. Once the worker leaves the group, it may be fenced.
        await self._partitions.close(orderly=orderly)
        if orderly and fault.done():
            cause = fault.exception()
        for task in tasks:
            task.cancel()
        for result in await asyncio.gather(*tasks, return_exceptions=True):
            if isinstance(result, Exception) and result is not cause:
                log_error_while_stopping(result)
        if orderly and cause:
            raise cause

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
