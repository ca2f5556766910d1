"""The ledgers that a worker runs: starts them, follows the group's assignment, and hands them over."""

import asyncio
from collections.abc import Awaitable, Callable, Collection
from typing import NamedTuple, Protocol

import structlog

from fetchline.core.calls import CallKind
from fetchline.core.engine import Starting
from fetchline.core.step import Batch
from fetchline.faults import LASTING_S, FaultKind
from fetchline.ledger.ledger import Ledger, LedgerResources
from fetchline.ledger.replay import LocalStore
from fetchline.messages.due import Due
from fetchline.monitoring.observer import Observer
from fetchline.worker.runner import Runner

# A submit that is cut off may be paid for and lost, so it gets most of the 30 s that orchestrators allow.
SUBMIT_DRAIN_S = 22
# Any other call can be made again.
CALL_DRAIN_S = 2
LAST_COMMIT_S = 3
_LOOK_EVERY_S = 0.02

logger = structlog.get_logger()


class GroupConnection(Protocol):
    """The worker's place in its consumer group."""

    def owns(self, partition: int) -> Awaitable[bool]: ...

    def took(self, partitions: Collection[int]) -> None:
        """Hears of a new assignment."""

    def submit(self) -> None:
        """Has the submit agent start the runner's queued calls."""

    def signal(self, partition: int, due: list[Due]) -> None:
        """Sends poll events. They may be lost."""


class _Held(NamedTuple):
    ledger: Ledger
    task: "asyncio.Task[None]"


