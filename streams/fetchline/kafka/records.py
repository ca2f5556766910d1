"""The plain values that the Kafka layer returns."""

from typing import NamedTuple

from fetchline.messages.records import Headers


class Partition(NamedTuple):
    topic: str
    number: int

    def __str__(self) -> str:
        return f"{self.topic} partition {self.number}"


class Message(NamedTuple):
    offset: int
    sent_at: float | None
    key: bytes | None
    value: bytes | None
    headers: Headers = ()


class Fetched(NamedTuple):
    messages: list[Message]
    next_offset: int
    """It also moves over transaction markers and aborted records, so there may be no messages."""


class Bounds(NamedTuple):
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
