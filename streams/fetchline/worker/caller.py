"""Makes each call with the right fetcher, and has the page that it returns judged and stored."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass

import structlog

from fetchline.core.calls import Accepted, Call, CallKind, Failed, Released, Response, Result, SitePages
from fetchline.faults import FaultKind, Faults
from fetchline.fetchers.direct import DirectFetcher
from fetchline.fetchers.direct.headers import RequestHeaders
from fetchline.fetchers.failure import FetchError
from fetchline.fetchers.providers import Providers
from fetchline.messages.reasons import Code
from fetchline.messages.request import DIRECT, Format, Request
from fetchline.settings import Settings
from fetchline.worker.admission import BodyAdmission
from fetchline.worker.body_budget import MemoryClaim
from fetchline.worker.finisher import Finisher, check_rules
from fetchline.worker.leased_call import CallProgress

# A failed cancel is not repeated, and there may be no other for days, so its fault clears after this time.
_CANCEL_FAULT_S = 900
# After a reload, a call that was leased before it may still start for this long.
_LATE_START_S = 10

logger = structlog.get_logger()


def check_usable(settings: Settings) -> None:
    """Raises UsageError for policies or providers that a `Caller` would refuse, without making one."""
    Providers(settings)
    RequestHeaders(settings)
    check_rules(settings)


@dataclass(eq=False)
class _Fetchers:
    """All that calls use of one version of the settings."""

    settings: Settings
    providers: Providers
    direct: DirectFetcher
    finisher: Finisher
    calls: int = 0


class Caller:
    """Turns a `Call` into its `Result`, under the settings that it was leased under.

    Create it inside the running event loop. It raises UsageError for settings that cannot be used.
    """

    def __init__(self, settings: Settings, record_limit: Callable[[], int], faults: Faults) -> None:
        providers, direct = Providers(settings), DirectFetcher(settings)
        self._current = _Fetchers(
            settings, providers, direct, Finisher(settings, record_limit, faults=faults)
        )
        self._replaced: dict[_Fetchers, asyncio.Task[None]] = {}
        """The fetchers of earlier settings, each with the task that closes them after their last call."""
        self._share = 1.0
        self._faults = faults
        self._cancel_fault_timers: dict[str, asyncio.TimerHandle] = {}

    @property
    def providers(self) -> Providers:
        return self._current.providers

    def reload(self, settings: Settings) -> None:
        """Prepares for calls under new settings. If they cannot be used, it raises and changes nothing."""
        old = self._current
        direct, finisher = old.direct.with_settings(settings), old.finisher.with_settings(settings)
        self._current = _Fetchers(settings, Providers(settings), direct, finisher)
        self.providers.continue_from(old.providers)
        self.providers.set_share(self._share)
        self._replaced[old] = asyncio.create_task(self._close_when_unused(old))

    def set_share(self, share: float) -> None:
        """Sets this worker's fraction of the partitions, and so of each account's `reads_per_min`."""
        self._share = share
        self.providers.set_share(share)

    def refusal(self, provider: str, request: Request, formats: tuple[Format, ...]) -> str | None:
        """Says why the provider cannot serve the request as it stands, or returns None."""
        return self.providers.refusal(provider, request, formats)

    async def perform(self, call: Call, progress: CallProgress) -> Result:
        fetchers = self._current
        if progress.settings is not None and progress.settings is not fetchers.settings:
            fetchers = next((each for each in self._replaced if each.settings is progress.settings), fetchers)
            if fetchers is self._current and call.kind is not CallKind.CANCEL:
                return Released(started=False)  # its commit outlasted its settings, so it is leased anew
        fetchers.calls += 1
        try:
            return await self._perform(fetchers, call, progress)
        finally:
            fetchers.calls -= 1

    async def aclose(self) -> None:
        """Closes everything. All versions of the direct fetcher, and of the finisher, close as one."""
        for closing in self._replaced.values():
            closing.cancel()
        for fetchers in (*self._replaced, self._current):
            await fetchers.providers.aclose()
        await self._current.direct.aclose()
        await self._current.finisher.aclose()

    async def _close_when_unused(self, fetchers: _Fetchers) -> None:
        await asyncio.sleep(_LATE_START_S)
        while fetchers.calls:
            await asyncio.sleep(1)
        del self._replaced[fetchers]
        await fetchers.providers.aclose()

    async def _perform(self, fetchers: _Fetchers, call: Call, progress: CallProgress) -> Result:
        if call.kind is CallKind.CANCEL:
            await self._cancel(fetchers.providers, call)
            return Released(started=True)
        admission = BodyAdmission(call, progress)
        answer = await (
            fetchers.direct.fetch(call, admission.admit_spooled)
            if call.provider == DIRECT
            else fetchers.providers.call(call, admission.admit_reply)
        )
        result: Result
        if isinstance(answer, Response | SitePages):
            progress.report_answer()
            result = await self._finish(fetchers.finisher, call, answer, admission, progress.claim)
        else:
            result = answer
        progress.claim.resize(sum(page.size for page in _pages_of(result) if isinstance(page, Accepted)))
        return result

    async def _cancel(self, providers: Providers, call: Call) -> None:
        if call.provider not in providers.traits:
            logger.warning("cancel_dropped", provider=call.provider, cause="a reload removed the provider")
            return
        failed = await providers.cancel(call)
        fault = FaultKind.CANCELS_FAILING, f"provider {call.provider}"
        if timer := self._cancel_fault_timers.pop(call.provider, None):
            timer.cancel()
        if failed is None:
            self._faults.clear(*fault)
            return
        self._faults.report(*fault, f"{failed.code}: {failed.detail}")
        timer = asyncio.get_running_loop().call_later(_CANCEL_FAULT_S, self._faults.clear, *fault)
        self._cancel_fault_timers[call.provider] = timer

    async def _finish(
        self,
        finisher: Finisher,
        call: Call,
        answer: Response | SitePages,
        admission: BodyAdmission,
        claim: MemoryClaim,
    ) -> Result:
        try:
            await admission.admit_responses(
                [page for page in _pages_of(answer) if isinstance(page, Response)]
            )
        except FetchError as error:
            job_id = answer.provider_job_id if isinstance(answer, Response) else None
            return Failed(error.code, error.detail, provider_job_id=job_id, cost=answer.cost)
        if isinstance(answer, Response):
            return await finisher.finish(call, answer, claim.cover)
        for page in answer.pages:
            if isinstance(page.result, Response):
                page.result = await finisher.finish(call, page.result, claim.cover)
                # The cursor stays where it was, so that the next poll brings the same pages again.
                if isinstance(page.result, Failed) and page.result.code is Code.STORE_FAILED:
                    return Failed(Code.STORE_FAILED, page.result.detail)
        return answer


def _pages_of(answer: Result | Response) -> list[Result | Response]:
    return [page.result for page in answer.pages] if isinstance(answer, SitePages) else [answer]
