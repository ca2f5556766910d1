"""HTTP to one provider's origin, and to nowhere else: no redirects, no cookies, bounded replies."""

import ssl
import urllib.request
from functools import lru_cache
from typing import Any, cast

import aiohttp
import httpx
from httpx_aiohttp import AiohttpTransport
from msgspec import Struct

from fetchline.errors import UsageError
from fetchline.fetchers.direct.codings import MAX_CODINGS, codings_of, decode
from fetchline.fetchers.direct.failure import FetchError
from fetchline.settings.network import NetworkSettings

# A submit on a connection that the server has just closed looks like a lost reply, and may end its
# job. So let go of an idle connection before any common server does (gunicorn: 2 s).
_KEEP_ALIVE_S = 1.5
_NEVER_SENT = (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError, aiohttp.ClientHttpProxyError)
# Parsing is a sixth of a call's CPU, and submits and a job's polls repeat their URLs.
_parse_url = lru_cache(maxsize=4096)(httpx.URL)


class Outgoing(Struct, gc=False):
    method: str
    target: str
    """The path and query, escaped. It holds no origin, so a request cannot leave the configured one."""
    headers: dict[str, str]
    body: bytes | None = None


class Reply(Struct, gc=False):
    status: int
    headers: dict[str, str]
    """Names are in lower case."""
    body: bytes


class NotSentError(Exception):
    """The request did not reach the provider."""


class NoReplyError(Exception):
    """The provider may have had the request."""


class UnreadableError(Exception):
    """The reply cannot be decoded."""


class TooLargeError(UnreadableError):
    pass


class Connection:
    """Uses httpx's transport without its client, which doubles the CPU and logs URLs that hold keys."""

    def __init__(self, origin: str, network: NetworkSettings) -> None:
        url = httpx.URL(origin)
        proxy = _proxy_for(url)
        self._host = url.netloc.decode()
        self._origin = origin
        self._extensions: dict[str, Any] = {}
        if proxy is None and url.host in network.hosts:
            self._origin = str(url.copy_with(host=network.hosts[url.host])).rstrip("/")
            self._extensions = {"sni_hostname": url.host} if url.scheme == "https" else {}
        limits = httpx.Limits(max_connections=None, keepalive_expiry=_KEEP_ALIVE_S)
        self._transport = AiohttpTransport(verify=_trust(network.ca_file), limits=limits, proxy=proxy)

    async def send(self, outgoing: Outgoing, connect_timeout_s: float, max_bytes: int) -> Reply:
        try:
            request = httpx.Request(
                outgoing.method,
                _parse_url(self._origin + outgoing.target),
                headers={"host": self._host, "accept-encoding": "gzip", **outgoing.headers},
                content=outgoing.body,
                extensions={"timeout": {"connect": connect_timeout_s}, **self._extensions},
            )
        except (httpx.InvalidURL, UnicodeError) as error:
            raise ValueError(f"it is not valid HTTP ({type(error).__name__})") from None
        try:
            return await _read(await self._transport.handle_async_request(request), max_bytes)
        except (
            httpx.TransportError,
            aiohttp.ClientError,
            aiohttp.http.HttpProcessingError,
            OSError,
        ) as error:
            # The transport calls a dropped connection a ConnectError too; only the cause tells them apart.
            cause = error.__cause__ if isinstance(error, httpx.TransportError) else error
            if isinstance(cause, aiohttp.ClientConnectorError):
                raise NotSentError(str(cause)) from None
            # The text of the others may quote the URL.
            kind = NotSentError if isinstance(cause, _NEVER_SENT) else NoReplyError
            raise kind(type(cause).__name__) from None

    async def aclose(self) -> None:
        await self._transport.aclose()


async def _read(response: httpx.Response, max_bytes: int) -> Reply:
    stream = cast(httpx.AsyncByteStream, response.stream)
    chunks, size = [], 0
    try:
        async for chunk in stream:
            size += len(chunk)
            if size > max_bytes:
                raise TooLargeError(f"it is over {max_bytes} bytes")
            chunks.append(chunk)
    finally:
        await stream.aclose()
    headers = {
        name.decode("latin-1").lower(): value.decode("latin-1") for name, value in response.headers.raw
    }
    body = b"".join(chunks)
    for coding in codings_of(headers)[:MAX_CODINGS]:
        body = _expand(coding, body, max_bytes)
    return Reply(response.status_code, headers, body)


def _expand(coding: str, data: bytes, max_bytes: int) -> bytes:
    body = bytearray()
    try:
        for piece in decode(coding, data):
            body += piece
            if len(body) > max_bytes:
                raise TooLargeError(f"it expands to over {max_bytes} bytes")
    except FetchError:
        raise UnreadableError(f"its {coding} is damaged or cut short") from None
    return bytes(body)


def _proxy_for(url: httpx.URL) -> httpx.Proxy | None:
    """What HTTP_PROXY, HTTPS_PROXY, ALL_PROXY and NO_PROXY say."""
    proxies = urllib.request.getproxies_environment()
    address = proxies.get(url.scheme) or proxies.get("all")
    if not address or urllib.request.proxy_bypass_environment(url.netloc.decode(), proxies):  # type: ignore[attr-defined]
        return None
    address = address if "://" in address else f"http://{address}"
    try:
        if address.lower().startswith(("http://", "https://")):
            return httpx.Proxy(address)
    except httpx.InvalidURL:
        pass
    raise UsageError(f"the proxy that the environment sets for {url.host} is not an http or https URL")


def _trust(ca_file: str | None) -> ssl.SSLContext:
    context = httpx.create_ssl_context()
    try:
        if ca_file:
            context.load_verify_locations(ca_file)
    except OSError as error:
        raise UsageError(f"`network.ca_file`: cannot load {ca_file}: {error.strerror}") from None
    return context
