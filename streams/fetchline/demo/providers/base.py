"""The base of the mock providers: a loopback server with scripted jobs, faults and a record of calls."""

import asyncio
import time
from collections import defaultdict, deque
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any, ClassVar, Self, cast, get_args

import orjson
from aiohttp import web
from aiohttp.typedefs import Handler

from fetchline.demo.providers.script import (
    MockCall,
    MockFault,
    MockJob,
    Phase,
    RefusalFault,
    ReplyFault,
    Script,
)

MockHandler = Callable[[MockCall, Any], web.Response]
"""Answers a call, given its job. For a submit the job is None."""
MockRoute = tuple[Phase, str, str, MockHandler]
"""A phase, an HTTP method, a path and their handler."""

HUGE_BYTES = 80 * 2**20
_REPLY_FAULTS = frozenset(get_args(ReplyFault))


def reply(body: Any, status: int = 200, headers: dict[str, str] | None = None) -> web.Response:
    """Builds a JSON response."""
    encoded = orjson.dumps(body)
    return web.Response(body=encoded, status=status, headers=headers, content_type="application/json")


class ProviderMock:
    """A mock provider's server, which runs as an async context manager.

    A subclass gives one provider's routes and the shapes of its replies.
    """

    kind: ClassVar[str]
    base_path: ClassVar[str] = ""
    default_key: ClassVar[str] = "mock-secret-key"
    options: ClassVar[dict[str, Any]] = {}
    """Values for the options that the provider's description requires."""
    statuses: ClassVar[dict[RefusalFault, int]] = {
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
        """The script for a target that has none of its own."""
        self.constant_fault: MockFault | None = None
        """While set, every call meets this fault."""
        self.retry_after_s = 1
        self.advertised_origin: str | None = None
        """The origin of the URLs and redirects in replies, in place of the mock's own."""
        self.calls: list[MockCall] = []
        self.jobs: dict[str, MockJob] = {}
        self._record = record
        self._scripts: dict[str, deque[Script]] = defaultdict(deque)
        self._faults: dict[tuple[Phase, str | None], deque[MockFault | None]] = defaultdict(deque)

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
        """Returns the [providers.NAME] table that points at this mock."""
        options = self.options | more.pop("options", {})
        table = {"kind": self.kind, "base_url": self.base_url, "api_key_env": key_variable}
        return {**table, "options": options, **more}

    def script(self, target: str, **fields: Any) -> None:
        """Scripts the next job for a URL, with the fields of Script. The last script repeats."""
        self._scripts[target].append(Script(**fields))

    def fault(self, phase: Phase, *faults: MockFault | None, target: str | None = None) -> None:
        """Queues faults for the next calls of a phase, for one target or for any. None skips a call."""
        self._faults[phase, target].extend(faults)

    def calls_for(self, target: str, phase: Phase | None = None) -> list[MockCall]:
        return [call for call in self.calls if call.target == target and phase in (None, call.phase)]

    def jobs_for(self, target: str) -> list[MockJob]:
        """Returns the jobs that were created for the target, each of which would have been paid for."""
        return [job for job in self.jobs.values() if job.target == target]

    # A subclass overrides these methods.

    def routes(self) -> Iterable[MockRoute]:
        raise NotImplementedError

    def authorised(self, call: MockCall) -> bool:
        return call.headers.get("authorization") == f"Bearer {self.key}"

    def target_of(self, body: Any) -> Any:
        """Returns the target of a submit's body, by which scripts and faults are looked up."""
        return body["url"]

    def job_id_in(self, request: web.Request) -> str | None:
        return request.match_info.get("id")

    def error_body(self, cause: str, status: int) -> Any:
        return {"error": cause}

    def refuse(self, fault: RefusalFault | int) -> web.Response:
        """Builds the provider's error response for a refusal or an HTTP status."""
        cause, status = (
            (f"status {fault}", fault) if isinstance(fault, int) else (fault, self.statuses[fault])
        )
        headers = {"Retry-After": str(self.retry_after_s)} if status == 429 else None
        return reply(self.error_body(cause, status), status, headers)

    def new_id(self, number: int) -> str:
        return f"job_{number}"

    # A subclass calls these methods.

    def start_job(self, call: MockCall) -> MockJob:
        """Creates a job for a submit, with the target's next script."""
        assert call.target is not None
        scripts = self._scripts.get(call.target)
        script = self.default if not scripts else scripts.popleft() if len(scripts) > 1 else scripts[0]
        job = MockJob(self.new_id(len(self.jobs) + 1), call.target, call.body, script)
        self.jobs[job.id] = job
        call.job_id = job.id
        return job

    def advertised_url(self, path: str) -> str:
        """Returns the absolute URL that a reply gives for a path."""
        return (self.advertised_origin or self.origin) + self.base_path + path

    def _handler(self, phase: Phase, view: MockHandler) -> Handler:
        async def handle(request: web.Request) -> web.StreamResponse:
            call, job = await self._record_call(phase, request)
            fault = call.fault = self.constant_fault or self._next_fault(call)
            if not self.authorised(call):
                return self.refuse("bad_key")
            if fault is not None and fault not in _REPLY_FAULTS:
                return self.refuse(cast(RefusalFault | int, fault))
            if call.target is None:
                return self.refuse("bad_request" if phase == "submit" else "lost")
            if job is not None:
                job.polls += phase == "poll"
                job.reads += phase == "read"
                job.cancelled |= phase == "cancel"
            response = view(call, job)
            return response if fault is None else await self._break_reply(request, cast(ReplyFault, fault))

        return handle

    async def _record_call(self, phase: Phase, request: web.Request) -> tuple[MockCall, MockJob | None]:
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

    def _next_fault(self, call: MockCall) -> MockFault | None:
        faults = self._faults.get((call.phase, call.target)) or self._faults.get((call.phase, None))
        return faults.popleft() if faults else None

    async def _break_reply(self, request: web.Request, fault: ReplyFault) -> web.StreamResponse:
        match fault:
            case "hang" | "drop":
                await asyncio.sleep(600 if fault == "hang" else 0)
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
                return web.Response(status=307, headers={"Location": self.advertised_url("/moved")})
            case "huge":
                return await _send_huge_reply(request)


async def _send_huge_reply(request: web.Request) -> web.StreamResponse:
    response = web.StreamResponse(headers={"Content-Type": "application/json"})
    await response.prepare(request)
    with suppress(ConnectionError):
        for _ in range(HUGE_BYTES // 2**16):
            await response.write(b" " * 2**16)
    return response
