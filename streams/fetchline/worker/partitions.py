"""Starts and stops a worker's ledgers as the group assigns partitions to it and takes them away."""

import asyncio
from collections.abc import Awaitable, Callable, Collection, Mapping
from typing import NamedTuple

import structlog
from msgspec import structs

from fetchline.core.calls import Call, CallKind, ProviderTraits
from fetchline.core.engine import Starting
from fetchline.core.step import Batch
from fetchline.errors import FetchlineError
from fetchline.faults import LASTING_S, FaultKind
from fetchline.ledger.ledger import Ledger, LedgerResources
from fetchline.ledger.replay import LocalStore
from fetchline.messages.due import Due
from fetchline.monitoring.observer import Observer
from fetchline.settings import Settings
from fetchline.worker.runner import Runner

# A submit that is cut off may be paid for and lost, so it gets most of the 30 s that orchestrators allow.
SUBMIT_DRAIN_S = 22
# Any other call can be made again.
CALL_DRAIN_S = 2
LAST_COMMIT_S = 3
_CHECK_EVERY_S = 0.02

logger = structlog.get_logger()


class GroupConnection(NamedTuple):
    """What the partitions need of the consumer group and of the Faust agents."""

    owns: Callable[[int], Awaitable[bool]]
    """Says whether the group's coordinator assigns a partition to this worker."""
    on_assignment: Callable[[Collection[int]], None]
    submit: Callable[[list[Call]], None]
    """Hands leased calls to the submit agent, which starts them."""
    send_poll_events: Callable[[int, list[Due]], None]
    """Sends a partition's poll events. They may be lost."""


