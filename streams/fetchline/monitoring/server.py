"""The worker's web server: health, metrics and the dashboard, on `worker.listen`."""

import contextlib
import errno
import os
import socket
from collections.abc import AsyncIterator, Callable
from importlib import resources
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network
from typing import NamedTuple, Protocol

import structlog
from aiohttp import web
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, Metric

from fetchline.errors import FetchlineError
from fetchline.monitoring.dashboard import Dashboard
from fetchline.monitoring.metrics import exposition
from fetchline.settings import Settings
from fetchline.settings.worker import WorkerSettings

_PAGE = resources.files("fetchline.monitoring").joinpath("page")
_MEDIA_TYPES = {"html": "text/html", "css": "text/css", "js": "text/javascript", "svg": "image/svg+xml"}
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
async def serving(settings_in_force: Callable[[], Settings], service: Monitored) -> AsyncIterator[None]:
    """Runs the server for the length of the block. Raises FetchlineError if it cannot listen."""
    settings = settings_in_force()
    if (address := settings.worker.address) is None:
        yield
        return
    dashboard = Dashboard(settings)
    app = _build_app(settings_in_force, service, dashboard)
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


def _build_app(
    settings_in_force: Callable[[], Settings], service: Monitored, dashboard: Dashboard
) -> web.Application:
    async def healthz(_: web.Request) -> web.Response:
        return _probe_response((await service.health()).fault, "alive")

    async def readyz(_: web.Request) -> web.Response:
        health = await service.health()
        return _probe_response(health.fault or health.not_ready_reason, "ready")

    async def metrics(_: web.Request) -> web.Response:
        body = exposition(await service.metrics())
        return web.Response(body=body, headers={"Content-Type": CONTENT_TYPE_PLAIN_0_0_4})

    async def file(request: web.Request) -> web.Response:
        check_access(request)
        name = request.path.removeprefix("/") or "index.html"
        kind = _MEDIA_TYPES[name.rpartition(".")[2]]
        return web.Response(body=_PAGE.joinpath(name).read_bytes(), content_type=kind, charset="utf-8")

    async def view(request: web.Request) -> web.Response:
        check_access(request)
        # Another site's page cannot read the reply, but it could still make us run the query.
        if request.headers.get("Sec-Fetch-Site", "none") not in ("none", "same-origin"):
            raise web.HTTPForbidden(text="only the dashboard's own page may ask this\n")
        dashboard.settings = settings_in_force()
        status, body = await dashboard.view(request.match_info["view"], dict(request.query))
        return web.Response(status=status, body=body, content_type="application/json")

    def check_access(request: web.Request) -> None:
        host = request.headers.get("Host", "")
        if reason := denial_reason(settings_in_force().worker, request.remote, host):
            raise web.HTTPForbidden(text=f"{reason}\n")

    app = web.Application()
    app.add_routes([web.get("/healthz", healthz), web.get("/readyz", readyz), web.get("/metrics", metrics)])
    app.add_routes([web.get("/api/{view:overview|figures|job|watch|search}", view), web.get("/", file)])
    app.add_routes(web.get(f"/{each.name}", file) for each in _PAGE.iterdir())
    app.on_response_prepare.append(_add_headers)
    return app


def _probe_response(problem: str | None, ok_text: str) -> web.Response:
    return web.Response(status=503 if problem else 200, text=f"{problem or ok_text}\n")


async def _add_headers(_: web.Request, response: web.StreamResponse) -> None:
    response.headers.update(_RESPONSE_HEADERS)


def denial_reason(settings: WorkerSettings, client: str | None, host: str) -> str | None:
    """Why a client with this address and Host header may not see the dashboard, or None if it may.

    The dashboard shows URLs, tenants and notes, and has no login.
    """
    address = _address(client or "")
    if not (
        address and any(address in ip_network(cidr, strict=False) for cidr in settings.dashboard_clients)
    ):
        return f"the dashboard is not shown to {client}; see `worker.dashboard_clients`"
    # This stops DNS rebinding. A hostile site can point its own name at this address, but it cannot make
    # a browser send an IP address, `localhost` or a configured name as the Host of its own origin.
    name = host[1:].partition("]")[0] if host.startswith("[") else host.partition(":")[0]
    known = (known.lower().removesuffix(".") for known in ("localhost", *settings.dashboard_hosts))
    if _address(name) is None and name.lower().removesuffix(".") not in known:
        return "the dashboard is not shown under this host name; see `worker.dashboard_hosts`"
    return None


def _address(text: str) -> IPv4Address | IPv6Address | None:
    try:
        address = ip_address(text)
    except ValueError:
        return None
    return (address.ipv4_mapped or address) if isinstance(address, IPv6Address) else address
