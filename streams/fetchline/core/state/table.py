"""A partition's rows: what is committed, on disk, under the changes of the step in progress."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple, cast

from fetchline.core.state.index import Disk, Index, Writes
from fetchline.core.state.queues import Entry
from fetchline.core.state.rows import Progress, R, Row, decode_row
from fetchline.messages.stored import encode

PROGRESS_KEY = b"progress/"
_MAX_CACHED_BYTES = 512 * 1024


class Changes(NamedTuple):
    rows: Writes
    """For the changelog and the disk. Progress is the last."""
    entries: Writes
    """For the disk alone."""


class _CachedRow:
    __slots__ = ("entries", "row", "stored")

    def __init__(self, stored: bytes | None, row: Row | None) -> None:
        self.stored = stored
        self.row = row
        self.entries: tuple[Entry, ...] = row.entries() if row else ()


class Table:
    """Rows are changed in place and then `put`. After a failed commit, the whole table is thrown away."""

    def __init__(self, disk: Disk) -> None:
        self._disk = disk
        self.index = Index(disk)
        self._slots: dict[str, _CachedRow] = {}
        self._dirty: dict[str, _CachedRow] = {}
        self._cached_bytes = 0
        self.progress = read_progress(disk)
        self._stored_progress = encode(self.progress)
        self.touched_bytes = 0
        """How much has been read from disk in this step: a measure of the transaction to come."""

    def get(self, kind: type[R], name: str) -> R | None:
        return cast("R | None", self._slot(f"{kind.kind}/{name}").row)

    def require(self, kind: type[R], name: str) -> R:
        row = self.get(kind, name)
        assert row is not None, f"a queue names {kind.kind}/{name}, which is gone"
        return row

    def by_key(self, key: str) -> Row | None:
        return self._slot(key).row

    def put(self, row: Row) -> None:
        self._set(f"{row.kind}/{row.name}", row, row.entries())

    def delete(self, row: Row) -> None:
        self._set(f"{row.kind}/{row.name}", None, ())

    def names(self, kind: type[Row], after: str | None, limit: int) -> list[str]:
        """The names of committed rows, in order."""
        return row_names(self._disk, kind, after, limit)

    def take_changes(self, *, committing: bool) -> Changes:
        """What this step changed. It must reach the disk before the table is used again."""
        rows: Writes = {}
        for key, slot in self._dirty.items():
            value = None if slot.row is None else encode(slot.row)
            if value != slot.stored:
                self.progress.rows += (value is not None) - (slot.stored is not None)
                self._cached_bytes += len(value or b"") - len(slot.stored or b"")
                rows[key.encode()] = slot.stored = value
        progress = encode(self.progress)
        if committing or rows or progress != self._stored_progress:
            rows[PROGRESS_KEY] = self._stored_progress = progress
        self._dirty = {}
        self.touched_bytes = 0
        if self._cached_bytes > _MAX_CACHED_BYTES:
            self._slots, self._cached_bytes = {}, 0
        return Changes(rows, self.index.take_writes())

    def _slot(self, key: str) -> _CachedRow:
        slot = self._slots.get(key)
        if slot is None:
            stored = self._disk.get(key.encode())
            slot = self._slots[key] = _CachedRow(stored, None if stored is None else decode_row(key, stored))
            size = len(stored or b"") + 100
            self._cached_bytes += size
            self.touched_bytes += size
        return slot

    def _set(self, key: str, row: Row | None, entries: tuple[Entry, ...]) -> None:
        slot = self._dirty[key] = self._slot(key)
        before = slot.entries
        if entries != before:
            for entry in before:
                if entry not in entries:
                    self.index.remove(*entry)
            for entry in entries:
                if entry not in before:
                    self.index.add(*entry)
        slot.row, slot.entries = row, entries


def read_progress(disk: Disk) -> Progress:
    stored = disk.get(PROGRESS_KEY)
    return Progress() if stored is None else cast(Progress, decode_row("progress/", stored))


def row_names(disk: Disk, kind: type[Row], after: str | None, limit: int) -> list[str]:
    prefix = f"{kind.kind}/".encode()
    start = prefix + after.encode() + b"\0" if after else prefix
    return [key[len(prefix) :].decode() for key in disk.keys(start, prefix + b"\xff", limit)]


def all_rows(disk: Disk, kind: type[R]) -> Iterator[R]:
    """Every committed row of a kind, read a page at a time."""
    after = None
    while names := row_names(disk, kind, after, 1000):
        for name in names:
            key = f"{kind.kind}/{name}"
            yield cast(R, decode_row(key, disk.get(key.encode()) or b""))
        after = names[-1]


def replay_writes(disk: Disk, records: Mapping[bytes, bytes | None]) -> tuple[Writes, int]:
    """The writes that bring the disk up to these changelog records, and by how many rows it grows."""
    writes: Writes = {}
    growth = 0
    for key, value in records.items():
        before = disk.get(key)
        if before == value:
            continue
        writes[key] = value
        if key != PROGRESS_KEY:
            growth += (value is not None) - (before is not None)
        for stored, mark in ((before, None), (value, b"")):
            if stored is not None:
                for queue, item in decode_row(key.decode(errors="replace"), stored).entries():
                    writes[queue + item] = mark
    return writes, growth
