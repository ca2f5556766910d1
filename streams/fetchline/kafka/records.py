"""The plain values that the Kafka layer returns."""

from typing import NamedTuple

from fetchline.messages.records import Headers


class Partition(NamedTuple):
    """One partition of a topic."""

    topic: str
    number: int

    def __str__(self) -> str:
        return f"{self.topic} partition {self.number}"


class Message(NamedTuple):
    """A record as it was read. `sent_at` is its timestamp in seconds, if it has one."""

    offset: int
    sent_at: float | None
    key: bytes | None
    value: bytes | None
    headers: Headers = ()


class Fetched(NamedTuple):
    """The result of one fetch."""

    messages: list[Message]
    next_offset: int
    """Where to fetch next. It passes markers and aborted records, so it can move without messages."""


class Bounds(NamedTuple):
    """A partition's log start offset, last stable offset and high watermark."""

    start: int
    stable: int
    """Where the first open transaction begins, which is as far as a reader can get now."""
    end: int


class SkippedMarker(NamedTuple):
    """A transaction marker that Kafka skipped, and that the writer then had it write."""

    topic: str
    partition: int
    first_offset: int
    committed: bool
