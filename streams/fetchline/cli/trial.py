"""Runs one job at a provider and prints each step. It uses the worker's own code, without Kafka."""

import asyncio
import tempfile
import time
import uuid
from contextlib import AsyncExitStack
from typing import Any

import msgspec
from msgspec import structs

from fetchline.cli.wording import printable
from fetchline.core.calls import Accepted, Call, CallKind, Failed, Response, Running, SitePages
from fetchline.core.jobs.failures import MAX_UNUSABLE_RESULTS
from fetchline.errors import UsageError
from fetchline.fetchers.providers import Providers, TracedRequest
from fetchline.fetchers.providers.engine import RETRYABLE_POLL_FAILURES
from fetchline.messages.request import Request
from fetchline.messages.urls import parse_url
from fetchline.settings.model import Settings
from fetchline.settings.store import StoreSettings
from fetchline.worker.finisher import Finisher

_SHOWN_CHARS = 300
_FIRST_POLL_S, _POLL_CAP_S = 1, 10


class TrialPrinter:
    """Prints the steps of a trial, as text or as JSON lines."""

    def __init__(self, as_json: bool) -> None:
        self._as_json = as_json
        self._started = time.monotonic()

    def print_step(self, step: str, text: str, excerpts: dict[str, str] | None = None, **fields: Any) -> None:
        """Prints one step. `excerpts` are shortened and shown below it; `fields` appear only in JSON."""
        at_s = round(time.monotonic() - self._started, 2)
        excerpts = {label: _excerpt(content) for label, content in (excerpts or {}).items() if content}
        if self._as_json:
            record = {"at_s": at_s, "step": step, "text": text, **excerpts, **fields}
            print(msgspec.json.encode(record).decode(), flush=True)
            return
        print(printable(f"{at_s:6.1f} s  {step:<9} {text}"), flush=True)
        for label, content in excerpts.items():
            print(printable(f"{'':20}{label:<8} {content}"), flush=True)

    def print_request(self, traced: TracedRequest) -> None:
        text = (
            f"{traced.method} {traced.url} -> {traced.status or 'no reply'} in {traced.took_s * 1000:.0f} ms"
        )
        self.print_step(
            traced.phase, text, {"sent": traced.sent, "received": traced.received}, status=traced.status
        )

    def print_verdict(self, result: Accepted | Failed, url: str | None = None) -> None:
        where = f"{url}: " if url else ""
        if isinstance(result, Failed):
            self.print_step(
                "rejected", f"{where}{result.code}: {result.detail}", code=result.code, cost=result.cost
            )
            return
        page = result.page
        fields = {
            "target status": page.status or "not told",
            "title": page.title and repr(page.title[:80]),
            "bytes": page.bytes,
            "formats": " ".join([*page.content, *page.refs]),
            "cost": None if result.cost is None else f"{result.cost:g}",
        }
        text = ", ".join(f"{label} {value}" for label, value in fields.items() if value)
        self.print_step("accepted", where + text, status=page.status, cost=result.cost)


def _excerpt(text: str) -> str:
    return text if len(text) <= _SHOWN_CHARS else f"{text[:_SHOWN_CHARS]}… ({len(text):,} characters)"


async def try_job(
    settings: Settings, name: str, request: Request, wait_s: float, printer: TrialPrinter
) -> bool:
    """Runs the job, and returns whether it gave an accepted page. The job is submitted at most once."""
    call = _first_call(settings, name, request)
    async with AsyncExitStack() as stack:
        providers = Providers(settings, printer.print_request)
        stack.push_async_callback(providers.aclose)
        if cause := providers.refusal(name, request, call.formats):
            raise UsageError(cause)
        store = StoreSettings(url=stack.enter_context(tempfile.TemporaryDirectory()))
        finisher = Finisher(structs.replace(settings, store=store), lambda: 2**20)
        stack.push_async_callback(finisher.aclose)
        try:
            async with asyncio.timeout(wait_s):
                return await _run_job(call, providers, finisher, printer)
        except TimeoutError:
            printer.print_step("gave up", await _give_up(call, providers))
            return False
        except asyncio.CancelledError:
            printer.print_step("gave up", await _give_up(call, providers))
            raise


