"""The one budget of memory for bodies, and for all that is made from them, until their results are committed.

Large bodies and small ones draw on separate parts of the budget, so no number of large pages delays a small
one. In each part, tenants take turns. A call that waits has its body on disk, so waiting takes no memory.
"""

import asyncio
from collections import Counter, deque
from collections.abc import Callable
from dataclasses import dataclass

from fetchline.monitoring.status import BodyMemory

# While it is read, a body is held as bytes, as text of up to four bytes a character, and on its way to a
# helper. Each format is held as text and as encoded bytes.
COPIES_OF_BODY = 6
COPIES_PER_FORMAT = 2
UNCOUNTED_BYTES = 128 * 1024
"""A claim of up to this size never waits. The call slots limit how many there are."""


@dataclass(slots=True, eq=False)
class _Request:
    """A claim's wait for more bytes."""

    claim: "MemoryClaim"
    size: int
    granted: "asyncio.Future[None]"


class BodyBudget:
    """A worker's memory for bodies. A quarter is for claims of up to a thirty-second of it."""

    def __init__(self, total: int) -> None:
        self.total = total
        self.on_hold_back: Callable[[str, bool], None] = lambda tenant, held_back: None
        """Is told when a tenant's new calls must stop, and when they may go on."""
        self._small, self._large = _Pool(total // 4), _Pool(total - total // 4)
        self._waiting_bytes = Counter[str]()

    @property
    def used(self) -> int:
        return self._small.used + self._large.used

    @property
    def usage(self) -> BodyMemory:
        held_back = sum(waiting >= self.total for waiting in self._waiting_bytes.values())
        return BodyMemory(self.used, self._waiting_bytes.total(), held_back)

    def pool_for(self, size: int) -> "_Pool":
        return self._small if size <= self.total // 32 else self._large

    def count_waiting(self, tenant: str, change: int) -> None:
        """Counts the bodies on disk. A tenant is held back while its own would fill the whole budget."""
        before = self._waiting_bytes[tenant]
        after = self._waiting_bytes[tenant] = before + change
        if not after:
            del self._waiting_bytes[tenant]
        if (before >= self.total) != (after >= self.total):
            self.on_hold_back(tenant, after >= self.total)


class MemoryClaim:
    """The bytes that one call holds of the budget."""

    __slots__ = ("_budget", "_pool", "size", "tenant")

    def __init__(self, budget: BodyBudget, tenant: str) -> None:
        self.tenant, self.size = tenant, 0
        self._budget = budget
        self._pool: _Pool | None = None

    def try_reserve(self, size: int) -> bool:
        """Raises the claim to at least `size`, if it need not wait for that."""
        if size <= max(self.size, UNCOUNTED_BYTES):
            return True
        pool = self._pool_for(size)
        if not pool.can_grant_at_once(self, size):
            return False
        pool.set_size(self, size)
        return True

    async def reserve(self, size: int, body_bytes: int) -> None:
        """Waits in turn until the claim has `size`. Call it after `try_reserve` has failed."""
        self._budget.count_waiting(self.tenant, body_bytes)
        try:
            await self._pool_for(size).wait_for(self, size)
        finally:
            self._budget.count_waiting(self.tenant, -body_bytes)

    def resize(self, size: int) -> None:
        """Sets the claim to what the call really holds, without waiting. 0 gives it all back."""
        if self._pool is None and size > UNCOUNTED_BYTES:
            self._pool = self._budget.pool_for(size)
        if self._pool is not None:
            self._pool.set_size(self, size)
            self._pool.grant()

    def cover(self, size: int) -> None:
        """Raises the claim to at least `size` without waiting, for bytes that are in memory already."""
        self.resize(max(size, self.size))

    def _pool_for(self, size: int) -> "_Pool":
        """Moves the claim to the pool for its new size, so it never holds one while it waits for another."""
        pool = self._budget.pool_for(size)
        if pool is not self._pool:
            self.resize(0)
            self._pool = pool
        return pool


class _Pool:
    """A part of the budget, and the claims that wait for it.

    Two rules prevent a deadlock. A claim that is larger than the pool is granted when the pool is empty. The
    oldest claim may always grow, so claims that each hold some bytes cannot all be waiting for more.
    """

    def __init__(self, total: int) -> None:
        self.total, self.used = total, 0
        self._claims: dict[MemoryClaim, None] = {}
        """The claims that hold bytes, the oldest first."""
        self._used_by = Counter[str]()
        self._growing: deque[_Request] = deque()
        self._new: dict[str, deque[_Request]] = {}
        """By tenant, in the order of their turns, the requests of claims that hold nothing yet."""

    def can_grant_at_once(self, claim: MemoryClaim, size: int) -> bool:
        if claim.size:
            return self._can_grow(claim, size)
        if self._growing or claim.tenant in self._new or self._next_request():
            return False
        return self._is_within_share(claim.tenant, size) and self._fits(size)

    async def wait_for(self, claim: MemoryClaim, size: int) -> None:
        request = _Request(claim, size, asyncio.get_running_loop().create_future())
        queue = self._growing if claim.size else self._new.setdefault(claim.tenant, deque())
        queue.append(request)
        try:
            self.grant()
            await request.granted
        finally:
            if request in queue:  # it was cancelled
                queue.remove(request)
                if not queue and queue is not self._growing:
                    del self._new[claim.tenant]
                self.grant()

    def set_size(self, claim: MemoryClaim, size: int) -> None:
        self.used += size - claim.size
        self._used_by[claim.tenant] += size - claim.size
        claim.size = size
        if size:
            self._claims.setdefault(claim)
        else:
            self._claims.pop(claim, None)
            if not self._used_by[claim.tenant]:
                del self._used_by[claim.tenant]

    def grant(self) -> None:
        """Grants what can be granted. Nothing passes the next request in turn, so none can starve."""
        for growing in list(self._growing):
            if self._can_grow(growing.claim, growing.size):
                self._growing.remove(growing)
                self._grant(growing)
        while not self._growing and (request := self._next_request()) and self._fits(request.size):
            queue = self._new.pop(request.claim.tenant)
            queue.popleft()
            if queue:
                self._new[request.claim.tenant] = queue
            self._grant(request)

    def _grant(self, request: _Request) -> None:
        if not request.granted.cancelled():
            self.set_size(request.claim, request.size)
            request.granted.set_result(None)

    def _next_request(self) -> _Request | None:
        """The first request of the next tenant that is within its share."""
        for tenant, queue in self._new.items():
            if self._is_within_share(tenant, queue[0].size):
                return queue[0]
        return None

    def _is_within_share(self, tenant: str, more: int) -> bool:
        """A tenant with a claim may hold seven eighths of what the others leave, so a newcomer finds room."""
        own = self._used_by[tenant]
        return not own or own + more <= (self.total - (self.used - own)) * 7 // 8

    def _fits(self, more: int) -> bool:
        return not self.used or self.used + more <= self.total

    def _can_grow(self, claim: MemoryClaim, size: int) -> bool:
        return self._fits(size - claim.size) or claim is next(iter(self._claims))
