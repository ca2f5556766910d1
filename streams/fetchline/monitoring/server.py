"""The worker's web server: health, metrics and the dashboard, on `worker.listen`."""

import contextlib
import errno
import os
import socket
from collections.abc import AsyncIterator
from importlib import resources
from typing import NamedTuple, Protocol

import structlog
from aiohttp import web
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, Metric

from fetchline.errors import FetchlineError
from fetchline.monitoring.access import denial_reason
from fetchline.monitoring.dashboard import Dashboard
from fetchline.monitoring.metrics import exposition
from fetchline.settings import Settings

_FILES = {
    "/": ("index.html", "text/html"),
    "/page.css": ("page.css", "text/css"),
    "/page.js": ("page.js", "text/javascript"),
    "/job.js": ("job.js", "text/javascript"),
    "/parts.js": ("parts.js", "text/javascript"),
    "/icon.svg": ("icon.svg", "image/svg+xml"),
}
_RESPONSE_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self';"
        " base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"
    ),
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-store",
    "Server": "fetchline",
}
_KEEP_ALIVE_S = 75
_SHUTDOWN_TIMEOUT_S = 0.5

logger = structlog.get_logger()


class Health(NamedTuple):
    """The answers to the liveness and readiness probes. None means that all is well."""

    fault: str | None
    """A problem that a restart might fix. It fails both /healthz and /readyz."""
    not_ready_reason: str | None
    """A problem that fails only /readyz."""


class Monitored(Protocol):
    """What the server reports on: one worker, or the supervisor of several."""

    async def health(self) -> Health: ...

    async def metrics(self) -> list[Metric]: ...


@contextlib.asynccontextmanager
async def serving(settings: Settings, service: Monitored) -> AsyncIterator[None]:
    """Runs the server for the length of the block. Raises FetchlineError if it cannot listen."""
    if (address := settings.worker.address) is None:
        yield
        return
    dashboard = Dashboard(settings)
    app = _Routes(settings, service, dashboard).app()
    runner = web.AppRunner(
        app, access_log=None, keepalive_timeout=_KEEP_ALIVE_S, shutdown_timeout=_SHUTDOWN_TIMEOUT_S
    )
    await runner.setup()
    try:
        host, port = address
        try:
            await web.TCPSite(runner, host or None, port).start()
        except OSError as error:
            raise FetchlineError(_cannot_listen(settings.worker.listen, error)) from None
        logger.info("listening", host=host, port=runner.addresses[0][1])
        yield
    finally:
        await dashboard.aclose()
        await runner.cleanup()


def _cannot_listen(listen: str, error: OSError) -> str:
    if error.errno == errno.EADDRINUSE:
        return f'{listen} is in use, perhaps by another worker; set `worker.listen` to a free port, or to ""'
    cause = (
        error.strerror if isinstance(error, socket.gaierror) or not error.errno else os.strerror(error.errno)
    )
    return f"cannot listen on {listen} ({cause or 'no such address here'}); check `worker.listen`"


class _Routes:
    def __init__(self, settings: Settings, service: Monitored, dashboard: Dashboard) -> None:
        self._settings, self._service, self._dashboard = settings, service, dashboard

    def app(self) -> web.Application:
        app = web.Application()
        app.router.add_get("/healthz", self._healthz)
        app.router.add_get("/readyz", self._readyz)
        app.router.add_get("/metrics", self._metrics)
        app.router.add_get("/api/{view:overview|job}", self._view)
        for path in _FILES:
            app.router.add_get(path, self._file)
        app.on_response_prepare.append(_add_headers)
        return app

    async def _healthz(self, _: web.Request) -> web.Response:
        return _probe_response((await self._service.health()).fault, "alive")

    async def _readyz(self, _: web.Request) -> web.Response:
        health = await self._service.health()
        return _probe_response(health.fault or health.not_ready_reason, "ready")

    async def _metrics(self, _: web.Request) -> web.Response:
        body = exposition(await self._service.metrics())
        return web.Response(body=body, headers={"Content-Type": CONTENT_TYPE_PLAIN_0_0_4})

    async def _file(self, request: web.Request) -> web.Response:
        self._check_access(request)
        name, kind = _FILES[request.path]
        body = resources.files("fetchline.monitoring").joinpath("page", name).read_bytes()
        return web.Response(body=body, content_type=kind, charset="utf-8")

    async def _view(self, request: web.Request) -> web.Response:
        self._check_access(request)
        # Another site's page cannot read the reply, but it could still make us run the query.
        if request.headers.get("Sec-Fetch-Site", "none") not in ("none", "same-origin"):
            raise web.HTTPForbidden(text="only the dashboard's own page may ask this\n")
        status, body = await self._dashboard.view(request.match_info["view"], dict(request.query))
        return web.Response(status=status, body=body, content_type="application/json")

    def _check_access(self, request: web.Request) -> None:
        if reason := denial_reason(self._settings.worker, request.remote, request.headers.get("Host", "")):
            raise web.HTTPForbidden(text=f"{reason}\n")


def _probe_response(problem: str | None, ok_text: str) -> web.Response:
    return web.Response(status=503 if problem else 200, text=f"{problem or ok_text}\n")


async def _add_headers(_: web.Request, response: web.StreamResponse) -> None:
    response.headers.update(_RESPONSE_HEADERS)
