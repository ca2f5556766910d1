"""Opens connections, either to an address that the guard has just permitted or to the egress proxy."""

import asyncio
import errno
import os
import time
from collections.abc import Sequence
from itertools import chain, zip_longest

from fetchline.fetchers.direct.connection import Connection, FetchLimits
from fetchline.fetchers.direct.guard import AddressGuard, address_refused
from fetchline.fetchers.direct.proxy import Proxy
from fetchline.fetchers.direct.resolver import CachingResolver, Resolver
from fetchline.fetchers.direct.spool import MemoryBudget, Spool
from fetchline.fetchers.direct.target import WebOrigin
from fetchline.fetchers.direct.tls import client_context, handshake_failure
from fetchline.fetchers.failure import FetchError
from fetchline.messages.reasons import Code
from fetchline.settings.network import NetworkSettings

NEXT_ADDRESS_S = 0.25
"""How long an address is tried before the next one is tried as well (RFC 8305)."""
MAX_ADDRESSES = 6
PROXIED_LOOKUP_S = 2.0

_LOCAL_ERRORS = frozenset({errno.EMFILE, errno.ENFILE, errno.ENOBUFS, errno.ENOMEM, errno.ENETDOWN})


class Dialer:
    """Resolves a host, applies the address guard, connects, and sets up TLS and the proxy tunnel."""

    def __init__(self, network: NetworkSettings, resolver: Resolver | None) -> None:
        self._guard = AddressGuard(network.allow_private)
        self._resolver = CachingResolver(network.addresses, resolver)
        self._tls = client_context(network.ca_file)

    async def open(self, origin: WebOrigin, proxy: Proxy | None, limits: FetchLimits) -> Connection:
        """Raises FetchError, whose code is EGRESS if the fault is in our own proxy, resolver or machine."""
        if proxy is not None:
            await self._check_proxied(origin.host, limits)
        began_at = time.monotonic()
        try:
            return await self._open(origin, proxy, limits)
        except FetchError as error:
            if error.code is Code.DNS and await self._resolver.is_down(began_at):
                raise FetchError(
                    Code.EGRESS, f"the worker's resolver answers nothing: {error.detail}"
                ) from None
            raise

    async def _open(self, origin: WebOrigin, proxy: Proxy | None, limits: FetchLimits) -> Connection:
        peer = origin if proxy is None else proxy.origin
        name = str(origin) if proxy is None else f"the proxy {peer}"
        timeout_s = min(limits.connect_timeout_s, limits.deadline - asyncio.get_running_loop().time())
        connection: Connection | None = None
        code, stage, is_ours = Code.DNS, f"resolving {peer.host}", proxy is not None
        try:
            async with asyncio.timeout(timeout_s):
                addresses = await self._resolver.addresses(peer.host)
                if proxy is None:
                    addresses = self._guard.permitted_addresses(peer.host, addresses)
                code, stage = Code.TIMEOUT, f"connecting to {name}"
                connection = await _connect(addresses, peer.port, name)
                if peer.secure:
                    stage = f"the TLS handshake with {name}"
                    await self._start_tls(connection, peer, name, timeout_s)
                if proxy is not None and origin.secure:
                    stage, is_ours = f"reaching {origin} through {name}", False
                    await _tunnel(connection, origin, proxy, limits)
                    await self._start_tls(connection, origin, str(origin), timeout_s)
        except BaseException as error:
            if connection is not None:
                connection.close()
            if isinstance(error, TimeoutError):
                limit = (
                    "`connect_timeout_s`" if timeout_s == limits.connect_timeout_s else "the attempt's time"
                )
                # An attempt that was nearly out of time says nothing about the proxy.
                code = Code.EGRESS if is_ours and timeout_s == limits.connect_timeout_s else code
                raise FetchError(code, f"{stage} took over {max(timeout_s, 0):.3g} s ({limit})") from None
            if is_ours and isinstance(error, FetchError):
                raise FetchError(Code.EGRESS, error.detail) from None
            raise
        return connection

    def close(self) -> None:
        self._resolver.close()

    async def _check_proxied(self, host: str, limits: FetchLimits) -> None:
        """Refuses a host if any of its addresses is refused, because the proxy may choose any of them.

        A name that does not resolve is allowed: behind a proxy, outside names often do not.
        """
        left_s = limits.deadline - asyncio.get_running_loop().time()
        try:
            async with asyncio.timeout(min(PROXIED_LOOKUP_S, left_s / 2)):
                addresses = await self._resolver.addresses(host)
        except (FetchError, TimeoutError):
            addresses = ("127.0.0.1",) if f".{host}".removesuffix(".").endswith(".localhost") else ()
        for address in addresses:
            if not self._guard.permits(address):
                raise address_refused(host, address)

    async def _start_tls(self, connection: Connection, peer: WebOrigin, name: str, timeout_s: float) -> None:
        try:
            if connection.closed:
                raise ConnectionResetError
            transport = await asyncio.get_running_loop().start_tls(
                connection.transport,
                connection,
                self._tls,
                server_hostname=peer.host.removesuffix("."),
                ssl_handshake_timeout=max(timeout_s, 0) + 1,
            )
            if transport is None:
                raise ConnectionResetError
        except OSError as error:
            raise handshake_failure(name, error) from None
        connection.transport = transport


