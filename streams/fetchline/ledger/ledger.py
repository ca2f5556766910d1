"""One partition's ledger: it takes the partition over, and then commits step after step."""

import asyncio
import contextlib
import math
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from random import Random
from typing import Protocol

import structlog

from fetchline.core.calls import Accepted, Call, CallKind, Released, SitePages
from fetchline.core.context import Shared
from fetchline.core.engine import Backlog, Engine, JobFault, Starting
from fetchline.core.state.rows import JobKey
from fetchline.core.step import Batch, Finished
from fetchline.faults import FaultKind, Faults
from fetchline.kafka.errors import RetriableError
from fetchline.ledger import alerts
from fetchline.ledger.changelog import Changelog
from fetchline.ledger.inputs import LedgerInputs
from fetchline.ledger.log import Log
from fetchline.ledger.replay import Checkpoint, LocalStore, catch_up, write_with_checkpoint
from fetchline.messages.events import Event

MAX_RESULT_BYTES_PER_STEP = 4 * 2**20
MAX_DUE_PER_STEP = 1000
BUSY_CALLS = 32
ENOUGH_RESULTS = 200
# Together well within the lookahead of a paced call.
LINGER_S, LINGERS = 0.005, 6
# The wall clock can jump while a timer runs on the monotonic one.
_LONGEST_SLEEP_S = 5
_FIRST_RETRY_S = 0.05
_LONGEST_RETRY_S = 2
_COMPLAIN_EVERY_S = 60

logger = structlog.get_logger()


class LedgerHost(Protocol):
    """The worker, as a ledger sees it."""

    async def owns(self, partition: int) -> bool:
        """Whether the group says so now. Raises RetriableError."""

    def committed(self, ledger: "Ledger", batch: Batch, took_s: float | None) -> None:
        """Starts the batch's effects. `took_s` is None for a step that needed no transaction."""

    def failed(self, ledger: "Ledger", error: Exception) -> None: ...


@dataclass
class LedgerResources:
    """What all of a worker's ledgers share, and all that the simulation has to replace."""

    shared: Shared
    log: Log
    clock: Callable[[], float] = time.time
    rng: Random = field(default_factory=Random)
    faults: Faults = field(default_factory=Faults)


