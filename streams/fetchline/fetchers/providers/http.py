"""The HTTP client of a provider account. It calls one origin, follows no redirect and keeps no cookie."""

import logging
import re
from functools import lru_cache
from http.cookiejar import CookieJar

import httpx
from msgspec import Struct

from fetchline.fetchers.providers.transport import AiohttpTransport, RequestLimits
from fetchline.settings.network import NetworkSettings

# At the level INFO, httpx logs every URL, and a URL may hold a key or a reference token.
logging.getLogger("httpx").setLevel(logging.WARNING)

_CONTROL_CHARACTER = re.compile(rb"[\x00-\x08\x0a-\x1f\x7f]")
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


class _NoCookies(CookieJar):
    def extract_cookies(self, response: object, request: object) -> None:
        """Keeps nothing."""


class ProviderClient:
    """Sends requests to one origin through an `httpx.AsyncClient`."""

    def __init__(self, origin: str, network: NetworkSettings) -> None:
        self._origin = origin
        transport = AiohttpTransport(httpx.URL(origin), network)
        self._client = httpx.AsyncClient(transport=transport, cookies=_NoCookies(), trust_env=False)

    async def send(self, outgoing: Outgoing, limits: RequestLimits) -> Reply:
        """Returns the reply, or raises an error of httpx whose text quotes neither request nor reply.

        After `LocalProtocolError`, `ConnectError` or `ConnectTimeout`, the request was never sent.
        After `ReadError`, `ReadTimeout` or `DecodingError`, the provider may have acted on it.
        """
        request = self._build_request(outgoing, limits)
        try:
            response = await self._client.send(request)
        except (httpx.RemoteProtocolError, httpx.InvalidURL, ValueError):
            # httpx parses a redirect's Location although it does not follow it, and its error quotes it.
            raise httpx.DecodingError("it is a redirect, which is never followed") from None
        response.headers.encoding = "latin-1"
        return Reply(response.status_code, dict(response.headers.items()), response.content)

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
