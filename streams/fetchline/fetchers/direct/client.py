"""Sends one GET request, and returns its head and its whole, decompressed body."""

import asyncio
import os
import re

from fetchline.fetchers.codings import MAX_CODINGS, codings_of
from fetchline.fetchers.direct.connection import Connection, FetchLimits, Transfer
from fetchline.fetchers.direct.decoder import BodyDecoder
from fetchline.fetchers.direct.dialer import Dialer
from fetchline.fetchers.direct.pool import ConnectionPool, PoolKey
from fetchline.fetchers.direct.proxy import Proxies, Proxy
from fetchline.fetchers.direct.proxy_check import ProxyCheck
from fetchline.fetchers.direct.read_turns import FREE_BYTES, ReadTurns
from fetchline.fetchers.direct.resolver import Resolver
from fetchline.fetchers.direct.spool import MemoryBudget, Spool
from fetchline.fetchers.direct.target import Target
from fetchline.fetchers.direct.wire import ResponseHead
from fetchline.fetchers.failure import FetchError, too_large
from fetchline.messages.reasons import Code
from fetchline.settings.network import NetworkSettings

_HTML_START = re.compile(rb"<html[\s>]", re.IGNORECASE)
_HTML_END = re.compile(rb"</html", re.IGNORECASE)


class GuardedClient:
    """An HTTP client that connects only to addresses that the guard permits, or to the egress proxy."""

    def __init__(self, network: NetworkSettings, resolver: Resolver | None = None) -> None:
        self._proxies = Proxies(os.environ)
        self._dialer = Dialer(network, resolver)
        self._pool = ConnectionPool()
        self._memory_budget = MemoryBudget()
        self._read_turns = ReadTurns()
        self._decoder = BodyDecoder()
        self._proxy_check = ProxyCheck(self._get)

    async def get(
        self, target: Target, header_lines: bytes, limits: FetchLimits
    ) -> tuple[ResponseHead, bytes]:
        """Fetches the target, or raises FetchError. If the status is 300 or more, a bad body is dropped."""
        proxy = self._proxies.choose(target.origin)
        if proxy is None:
            return await self._get(target, None, header_lines, limits)
        try:
            head, body = await self._get(target, proxy, header_lines, limits)
        except FetchError as error:
            await self._proxy_check.check_error(proxy, error)
            raise
        if not target.origin.secure:
            await self._proxy_check.check_reply(proxy, head)
        return head, body

    def forwards(self, target: Target) -> bool:
        """Whether a proxy passes on the replies for this target, and so could have written one itself."""
        return not target.origin.secure and self._proxies.choose(target.origin) is not None

    async def _get(
        self, target: Target, proxy: Proxy | None, header_lines: bytes, limits: FetchLimits
    ) -> tuple[ResponseHead, bytes]:
        origin = target.origin
        key = origin, proxy
        if proxy is not None and not origin.secure:
            start = f"GET {target.resource} HTTP/1.1\r\nHost: {target.authority}\r\n{proxy.authorization}"
        else:
            start = f"GET {target.path} HTTP/1.1\r\nHost: {target.authority}\r\n"
        message = start.encode() + header_lines + b"\r\n"
        body = Spool(self._memory_budget)
        try:
            idle = self._pool.acquire(key)
            transfer = None if idle is None else await self._transfer(key, idle, message, limits, body)
            if transfer is None or transfer.met_stale_connection:
                if body.size:
                    body.close()
                    body = Spool(self._memory_budget)
                fresh = await self._dialer.open(origin, proxy, limits)
                transfer = await self._transfer(key, fresh, message, limits, body)
            head = transfer.reader.head
            if head is None:
                raise transfer.error or transfer.reader.incomplete("closed")
            try:
                return head, await self._whole_body(head, transfer, body, limits)
            except FetchError:
                if head.status < 300:
                    raise
                return head, b""
        finally:
            body.close()

    async def aclose(self) -> None:
        self._proxy_check.close()
        self._pool.close()
        self._dialer.close()
        await asyncio.sleep(0)  # Transports release their sockets in the loop's next iteration.

    async def _transfer(
        self, key: PoolKey, connection: Connection, request: bytes, limits: FetchLimits, body: Spool
    ) -> Transfer:
        connection.read_turns = self._read_turns
        try:
            transfer = await connection.transfer(request, limits, body)
        except BaseException:
            connection.close()
            raise
        if transfer.error is None and transfer.reader.reusable and not connection.closed:
            self._pool.release(key, connection)
        else:
            connection.close()
        return transfer

    async def _whole_body(
        self, head: ResponseHead, transfer: Transfer, body: Spool, limits: FetchLimits
    ) -> bytes:
        error = transfer.error
        truncated = error is not None and error.code is Code.CONTENT_TOO_LARGE and limits.truncate_body
        if error is not None and not truncated:
            raise error
        codings = codings_of(head.headers)
        if len(codings) > MAX_CODINGS:
            raise FetchError(Code.UNDECODABLE, f"the body is compressed {len(codings)} times over")
        is_large_page = head.status == 200 and body.size > FREE_BYTES and "refresh" not in head.headers
        if is_large_page and not codings and limits.wait_for_memory:
            # It can wait where it is. Once loaded, it would have to be written to the disk again.
            await limits.wait_for_memory(body.size)
        data = await self._decoder.decode(codings, body, limits, truncated) if codings else body.read()
        if len(data) > limits.max_body_bytes and not limits.truncate_body:
            raise too_large(limits.max_body_bytes)
        # Many servers omit TLS's closure alert, so its absence alone proves no truncation (RFC 9112 §9.8).
        if (
            transfer.ended_abruptly
            and not codings
            and _HTML_START.search(data, 0, 1024)
            and not _HTML_END.search(data)
        ):
            raise FetchError(
                Code.INCOMPLETE, "the connection ended with no TLS closure alert, before </html>"
            )
        return data
