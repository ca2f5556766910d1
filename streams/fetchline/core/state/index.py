"""Ordered queues on disk, with the uncommitted changes laid over them."""

from bisect import bisect_left, insort
from typing import Protocol

from msgspec import Struct

Writes = dict[bytes, bytes | None]

_END = b"\xff\xff"
# How many items one refill reads. A queue with a one-letter name serves the whole partition, and has a long
# head that always stays cached. The others, such as lanes, are many, and have short heads.
_LONG_HEAD = 256
_SHORT_HEAD = 32
_MAX_CACHED_ITEMS = 10_000
# A cached head, even an empty one, counts as this many items.
_HEAD_OVERHEAD_ITEMS = 4


class Disk(Protocol):
    """The local store: an ordered map that holds only what is committed."""

    def get(self, key: bytes) -> bytes | None: ...

    def keys(self, start: bytes, end: bytes, limit: int) -> list[bytes]:
        """Returns the first `limit` keys in [start, end)."""

    def write(self, writes: Writes) -> None:
        """Applies all of the writes or none. A value of None deletes its key."""


class _Head(Struct):
    """The cached start of a queue: every item below `bound`, or the whole queue if that is None."""

    items: list[bytes] = []
    bound: bytes | None = b""


class Index:
    """Reads and changes the queues, and keeps the head of each busy queue in memory.

    That saves most seeks. A refill starts at the end of the cached head, so it does not scan the tombstones
    of everything that the queue has already served.
    """

    def __init__(self, disk: Disk) -> None:
        self._disk = disk
        self._heads: dict[bytes, _Head] = {}
        self._cached_items = 0
        self._pending: dict[bytes, dict[bytes, bool]] = {}

    def add(self, queue: bytes, item: bytes) -> None:
        self._record_change(queue, item, True)
        head = self._heads.get(queue)
        if head is not None and (head.bound is None or item < head.bound):
            items = head.items
            insort(items, item)
            self._cached_items += 1
            if len(items) > 2 * _LONG_HEAD:
                head.bound = items[_LONG_HEAD]
                del items[_LONG_HEAD:]

    def remove(self, queue: bytes, item: bytes) -> None:
        self._record_change(queue, item, False)
        head = self._heads.get(queue)
        if head is not None and (head.bound is None or item < head.bound):
            del head.items[bisect_left(head.items, item)]
            self._cached_items -= 1

    def first(self, queue: bytes) -> bytes | None:
        head = self._heads.get(queue)
        if head is not None and head.items:
            return head.items[0]
        items = self.head(queue, 1)
        return items[0] if items else None

    def head(self, queue: bytes, count: int) -> list[bytes]:
        """The first `count` items of a queue."""
        head = self._heads.get(queue)
        if head is None:
            head = self._heads[queue] = _Head()
            self._cached_items += _HEAD_OVERHEAD_ITEMS
        while len(head.items) < count and head.bound is not None:
            self._refill(queue, head, head.bound)
        return head.items[:count]

    def take_writes(self) -> Writes:
        """The changes since the last call. They must reach the disk before the index is used again."""
        writes: Writes = {
            queue + item: b"" if present else None
            for queue, changes in self._pending.items()
            for item, present in changes.items()
        }
        self._pending = {}
        if self._cached_items > _MAX_CACHED_ITEMS:
            self._heads = {queue: head for queue, head in self._heads.items() if len(queue) == 1}
            self._cached_items = 0
        return writes

    def _record_change(self, queue: bytes, item: bytes, present: bool) -> None:
        changes = self._pending.get(queue)
        if changes is None:
            self._pending[queue] = {item: present}
        elif changes.pop(item, None) is None:  # else this undoes the earlier change
            changes[item] = present

    def _refill(self, queue: bytes, head: _Head, start: bytes) -> None:
        limit = _LONG_HEAD if len(queue) == 1 else _SHORT_HEAD
        stored = [key[len(queue) :] for key in self._disk.keys(queue + start, queue + _END, limit)]
        head.bound = bound = stored[-1] + b"\0" if len(stored) == limit else None
        if changes := self._pending.get(queue):
            stored = [item for item in stored if item not in changes]
            stored += [
                item
                for item, present in changes.items()
                if present and item >= start and (bound is None or item < bound)
            ]
            stored.sort()
        head.items += stored
        self._cached_items += len(stored)
