"""Brings a local store up to its changelog. Takeovers and read-only queries both use it."""

from typing import Protocol

import msgspec

from fetchline.core.index import Disk, Writes
from fetchline.core.table import PROGRESS_KEY, read_progress, replayed
from fetchline.errors import FetchlineError
from fetchline.ledger.log import OutOfRange, Reader

# Queue entries derive from rows, so when their layout changes a local store is rebuilt, not migrated.
LOCAL_FORMAT = 1
_MARK_KEY = b"!mark"
_FETCH_WAIT_S = 0.5


class LocalStore(Disk, Protocol):
    def wipe(self) -> None: ...

    def close(self) -> None: ...


class Mark(msgspec.Struct, gc=False):
    """How far a local store has followed which changelog. It is written with the rows, in one batch."""

    identity: str
    position: int = 0
    rows: int = 0
    format: int = LOCAL_FORMAT


class DamagedChangelog(FetchlineError):
    pass


def read_mark(disk: Disk) -> Mark | None:
    stored = disk.get(_MARK_KEY)
    try:
        return None if stored is None else msgspec.json.decode(stored, type=Mark)
    except msgspec.DecodeError:
        return None


def write_marked(disk: Disk, writes: Writes, mark: Mark) -> None:
    writes[_MARK_KEY] = msgspec.json.encode(mark)
    disk.write(writes)


async def catch_up(disk: LocalStore, changelog: Reader, identity: str, *, fenced: bool) -> Mark:
    """Replays to the end. Without a fence, the end is that of the last transaction that has closed.

    Compaction drops a tombstone after a while, so an old store can miss a deletion. Each transaction ends
    with the number of rows, and a store that holds any other number is thrown away.
    """
    mark = read_mark(disk)
    for _ in range(3):
        bounds = await changelog.bounds()
        end = bounds.end if fenced else bounds.stable
        usable = mark and (mark.identity, mark.format) == (identity, LOCAL_FORMAT)
        if mark is None or not usable or not bounds.start <= mark.position <= bounds.end:
            disk.wipe()
            mark = Mark(identity, bounds.start)
        try:
            await _replay(disk, changelog, mark, end)
        except OutOfRange:
            mark = None
            continue
        if mark.rows == read_progress(disk).rows:
            return mark
        mark = None
    raise DamagedChangelog(
        "the state topic does not hold the rows that its last transaction counted;"
        " it must be compacted only, and written only by workers"
    )


async def _replay(disk: Disk, changelog: Reader, mark: Mark, end: int) -> None:
    whole = True
    while mark.position < end or not whole:
        messages, position = await changelog.fetch(mark.position, _FETCH_WAIT_S)
        writes, growth = replayed(disk, {message.key or b"": message.value for message in messages})
        mark.position, mark.rows = position, mark.rows + growth
        write_marked(disk, writes, mark)
        # A fetch may run past `end` into the middle of a live owner's later transaction.
        if messages:
            whole = messages[-1].offset < end or messages[-1].key == PROGRESS_KEY
