"""One partition's ledger: it takes the partition over, and then commits step after step."""

import asyncio
import contextlib
import math
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from random import Random
from typing import Protocol

import structlog

from fetchline.core.calls import Answered, Call, CallKind, Released
from fetchline.core.context import Shared
from fetchline.core.engine import Backlog, Engine, Starting
from fetchline.core.jobs.guard import JobFault
from fetchline.core.state.job_rows import JobKey
from fetchline.core.step import Batch, Finished
from fetchline.errors import FetchlineError
from fetchline.faults import Faults
from fetchline.kafka.errors import RetriableError
from fetchline.ledger.changelog import Changelog
from fetchline.ledger.health import LedgerHealth
from fetchline.ledger.inputs import LedgerInputs, Mailbox
from fetchline.ledger.log import Log
from fetchline.ledger.replay import Checkpoint, LocalStore, catch_up, read_growth, write_with_checkpoint
from fetchline.ledger.step_gate import StepGate

# With this many calls in flight, a worker lingers for more results before each step.
BUSY_CALLS = 32
ENOUGH_RESULTS = 200
LINGER_S, LINGERS = 0.005, 6
# A step's whole delay must stay well within the time by which a paced call is leased ahead of its start.
LONGEST_DELAY_S = LINGER_S * LINGERS
# The wall clock can jump while a timer runs on the monotonic one, so no sleep is trusted for longer.
_LONGEST_SLEEP_S = 5
_FIRST_RETRY_S = 0.05
_LONGEST_RETRY_S = 2

logger = structlog.get_logger()


class OutgrownWorker(FetchlineError):
    """The deployment has more partitions than it had when this worker started."""


class LedgerHost(Protocol):
    """What a ledger needs of the worker that runs it."""

    async def owns(self, partition: int) -> bool:
        """Whether the group's coordinator assigns the partition to this worker. Raises RetriableError."""

    def on_commit(self, ledger: "Ledger", batch: Batch, took_s: float | None) -> None:
        """Starts the batch's calls and sends its poll events. `took_s` is None if nothing was written."""

    def on_error(self, ledger: "Ledger", error: Exception) -> None:
        """Is called when a takeover or a step has failed, before the next attempt."""


@dataclass
class LedgerResources:
    """What all of a worker's ledgers share. The simulation replaces the log, the clock and the randomness."""

    shared: Shared
    log: Log
    clock: Callable[[], float] = time.time
    rng: Random = field(default_factory=Random)
    faults: Faults = field(default_factory=Faults)
    slice_s: float = 0.005
    """How long the core may work on a step before the event loop gets a turn."""
    step_gate: StepGate = field(default_factory=StepGate)
    steps_under_way: int = 0
    """How many engines have begun a step and not ended it."""
    finish_steps: bool = False
    """While it is set, no step gives the event loop a turn, so `steps_under_way` soon falls to 0."""


