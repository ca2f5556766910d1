"""The base classes of the rows in a partition's table.

A row's JSON is the changelog's format, so a field's stored name must never change. To rename a field in the
code, keep its stored name with `msgspec.field(name=...)`.
"""

from typing import ClassVar

from fetchline.core.state import queues
from fetchline.core.state.queues import Entry, timed
from fetchline.messages.stored import Stored


class Row(Stored, kw_only=True):
    """A value in the table. Its key, on disk and in the changelog, is `kind/name`."""

    kind: ClassVar[str]
    name: str

    def entries(self) -> tuple[Entry, ...]:
        """The index entries that derive from the row. The table updates them whenever the row is saved."""
        return ()


class Expiring(Row, kw_only=True):
    """A row that is deleted at `expires_at`, if that is set."""

    expires_at: float | None = None

    def entries(self) -> tuple[Entry, ...]:
        if self.expires_at is None:
            return ()
        return ((queues.STALE, timed(self.expires_at, f"{self.kind}/{self.name}")),)
