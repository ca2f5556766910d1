"""The HTTP client of a provider account. It calls one origin, follows no redirect and keeps no cookie."""

import logging
import re
from typing import cast

import httpx
from msgspec import Struct

from fetchline.fetchers.direct.client import HttpClient
from fetchline.fetchers.direct.connection import FetchLimits
from fetchline.fetchers.direct.failure import CodingError, FetchError, UnsentError
from fetchline.fetchers.direct.target import target_of
from fetchline.messages.reasons import Code
from fetchline.settings.network import NetworkSettings
from fetchline.settings.policy import CONTROL_CHARACTER

# At the level INFO, httpx logs a line for every request.
logging.getLogger("httpx").setLevel(logging.WARNING)

_FRAMING_HEADERS = frozenset({b"host", b"content-length", b"transfer-encoding"})
# httpx's slow URL parser would leave such a target unchanged: it has nothing to escape and no dot segment.
_PLAIN_TARGET = re.compile(r"(?!.*/\.)[\w.~%/?&=+-]*", re.ASCII)


class TooLargeError(httpx.DecodingError):
    """The reply is over `max_reply_bytes`, as it was sent or once it is decompressed."""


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
        self._origin = httpx.URL(origin)
        self._client = _CookielessClient(
            transport=_Transport(origin, network), auth=httpx.Auth(), trust_env=False
        )

    async def send(self, outgoing: Outgoing, limits: FetchLimits) -> Reply:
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
        headers = {name.decode("latin-1"): value.decode("latin-1") for name, value in response.headers.raw}
        return Reply(response.status_code, headers, body)

    async def aclose(self) -> None:
        await self._client.aclose()

    def _build_request(self, outgoing: Outgoing, limits: FetchLimits) -> httpx.Request:
        try:
            target = outgoing.target
            if not target.startswith("/"):
                raise httpx.InvalidURL("the target is not a path")
            if not _PLAIN_TARGET.fullmatch(target):
                target = httpx.URL(f"{self._origin}{target}").raw_path.decode()
            headers = {"accept-encoding": "gzip", **outgoing.headers}
            return httpx.Request(
                outgoing.method,
                self._origin,
                headers=[(name.encode("ascii"), value.encode("ascii")) for name, value in headers.items()],
                stream=httpx.ByteStream(outgoing.body or b""),
                extensions={"target": target.encode(), "limits": limits, "timeout": {}},
            )
        except (httpx.InvalidURL, UnicodeError) as error:
            raise httpx.LocalProtocolError(f"it is not valid HTTP ({type(error).__name__})") from None


class _Transport(httpx.AsyncBaseTransport):
    """Sends httpx's requests on our own connections, and returns whole, decompressed bodies.

    httpx's default transport and aiohttp take several times the CPU. aiohttp also resends a request by
    itself, and its errors do not tell whether one was sent. Either could make us pay for a job twice.
    """

    def __init__(self, origin: str, network: NetworkSettings) -> None:
        self._root = target_of(f"{origin}/")
        self._client = HttpClient(network, guard=None)

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        limits, content = request.extensions["limits"], b"".join(cast(httpx.ByteStream, request.stream))
        target = self._root._replace(path=request.extensions["target"].decode())
        lines = _header_lines(request, len(content))
        try:
            head, body = await self._client.request(request.method, target, lines, limits, content)
        except FetchError as error:
            raise _as_httpx_error(error, limits) from None
        head.headers.pop("content-encoding", None)
        headers = [(name.encode("latin-1"), value.encode("latin-1")) for name, value in head.headers.items()]
        return httpx.Response(head.status, headers=headers, stream=httpx.ByteStream(body))

    async def aclose(self) -> None:
        await self._client.aclose()


def _header_lines(request: httpx.Request, length: int) -> bytes:
    fields = [field for field in request.headers.raw if field[0].lower() not in _FRAMING_HEADERS]
    if CONTROL_CHARACTER.search(b"".join([name + value for name, value in fields]).decode()):
        raise httpx.LocalProtocolError("a header has a line break or another control character")
    if length or request.method in ("POST", "PUT", "PATCH"):
        fields.append((b"content-length", b"%d" % length))
    return b"".join([b"%s: %s\r\n" % field for field in fields])


def _as_httpx_error(error: FetchError, limits: FetchLimits) -> httpx.RequestError:
    if isinstance(error, UnsentError) and error.code is Code.TIMEOUT:
        return httpx.ConnectTimeout(f"connecting took too long: {error.detail}")
    if isinstance(error, UnsentError):
        return httpx.ConnectError(error.detail)
    if isinstance(error, CodingError):
        return httpx.DecodingError(f"its compression is corrupt or incomplete: {error.detail}")
    if error.code is Code.CONTENT_TOO_LARGE:
        return TooLargeError(f"it is over `max_reply_bytes` ({limits.max_body_bytes:,})")
    if error.code is Code.TIMEOUT:
        return httpx.ReadTimeout(error.detail)
    # A protocol error's detail quotes the reply, perhaps with a part of the key that no mask would find.
    return httpx.ReadError("it is not valid HTTP" if error.code is Code.PROTOCOL else error.detail)