class Ledger:
    """The only writer of one partition. It feeds the core, and commits what the core returns.

    After any error it drops the core's memory and takes the partition over again, so that nothing depends on
    whether a failed commit landed.
    """

    def __init__(
        self, resources: LedgerResources, host: LedgerHost, partition: int, disk: LocalStore
    ) -> None:
        self.partition = partition
        self.disk = disk
        self.starting: Starting = "all"
        """Which kinds of call the core may start. The worker narrows it while it drains."""
        self.serving = False
        """Whether the takeover is done, and no commit has failed since."""
        self.leasing: list[Call] = []
        """The calls of the transaction under way, which are not in `calls` yet."""
        self.calls: dict[int, CallKind] = {}
        """By lease token, the calls that were handed to the worker and whose results are not committed."""
        self.backlog = Backlog({}, None)
        self.rows = 0
        self.positions: dict[str, dict[int, int]] = {}
        """The committed input positions, by the topic's name without its prefix and then by partition."""
        self._resources, self._host, self._clock = resources, host, resources.clock
        self._names = resources.shared.settings.names
        self._health = LedgerHealth(self._names.state, partition, resources.faults, resources.clock)
        self._faulty: set[JobKey] = set()
        """The jobs on which the core raised. The next engine rejects them."""
        self._doubtful_cancels: list[Call] = []
        """Provider cancels from a failed commit. Each is sent only if its job turns out to have ended."""
        self._stopping = False
        self._disowned = False
        self._must_commit = False
        self._woken = asyncio.Event()
        self.mailbox = Mailbox(self._woken.set)

    @property
    def is_submitting(self) -> bool:
        """Whether a paid submit may be under way, or have a result that could still be committed."""
        if self._disowned:  # it cannot commit until the rebalance ends, which waiting would only delay
            return False
        return CallKind.SUBMIT in (*self.calls.values(), *(call.kind for call in self.leasing))

    def check_not_fenced(self) -> None:
        """Makes the next step commit. A ledger with nothing to write would never learn that it is fenced."""
        self._must_commit = True
        self.wake()

    def wake(self) -> None:
        """Makes the ledger take a step soon."""
        self._woken.set()

    def stop(self) -> None:
        """Ends `run` between two steps, so that no transaction is left open to hold up readers."""
        self._stopping = True
        self.wake()

    async def run(self) -> None:
        """Serves the partition until `stop`, with a backoff between attempts that fail quickly."""
        try:
            retry_s = _FIRST_RETRY_S
            while not self._stopping:
                began_at = self._clock()
                await self._attempt()
                if not self._stopping:
                    lasted = self._clock() - began_at > _LONGEST_RETRY_S
                    retry_s = _FIRST_RETRY_S if lasted else min(retry_s * 2, _LONGEST_RETRY_S)
                    await asyncio.sleep(retry_s * self._resources.rng.uniform(0.5, 1))
        finally:
            self._health.clear_stall()

    async def _attempt(self) -> None:
        """Serves the partition until it is told to stop, or meets an error that is worth another attempt."""
        self._health.begin_attempt()
        try:
            self._disowned = not await self._host.owns(self.partition)
            if self._disowned:
                self._health.report_stall("the workers' group does not list this worker as its owner")
            else:
                await self._take_over_and_serve()
        except JobFault as fault:
            if fault.key in self._faulty:  # the core cannot even reject it
                raise
            logger.exception("job_fault", partition=self.partition, job=fault.job)
            self._faulty.add(fault.key)
            self._host.on_error(self, fault)
        except RetriableError as error:
            self._health.report_interruption(error)
            self._host.on_error(self, error)

    async def _take_over_and_serve(self) -> None:
        resources, log, partition = self._resources, self._resources.log, self.partition
        async with contextlib.AsyncExitStack() as cleanup:
            # Fence first: only then is the changelog's end final.
            writer = await log.fence(partition)
            cleanup.push_async_callback(writer.close)
            reader = cleanup.enter_context(contextlib.closing(log.reader(self._names.state, partition)))
            changelog = Changelog(self._names.state, partition, writer, reader)
            checkpoint = await catch_up(
                self.disk, reader, log.identity, changelog.write_barrier, self._health.report_lost_commit
            )
            reader.close()  # it connects again if a commit needs it
            self._require_same_partition_count()
            engine = Engine(resources.shared, partition, self.disk, resources.rng, self._faulty)
            engine.keep_leases(self.calls)
            inputs = LedgerInputs(log, self._names, partition, engine.progress, self.wake, resources.faults)
            cleanup.callback(inputs.close)
            cleanup.callback(self._stop_serving)
            logger.info("partition_taken", partition=partition, rows=checkpoint.rows)
            taken_at = self._clock()
            while not self._stopping:
                self._woken.clear()
                self._health.begin_attempt()
                try:
                    committed = await self._step(engine, inputs, changelog, checkpoint)
                except (JobFault, AssertionError):
                    # A fenced ledger can read records that follow from its successor's work, and that its own
                    # state cannot explain. This write then raises RetriableError, and no job is blamed.
                    await changelog.write_barrier()
                    raise
                self.serving = True
                await writer.confirm()
                for marker in writer.take_repairs():
                    self._health.report_skipped_marker(marker)
                    self.wake()
                # So soon after a takeover, a step with nothing to commit does not show that commits work.
                if committed or self._clock() > taken_at + _LONGEST_RETRY_S:
                    self._health.clear_stall()
                await self._wait_for_work(engine, inputs)
                ready_at = self._clock()
                await self._linger(inputs)
                await resources.step_gate.wait(self._clock, ready_at, LONGEST_DELAY_S)

    def _require_same_partition_count(self) -> None:
        """Raises OutgrownWorker if the partition has been split since this worker started.

        A worker that was starting, or was frozen, when a growth began has not seen it in the layout.
        """
        growth, count = read_growth(self.disk), self._resources.shared.partitions
        if growth and growth.partitions != count:
            raise OutgrownWorker(
                f"this worker has {count} partitions, but `fetchline topics --grow {growth.partitions}` has"
                f" run since it started; start it again with `kafka.partitions = {growth.partitions}`"
            )

    async def _step(
        self, engine: Engine, inputs: LedgerInputs, changelog: Changelog, checkpoint: Checkpoint
    ) -> bool:
        """Takes one step, in the order on which the guarantee rests. Returns whether it wrote to Kafka."""
        finished, due = self.mailbox.take()
        batch, took_s = Batch(), None
        try:
            # 1. Apply the inputs to the core, in memory.
            received = [*inputs.take(), *self._health.alerts]
            has_read_commands, began_at = inputs.has_read_commands, self._clock()
            await self._run_in_slices(engine.begin_step(began_at, received, finished, due))
            must_commit, self._must_commit = self._must_commit, False
            batch = engine.end_step(
                self.starting if has_read_commands else "nothing", must_commit=must_commit
            )
            if self._doubtful_cancels:
                batch.calls += [call for call in self._doubtful_cancels if not engine.has_job(call.job)]
                self._doubtful_cancels = []
            if rows := batch.changes.rows:
                # 2. Commit the routed jobs, outcomes, events, rows and input positions as one.
                self.leasing = batch.calls
                checkpoint.position = await changelog.commit(batch.records, rows, checkpoint.position)
                took_s = self._clock() - began_at
                # 3. Write the same rows to the local store, with their place in the changelog.
                checkpoint.rows, checkpoint.commit_offset = engine.progress.rows, checkpoint.position - 1
                write_with_checkpoint(self.disk, rows | batch.changes.entries, checkpoint)
        except (RetriableError, JobFault):
            self.mailbox.put_back(finished, due)
            self._release_unstarted(batch.calls)
            raise
        finally:
            self.leasing = []
        # 4. Start the calls, and send the poll events.
        self._record_commit(engine, batch, finished)
        self._host.on_commit(self, batch, took_s)
        return took_s is not None

    async def _run_in_slices(self, work: Iterator[None]) -> None:
        """Lets the event loop run between slices of the core's work."""
        resources, began_at = self._resources, self._clock()
        resources.steps_under_way += 1
        try:
            for _ in work:
                if not (0 <= self._clock() - began_at < resources.slice_s or resources.finish_steps):
                    await asyncio.sleep(0)
                    began_at = self._clock()
        finally:
            resources.steps_under_way -= 1

    def _release_unstarted(self, calls: list[Call]) -> None:
        """Gives back the leases of a failed commit. If it did not land, the core ignores their tokens."""
        for call in calls:
            if call.kind is CallKind.CANCEL:
                self._doubtful_cancels.append(call)
            else:
                self.calls[call.token] = call.kind
                self.mailbox.results.append(Finished(call.job, call.token, Released(started=False)))

    def _record_commit(self, engine: Engine, batch: Batch, finished: list[Finished]) -> None:
        """Updates what the ledger keeps in memory, once a step is committed."""
        engine.committed()
        self._health.alerts.clear()
        self._faulty -= batch.ended_faulty
        for origin, error in batch.request_faults:
            logger.error("request_fault", partition=origin.partition, offset=origin.offset, exc_info=error)
        ended = (each.token for each in finished if not isinstance(each.result, Answered))
        for token in (*ended, *batch.aborts):
            self.calls.pop(token, None)
        self.calls |= {call.token: call.kind for call in batch.calls if call.kind is not CallKind.CANCEL}
        self.backlog, self.rows = engine.backlog, engine.progress.rows
        self.positions = {role: dict(offsets) for role, offsets in engine.progress.positions.items()}

    async def _wait_for_work(self, engine: Engine, inputs: LedgerInputs) -> None:
        """Sleeps until the core's next timer, or until something arrives."""
        wait_s = engine.wake_at - self._clock()
        if wait_s <= 0 or self._woken.is_set() or self.mailbox or inputs.has_more:
            await asyncio.sleep(0)
            return
        # Rounded up, because a timer that fires slightly early would make an empty step.
        wait_s = math.ceil(min(wait_s, _LONGEST_SLEEP_S) * 1000 + 0.5) / 1000
        timer = asyncio.get_running_loop().call_later(wait_s, self._woken.set)
        try:
            await self._woken.wait()
        finally:
            timer.cancel()

    async def _linger(self, inputs: LedgerInputs) -> None:
        """Lets results gather on a busy worker, because a transaction costs as much as several pages."""
        if self._resources.shared.slots.in_use < BUSY_CALLS or inputs.has_more:
            return
        for _ in range(LINGERS):
            if len(self.mailbox.results) >= min(len(self.calls), ENOUGH_RESULTS):
                return
            await asyncio.sleep(LINGER_S)

    def _stop_serving(self) -> None:
        self.serving = False
        self._resources.shared.slots.report(self.partition, len(self.calls), waiting_for_slot=False)
