"""A partition's table: the committed rows on disk, with the changes of the current step laid over them."""

from collections.abc import Iterator
from typing import Any, NamedTuple, TypeVar, cast

from msgspec import Struct

from fetchline.core.state.decoding import decode_row
from fetchline.core.state.index import Disk, Index, Writes
from fetchline.core.state.progress import PROGRESS_KEY, Progress
from fetchline.core.state.queues import Entry
from fetchline.core.state.row import Row
from fetchline.messages.stored import encode

R = TypeVar("R", bound=Row)

_MAX_CACHED_BYTES = 512 * 1024


class Changes(NamedTuple):
    """The writes of one step."""

    rows: Writes
    """These go to the changelog and the disk. The progress row is the last."""
    entries: Writes
    """The index entries, which go only to the disk."""


class _CachedRow(Struct, gc=False):
    """A decoded row (None if there is none), with its committed bytes and its current index entries."""

    stored: bytes | None
    row: Any
    entries: tuple[Entry, ...]


class Table:
    """Reads, caches and saves rows.

    Change a row in place and then `put` it. After a failed commit, throw the whole table away.
    """

    def __init__(self, disk: Disk) -> None:
        self._disk = disk
        self.index = Index(disk)
        self._cache: dict[str, _CachedRow] = {}
        self._dirty: dict[str, _CachedRow] = {}
        self._cached_bytes = 0
        self.progress = read_progress(disk)
        self._stored_progress = encode(self.progress)
        self.touched_bytes = 0
        """How much has been read from disk in this step, which estimates the size of its transaction."""

    def get(self, kind: type[R], name: str) -> R | None:
        row: R | None = self._cached(f"{kind.kind}/{name}").row
        return row

    def require(self, kind: type[R], name: str) -> R:
        """Returns a row that an index entry names, and that must therefore exist."""
        row = self.get(kind, name)
        assert row is not None, f"a queue names {kind.kind}/{name}, which is gone"
        return row

    def by_key(self, key: str) -> Row:
        """As `require`, for a key that holds the row's kind."""
        row: Row | None = self._cached(key).row
        assert row is not None, f"a queue names {key}, which is gone"
        return row

    def put(self, row: Row) -> None:
        self._set(f"{row.kind}/{row.name}", row, row.entries())

    def delete(self, row: Row) -> None:
        self._set(f"{row.kind}/{row.name}", None, ())

    def names(self, kind: type[Row], after: str | None, limit: int) -> list[str]:
        """The names of committed rows, in order."""
        return names_under(self._disk, f"{kind.kind}/".encode(), after, limit)

    def names_of(self, kind: type[Row], owner: str, after: str | None, limit: int) -> list[str]:
        """As `names`, for the rows whose names are the owner's, a slash and something more."""
        rest = after and after.partition("/")[2]
        return [
            f"{owner}/{name}"
            for name in names_under(self._disk, f"{kind.kind}/{owner}/".encode(), rest, limit)
        ]

    def queued_names(self, queue: bytes, after: str | None, limit: int) -> list[str]:
        """The committed items of a queue that holds only names, in order."""
        return names_under(self._disk, queue, after, limit)

    def take_changes(self, *, committing: bool) -> Changes:
        """What this step changed. It must reach the disk before the table is used again."""
        rows: Writes = {}
        for key, cached in self._dirty.items():
            value = None if cached.row is None else encode(cached.row)
            if value != cached.stored:
                self.progress.rows += (value is not None) - (cached.stored is not None)
                self._cached_bytes += len(value or b"") - len(cached.stored or b"")
                rows[key.encode()] = cached.stored = value
        progress = encode(self.progress)
        if committing or rows or progress != self._stored_progress:
            rows[PROGRESS_KEY] = self._stored_progress = progress
        self._dirty = {}
        self.touched_bytes = 0
        if self._cached_bytes > _MAX_CACHED_BYTES:
            self._cache, self._cached_bytes = {}, 0
        return Changes(rows, self.index.take_writes())

    def _cached(self, key: str) -> _CachedRow:
        cached = self._cache.get(key)
        if cached is None:
            stored = self._disk.get(key.encode())
            row = None if stored is None else decode_row(key, stored)
            cached = self._cache[key] = _CachedRow(stored, row, row.entries() if row else ())
            size = len(stored or b"") + 100
            self._cached_bytes += size
            self.touched_bytes += size
        return cached

    def _set(self, key: str, row: Row | None, entries: tuple[Entry, ...]) -> None:
        cached = self._dirty[key] = self._cached(key)
        before = cached.entries
        if entries != before:
            for entry in before:
                if entry not in entries:
                    self.index.remove(*entry)
            for entry in entries:
                if entry not in before:
                    self.index.add(*entry)
        cached.row, cached.entries = row, entries


def read_progress(disk: Disk) -> Progress:
    stored = disk.get(PROGRESS_KEY)
    return Progress() if stored is None else cast(Progress, decode_row("progress/", stored))


def names_under(disk: Disk, prefix: bytes, after: str | None, limit: int) -> list[str]:
    start = prefix + after.encode() + b"\0" if after else prefix
    return [key[len(prefix) :].decode() for key in disk.keys(start, prefix + b"\xff", limit)]


def all_rows(disk: Disk, kind: type[R]) -> Iterator[R]:
    """Every committed row of a kind, read a page at a time."""
    after = None
    while names := names_under(disk, f"{kind.kind}/".encode(), after, 1000):
        for name in names:
            key = f"{kind.kind}/{name}"
            yield cast(R, decode_row(key, disk.get(key.encode()) or b""))
        after = names[-1]
