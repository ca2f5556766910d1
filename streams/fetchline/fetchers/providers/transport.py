"""The httpx transport for provider calls, on aiohttp's connections.

httpx's default transport takes 1.4 to 1.8 times the CPU for each call. The httpx-aiohttp package is not used
because it reports a connection that was dropped after the request as `ConnectTimeout`, and lets aiohttp
resend a request. Either could make us pay for a job twice.
"""

import asyncio
import os
import socket
import ssl
import time
from collections.abc import Mapping
from contextlib import closing, nullcontext
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import aiohttp
import httpx
from aiohttp.abc import ResolveResult
from aiohttp.connector import Connection
from yarl import URL

from fetchline.fetchers.direct.spool import NEVER_SPILLED_BYTES, MemoryBudget, Spool
from fetchline.fetchers.egress import ProxyVariables, tls_context, why_refused
from fetchline.fetchers.failure import FetchError
from fetchline.fetchers.providers.compression import TooLargeError, decompress
from fetchline.settings.network import NetworkSettings

MAX_IDLE_S = 15.0
SAFE_IDLE_S = 1.5
"""A server is unlikely to be closing a connection that has been idle this briefly. Gunicorn waits 2 s."""

_DNS_CACHE_S = 60
_MAX_LARGE_DECODES = 3
_MAX_HEADER_BYTES = 64 * 1024
_FRAMING_HEADERS = frozenset({"host", "content-length", "transfer-encoding"})


class RequestLimits(NamedTuple):
    """The limits of one request, which the transport takes as the extension `limits`."""

    deadline: float
    """When the whole reply must be in, on the event loop's clock."""
    connect_timeout_s: float
    max_reply_bytes: int
    repeatable: bool
    """Whether sending the request twice is harmless. It is false for a submit."""


@dataclass(slots=True)
class _SendState:
    """What the transport and the connector know of one try at sending a request."""

    connect_timeout_s: float
    max_idle_s: float
    connected: bool = False
    """Once this is true, the request may have been sent."""
    reused_connection: bool = False


# aiohttp has no argument that passes from a request to the connector.
_send_state: ContextVar[_SendState] = ContextVar("send_state")


class AiohttpTransport(httpx.AsyncBaseTransport):
    """Sends requests to one origin, and returns each response with its whole, decompressed body."""

    def __init__(self, origin: httpx.URL, network: NetworkSettings) -> None:
        self._origin = str(origin)
        self._secure = origin.scheme == "https"
        host, port = origin.raw_host.decode(), origin.port or (443 if self._secure else 80)
        self._proxy = ProxyVariables(os.environ).choose(self._secure, host, port)
        self._peer = str(origin) if self._proxy is None else f"{origin} through the proxy {self._proxy.url}"
        authorization = self._proxy and self._proxy.authorization
        self._proxy_headers = {"proxy-authorization": authorization} if authorization else {}
        self._tls = tls_context(network.ca_file)
        self._hosts = network.addresses
        self._memory_budget = MemoryBudget()
        self._decode_slots = asyncio.Semaphore(_MAX_LARGE_DECODES)
        self._session: aiohttp.ClientSession | None = None

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        limits: RequestLimits = request.extensions["limits"]
        state = _SendState(limits.connect_timeout_s, MAX_IDLE_S if limits.repeatable else SAFE_IDLE_S)
        try:
            async with asyncio.timeout_at(limits.deadline):
                try:
                    response = await self._send(request, state)
                except aiohttp.ClientConnectionError:
                    if not (limits.repeatable and state.reused_connection):
                        raise
                    # The server closed an idle connection just as we took it.
                    state = _SendState(limits.connect_timeout_s, SAFE_IDLE_S)
                    response = await self._send(request, state)
                async with response:
                    return await self._read_response(response, limits.max_reply_bytes)
        except (aiohttp.ClientError, aiohttp.http.HttpProcessingError, OSError, ValueError) as error:
            # The kind of error cannot tell whether the request was sent, so the connector's record does.
            raise (_read_error(error) if state.connected else _connect_error(error, self._peer)) from None

    async def aclose(self) -> None:
        if self._session is not None:
            await self._session.close()

    async def _send(self, request: httpx.Request, state: _SendState) -> aiohttp.ClientResponse:
        """Sends the request once, and waits for the head of its response."""
        self._session = self._session or self._open_session()
        headers = {
            name.decode(): value.decode()
            for name, value in request.headers.raw
            if name.decode().lower() not in _FRAMING_HEADERS
        }
        _send_state.set(state)
        return await self._session.request(
            request.method,
            # The URL must go out as it is: an adapter may have signed it.
            URL(self._origin + request.extensions["target"].decode(), encoded=True),
            # For https, the proxy's credentials go in the CONNECT request, so the provider never sees them.
            headers=headers if self._secure else headers | self._proxy_headers,
            proxy_headers=self._proxy_headers,
            data=await request.aread() or None,
            allow_redirects=False,
        )

    async def _read_response(self, response: aiohttp.ClientResponse, max_bytes: int) -> httpx.Response:
        try:
            body = await self._read_body(response, max_bytes)
        except (aiohttp.ClientError, aiohttp.http.HttpProcessingError, httpx.DecodingError):
            if response.status < 300:
                raise
            # An error status says enough without its body.
            body = b""
        headers = [field for field in response.raw_headers if field[0].lower() != b"content-encoding"]
        return httpx.Response(response.status, headers=headers, stream=httpx.ByteStream(body))

    async def _read_body(self, response: aiohttp.ClientResponse, max_bytes: int) -> bytes:
        """Reads and decompresses the body.

        Large bodies arrive on disk if memory is short, and only a few are decompressed at a time.
        """
        content_encoding = ",".join(response.headers.getall("content-encoding", ()))
        try:
            with closing(Spool(self._memory_budget)) as spool:
                await _spool_body(response, spool, max_bytes)
                if not content_encoding:
                    return spool.read()
                async with self._decode_slots if spool.size > NEVER_SPILLED_BYTES else nullcontext():
                    return await decompress(spool.read(), content_encoding, max_bytes)
        except FetchError as error:
            raise httpx.ReadError(error.detail) from None

    def _open_session(self) -> aiohttp.ClientSession:
        """Opens the session. That needs a running event loop, so the first request does it."""
        connector = _TrackingConnector(
            limit=0,
            keepalive_timeout=MAX_IDLE_S,
            ssl=self._tls,
            resolver=_HostsResolver(self._hosts),
            ttl_dns_cache=_DNS_CACHE_S,
        )
        return aiohttp.ClientSession(
            connector=connector,
            proxy=self._proxy and self._proxy.url,
            cookie_jar=aiohttp.DummyCookieJar(),
            timeout=aiohttp.ClientTimeout(),
            skip_auto_headers=("accept", "content-type", "user-agent"),
            # aiohttp would take a gzip stream that stops early for a whole one.
            auto_decompress=False,
            max_field_size=_MAX_HEADER_BYTES,
        )


