"""Runs the calls that ledgers have leased, each at its planned time, and returns every one's result."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass

import structlog

from fetchline.core.calls import Call, CallKind, Failed, Released, Result
from fetchline.core.step import Batch, Finished
from fetchline.ledger.ledger import Ledger
from fetchline.messages.reasons import Code
from fetchline.monitoring.observer import Observer

# The time for judging and storing a page, beyond the call's own timeout. Only a bug of ours can use it up.
FINISH_TIMEOUT_S = 600
# After a site's 429 or Retry-After, its leased calls are given back for this long, until the core knows.
HOLD_S = 0.25
# Timers have a resolution of a millisecond, so a start may make up this much of the last one's lateness.
_CATCH_UP_S = 0.002
_MAX_DOMAINS = 4096

Perform = Callable[[Call], Awaitable[Result]]

logger = structlog.get_logger()


@dataclass(slots=True)
class _Running:
    ledger: Ledger
    call: Call
    task: "asyncio.Task[None] | None" = None
    started: bool = False


class Runner:
    """Holds the calls of all of a worker's ledgers, from their commit to their result."""

    def __init__(self, perform: Perform, clock: Callable[[], float], observer: Observer) -> None:
        self._perform, self._clock, self._observer = perform, clock, observer
        self._running: dict[int, _Running] = {}
        self._cancels: set[asyncio.Task[None]] = set()
        self._next_start: dict[str, float] = {}
        self._held_until: dict[str, float] = {}

    @property
    def in_flight(self) -> int:
        return len(self._running)

    def accept(self, ledger: Ledger, batch: Batch) -> None:
        """Takes a committed batch. Its calls wait until they are passed to `start`."""
        for token in batch.aborts:
            if (running := self._running.pop(token, None)) and running.task:
                running.task.cancel()
        if batch.stopped_domains or batch.stops_all_domains:
            self.release(ledger, batch.recalls, started=False)
        for call in batch.calls:
            if call.kind is CallKind.CANCEL:
                self._cancels.add(task := asyncio.create_task(self._cancel_at_provider(call)))
                task.add_done_callback(self._cancels.discard)
            else:
                self._running[call.token] = _Running(ledger, call)

    def start(self, calls: Iterable[Call]) -> None:
        """Starts accepted calls. It skips any that has been started, aborted or given back since."""
        for call in calls:
            running = self._running.get(call.token)
            if running and running.task is None:
                running.task = asyncio.create_task(self._run(running))

    def release(
        self, ledger: Ledger, chosen: Callable[[Call], bool] = lambda call: True, *, started: bool
    ) -> None:
        """Gives the chosen calls back to their ledger. Running ones are included only with `started`."""
        for running in list(self._running.values()):
            if running.ledger is ledger and (started or not running.started) and chosen(running.call):
                self._finish(running, Released(running.started))
                if running.task:
                    running.task.cancel()

    async def finish_cancels(self, within_s: float) -> None:
        """Waits for the cancels that are on their way to providers, and abandons the slow ones."""
        if self._cancels:
            _, unfinished = await asyncio.wait(self._cancels, timeout=within_s)
            for task in unfinished:
                task.cancel()

    async def _run(self, running: _Running) -> None:
        call = running.call
        if not await self._wait_for_start(call):
            self._finish(running, Released(started=False))
            return
        running.started = True
        began_at = self._clock()
        result: Result
        try:
            async with asyncio.timeout(call.timeout_s + FINISH_TIMEOUT_S):
                result = await self._perform(call)
        except Exception as error:
            logger.exception("call_fault", kind=call.kind, domain=call.hop_domain, job=call.job)
            detail = f"the {call.kind} raised {type(error).__name__}; see the worker's log"
            result = Failed(Code.INTERNAL, detail)
        if type(result) is Failed and (result.status == 429 or (result.status and result.retry_after_s)):
            self._remember(self._held_until, call.hop_domain, self._clock() + HOLD_S)
        self._observer.on_call_finished(call, result, self._clock() - began_at)
        self._finish(running, result)

    async def _wait_for_start(self, call: Call) -> bool:
        """Waits until the call may start. Returns False if it must be given back instead.

        The core owns the pace, and plans each start before the commit. This check cannot move there, because
        it concerns what happens after the plan: a slow commit makes several planned starts overdue at once,
        and a 429 can arrive for calls that are leased already. It only keeps the spacing that the core chose.
        """
        domain, to_site = call.hop_domain, call.kind is not CallKind.POLL
        while True:
            now = self._clock()
            allowed_at = self._next_start.get(domain, 0) if to_site else 0
            wait_s = max(call.start_at, allowed_at) - now
            # The core never plans a long wait, so one means that the clock was set back.
            if wait_s <= 0 or wait_s > call.spacing_s + 1:
                break
            await asyncio.sleep(max(wait_s, 0.001))
        if to_site and now < self._held_until.get(domain, 0) <= now + HOLD_S:
            return False
        if call.spacing_s:
            planned_at = min(max(allowed_at, now - _CATCH_UP_S), now)
            self._remember(self._next_start, domain, planned_at + call.spacing_s)
        return True

    def _remember(self, times: dict[str, float], domain: str, moment: float) -> None:
        """Stores a time for a domain, and forgets the least recently used domain if there are too many."""
        times.pop(domain, None)
        times[domain] = moment
        if len(times) > _MAX_DOMAINS:
            del times[next(iter(times))]

    def _finish(self, running: _Running, result: Result) -> None:
        call = running.call
        if self._running.pop(call.token, None):
            running.ledger.mailbox.add_result(Finished(call.job, call.token, result))

    async def _cancel_at_provider(self, call: Call) -> None:
        try:
            await self._perform(call)
        except Exception:
            logger.exception("call_fault", kind=call.kind, provider=call.provider)
