"""Runs the calls that ledgers have leased, each at its planned time, and returns every one's result."""

import asyncio
from collections.abc import Awaitable, Callable, Collection, Iterable

import structlog

from fetchline.core.calls import Answered, Call, CallKind, Failed, Released, Result
from fetchline.core.step import Batch, Finished
from fetchline.ledger.ledger import Ledger
from fetchline.messages.reasons import COUNTED_BY_BREAKER, Code
from fetchline.monitoring.observer import Observer
from fetchline.worker.body_budget import BodyBudget, MemoryClaim
from fetchline.worker.domain_places import DomainPlaces
from fetchline.worker.leased_call import CallProgress, LeasedCall
from fetchline.worker.start_spacing import StartSpacing

# The time that a call gets for its answer, beyond its own timeout. Only a bug of ours can use it up.
TIMEOUT_GRACE_S = 600
# If a result follows its answer within this time, the answer is not worth a transaction of its own.
REPORT_ANSWER_AFTER_S = 0.05

logger = structlog.get_logger()


Perform = Callable[[Call, CallProgress], Awaitable[Result]]


class Runner:
    """Holds the calls of all of a worker's ledgers, from their commit to their result."""

    def __init__(
        self, perform: Perform, clock: Callable[[], float], observer: Observer, body_budget: BodyBudget
    ) -> None:
        self.body_budget = body_budget
        self._perform, self._clock, self._observer = perform, clock, observer
        self._loop = asyncio.get_running_loop()
        self._running: dict[int, LeasedCall] = {}
        self._places = DomainPlaces(self._launch, self._give_back)
        self._spacing = StartSpacing(clock)
        self._uncommitted: dict[Ledger, dict[int, MemoryClaim]] = {}
        """The claims of the results that wait for their commit, by token."""
        self._cancels: set[asyncio.Task[None]] = set()

    @property
    def in_flight(self) -> int:
        return len(self._running)

    def accept(self, ledger: Ledger, batch: Batch) -> None:
        """Takes a committed batch. Its calls wait until they are passed to `start`."""
        claims = self._uncommitted.get(ledger, {})
        for token in [token for token in claims if token not in ledger.calls]:
            claims.pop(token).resize(0)
        for token in batch.aborts:
            if leased := self._running.get(token):
                self._abort(leased)
        if batch.stopped_domains or batch.stops_all_domains:
            self.release(ledger, batch.recalls, started=False)
        for call in batch.calls:
            claim = MemoryClaim(self.body_budget, call.request.tenant)
            leased = LeasedCall(ledger, call, batch.settings, claim, self._on_answer)
            if call.kind is CallKind.CANCEL:
                self._cancels.add(task := asyncio.create_task(self._cancel_at_provider(leased)))
                task.add_done_callback(self._cancels.discard)
            else:
                self._running[call.token] = leased

    def start(self, calls: Iterable[Call]) -> None:
        """Starts accepted calls. It skips any that has been started, aborted or given back since."""
        for call in calls:
            leased = self._running.get(call.token)
            if leased is None or leased.task or leased.queued_at is not None:
                continue
            if call.kind is CallKind.POLL:
                self._launch(leased)
            else:
                self._places.request(leased)

    def release(
        self, ledger: Ledger, chosen: Callable[[Call], bool] = lambda call: True, *, started: bool
    ) -> None:
        """Gives the chosen calls back to their ledger. Running ones are included only with `started`."""
        for leased in list(self._running.values()):
            if leased.ledger is ledger and (started or not leased.started) and chosen(leased.call):
                self._give_back(leased)

    def release_moved(self, assigned: Collection[int]) -> None:
        """Gives back the calls of all other partitions, whose new owners are starting their own.

        Both owners' calls together could exceed a domain's `max_in_flight`. Submits stay, since they may be
        paid for.
        """
        for leased in list(self._running.values()):
            if leased.ledger.partition not in assigned and leased.call.kind is not CallKind.SUBMIT:
                self._give_back(leased)

    def forget(self, ledger: Ledger) -> None:
        """Frees the memory of the results that a stopped ledger will never commit."""
        for claim in self._uncommitted.pop(ledger, {}).values():
            claim.resize(0)

    async def finish_cancels(self, within_s: float) -> None:
        """Waits for the cancels that are on their way to providers, and abandons the slow ones."""
        if self._cancels:
            _, unfinished = await asyncio.wait(self._cancels, timeout=within_s)
            for task in unfinished:
                task.cancel()

    def _launch(self, leased: LeasedCall) -> None:
        leased.task = asyncio.create_task(self._run(leased))

    async def _run(self, leased: LeasedCall) -> None:
        call = leased.call
        if not await self._spacing.wait_for_start(leased):
            self._finish(leased, Released(started=False))
            return
        leased.started_at = began_at = self._loop.time()
        leased.sent_at = self._clock()
        result: Result
        try:
            async with asyncio.timeout(call.timeout_s + TIMEOUT_GRACE_S) as leased.timeout:
                result = await self._perform(call, leased)
        except Exception as error:
            logger.exception("call_fault", kind=call.kind, domain=call.hop_domain, job=call.job)
            detail = f"the {call.kind} raised {type(error).__name__}; see the worker's log"
            result = Failed(Code.INTERNAL, detail)
        if type(result) is Failed:
            self._stop_calls_after(call, result)
        self._observer.on_call_finished(call, result, self._loop.time() - began_at)
        self._finish(leased, result)

    def _stop_calls_after(self, call: Call, failure: Failed) -> None:
        """Keeps the domain's leased calls from starting before the core has learnt of its failure."""
        if failure.status == 429 or (failure.status and failure.retry_after_s):
            self._spacing.hold(call.hop_domain)
        if failure.code in COUNTED_BY_BREAKER and not failure.own_rule and call.hop_domain in self._places:
            for other in [each for each in self._running.values() if each.queued_at is not None]:
                if other.call.hop_domain == call.hop_domain and not other.started:
                    self._give_back(other)

    def _on_answer(self, leased: LeasedCall) -> None:
        call = leased.call
        if leased.answer_s is not None or leased.started_at is None or call.token not in self._running:
            return
        leased.answer_s = self._loop.time() - leased.started_at
        if leased.timeout:  # the wait for memory or a helper may be long, and the work has its own limits
            leased.timeout.reschedule(None)
        answered = Finished(call.job, call.token, Answered())
        leased.timer = self._loop.call_later(
            REPORT_ANSWER_AFTER_S, leased.ledger.mailbox.add_result, answered
        )
        self._places.leave(leased)

    def _finish(self, leased: LeasedCall, result: Result) -> None:
        call, answer_s = leased.call, leased.answer_s
        if not self._remove(leased):
            leased.claim.resize(0)
            return
        if answer_s is None:
            answer_s = 0 if leased.started_at is None else self._loop.time() - leased.started_at
        if leased.claim.size:
            self._uncommitted.setdefault(leased.ledger, {})[call.token] = leased.claim
        finished = Finished(call.job, call.token, result, answer_s, leased.sent_at, leased.settings)
        leased.ledger.mailbox.add_result(finished)

    def _give_back(self, leased: LeasedCall) -> None:
        call = leased.call
        if self._abort(leased):
            leased.ledger.mailbox.add_result(Finished(call.job, call.token, Released(leased.started)))

    def _abort(self, leased: LeasedCall) -> bool:
        """Stops a call. The cancel comes first, so that its request is closed before its place is reused."""
        if leased.task:
            leased.task.cancel()
        leased.claim.resize(0)
        return self._remove(leased)

    def _remove(self, leased: LeasedCall) -> bool:
        """Forgets a call and frees its place. Returns False if that was done before."""
        if self._running.pop(leased.call.token, None) is None:
            return False
        if leased.timer:
            leased.timer.cancel()
        self._places.leave(leased)
        leased.task = leased.timeout = None  # they would keep the call in a reference cycle
        return True

    async def _cancel_at_provider(self, leased: LeasedCall) -> None:
        call = leased.call
        try:
            await self._perform(call, leased)
        except Exception:
            logger.exception("call_fault", kind=call.kind, provider=call.provider)
