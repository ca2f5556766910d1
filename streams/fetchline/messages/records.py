"""A Kafka record that is about to be sent."""

from typing import NamedTuple

Headers = tuple[tuple[str, bytes | None], ...]


class Record(NamedTuple):
    """A record to send. With no partition, its key decides, as in Kafka's own clients."""

    topic: str
    partition: int | None
    key: bytes | None
    value: bytes | None
    headers: Headers = ()
    at: float | None = None