class Partitions:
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
        """Fails with whatever a ledger could not get over."""
        self._resources, self._runner, self._group = resources, runner, group
        self._open_disk, self._observer = open_disk, observer
        self._held: dict[int, _Held] = {}
        self._leaving: dict[int, asyncio.Task[None]] = {}
        self._closing = False
        self._starting: Starting = "all"

    @property
    def ledgers(self) -> dict[int, Ledger]:
        return {partition: held.ledger for partition, held in self._held.items()}

    @property
    def restoring(self) -> list[int]:
        """The assigned partitions that are not being served just now."""
        return sorted(
            p for p in self.assigned or () if p not in self._held or not self._held[p].ledger.serving
        )

    def assign(self, partitions: Collection[int]) -> None:
        """Returns at once. Rebalances revoke everything, so only the new assignment shows what moved."""
        if self._closing:
            return
        self.assigned = frozenset(partitions)
        self._resources.shared.set_owned_partitions(self.assigned)
        self._group.took(self.assigned)
        for partition in sorted(self._held.keys() - self.assigned):
            self._let_go(partition, drain_s=0)
        for partition in sorted(self.assigned - self._held.keys() - self._leaving.keys()):
            self._take(partition)
        self._allow("all")

    async def drain_submits(self) -> None:
        """Before a rebalance: every submit's job id is committed, and no other starts until `assign`."""
        self._allow("nothing" if self._closing else "no_submits")

        def drained() -> bool:
            for ledger in self.ledgers.values():
                self._runner.release(ledger, lambda call: call.kind is CallKind.SUBMIT, started=False)
            return not any(ledger.is_submitting and not task.done() for ledger, task in self._held.values())

        await _until(drained, SUBMIT_DRAIN_S)

    async def close(self, *, orderly: bool) -> None:
        """In order, it drains the calls, gives back the leases of the rest, and commits that.

        After a fatal error too, the ledgers that still run commit their submits, because those are paid for.
        """
        self._closing = True
        await self.drain_submits()
        for partition in list(self._held):
            self._let_go(partition, drain_s=CALL_DRAIN_S if orderly else None)
        await asyncio.gather(*self._leaving.values())
        await self._runner.finish_cancels(CALL_DRAIN_S if orderly else 0)

    def mark_due(self, partition: int, due: Due) -> None:
        if held := self._held.get(partition):
            held.ledger.mark_due(due.job, due.token)
            self._resources.faults.clear(FaultKind.POLL_EVENTS_MISSING, self._polls_of(partition))

    # What the ledgers ask of their host.

    async def owns(self, partition: int) -> bool:
        return partition in self._held and await self._group.owns(partition)

    def committed(self, ledger: Ledger, batch: Batch, took_s: float | None) -> None:
        self._runner.accept(ledger, batch)
        if batch.calls:
            self._group.submit()
        if batch.due:
            self._group.signal(ledger.partition, batch.due)
        if batch.unanswered_poll_events:  # the first such job has waited about ten seconds
            subject, cause = self._polls_of(ledger.partition), "events that were sent have not come back"
            self._resources.faults.report(FaultKind.POLL_EVENTS_MISSING, subject, cause, took_s=LASTING_S)
        if took_s is not None:
            self._observer.on_commit(ledger.partition, batch, took_s)
        self._wake_hungry(but=ledger.partition)

    def failed(self, ledger: Ledger, error: Exception) -> None:
        self._observer.on_ledger_error(ledger.partition, error)
        self._wake_hungry(but=ledger.partition)

    def _polls_of(self, partition: int) -> str:
        return f"{self._resources.shared.settings.names.polls} partition {partition}"

    def _wake_hungry(self, but: int) -> None:
        for partition in self._resources.shared.slots.waiting_with_room():
            if partition != but and partition in self._held:
                self._held[partition].ledger.wake()

    def _allow(self, starting: Starting) -> None:
        self._starting = starting
        for ledger in self.ledgers.values():
            ledger.starting = starting
            ledger.wake()

    def _take(self, partition: int) -> None:
        try:
            ledger = Ledger(self._resources, self, partition, self._open_disk(partition))
        except Exception as error:
            self._fail(error)
            return
        ledger.starting = self._starting
        task = asyncio.create_task(ledger.run())
        task.add_done_callback(lambda done: None if done.cancelled() else self._fail(done.exception()))
        self._held[partition] = _Held(ledger, task)

    def _let_go(self, partition: int, drain_s: float | None) -> None:
        held = self._held.pop(partition)
        held.ledger.starting = "nothing"
        self._leaving[partition] = asyncio.create_task(self._hand_over(held, drain_s))

    async def _hand_over(self, held: _Held, drain_s: float | None) -> None:
        """Without `drain_s` it commits nothing more. If the next owner fences us first, nothing is lost."""
        ledger, task = held
        partition, runner = ledger.partition, self._runner

        def settled() -> bool:
            return not (ledger.serving and ledger.calls)

        if drain_s is not None:
            await _until(lambda: not ledger.leasing, LAST_COMMIT_S)
            runner.release(ledger, lambda call: True, started=False)
            await _until(settled, drain_s)
            runner.release(ledger, lambda call: True, started=True)
            await _until(settled, LAST_COMMIT_S)
            ledger.stop()
            await _until(lambda: not ledger.serving, LAST_COMMIT_S)
        task.cancel()
        await asyncio.wait([task])  # `_take` sees to it that an error of the task reaches `fault`
        runner.release(ledger, lambda call: True, started=True)
        ledger.disk.close()
        self._resources.shared.slots.forget(partition)
        self._resources.faults.clear(FaultKind.POLL_EVENTS_MISSING, self._polls_of(partition))
        self._wake_hungry(but=partition)
        del self._leaving[partition]
        logger.info("partition_released", partition=partition)
        if not self._closing and partition in (self.assigned or ()):
            self._take(partition)

    def _fail(self, error: BaseException | None) -> None:
        if error and not self.fault.done():
            self.fault.set_exception(error)


async def _until(condition: Callable[[], bool], within_s: float) -> None:
    loop = asyncio.get_running_loop()
    give_up_at = loop.time() + within_s
    while not condition() and loop.time() < give_up_at:
        await asyncio.sleep(_LOOK_EVERY_S)