class Ledger:
    def __init__(
        self, resources: LedgerResources, host: LedgerHost, partition: int, disk: LocalStore
    ) -> None:
        self.partition = partition
        self.disk = disk
        self.starting: Starting = "all"
        self.serving = False
        """The takeover is done, and no commit has failed since."""
        self.leasing: list[Call] = []
        """The calls of the transaction under way, which `calls` does not have yet."""
        self.backlog = Backlog({}, None)
        self.rows = 0
        self.positions: dict[str, dict[int, int]] = {}
        """Committed, by the topic's role and then partition."""
        self.calls: dict[int, CallKind] = {}
        """The calls that were started and whose results are not committed, by token."""
        self._resources, self._host = resources, host
        self._finished: deque[Finished] = deque()
        self._due: dict[str, int] = {}
        self._faulty: set[JobKey] = set()
        self._doubtful_cancels: list[Call] = []
        self._alerts: list[Event] = []
        """Alerts about Kafka that the next commit publishes."""
        self._complained_at = -math.inf
        self._trying_since = 0.0
        self._stopping = False
        self._disowned = False
        self._woken = asyncio.Event()

    @property
    def is_submitting(self) -> bool:
        """Whether a paid submit may be under way, or have a result that could still be committed."""
        if self._disowned:  # as it stays for the rest of a rebalance, which waiting would only prolong
            return False
        return CallKind.SUBMIT in (*self.calls.values(), *(call.kind for call in self.leasing))

    def finish(self, finished: Finished) -> None:
        self._finished.append(finished)
        self._woken.set()

    def mark_due(self, job: str, token: int) -> None:
        """A poll event that finds no room is lost, and so sent again."""
        if len(self._due) < 20 * MAX_DUE_PER_STEP:
            self._due[job] = token
            self._woken.set()

    def wake(self) -> None:
        self._woken.set()

    def stop(self) -> None:
        """Ends `run` between two steps, so that no transaction is left open to hold up readers."""
        self._stopping = True
        self._woken.set()

    async def run(self) -> None:
        """After any error it drops its memory and takes the partition over again."""
        try:
            retry_s = _FIRST_RETRY_S
            while not self._stopping:
                began_at = self._resources.clock()
                await self._attempt()
                if not self._stopping:
                    lasted = self._resources.clock() - began_at > _LONGEST_RETRY_S
                    retry_s = _FIRST_RETRY_S if lasted else min(retry_s * 2, _LONGEST_RETRY_S)
                    await asyncio.sleep(retry_s * self._resources.rng.uniform(0.5, 1))
        finally:
            self._note_healthy()

    async def _attempt(self) -> None:
        """Serves the partition until it is told to stop, or meets an error that is worth another attempt."""
        self._trying_since = self._resources.clock()
        try:
            self._disowned = not await self._host.owns(self.partition)
            if self._disowned:
                self._note_stalled("the workers' group does not list this worker as its owner")
            else:
                await self._take_over_and_serve()
        except JobFault as fault:
            if fault.key in self._faulty:
                raise
            logger.exception("job_fault", partition=self.partition, job=fault.job)
            self._faulty.add(fault.key)
            self._host.failed(self, fault)
        except RetriableError as error:
            if abs(self._resources.clock() - self._complained_at) > _COMPLAIN_EVERY_S:
                self._complained_at = self._resources.clock()
                logger.warning("ledger_interrupted", partition=self.partition, cause=str(error))
            self._note_stalled(error)
            self._host.failed(self, error)

    async def _take_over_and_serve(self) -> None:
        resources, names = self._resources, self._resources.shared.settings.names
        async with contextlib.AsyncExitStack() as held:
            # Fence first: only then is the changelog's end final.
            writer = await resources.log.fence(self.partition)
            held.push_async_callback(writer.close)
            reader = held.enter_context(contextlib.closing(resources.log.reader(names.state, self.partition)))
            changelog = Changelog(names.state, self.partition, writer, reader)
            checkpoint = await catch_up(
                self.disk, reader, resources.log.identity, changelog.write_barrier, self._alert_lost_commit
            )
            reader.close()  # it connects again if a commit needs it
            engine = Engine(resources.shared, self.partition, self.disk, resources.rng, self._faulty)
            engine.keep_leases(self.calls)
            intake = LedgerInputs(
                resources.log, names, self.partition, engine.progress, self.wake, resources.faults
            )
            held.callback(intake.close)
            held.callback(self._stop_serving)
            logger.info("partition_taken", partition=self.partition, rows=checkpoint.rows)
            taken_at = resources.clock()
            while not self._stopping:
                self._woken.clear()
                self._trying_since = resources.clock()
                committed = await self._step(engine, intake, changelog, checkpoint)
                self.serving, self._complained_at = True, -math.inf
                await writer.confirm()
                if repairs := writer.take_repairs():
                    self._alerts += [alerts.marker_skipped(marker, resources.clock()) for marker in repairs]
                    self.wake()
                # A step with nothing to commit shows little so soon after a takeover.
                if committed or resources.clock() > taken_at + _LONGEST_RETRY_S:
                    self._note_healthy()
                await self._rest(engine, intake)
                await self._linger(intake)

    async def _step(
        self, engine: Engine, intake: LedgerInputs, changelog: Changelog, checkpoint: Checkpoint
    ) -> bool:
        """The commit order, on which the guarantee rests. Returns whether there was anything to commit."""
        clock = self._resources.clock
        finished, due = self._take_finished(), self._take_due()
        batch, took_s = Batch(), None
        try:
            # 1. Apply the inputs to the core, in memory.
            inputs = [*intake.take(), *self._alerts]
            starting = self.starting if intake.knows_commands else "nothing"
            began_at = clock()
            batch = engine.step(began_at, inputs, finished, due, starting)
            if self._doubtful_cancels:
                batch.calls += [call for call in self._doubtful_cancels if not engine.has_job(call.job)]
                self._doubtful_cancels = []
            if batch.changes.rows:
                # 2. Commit the routed jobs, outcomes, events, rows and input positions as one.
                checkpoint.position = await self._commit(changelog, batch, checkpoint.position)
                took_s = clock() - began_at
                # 3. Write the same rows to the local store, with their place in the changelog.
                checkpoint.rows, checkpoint.commit_offset = engine.progress.rows, checkpoint.position - 1
                write_with_checkpoint(self.disk, batch.changes.rows | batch.changes.entries, checkpoint)
        except (RetriableError, JobFault):
            self._put_back(batch, finished, due)
            raise
        # 4. Start the effects.
        self._alerts = []
        self._note_committed(engine, batch, finished)
        self._host.committed(self, batch, took_s)
        return took_s is not None

    async def _commit(self, changelog: Changelog, batch: Batch, position: int) -> int:
        self.leasing = batch.calls
        try:
            return await changelog.commit(batch.records, batch.changes.rows, position)
        finally:
            self.leasing = []

    def _alert_lost_commit(self, finding: str) -> None:
        """Logs it at once, because the evidence is about to be wiped and the next commit may fail."""
        topic = self._resources.shared.settings.names.state
        self._alerts.append(
            alert := alerts.changelog_diverged(topic, self.partition, finding, self._resources.clock())
        )
        logger.error("changelog_diverged", partition=self.partition, detail=alert.detail)

    def _note_stalled(self, cause: object) -> None:
        took_s = self._resources.clock() - self._trying_since
        self._resources.faults.report(
            FaultKind.PARTITION_STALLED, f"partition {self.partition}", cause, took_s=took_s
        )

    def _note_healthy(self) -> None:
        self._resources.faults.clear(FaultKind.PARTITION_STALLED, f"partition {self.partition}")

    def _put_back(self, batch: Batch, finished: list[Finished], due: list[tuple[str, int]]) -> None:
        """The transaction may have landed or not. Either way, a token that is stale does no harm."""
        self._finished.extendleft(reversed(finished))
        self._due = dict(due) | self._due
        for call in batch.calls:
            if call.kind is CallKind.CANCEL:
                self._doubtful_cancels.append(call)
            else:
                self.calls[call.token] = call.kind
                self._finished.append(Finished(call.job, call.token, Released(started=False)))

    def _note_committed(self, engine: Engine, batch: Batch, finished: list[Finished]) -> None:
        engine.committed()
        self._faulty -= batch.ended_faulty
        for origin, error in batch.request_faults:
            logger.error("request_fault", partition=origin.partition, offset=origin.offset, exc_info=error)
        for token in (*(result.token for result in finished), *batch.aborts):
            self.calls.pop(token, None)
        self.calls |= {call.token: call.kind for call in batch.calls if call.kind is not CallKind.CANCEL}
        self.backlog, self.rows = engine.backlog, engine.progress.rows
        self.positions = {role: dict(offsets) for role, offsets in engine.progress.positions.items()}

    def _take_finished(self) -> list[Finished]:
        taken: list[Finished] = []
        size = 0
        while self._finished and size < MAX_RESULT_BYTES_PER_STEP:
            taken.append(finished := self._finished.popleft())
            results = finished.result
            pages = [page.result for page in results.pages] if isinstance(results, SitePages) else [results]
            size += sum(page.size for page in pages if isinstance(page, Accepted))
        return taken

    def _take_due(self) -> list[tuple[str, int]]:
        due = list(self._due.items())
        self._due = dict(due[MAX_DUE_PER_STEP:])
        return due[:MAX_DUE_PER_STEP]

    async def _rest(self, engine: Engine, intake: LedgerInputs) -> None:
        wait_s = engine.wake_at - self._resources.clock()
        if wait_s <= 0 or self._woken.is_set() or self._finished or self._due or intake.has_more:
            await asyncio.sleep(0)
            return
        # Rounded up, because a timer that fires a hair early would make an empty step.
        wait_s = math.ceil(min(wait_s, _LONGEST_SLEEP_S) * 1000 + 0.5) / 1000
        timer = asyncio.get_running_loop().call_later(wait_s, self._woken.set)
        try:
            await self._woken.wait()
        finally:
            timer.cancel()

    async def _linger(self, intake: LedgerInputs) -> None:
        """A transaction costs as much as several pages, so a busy worker lets results gather for one."""
        if self._resources.shared.slots.in_use < BUSY_CALLS or intake.has_more:
            return
        for _ in range(LINGERS):
            if len(self._finished) >= min(len(self.calls), ENOUGH_RESULTS):
                return
            await asyncio.sleep(LINGER_S)

    def _stop_serving(self) -> None:
        self.serving = False
        self._resources.shared.slots.report(self.partition, len(self.calls), waiting_for_slot=False)