async def _connect(addresses: Sequence[str], port: int, name: str) -> Connection:
    try:
        if len(addresses) == 1:
            return await _connect_to(addresses[0], port)
        return await _race(_alternate_families(addresses)[:MAX_ADDRESSES], port)
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno else str(error)
        code = Code.EGRESS if error.errno in _LOCAL_ERRORS else Code.CONNECT
        raise FetchError(code, f"cannot connect to {name}: {cause}") from None


async def _connect_to(address: str, port: int) -> Connection:
    _, connection = await asyncio.get_running_loop().create_connection(Connection, address, port)
    return connection


async def _race(addresses: list[str], port: int) -> Connection:
    """Tries the addresses with staggered starts, and returns the first connection (Happy Eyeballs)."""
    running: set[asyncio.Task[Connection]] = set()
    error: BaseException = OSError("no address")
    try:
        while addresses or running:
            if addresses:
                running.add(asyncio.create_task(_connect_to(addresses.pop(0), port)))
            wait_s = NEXT_ADDRESS_S if addresses else None
            done, _ = await asyncio.wait(running, timeout=wait_s, return_when=asyncio.FIRST_COMPLETED)
            for task in done:
                running.remove(task)
                failure = task.exception()
                if failure is None:
                    return task.result()
                error = failure
        raise error
    finally:
        for task in running:
            task.cancel()
            task.add_done_callback(_close_loser)


def _close_loser(task: asyncio.Task[Connection]) -> None:
    if not task.cancelled() and task.exception() is None:
        task.result().close()


def _alternate_families(addresses: Sequence[str]) -> list[str]:
    first = [address for address in addresses if (":" in address) == (":" in addresses[0])]
    second = [address for address in addresses if address not in first]
    return [address for address in chain.from_iterable(zip_longest(first, second)) if address]


async def _tunnel(connection: Connection, origin: WebOrigin, proxy: Proxy, limits: FetchLimits) -> None:
    """Asks the proxy for a tunnel to the origin with CONNECT."""
    request = f"CONNECT {origin} HTTP/1.1\r\nHost: {origin}\r\n{proxy.authorization}\r\n"
    transfer = await connection.transfer(request.encode(), limits, Spool(MemoryBudget()), head_only=True)
    head = transfer.reader.head
    if head is None or head.status >= 300:
        answer = transfer.error if head is None else f"status {head.status}"
        # A 5xx says that the proxy could not reach the site, and any other status that it would not.
        code = Code.EGRESS if head and head.status < 500 else Code.CONNECT
        raise FetchError(code, f"the proxy {proxy.origin} opened no tunnel to {origin}: {answer}")
