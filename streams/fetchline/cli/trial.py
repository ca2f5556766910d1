"""One job at a provider, step by step: the worker's engine and judge, without Kafka."""

import asyncio
import tempfile
import time
import uuid
from contextlib import AsyncExitStack
from typing import Any

import msgspec
from msgspec import structs

from fetchline.cli.output.lines import printable
from fetchline.core.calls import Accepted, Call, CallKind, Failed, Response, Running, SitePages
from fetchline.errors import UsageError
from fetchline.fetchers.providers import Providers, Step
from fetchline.fetchers.providers.engine import POLL_AGAIN
from fetchline.messages.request import Request
from fetchline.messages.urls import parse_url
from fetchline.settings.model import Settings
from fetchline.settings.store import StoreSettings
from fetchline.worker.finisher import Finisher

_SHOWN_CHARS = 300
_FIRST_POLL_S, _POLL_CAP_S = 1, 10


class Printer:
    def __init__(self, as_json: bool) -> None:
        self._as_json = as_json
        self._started = time.monotonic()

    def say(self, step: str, text: str, more: dict[str, str] | None = None, **facts: Any) -> None:
        at_s = round(time.monotonic() - self._started, 2)
        more = {label: _excerpt(content) for label, content in (more or {}).items() if content}
        if self._as_json:
            line = msgspec.json.encode({"at_s": at_s, "step": step, "text": text, **more, **facts}).decode()
            print(line, flush=True)
            return
        print(printable(f"{at_s:6.1f} s  {step:<9} {text}"), flush=True)
        for label, content in more.items():
            print(printable(f"{'':20}{label:<8} {content}"), flush=True)

    def http(self, step: Step) -> None:
        text = f"{step.method} {step.url} -> {step.status or 'no reply'} in {step.took_s * 1000:.0f} ms"
        self.say(step.phase, text, {"sent": step.sent, "received": step.received}, status=step.status)

    def verdict(self, result: Accepted | Failed, url: str | None = None) -> None:
        where = f"{url}: " if url else ""
        if isinstance(result, Failed):
            self.say("rejected", f"{where}{result.code}: {result.detail}", code=result.code, cost=result.cost)
            return
        page = result.page
        facts = {
            "target status": page.status or "not told",
            "title": page.title and repr(page.title[:80]),
            "bytes": page.bytes,
            "formats": " ".join([*page.content, *page.refs]),
            "cost": None if result.cost is None else f"{result.cost:g}",
        }
        text = ", ".join(f"{label} {value}" for label, value in facts.items() if value)
        self.say("accepted", where + text, status=page.status, cost=result.cost)


def _excerpt(text: str) -> str:
    return text if len(text) <= _SHOWN_CHARS else f"{text[:_SHOWN_CHARS]}… ({len(text):,} characters)"


async def try_job(settings: Settings, name: str, request: Request, wait_s: float, printer: Printer) -> bool:
    """Whether the job gave an accepted page. It is submitted once at most."""
    call = _first_call(settings, name, request)
    async with AsyncExitStack() as stack:
        providers = Providers(settings, printer.http)
        stack.push_async_callback(providers.aclose)
        if cause := providers.refusal(name, request, call.formats):
            raise UsageError(cause)
        store = StoreSettings(url=stack.enter_context(tempfile.TemporaryDirectory()))
        finisher = Finisher(structs.replace(settings, store=store), lambda: 2**20)
        stack.push_async_callback(finisher.aclose)
        try:
            async with asyncio.timeout(wait_s):
                return await _follow(call, providers, finisher, printer)
        except TimeoutError:
            await _give_up(call, providers, printer)
            return False
        except asyncio.CancelledError:
            await _give_up(call, providers, printer)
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
        formats=request.formats or policy.formats,
        timeout_s=policy.attempt_timeout_s,
        provider=name,
        idempotency_key=str(uuid.uuid4()),
        provider_job_id=request.provider_job_id,
    )


async def _follow(call: Call, providers: Providers, finisher: Finisher, printer: Printer) -> bool:
    delay_s, accepted = _FIRST_POLL_S, 0
    while True:
        result = await providers.call(call)
        if isinstance(result, Response):
            verdict = await finisher.finish(call, result)
            printer.verdict(verdict)
            return isinstance(verdict, Accepted)
        if isinstance(result, SitePages):
            call.captured = result.captured
            accepted += await _judge_pages(call, result, finisher, printer)
            if result.done:
                counts = {key: getattr(result.counts, key) for key in ("completed", "failed", "pending")}
                told = ", ".join(f"{count} {key}" for key, count in counts.items() if count is not None)
                printer.say("ended", f"{accepted} accepted; the provider counts {told or 'nothing'}")
                return accepted > 0
            continue
        if isinstance(result, Running):
            call.kind, call.provider_job_id = CallKind.POLL, result.provider_job_id
            call.captured, asked_s, why = (
                result.captured,
                result.hint_s,
                f"job {result.provider_job_id} is running",
            )
        elif call.kind is CallKind.POLL and result.code in POLL_AGAIN:
            asked_s, why = result.retry_after_s, f"{result.code}: {result.detail}"
        else:
            printer.verdict(result)
            return False
        pause_s = max(asked_s or delay_s, 0.1)
        printer.say("wait", f"{why}; polling in {pause_s:g} s")
        await asyncio.sleep(pause_s)
        delay_s = min(delay_s * 2, _POLL_CAP_S)


async def _judge_pages(call: Call, batch: SitePages, finisher: Finisher, printer: Printer) -> int:
    accepted = 0
    for page in batch.pages:
        result = page.result
        if isinstance(result, Response):
            request = structs.replace(call.request, url=page.url, crawl=None)
            result = await finisher.finish(structs.replace(call, request=request, url=page.url), result)
        printer.verdict(result, page.url)
        accepted += isinstance(result, Accepted)
    return accepted


async def _give_up(call: Call, providers: Providers, printer: Printer) -> None:
    if call.provider_job_id is None:
        printer.say("gave up", "the submit had no reply yet, so the provider may or may not have the job")
    elif providers.traits[call.provider].can_cancel:
        if failed := await providers.cancel(structs.replace(call, kind=CallKind.CANCEL, timeout_s=5)):
            printer.say("gave up", f"job {call.provider_job_id} could not be cancelled: {failed.detail}")
        else:
            printer.say("gave up", f"asked the provider to cancel job {call.provider_job_id}")
    else:
        printer.say("gave up", f"the job cannot be cancelled; go on with --job-id {call.provider_job_id}")