class Partitions:
    """Runs a ledger for each assigned partition, and is their `LedgerHost`."""

    def __init__(
        self,
        resources: LedgerResources,
        runner: Runner,
        group: GroupConnection,
        open_disk: Callable[[int], LocalStore],
        observer: Observer,
    ) -> None:
        self.assigned: frozenset[int] | None = None
        """None until the group has given its first assignment."""
        self.fault: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        """Fails with the first error that a ledger cannot recover from."""
        self._resources, self._runner, self._group = resources, runner, group
        self._open_disk, self._observer = open_disk, observer
        self.ledgers: dict[int, Ledger] = {}
        self._tasks: dict[int, asyncio.Task[None]] = {}
        self._leaving: dict[int, asyncio.Task[None]] = {}
        self._closing = False
        self._starting: Starting = "all"
        runner.body_budget.on_hold_back = self._hold_back

    @property
    def restoring(self) -> list[int]:
        """The assigned partitions that are not being served just now."""
        return sorted(p for p in self.assigned or () if p not in self.ledgers or not self.ledgers[p].serving)

    def assign(self, partitions: Collection[int]) -> None:
        """Starts and releases ledgers to match a new assignment, without waiting for either.

        A rebalance revokes every partition, so ledgers keep running until the assignment shows what moved.
        """
        self._runner.release_moved(partitions)
        if self._closing:
            return
        self.assigned = frozenset(partitions)
        self._resources.shared.set_owned_partitions(self.assigned)
        self._group.on_assignment(self.assigned)
        for partition in sorted(self.ledgers.keys() - self.assigned):
            self._release(partition, drain_s=0)
        for ledger in self.ledgers.values():
            # If this worker missed a rebalance, another may have owned the partition meanwhile.
            ledger.check_not_fenced()
        for partition in sorted(self.assigned - self.ledgers.keys() - self._leaving.keys()):
            self._start_ledger(partition)
        self._allow_calls("all")

    async def reload(self, settings: Settings, traits: Mapping[str, ProviderTraits]) -> None:
        """Puts other settings in force between the ledgers' steps. It does not wait for any commit."""
        resources = self._resources
        while resources.steps_under_way:
            resources.finish_steps = True
            await asyncio.sleep(0)
        resources.finish_steps = False
        resources.shared.reload(settings, traits, resources.clock())
        self._wake_all()

    def note_failed_reload(self) -> None:
        """Makes the ledgers publish that this worker has refused its settings file."""
        shared = self._resources.shared
        shared.in_force = structs.replace(shared.in_force, reload_failed=True)
        self._wake_all()

    async def drain_submits(self) -> None:
        """Waits until every submit's result is committed. No new submit starts until the next `assign`."""
        self._allow_calls("nothing" if self._closing else "no_submits")

        def drained() -> bool:
            for ledger in self.ledgers.values():
                self._runner.release(ledger, lambda call: call.kind is CallKind.SUBMIT, started=False)
            return not any(
                ledger.is_submitting and not self._tasks[p].done() for p, ledger in self.ledgers.items()
            )

        await _until(drained, SUBMIT_DRAIN_S)

    async def close(self, *, orderly: bool) -> None:
        """Releases every partition. An orderly close lets calls finish, and commits the leases given back.

        After a fatal error too, the ledgers that still run commit their submits, because those are paid for.
        """
        self._closing = True
        await self.drain_submits()
        for partition in list(self.ledgers):
            self._release(partition, drain_s=CALL_DRAIN_S if orderly else None)
        await asyncio.gather(*self._leaving.values(), return_exceptions=True)  # errors go to `fault`
        await self._runner.finish_cancels(CALL_DRAIN_S if orderly else 0)

    def mark_due(self, partition: int, due: Due) -> None:
        """Passes a poll event to its partition's ledger."""
        if ledger := self.ledgers.get(partition):
            ledger.mailbox.add_poll_event(due.job, due.token)
            self._resources.faults.clear(FaultKind.POLL_EVENTS_MISSING, self._polls_partition(partition))

    # The LedgerHost interface.

    async def owns(self, partition: int) -> bool:
        return partition in self.ledgers and await self._group.owns(partition)

    def on_commit(self, ledger: Ledger, batch: Batch, took_s: float | None) -> None:
        self._runner.accept(ledger, batch)
        if batch.calls:
            self._group.submit(batch.calls)
        if batch.due:
            self._group.send_poll_events(ledger.partition, batch.due)
        if batch.unanswered_poll_events:  # the first such job has waited about ten seconds
            subject = self._polls_partition(ledger.partition)
            cause = "events that were sent have not come back"
            self._resources.faults.report(FaultKind.POLL_EVENTS_MISSING, subject, cause, took_s=LASTING_S)
        if took_s is not None:
            self._observer.on_commit(ledger.partition, batch, took_s)
        self._wake_waiting_for_slots(except_for=ledger.partition)

    def on_error(self, ledger: Ledger, error: Exception) -> None:
        self._observer.on_ledger_error(ledger.partition, error)
        self._wake_waiting_for_slots(except_for=ledger.partition)

    def _polls_partition(self, partition: int) -> str:
        return f"{self._resources.shared.settings.names.polls} partition {partition}"

    def _hold_back(self, tenant: str, held_back: bool) -> None:
        """Stops or resumes the new calls of a tenant whose bodies wait for memory."""
        tenants = self._resources.shared.slots.held_back
        if held_back:
            tenants.add(tenant)
        else:
            tenants.discard(tenant)
            self._wake_waiting_for_slots()

    def _wake_waiting_for_slots(self, except_for: int | None = None) -> None:
        """Wakes the ledgers that were short of call slots, and can now have some."""
        for partition in self._resources.shared.slots.waiting_with_room():
            if partition != except_for and partition in self.ledgers:
                self.ledgers[partition].wake()

    def _wake_all(self) -> None:
        for ledger in self.ledgers.values():
            ledger.wake()

    def _allow_calls(self, starting: Starting) -> None:
        self._starting = starting
        for ledger in self.ledgers.values():
            ledger.starting = starting
            ledger.wake()

    def _start_ledger(self, partition: int) -> None:
        try:
            ledger = Ledger(self._resources, self, partition, self._open_disk(partition))
        except Exception as error:
            self._fail(error)
            return
        ledger.starting = self._starting
        task = asyncio.create_task(ledger.run())
        task.add_done_callback(self._fail_on_error)
        self.ledgers[partition], self._tasks[partition] = ledger, task

    def _release(self, partition: int, drain_s: float | None) -> None:
        ledger, task = self.ledgers.pop(partition), self._tasks.pop(partition)
        ledger.starting = "nothing"
        self._leaving[partition] = asyncio.create_task(self._hand_over(ledger, task, drain_s))
        self._leaving[partition].add_done_callback(self._fail_on_error)

    async def _hand_over(self, ledger: Ledger, task: asyncio.Task[None], drain_s: float | None) -> None:
        """Gives a ledger's calls `drain_s` to finish, commits their results, and stops the ledger.

        With None it commits nothing more. If the next owner fences us first, it repeats those calls.
        """
        partition, runner = ledger.partition, self._runner

        def has_no_calls() -> bool:
            return not (ledger.serving and ledger.calls)

        if drain_s is not None:
            await _until(lambda: not ledger.leasing, LAST_COMMIT_S)
            runner.release(ledger, started=False)
            await _until(has_no_calls, drain_s)
            runner.release(ledger, started=True)
            await _until(has_no_calls, LAST_COMMIT_S)
            ledger.stop()
            await _until(lambda: not ledger.serving, LAST_COMMIT_S)
        task.cancel()
        await asyncio.wait([task])  # its done callback passes any error on to `fault`
        runner.release(ledger, started=True)
        runner.forget(ledger)
        ledger.disk.close()
        self._resources.shared.slots.forget(partition)
        self._resources.faults.clear(FaultKind.POLL_EVENTS_MISSING, self._polls_partition(partition))
        self._wake_waiting_for_slots(except_for=partition)
        del self._leaving[partition]
        logger.info("partition_released", partition=partition)
        if not self._closing and partition in (self.assigned or ()):
            self._start_ledger(partition)

    def _fail_on_error(self, task: asyncio.Task[None]) -> None:
        if not task.cancelled() and (error := task.exception()):
            self._fail(error)

    def _fail(self, error: BaseException) -> None:
        if self.fault.done():
            log_error_while_stopping(error)
        else:
            self.fault.set_exception(error)


def log_error_while_stopping(error: BaseException) -> None:
    """Logs an error that the worker will not exit with. Only an unexpected one gets a traceback."""
    traceback = None if isinstance(error, FetchlineError) else error
    logger.error("error_while_stopping", cause=str(error), exc_info=traceback)


async def _until(condition: Callable[[], bool], within_s: float) -> None:
    loop = asyncio.get_running_loop()
    give_up_at = loop.time() + within_s
    while not condition() and loop.time() < give_up_at:
        await asyncio.sleep(_CHECK_EVERY_S)
