"""One GET, from a target and its header lines to a head and a whole, decoded body."""

import os

from fetchline.fetchers.direct.codings import MAX_CODINGS, codings_of
from fetchline.fetchers.direct.connection import Connection, Exchange, Limits
from fetchline.fetchers.direct.decoder import Decoder
from fetchline.fetchers.direct.dialer import Dialer
from fetchline.fetchers.direct.failure import FetchError, too_large
from fetchline.fetchers.direct.names import Resolver
from fetchline.fetchers.direct.pool import Pool
from fetchline.fetchers.direct.proxy import Proxies, Proxy
from fetchline.fetchers.direct.spool import Allowance, Spool
from fetchline.fetchers.direct.target import Origin, Target
from fetchline.fetchers.direct.wire import Head
from fetchline.messages.reasons import Code
from fetchline.settings.network import NetworkSettings


class Client:
    def __init__(self, network: NetworkSettings, resolver: Resolver | None) -> None:
        self._proxies = Proxies(os.environ)
        self._dialer = Dialer(network, resolver)
        self._pool = Pool()
        self._allowance = Allowance()
        self._decoder = Decoder()

    async def get(self, target: Target, header_lines: bytes, limits: Limits) -> tuple[Head, bytes]:
        """Raises FetchError. Only a success needs its body: otherwise a bad one comes back empty."""
        proxy = self._proxies.choose(target.origin)
        forwarded = proxy is not None and not target.origin.secure
        if proxy is not None and forwarded:
            start = f"GET {target.resource} HTTP/1.1\r\nHost: {target.authority}\r\n{proxy.authorization}"
        else:
            start = f"GET {target.path} HTTP/1.1\r\nHost: {target.authority}\r\n"
        body = Spool(self._allowance)
        try:
            exchange = await self._send(
                target.origin, proxy, start.encode() + header_lines + b"\r\n", limits, body
            )
            head = exchange.reader.head
            if head is None:
                raise exchange.error or exchange.reader.cut_short("closed")
            if forwarded and head.status == 407:
                raise FetchError(Code.CONNECT, "the proxy wants other credentials: status 407")
            try:
                return head, await self._whole_body(head, exchange.error, body, limits)
            except FetchError:
                if head.status < 300:
                    raise
                return head, b""
        finally:
            body.close()

    def close(self) -> None:
        self._pool.close()
        self._dialer.close()

    async def _send(
        self, origin: Origin, proxy: Proxy | None, request: bytes, limits: Limits, body: Spool
    ) -> Exchange:
        if (idle := self._pool.take(origin)) is not None:
            exchange = await self._exchange(origin, idle, request, limits, body)
            # The server may have closed the idle connection just as we wrote (RFC 9112 §9.3.1).
            if exchange.reader.started or (exchange.error and exchange.error.code is Code.TIMEOUT):
                return exchange
        fresh = await self._dialer.open(origin, proxy, limits)
        return await self._exchange(origin, fresh, request, limits, body)

    async def _exchange(
        self, origin: Origin, connection: Connection, request: bytes, limits: Limits, body: Spool
    ) -> Exchange:
        try:
            exchange = await connection.exchange(request, limits, body)
        except BaseException:
            connection.close()
            raise
        if exchange.error is None and exchange.reader.reusable and not connection.closed:
            self._pool.keep(origin, connection)
        else:
            connection.close()
        return exchange

    async def _whole_body(self, head: Head, error: FetchError | None, body: Spool, limits: Limits) -> bytes:
        cut = error is not None and error.code is Code.CONTENT_TOO_LARGE and limits.keep_start
        if error is not None and not cut:
            raise error
        codings = codings_of(head.headers)
        if len(codings) > MAX_CODINGS:
            raise FetchError(Code.UNDECODABLE, f"the body is compressed {len(codings)} times over")
        data = await self._decoder.decoded(codings, body, limits, cut) if codings else body.read()
        if len(data) > limits.max_body_bytes and not limits.keep_start:
            raise too_large(limits.max_body_bytes)
        return data
