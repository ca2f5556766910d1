"""Makes each call with the right fetcher, and has the page that it returns judged and stored."""

import asyncio
from collections.abc import Callable

from fetchline.core.calls import Accepted, Call, CallKind, Failed, Released, Response, Result, SitePages
from fetchline.faults import FaultKind, Faults
from fetchline.fetchers.direct import DirectFetcher
from fetchline.fetchers.failure import FetchError
from fetchline.fetchers.providers import Providers
from fetchline.messages.reasons import Code
from fetchline.messages.request import DIRECT, Format, Request
from fetchline.pages import find_rules_error
from fetchline.settings import Settings
from fetchline.worker.admission import BodyAdmission
from fetchline.worker.body_budget import MemoryClaim
from fetchline.worker.finisher import Finisher
from fetchline.worker.runner import CallProgress

# A failed cancel is not repeated, and there may be no other for days, so its fault clears after this time.
_CANCEL_FAULT_S = 900


class Caller:
    """Turns a `Call` into its `Result`.

    Create it inside the running event loop. It raises UsageError for settings that cannot be used.
    """

    def __init__(self, settings: Settings, record_limit: Callable[[], int], faults: Faults) -> None:
        self.providers = Providers(settings)
        self._direct = DirectFetcher(settings)
        self._finisher = Finisher(settings, record_limit, faults=faults)
        self._faults = faults
        self._cancel_fault_timers: dict[str, asyncio.TimerHandle] = {}

    def refusal(self, provider: str, request: Request, formats: tuple[Format, ...]) -> str | None:
        """Says why the provider cannot serve the request as it stands, or returns None."""
        if fault := find_rules_error(request.expect, request.extract):
            return fault
        return None if provider == DIRECT else self.providers.refusal(provider, request, formats)

    async def perform(self, call: Call, progress: CallProgress) -> Result:
        if call.kind is CallKind.CANCEL:
            await self._cancel(call)
            return Released(started=True)
        admission = BodyAdmission(call, progress)
        answer = await (
            self._direct.fetch(call, admission.admit_spooled)
            if call.provider == DIRECT
            else self.providers.call(call, admission.admit_reply)
        )
        result: Result
        if isinstance(answer, Response | SitePages):
            progress.report_answer()
            result = await self._finish(call, answer, admission, progress.claim)
        else:
            result = answer
        progress.claim.resize(sum(page.size for page in _pages_of(result) if isinstance(page, Accepted)))
        return result

    async def aclose(self) -> None:
        await self._direct.aclose()
        await self.providers.aclose()
        await self._finisher.aclose()

    async def _cancel(self, call: Call) -> None:
        failed = await self.providers.cancel(call)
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
        self, call: Call, answer: Response | SitePages, admission: BodyAdmission, claim: MemoryClaim
    ) -> Result:
        try:
            await admission.admit_responses(
                [page for page in _pages_of(answer) if isinstance(page, Response)]
            )
        except FetchError as error:
            job_id = answer.provider_job_id if isinstance(answer, Response) else None
            return Failed(error.code, error.detail, provider_job_id=job_id, cost=answer.cost)
        if isinstance(answer, Response):
            return await self._finisher.finish(call, answer, claim.cover)
        for page in answer.pages:
            if isinstance(page.result, Response):
                page.result = await self._finisher.finish(call, page.result, claim.cover)
                # The cursor stays where it was, so that the next poll brings the same pages again.
                if isinstance(page.result, Failed) and page.result.code is Code.STORE_FAILED:
                    return Failed(Code.STORE_FAILED, page.result.detail)
        return answer


def _pages_of(answer: Result | Response) -> list[Result | Response]:
    return [page.result for page in answer.pages] if isinstance(answer, SitePages) else [answer]
