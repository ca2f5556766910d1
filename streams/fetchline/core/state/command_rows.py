"""The rows that describe operators' commands."""

from msgspec import field

from fetchline.core.state.row import Expiring, Row
from fetchline.messages.command import Command
from fetchline.messages.outcome import Origin

Scope = dict[str, bool]
"""A set of domains, as patterns of a source's `domains`. False marks an exception to a wildcard."""


class Pause(Row, kw_only=True):
    """A pause that is in force."""

    kind = "pause"
    command: Command
    at: float
    scope: Scope | None = None
    """For a source, every domain that it has had during the pause. None if they are not recorded."""


class StoredCommand(Expiring, kw_only=True):
    """A command that is being applied row by row. A cancel is kept afterwards, for requests not read yet."""

    kind = "order"
    command: Command
    origin: Origin
    sent_at: float
    requests_topic_hash: int | None = field(default=None, name="topic_mark")
    """Identifies the requests topic that `before_offsets` refers to, if that is known."""
    cursor: str | None = ""
    """The name of the last row that the command was applied to. None once it has been applied to all."""
    count: int = 0
    """The jobs cancelled, the jobs on paused domains, or the pauses and breakers lifted."""
    scope: Scope | None = None
    """For the cancel of a source, its domains at that time. None if they are not recorded."""
