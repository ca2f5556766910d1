"""Tells the faults of our own egress proxy from those of the site behind it.

When a request fails in a way that either could have caused, the proxy is asked for a name that cannot exist.
Whatever comes back is then the proxy's own doing.
"""

import asyncio
from collections.abc import Awaitable, Callable

from fetchline.fetchers.direct.connection import FetchLimits
from fetchline.fetchers.direct.proxy import Proxy
from fetchline.fetchers.direct.target import Target, target_of
from fetchline.fetchers.direct.wire import ResponseHead
from fetchline.fetchers.failure import FetchError
from fetchline.messages.reasons import Code

TIMEOUT_S = 5
_ANSWER_KEPT_S = 1
_NO_SITE = target_of("http://fetchline-proxy-check.invalid/")
_DOUBTFUL_ERRORS = (Code.CONNECT, Code.TIMEOUT, Code.INCOMPLETE, Code.PROTOCOL)

Get = Callable[[Target, Proxy, bytes, FetchLimits], Awaitable[tuple[ResponseHead, bytes]]]


class ProxyCheck:
    """Its checks raise FetchError with the code EGRESS if the proxy is at fault, and otherwise do nothing."""

    def __init__(self, get: Get) -> None:
        self._get = get
        self._asking: dict[Proxy, asyncio.Task[ResponseHead | None]] = {}

    async def check_error(self, proxy: Proxy, error: FetchError) -> None:
        if error.code in _DOUBTFUL_ERRORS and await self._own_reply(proxy) is None:
            raise FetchError(Code.EGRESS, f"the proxy {proxy.origin} answers nothing: {error.detail}")

    async def check_reply(self, proxy: Proxy, head: ResponseHead) -> None:
        """Checks a reply that the proxy claims to pass on from a plain http site."""
        if head.status == 407:
            raise FetchError(Code.EGRESS, f"the proxy {proxy.origin} wants other credentials: status 407")
        if head.status == 403 and await self._is_own_refusal(proxy, head):
            raise FetchError(Code.EGRESS, f"the proxy {proxy.origin} refuses the request: status 403")

    def close(self) -> None:
        for task in self._asking.values():
            task.cancel()

    async def _is_own_refusal(self, proxy: Proxy, head: ResponseHead) -> bool:
        """Whether a 403 is marked as a proxy's (RFC 9209, or Squid), or looks like this one's refusals."""
        if "x-squid-error" in head.headers or "error=" in head.headers.get("proxy-status", ""):
            return True
        own = await self._own_reply(proxy)
        return own is not None and _shape_of(own) == _shape_of(head)

    async def _own_reply(self, proxy: Proxy) -> ResponseHead | None:
        """What the proxy answers by itself, or None if it gives no answer. Callers share one request."""
        if proxy not in self._asking:
            task = self._asking[proxy] = asyncio.create_task(self._ask(proxy))
            later = asyncio.get_running_loop().call_later
            task.add_done_callback(lambda _: later(_ANSWER_KEPT_S, self._asking.pop, proxy))
        return await asyncio.shield(self._asking[proxy])

    async def _ask(self, proxy: Proxy) -> ResponseHead | None:
        deadline = asyncio.get_running_loop().time() + TIMEOUT_S
        limits = FetchLimits(deadline, TIMEOUT_S, TIMEOUT_S, 64 * 1024, truncate_body=True)
        try:
            return (await self._get(_NO_SITE, proxy, b"", limits))[0]
        except FetchError:
            return None


def _shape_of(head: ResponseHead) -> object:
    return head.status, head.headers.keys(), head.headers.get("server")
