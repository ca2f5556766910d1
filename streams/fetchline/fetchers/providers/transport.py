"""An httpx transport over the direct fetcher's connections, with their proxy, hosts and CA settings.

httpx's own pool and its aiohttp transport cost several times the CPU, and neither tells reliably whether a
failed request left, which decides whether a submit may be repeated.
"""

import re

import httpx

from fetchline.fetchers.direct.client import Client
from fetchline.fetchers.direct.failure import CodingError, FetchError, UnsentError
from fetchline.fetchers.direct.target import target_of
from fetchline.messages.reasons import Code
from fetchline.settings.network import NetworkSettings

_CONTROL = re.compile(rb"[\x00-\x08\x0a-\x1f\x7f]")
_FRAMING = frozenset({b"host", b"content-length", b"transfer-encoding"})


class TooLargeError(httpx.DecodingError):
    pass


class Transport(httpx.AsyncBaseTransport):
    """Takes the extensions `limits` and `repeatable`. The response's body is whole and decoded."""

    def __init__(self, network: NetworkSettings) -> None:
        self._client = Client(network, guarded=False)

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        content, limits = await request.aread(), request.extensions["limits"]
        try:
            head, body = await self._client.request(
                target_of(str(request.url)),
                _header_lines(request, len(content)),
                limits,
                request.method,
                content,
                repeatable=request.extensions["repeatable"],
            )
        except UnsentError as error:
            raise httpx.ConnectError(error.detail) from None
        except CodingError as error:
            raise httpx.DecodingError(error.detail) from None
        except FetchError as error:
            if error.code is Code.CONTENT_TOO_LARGE:
                raise TooLargeError(f"it is over `max_reply_bytes` ({limits.max_body_bytes:,})") from None
            if error.code is Code.TIMEOUT:
                raise httpx.ReadTimeout(error.detail) from None
            # This detail quotes the reply, perhaps with a part of the key that no mask would find.
            raise httpx.ReadError(
                "it is not valid HTTP" if error.code is Code.PROTOCOL else error.detail
            ) from None
        head.headers.pop("content-encoding", None)
        headers = [(name.encode("latin-1"), value.encode("latin-1")) for name, value in head.headers.items()]
        return httpx.Response(head.status, headers=headers, stream=httpx.ByteStream(body))

    async def aclose(self) -> None:
        await self._client.aclose()


def _header_lines(request: httpx.Request, length: int) -> bytes:
    fields = [field for field in request.headers.raw if field[0].lower() not in _FRAMING]
    if _CONTROL.search(b"".join([name + value for name, value in fields])):
        raise httpx.LocalProtocolError("a header has a line break or another control character")
    if length or request.method in ("POST", "PUT", "PATCH"):
        fields.append((b"content-length", b"%d" % length))
    return b"".join([b"%s: %s\r\n" % field for field in fields])