def _first_call(settings: Settings, name: str, request: Request) -> Call:
    domain = parse_url(request.url).domain if request.url else f"provider:{name}"
    policy = settings.policy_of(domain)
    return Call(
        kind=CallKind.POLL if request.provider_job_id else CallKind.SUBMIT,
        request=request,
        domain=domain,
        url=request.url,
        hop_domain=domain,
        formats=policy.formats_for(request),
        timeout_s=policy.attempt_timeout_s,
        provider=name,
        idempotency_key=str(uuid.uuid4()),
        provider_job_id=request.provider_job_id,
    )


async def _run_job(call: Call, providers: Providers, finisher: Finisher, printer: TrialPrinter) -> bool:
    """Submits and polls until the job ends, and returns whether it gave an accepted page."""
    delay_s, accepted, unusable = _FIRST_POLL_S, 0, 0
    while True:
        result = await providers.call(call)
        unusable = unusable + result.is_unusable_result if isinstance(result, Failed) else 0
        if isinstance(result, Response):
            verdict = await finisher.finish(call, result)
            printer.print_verdict(verdict)
            return isinstance(verdict, Accepted)
        if isinstance(result, SitePages):
            call.captured = result.captured
            accepted += await _judge_pages(call, result, finisher, printer)
            if result.done:
                counts = {key: getattr(result.counts, key) for key in ("completed", "failed", "pending")}
                reported = ", ".join(f"{count} {key}" for key, count in counts.items() if count is not None)
                printer.print_step(
                    "ended", f"{accepted} accepted; the provider counts {reported or 'nothing'}"
                )
                return accepted > 0
            continue
        if isinstance(result, Running):
            call.kind, call.provider_job_id = CallKind.POLL, result.provider_job_id
            call.captured = result.captured
            requested_s, why = result.hint_s, f"job {result.provider_job_id} is running"
        elif (
            call.kind is CallKind.POLL
            and result.code in RETRYABLE_POLL_FAILURES
            and unusable < MAX_UNUSABLE_RESULTS
        ):
            requested_s, why = result.retry_after_s, f"{result.code}: {result.detail}"
        else:
            printer.print_verdict(result)
            return False
        pause_s = max(requested_s or delay_s, 0.1)
        printer.print_step("wait", f"{why}; polling in {pause_s:g} s")
        await asyncio.sleep(pause_s)
        delay_s = min(delay_s * 2, _POLL_CAP_S)


async def _judge_pages(call: Call, batch: SitePages, finisher: Finisher, printer: TrialPrinter) -> int:
    """Prints the verdict on each page of a site job's batch, and returns how many were accepted."""
    accepted = 0
    for page in batch.pages:
        result = page.result
        if isinstance(result, Response):
            request = structs.replace(call.request, url=page.url, crawl=None)
            result = await finisher.finish(structs.replace(call, request=request, url=page.url), result)
        printer.print_verdict(result, page.url)
        accepted += isinstance(result, Accepted)
    return accepted


async def _give_up(call: Call, providers: Providers) -> str:
    """Cancels the job where the provider can, and says what has become of it."""
    if call.provider_job_id is None:
        return "the submit had no reply yet, so the provider may or may not have the job"
    if not providers.traits[call.provider].can_cancel:
        return f"the job cannot be cancelled; go on with --job-id {call.provider_job_id}"
    if failed := await providers.cancel(structs.replace(call, kind=CallKind.CANCEL, timeout_s=5)):
        return f"job {call.provider_job_id} could not be cancelled: {failed.detail}"
    return f"asked the provider to cancel job {call.provider_job_id}"
