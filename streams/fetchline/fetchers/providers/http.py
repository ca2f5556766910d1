"""The HTTP client of a provider account. It calls one origin, follows no redirect and keeps no cookie."""

import logging
import re
from functools import lru_cache
from typing import cast

import httpx
from msgspec import Struct

from fetchline.fetchers.providers.transport import AiohttpTransport, RequestLimits
from fetchline.settings.network import NetworkSettings

# At the level INFO, httpx logs every URL, and a URL may hold a key or a reference token.
logging.getLogger("httpx").setLevel(logging.WARNING)

_CONTROL_CHARACTER = re.compile(rb"[\x00-\x08\x0a-\x1f\x7f]")
# A repeat of one of these headers is ignored, because its value cannot be a list.
_SINGLE_VALUED = frozenset({"location", "etag", "last-modified", "date", "retry-after"})
# Submits repeat their URL, and so do the polls of one job.
_parse_url = lru_cache(maxsize=4096)(httpx.URL)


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


class _NoCookies(httpx.Cookies):
    def extract_cookies(self, response: httpx.Response) -> None:
        """Keeps nothing. Looking for cookies would take a tenth of a call's CPU."""


class _CookielessClient(httpx.AsyncClient):
    cookies = _NoCookies()  # type: ignore[override]


class ProviderClient:
    """Sends requests to one origin through an `httpx.AsyncClient`."""

    def __init__(self, origin: str, network: NetworkSettings) -> None:
        self._origin = origin
        transport = AiohttpTransport(httpx.URL(origin), network)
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
        return Reply(response.status_code, _merge_headers(response.headers.raw), body)

    async def aclose(self) -> None:
        await self._client.aclose()

    def _build_request(self, outgoing: Outgoing, limits: RequestLimits) -> httpx.Request:
        try:
            if not outgoing.target.startswith("/"):
                raise httpx.InvalidURL("the target is not a path")
            request = httpx.Request(
                outgoing.method,
                _parse_url(self._origin + outgoing.target),
                headers={"accept-encoding": "gzip", **outgoing.headers},
                stream=httpx.ByteStream(outgoing.body or b""),
                extensions={"limits": limits, "timeout": {}},
            )
        except (httpx.InvalidURL, UnicodeError) as error:
            raise httpx.LocalProtocolError(f"it is not valid HTTP ({type(error).__name__})") from None
        if _CONTROL_CHARACTER.search(b"".join([name + value for name, value in request.headers.raw])):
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
