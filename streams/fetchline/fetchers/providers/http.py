"""The HTTP client of a provider account. It calls one origin, follows no redirect and keeps no cookie."""

import logging
import re
from collections.abc import Awaitable, Callable
from typing import cast

import httpx
from msgspec import Struct

from fetchline.fetchers.providers.transport import AiohttpTransport, RequestLimits
from fetchline.settings.network import NetworkSettings
from fetchline.settings.policy import CONTROL_CHARACTER

# At the level INFO, httpx logs every URL, and a URL may hold a key or a reference token.
logging.getLogger("httpx").setLevel(logging.WARNING)

# A repeat of one of these headers is ignored, because its value cannot be a list.
_SINGLE_VALUED = frozenset({"location", "etag", "last-modified", "date", "retry-after"})
# httpx's slow URL parser would leave such a target unchanged: it has nothing to escape and no dot segment.
_PLAIN_TARGET = re.compile(r"(?!.*/\.)[\w.~%/?&=+-]*", re.ASCII)


class Outgoing(Struct, gc=False):
    """An HTTP request to a provider, before it is sent."""

    method: str
    target: str
    """The path and query, escaped. It holds no origin, so a request cannot leave the configured one."""
    headers: dict[str, str]
    body: bytes | None = None


class Reply(Struct, gc=False):
    """A provider's HTTP response, with its whole, decompressed body."""

    status: int
    headers: dict[str, str]
    """Names are in lower case."""
    body: bytes


AdmitReply = Callable[[Reply], Awaitable[None]]
"""Returns when the reply may stay in memory. Raises FetchError if it can be kept nowhere meanwhile."""


class _NoCookies(httpx.Cookies):
    def extract_cookies(self, response: httpx.Response) -> None:
        """Keeps nothing. Looking for cookies would take a tenth of a call's CPU."""


class _CookielessClient(httpx.AsyncClient):
    cookies = _NoCookies()  # type: ignore[override]


class ProviderClient:
    """Sends requests to one origin through an `httpx.AsyncClient`."""

    def __init__(self, origin: str, network: NetworkSettings) -> None:
        self._origin = httpx.URL(origin)
        transport = AiohttpTransport(self._origin, network)
        self._client = _CookielessClient(transport=transport, trust_env=False)

    async def send(self, outgoing: Outgoing, limits: RequestLimits) -> Reply:
        """Returns the reply, or raises an error of httpx whose text quotes neither request nor reply.

        After `LocalProtocolError`, `ConnectError` or `ConnectTimeout`, the request was never sent.
        After `ReadError`, `ReadTimeout` or `DecodingError`, the provider may have acted on it.
        """
        request = self._build_request(outgoing, limits)
        try:
            response = await self._client.send(request, stream=True)
        except (httpx.RemoteProtocolError, httpx.InvalidURL, ValueError):
            # httpx parses a redirect's Location although it does not follow it, and its error quotes it.
            raise httpx.DecodingError("it is a redirect, which is never followed") from None
        # The transport has read and decompressed the body, so it need not pass through httpx's decoders.
        body = b"".join([chunk async for chunk in cast(httpx.AsyncByteStream, response.stream)])
        # The response and its stream refer to each other, which would leave the body to the cycle collector.
        del response.stream
        return Reply(response.status_code, _merge_headers(response.headers.raw), body)

    async def aclose(self) -> None:
        await self._client.aclose()

    def _build_request(self, outgoing: Outgoing, limits: RequestLimits) -> httpx.Request:
        try:
            target = outgoing.target
            if not target.startswith("/"):
                raise httpx.InvalidURL("the target is not a path")
            if not _PLAIN_TARGET.fullmatch(target):
                target = httpx.URL(f"{self._origin}{target}").raw_path.decode()
            request = httpx.Request(
                outgoing.method,
                self._origin,
                headers={"accept-encoding": "gzip", **outgoing.headers},
                stream=httpx.ByteStream(outgoing.body or b""),
                extensions={"target": target.encode(), "limits": limits, "timeout": {}},
            )
        except (httpx.InvalidURL, UnicodeError) as error:
            raise httpx.LocalProtocolError(f"it is not valid HTTP ({type(error).__name__})") from None
        if CONTROL_CHARACTER.search(b"".join([name + value for name, value in request.headers.raw]).decode()):
            raise httpx.LocalProtocolError("a header has a line break or another control character")
        return request


def _merge_headers(fields: list[tuple[bytes, bytes]]) -> dict[str, str]:
    """Returns the headers by lower-case name, with repeats joined by commas and cookies left out."""
    headers: dict[str, str] = {}
    for raw_name, raw_value in fields:
        name, value = raw_name.decode("latin-1").lower(), raw_value.decode("latin-1")
        if not headers.get(name):
            headers[name] = value
        elif name not in _SINGLE_VALUED:
            headers[name] += f", {value}"
    headers.pop("set-cookie", None)
    return headers
