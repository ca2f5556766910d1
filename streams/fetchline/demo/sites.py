"""The demo's web sites: one loopback server that misbehaves in a different way for each host name."""

import asyncio
import time
from collections import defaultdict
from collections.abc import Mapping
from typing import Self

from aiohttp import web

from fetchline.demo.providers.script import sample_page

NEWS, SLOW, WALLED, BUSY, DOWN = (f"{name}.test" for name in ("news", "slow", "walled", "busy", "down"))
DOCS = "docs.test"
RETRY_AFTER_S = 2
OUTAGE_REQUESTS = 3

_CONSENT_WALL = """<!doctype html><html lang="en"><head><title>Before you continue</title></head><body>
<h1>Before you continue</h1>
<p>We and our partners use cookies and data to deliver this site and to show you personalised ads.
Choose "Accept all" to consent, or manage your privacy settings.</p>
<form method="post" action="/consent"><button>Accept all</button><button>Reject all</button></form>
</body></html>"""
# Its footer differs at every visit, which a watch must not take for a change.
_MANUAL_PAGE = """<!doctype html><html lang="en"><head><title>{title}</title></head><body><nav>{menu}</nav>
<main><h1>{title}</h1><p>{text}</p>
<p>Read the whole of this manual before you use the kettle, and keep it for later. Stand the kettle on a firm,
level surface, out of the reach of children, and never let its base or its cable get wet.</p></main>
<footer>You are visitor {visit}.</footer></body></html>"""


class DemoSites:
    """Serves the demo's sites on a free loopback port, as an async context manager."""

    def __init__(self) -> None:
        self.request_times: dict[str, list[float]] = defaultdict(list)
        """When each host was asked for a page."""
        self.manual: Mapping[str, str] = {}
        """The text of each page of `DOCS`, by its path without the first slash."""

    async def __aenter__(self) -> Self:
        self._runner = web.ServerRunner(
            web.Server(self._handle, handler_cancellation=True), shutdown_timeout=0.1
        )
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0).start()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._runner.cleanup()

    @property
    def hosts(self) -> dict[str, str]:
        """The `network.hosts` setting that points the sites' names at this server."""
        return dict.fromkeys((NEWS, SLOW, WALLED, BUSY, DOWN, DOCS), "127.0.0.1")

    def url(self, host: str, path: str) -> str:
        return f"http://{host}:{self._runner.addresses[0][1]}/{path}"

    async def _handle(self, request: web.BaseRequest) -> web.Response:
        if request.path == "/robots.txt":
            return web.Response(text="User-agent: *\nAllow: /\n")
        host = request.url.host or ""
        request_times = self.request_times[host]
        request_times.append(time.time())
        if host == DOCS:
            return self._manual_page(request.path[1:], len(request_times))
        if host == SLOW:
            await asyncio.sleep(600)
        if host == BUSY and len(request_times) == 1:
            return web.Response(status=429, headers={"Retry-After": str(RETRY_AFTER_S)})
        if host == DOWN and len(request_times) <= OUTAGE_REQUESTS:
            return web.Response(status=503, text="Service Unavailable")
        page = _CONSENT_WALL if host == WALLED else sample_page(str(request.url))
        return web.Response(text=page, content_type="text/html")

    def _manual_page(self, path: str, visit: int) -> web.Response:
        if path not in self.manual:
            return web.Response(status=404, text="Not Found")
        menu = " ".join(f'<a href="/{other}">{other or "home"}</a>' for other in self.manual)
        title = path.capitalize() or "The kettle"
        page = _MANUAL_PAGE.format(title=title, menu=menu, text=self.manual[path], visit=visit)
        return web.Response(text=page, content_type="text/html")
