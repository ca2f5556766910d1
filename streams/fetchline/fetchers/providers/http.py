"""HTTP to one provider's origin, and to nowhere else: no redirects, no cookies, bounded replies."""

from functools import lru_cache
from typing import cast

import httpx
from msgspec import Struct

from fetchline.fetchers.direct.connection import Limits
from fetchline.fetchers.providers.transport import Transport
from fetchline.settings.network import NetworkSettings

# Submits and a job's polls repeat their URLs.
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


class Connection:
    """Calls the transport without httpx's client, which doubles the CPU and logs URLs that hold keys."""

    def __init__(self, origin: str, network: NetworkSettings) -> None:
        self._origin = origin
        self._transport = Transport(network)

    async def send(self, outgoing: Outgoing, limits: Limits, *, repeatable: bool) -> Reply:
        """Raises httpx.RequestError, whose text never holds the URL."""
        try:
            if not outgoing.target.startswith("/"):
                raise httpx.InvalidURL("the target is no path")
            request = httpx.Request(
                outgoing.method,
                _parse_url(self._origin + outgoing.target),
                headers={"accept-encoding": "gzip", **outgoing.headers},
                stream=httpx.ByteStream(outgoing.body or b""),
                extensions={"limits": limits, "repeatable": repeatable},
            )
        except (httpx.InvalidURL, UnicodeError) as error:
            raise httpx.LocalProtocolError(f"it is not valid HTTP ({type(error).__name__})") from None
        response = await self._transport.handle_async_request(request)
        headers = {name.decode("latin-1"): value.decode("latin-1") for name, value in response.headers.raw}
        return Reply(response.status_code, headers, b"".join(cast(httpx.ByteStream, response.stream)))

    async def aclose(self) -> None:
        await self._transport.aclose()
