"""What all mock providers share: a loopback server, scripted jobs, faults and a record of calls."""

import asyncio
import time
from collections import defaultdict, deque
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any, ClassVar, Self, cast, get_args

import orjson
from aiohttp import web
from aiohttp.typedefs import Handler

from fetchline.demo.providers.script import Fault, Mishap, MockCall, MockJob, Phase, Refusal, Script

View = Callable[[MockCall, Any], web.Response]
"""Answers a call, given its job (None for a submit)."""
Route = tuple[Phase, str, str, View]

HUGE_BYTES = 80 * 2**20
_MISHAPS = frozenset(get_args(Mishap))


def reply(body: Any, status: int = 200, headers: dict[str, str] | None = None) -> web.Response:
    encoded = orjson.dumps(body)
    return web.Response(body=encoded, status=status, headers=headers, content_type="application/json")


class ProviderMock:
    """An async context manager. A subclass gives one provider's routes and the shapes of its replies."""

    kind: ClassVar[str]
    base_path: ClassVar[str] = ""
    default_key: ClassVar[str] = "mock-secret-key"
    options: ClassVar[dict[str, Any]] = {}
    """The options that the provider's settings cannot do without."""
    statuses: ClassVar[dict[Refusal, int]] = {
        "bad_key": 401,
        "no_credits": 402,
        "throttled": 429,
        "bad_request": 400,
        "unavailable": 503,
        "lost": 404,
    }

    def __init__(self, key: str | None = None, *, port: int = 0, record: bool = True) -> None:
        self.key = self.default_key if key is None else key
        self.port = port
        self.default = Script()
        """For a target with no script."""
        self.refusing: Fault | None = None
        """While set, every call meets this fault."""
        self.retry_after_s = 1
        self.offered_origin: str | None = None
        """The origin of the URLs and redirects in replies, in place of the mock's own."""
        self.calls: list[MockCall] = []
        self.jobs: dict[str, MockJob] = {}
        self._record = record
        self._scripts: dict[str, deque[Script]] = defaultdict(deque)
        self._faults: dict[tuple[Phase, str | None], deque[Fault | None]] = defaultdict(deque)

    async def __aenter__(self) -> Self:
        app = web.Application()
        for phase, method, path, view in self.routes():
            app.router.add_route(method, self.base_path + path, self._handler(phase, view))
        self._runner = web.AppRunner(app, access_log=None, handler_cancellation=True, shutdown_timeout=0.1)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", self.port, backlog=1024).start()
        self.port = self._runner.addresses[0][1]
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._runner.cleanup()

    @property
    def origin(self) -> str:
        return f"http://127.0.0.1:{self.port}"

    @property
    def base_url(self) -> str:
        return self.origin + self.base_path

    def section(self, key_variable: str, /, **more: Any) -> dict[str, Any]:
        """The [providers.NAME] table that points at this mock."""
        options = self.options | more.pop("options", {})
        return {
            "kind": self.kind,
            "base_url": self.base_url,
            "api_key_env": key_variable,
            "options": options,
        } | more

    def script(self, target: str, **how: Any) -> None:
        """Scripts the next job for a URL, with the fields of Script. The last script repeats."""
        self._scripts[target].append(Script(**how))

    def fault(self, phase: Phase, *faults: Fault | None, target: str | None = None) -> None:
        """The next calls of the phase, for the target or for any, meet these in turn. None is no fault."""
        self._faults[phase, target].extend(faults)

    def calls_for(self, target: str, phase: Phase | None = None) -> list[MockCall]:
        return [call for call in self.calls if call.target == target and phase in (None, call.phase)]

    def jobs_for(self, target: str) -> list[MockJob]:
        """The jobs that were made, and so paid for."""
        return [job for job in self.jobs.values() if job.target == target]

    # What a provider's mock overrides.

    def routes(self) -> Iterable[Route]:
        raise NotImplementedError

    def authorised(self, call: MockCall) -> bool:
        return call.headers.get("authorization") == f"Bearer {self.key}"

    def target_of(self, body: Any) -> Any:
        return body["url"]

    def job_id_in(self, request: web.Request) -> str | None:
        return request.match_info.get("id")

    def error_body(self, refusal: Refusal | None, status: int) -> Any:
        return {"error": refusal or f"status {status}"}

    def refuse(self, fault: Refusal | int) -> web.Response:
        refusal, status = (None, fault) if isinstance(fault, int) else (fault, self.statuses[fault])
        headers = {"Retry-After": str(self.retry_after_s)} if status == 429 else None
        return reply(self.error_body(refusal, status), status, headers)

    def new_id(self, number: int) -> str:
        return f"job_{number}"

    # What a provider's mock uses.

    def start_job(self, call: MockCall) -> MockJob:
        assert call.target is not None
        scripts = self._scripts.get(call.target)
        script = self.default if not scripts else scripts.popleft() if len(scripts) > 1 else scripts[0]
        job = MockJob(self.new_id(len(self.jobs) + 1), call.target, call.body, script)
        self.jobs[job.id] = job
        call.job_id = job.id
        return job

    def offered(self, path: str) -> str:
        return (self.offered_origin or self.origin) + self.base_path + path

    def _handler(self, phase: Phase, view: View) -> Handler:
        async def handle(request: web.Request) -> web.StreamResponse:
            call, job = await self._note(phase, request)
            fault = call.fault = self.refusing or self._next_fault(call)
            if not self.authorised(call):
                return self.refuse("bad_key")
            if fault is not None and fault not in _MISHAPS:
                return self.refuse(cast(Refusal | int, fault))
            if call.target is None:
                return self.refuse("bad_request" if phase == "submit" else "lost")
            if job is not None:
                job.polls += phase == "poll"
                job.reads += phase == "read"
                job.cancelled |= phase == "cancel"
            response = view(call, job)
            return response if fault is None else await self._spoil(request, cast(Mishap, fault))

        return handle

    async def _note(self, phase: Phase, request: web.Request) -> tuple[MockCall, MockJob | None]:
        headers = {name.lower(): value for name, value in request.headers.items()}
        call = MockCall(phase, time.time(), request.method, request.path, dict(request.query), headers, None)
        job = None
        if phase == "submit":
            with suppress(orjson.JSONDecodeError, LookupError, TypeError):
                call.body = orjson.loads(await request.read())
                target = self.target_of(call.body)
                call.target = target if isinstance(target, str) else None
        else:
            call.job_id = self.job_id_in(request)
            job = self.jobs.get(call.job_id or "")
            call.target = job.target if job else None
        if self._record:
            self.calls.append(call)
        return call, job

    def _next_fault(self, call: MockCall) -> Fault | None:
        faults = self._faults.get((call.phase, call.target)) or self._faults.get((call.phase, None))
        return faults.popleft() if faults else None

    async def _spoil(self, request: web.Request, mishap: Mishap) -> web.StreamResponse:
        match mishap:
            case "hang" | "drop":
                await asyncio.sleep(600 if mishap == "hang" else 0)
                if request.transport is not None:
                    request.transport.abort()
                return web.Response()
            case "bad_gateway":
                return web.Response(status=502, text="<h1>502 Bad Gateway</h1>", content_type="text/html")
            case "empty":
                return web.Response(content_type="application/json")
            case "not_json":
                return web.Response(text="<h1>Sign in to this network</h1>", content_type="text/html")
            case "wrong_shape":
                return reply("ok")
            case "redirect":
                return web.Response(status=307, headers={"Location": self.offered("/moved")})
            case "huge":
                return await _flood(request)


async def _flood(request: web.Request) -> web.StreamResponse:
    response = web.StreamResponse(headers={"Content-Type": "application/json"})
    await response.prepare(request)
    with suppress(ConnectionError):
        for _ in range(HUGE_BYTES // 2**16):
            await response.write(b" " * 2**16)
    return response
