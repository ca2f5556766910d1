"""A Kafka record that is about to be sent."""

from typing import NamedTuple

Headers = tuple[tuple[str, bytes | None], ...]


class Record(NamedTuple):
    """A record to send. If it has no partition, its key chooses one, as in Kafka's own clients."""

    topic: str
    partition: int | None
    key: bytes | None
    value: bytes | None
    headers: Headers = ()
    at: float | None = None
    """The record's timestamp, in seconds since the epoch. None means the time of sending."""
