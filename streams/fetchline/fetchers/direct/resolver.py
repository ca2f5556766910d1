"""Resolves host names through `network.hosts`, a bounded cache and the system's resolver."""

import asyncio
import errno
import math
import socket
import threading
import time
from collections import OrderedDict
from collections.abc import Awaitable, Callable, Mapping, Sequence
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass
from ipaddress import ip_address
from weakref import WeakValueDictionary

from fetchline.fetchers.failure import FetchError
from fetchline.messages.reasons import Code
from fetchline.messages.urls import registrable_domain

Resolver = Callable[[str], Awaitable[Sequence[str]]]
"""Returns a name's addresses, the best first, or raises OSError."""

CACHED_NAMES = 10_000
CACHE_S = 60
# A lookup cannot be cancelled, so one site's dead name server must not be able to take every thread.
LOOKUPS = 512
LOOKUPS_PER_SITE = 8
CHECK_TIMEOUT_S = 3

# With these errors, the resolver has not said whether the name exists.
_NO_ANSWER = frozenset({socket.EAI_AGAIN, socket.EAI_FAIL, errno.EMFILE, errno.ENFILE})
# Every working resolver has an answer for a top-level domain, if only that it has no address.
_ALWAYS_ANSWERED = "com."


@dataclass(slots=True)
class _Lookup:
    task: asyncio.Task[Sequence[str] | OSError]
    waiters: int = 0
    started: bool = False


class CachingResolver:
    """Caches answers, shares one lookup among concurrent callers, and limits the lookups in progress."""

    def __init__(self, hosts: Mapping[str, str], resolver: Resolver | None = None) -> None:
        self._hosts = hosts
        self._resolver = resolver or system_resolver
        self._cache: OrderedDict[str, tuple[float, Sequence[str]]] = OrderedDict()
        self._lookups: dict[str, _Lookup] = {}
        self._slots = asyncio.Semaphore(LOOKUPS)
        self._site_slots: WeakValueDictionary[str, asyncio.Semaphore] = WeakValueDictionary()
        self._answered_at = -math.inf

    async def addresses(self, host: str) -> Sequence[str]:
        """Returns at least one address for the host, or raises FetchError."""
        if mapped := self._hosts.get(host.removesuffix(".")):
            return (mapped,)
        if is_address(host):
            return (host,)
        expires_at, cached = self._cache.get(host, (0, ()))
        if expires_at > time.monotonic():
            return cached
        answer = await self._share_lookup(host)
        if isinstance(answer, OSError):
            raise FetchError(Code.DNS, f"cannot resolve {host}: {answer.strerror or answer}")
        return answer

    async def is_down(self, since: float) -> bool:
        """Whether the resolver has answered nothing since a monotonic time, even when it is asked again now.

        That tells a fault of our own resolver from one of a site's name servers.
        """
        if self._answered_at < since:
            with suppress(TimeoutError):
                await asyncio.wait_for(self._share_lookup(_ALWAYS_ANSWERED), CHECK_TIMEOUT_S)
        return self._answered_at < since

    def close(self) -> None:
        for lookup in self._lookups.values():
            lookup.task.cancel()

    async def _share_lookup(self, host: str) -> Sequence[str] | OSError:
        lookup = self._lookups.get(host)
        if lookup is None:
            lookup = self._lookups[host] = _Lookup(asyncio.create_task(self._look_up(host)))
        lookup.waiters += 1
        try:
            return await asyncio.shield(lookup.task)
        finally:
            lookup.waiters -= 1
            if not lookup.waiters and not lookup.started:
                lookup.task.cancel()
                del self._lookups[host]

    async def _look_up(self, host: str) -> Sequence[str] | OSError:
        site = registrable_domain(host.removesuffix("."))
        site_slots = self._site_slots.setdefault(site, asyncio.Semaphore(LOOKUPS_PER_SITE))
        async with site_slots, self._slots:
            self._lookups[host].started = True
            try:
                addresses = await self._resolver(host)
            except OSError as error:
                if error.errno not in _NO_ANSWER:
                    self._answered_at = time.monotonic()
                return error
            finally:
                del self._lookups[host]
        self._answered_at = time.monotonic()
        if not addresses:
            return OSError("it has no address")
        self._cache[host] = (time.monotonic() + CACHE_S, addresses)
        self._cache.move_to_end(host)
        if len(self._cache) > CACHED_NAMES:
            self._cache.popitem(last=False)
        return addresses


def is_address(host: str) -> bool:
    try:
        ip_address(host)
    except ValueError:
        return False
    return True


async def system_resolver(host: str) -> Sequence[str]:
    """Calls getaddrinfo on a new thread. In the loop's small pool, a few slow names would delay the rest."""
    answer: Future[Sequence[str]] = Future()
    answer.set_running_or_notify_cancel()

    def look_up() -> None:
        try:
            # The name is given as bytes, because Python passes a string through its outdated IDNA codec.
            found = socket.getaddrinfo(host.encode(), None, type=socket.SOCK_STREAM)
            answer.set_result(tuple(dict.fromkeys(str(entry[4][0]) for entry in found)))
        except OSError as error:
            answer.set_exception(error)

    threading.Thread(target=look_up, name="resolver", daemon=True).start()
    return await asyncio.wrap_future(answer)
