"""Keeps idle connections for reuse."""

import asyncio
import resource
import time
from collections import OrderedDict
from contextlib import suppress

from fetchline.fetchers.direct.connection import Connection
from fetchline.fetchers.direct.proxy import Proxy
from fetchline.fetchers.direct.target import WebOrigin

MAX_IDLE = 512
IDLE_S = 15.0
_WANTED_FILES = 65_536

PoolKey = tuple[WebOrigin, Proxy | None]
"""The origin that a connection serves, and the proxy that it goes through."""


class ConnectionPool:
    """The idle connections of all sites, bounded in number and in age."""

    def __init__(self) -> None:
        self._max_idle = min(MAX_IDLE, _raise_file_limit() // 4)
        self._by_key: dict[PoolKey, list[Connection]] = {}
        self._by_age: OrderedDict[Connection, tuple[PoolKey, float]] = OrderedDict()
        self._sweep: asyncio.TimerHandle | None = None

    def acquire(self, key: PoolKey) -> Connection | None:
        """Returns the key's most recently used connection, which is the least likely to be stale."""
        while idle := self._by_key.get(key):
            connection = idle.pop()
            del self._by_age[connection]
            if not idle:
                del self._by_key[key]
            if not connection.closed:
                return connection
        return None

    def release(self, key: PoolKey, connection: Connection) -> None:
        self._by_key.setdefault(key, []).append(connection)
        self._by_age[connection] = (key, time.monotonic())
        if len(self._by_age) > self._max_idle:
            self._close_oldest()
        if self._sweep is None:
            self._sweep = asyncio.get_running_loop().call_later(IDLE_S, self._close_expired)

    def close(self) -> None:
        self._max_idle = 0
        while self._by_age:
            self._close_oldest()
        if self._sweep is not None:
            self._sweep.cancel()

    def _close_expired(self) -> None:
        self._sweep = None
        while self._by_age:
            _, idle_since = next(iter(self._by_age.values()))
            if (left_s := idle_since + IDLE_S - time.monotonic()) > 0:
                self._sweep = asyncio.get_running_loop().call_later(left_s + IDLE_S / 10, self._close_expired)
                return
            self._close_oldest()

    def _close_oldest(self) -> None:
        connection, (key, _) = self._by_age.popitem(last=False)
        self._by_key[key].remove(connection)
        if not self._by_key[key]:
            del self._by_key[key]
        connection.close()


def _raise_file_limit() -> int:
    """Raises the limit on open files, which is usually too low for a worker, and returns the new limit."""
    soft, hard = (
        _WANTED_FILES if limit == resource.RLIM_INFINITY else limit
        for limit in resource.getrlimit(resource.RLIMIT_NOFILE)
    )
    # macOS reports no hard limit, and may refuse more than 10,240.
    for wanted in (min(hard, _WANTED_FILES), min(hard, 10_240)):
        if wanted > soft:
            with suppress(ValueError, OSError):
                resource.setrlimit(
                    resource.RLIMIT_NOFILE, (wanted, resource.getrlimit(resource.RLIMIT_NOFILE)[1])
                )
                return wanted
    return soft