class _TrackingConnector(aiohttp.TCPConnector):
    """Gives each try one connection that has not been idle too long, and records that it did."""

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self._idle_since: WeakKeyDictionary[Any, float] = WeakKeyDictionary()

    async def connect(self, *arguments: Any, **options: Any) -> Connection:
        state = _send_state.get()
        if state.connected:
            # aiohttp is about to resend a GET, PUT or DELETE by itself, and a submit may use any of them.
            raise aiohttp.ServerDisconnectedError
        async with asyncio.timeout(state.connect_timeout_s):
            while True:
                connection = await super().connect(*arguments, **options)
                idle_since = self._idle_since.get(connection.protocol)
                if idle_since is None or time.monotonic() - idle_since <= state.max_idle_s:
                    break
                connection.close()
        state.connected, state.reused_connection = True, idle_since is not None
        connection.add_callback(lambda: self._idle_since.update({connection.protocol: time.monotonic()}))
        return connection


class _HostsResolver(aiohttp.ThreadedResolver):
    """Looks in `network.hosts` before DNS. The URL keeps the name, and so do SNI and the Host header."""

    def __init__(self, hosts: Mapping[str, str]) -> None:
        super().__init__()
        self._hosts = hosts

    async def resolve(
        self, host: str, port: int = 0, family: socket.AddressFamily = socket.AF_INET
    ) -> list[ResolveResult]:
        address = self._hosts.get(host.removesuffix("."))
        if address is None:
            return await super().resolve(host, port, family)
        family = socket.AF_INET6 if ":" in address else socket.AF_INET
        return [ResolveResult(hostname=host, host=address, port=port, family=family, proto=0, flags=0)]


async def _spool_body(response: aiohttp.ClientResponse, spool: Spool, max_bytes: int) -> None:
    if (response.content_length or 0) > max_bytes:
        raise TooLargeError(max_bytes)
    while chunk := await response.content.readany():
        spool.write(chunk)
        if spool.size > max_bytes:
            raise TooLargeError(max_bytes)


def _read_error(error: Exception) -> httpx.TransportError:
    """The error for a request that may have been sent. aiohttp's own text can quote the URL or the reply."""
    if isinstance(error, TimeoutError):
        return httpx.ReadTimeout("the time ran out")
    if isinstance(error, aiohttp.ClientConnectionError | aiohttp.ClientPayloadError | OSError):
        return httpx.ReadError("the connection ended before the reply was complete")
    return httpx.ReadError("it is not valid HTTP")


def _connect_error(error: Exception, peer: str) -> httpx.TransportError:
    """The error for a request that was never sent."""
    if isinstance(error, TimeoutError):
        return httpx.ConnectTimeout(f"connecting to {peer} took too long (`connect_timeout_s`)")
    cause = error.__cause__ or error
    if isinstance(error, aiohttp.ClientHttpProxyError):
        why = f"the proxy refused the tunnel with status {error.status}"
    elif isinstance(cause, ssl.SSLCertVerificationError):
        why = f"the certificate was refused: {why_refused(cause)}"
    elif isinstance(cause, ssl.SSLError):
        why = f"the TLS handshake failed: {cause.reason}"
    elif isinstance(cause, socket.gaierror):
        why = f"the name does not resolve: {cause.strerror}"
    elif isinstance(cause, OSError) and cause.errno:
        why = os.strerror(cause.errno)
    else:
        why = type(cause).__name__
    return httpx.ConnectError(f"cannot connect to {peer}: {why}")
