"""The rules for rebuilding a copy of a partition's rows from its changelog.

A ledger's local store and the query cache are both such copies.
"""

from collections.abc import Mapping

from fetchline.core.state.decoding import decode_row
from fetchline.core.state.index import Disk, Writes
from fetchline.core.state.progress import PROGRESS_KEY, Progress


def can_resume(position: int, changelog_start: int) -> bool:
    """Whether a copy may read on from its position. If records were deleted unread, it must start again."""
    return position >= changelog_start


def holds_every_row(rows: int, progress: Progress) -> bool:
    """Whether a copy has as many rows, besides the progress row, as the last commit counted.

    Compaction drops a tombstone after a while, so a copy that was not kept up to date can miss a deletion.
    """
    return rows == progress.rows


def replay_writes(disk: Disk, records: Mapping[bytes, bytes | None]) -> tuple[Writes, int]:
    """The writes that apply these changelog records to a local store, and how many rows they add."""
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
