"""Reads whole outcomes back from Kafka, since the cache keeps only their offsets."""

import contextlib
from collections.abc import AsyncIterator, Iterable
from itertools import groupby

import msgspec

from fetchline.kafka.cluster import Cluster
from fetchline.kafka.errors import OutOfRange
from fetchline.kafka.reader import KafkaReader
from fetchline.kafka.records import Message
from fetchline.kafka.retry import without_retry
from fetchline.queries.answers import Pointer


async def read_records(
    cluster: Cluster, pointers: Iterable[Pointer]
) -> AsyncIterator[tuple[Pointer, Message]]:
    """Yields the records that Kafka still has, ordered by partition and offset."""
    ordered = sorted(pointers, key=msgspec.structs.astuple)
    for (topic, partition), wanted in groupby(ordered, lambda pointer: (pointer.topic, pointer.partition)):
        with without_retry(cluster), contextlib.closing(KafkaReader(cluster, topic, partition)) as reader:
            bounds = await reader.bounds()
            position, fetched = bounds.start, dict[int, Message]()
            for pointer in wanted:
                with contextlib.suppress(OutOfRange):
                    # A broker answers a client that is over its quota with no records.
                    while position <= pointer.offset < bounds.stable:
                        messages, position = await reader.fetch(pointer.offset, 1)
                        fetched = {message.offset: message for message in messages}
                if pointer.offset in fetched:
                    yield pointer, fetched[pointer.offset]
