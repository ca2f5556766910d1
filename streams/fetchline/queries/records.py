"""Reads whole outcomes back from Kafka, since the cache keeps only where they stand."""

import contextlib
from collections.abc import AsyncIterator, Iterable, Iterator
from itertools import groupby

import msgspec

from fetchline.errors import FetchlineError
from fetchline.kafka.cluster import Cluster
from fetchline.kafka.errors import LogError, OutOfRange
from fetchline.kafka.reader import KafkaReader
from fetchline.kafka.records import Message
from fetchline.queries.answers import Pointer


@contextlib.contextmanager
def plain_errors(cluster: Cluster) -> Iterator[None]:
    """For a command, which does not try again."""
    try:
        yield
    except LogError as error:
        raise FetchlineError(f"Kafka at {cluster.kafka.bootstrap}: {error}") from None


async def read_records(
    cluster: Cluster, pointers: Iterable[Pointer]
) -> AsyncIterator[tuple[Pointer, Message]]:
    """Those that Kafka still has, by partition and offset."""
    ordered = sorted(pointers, key=msgspec.structs.astuple)
    for (topic, partition), wanted in groupby(ordered, lambda pointer: (pointer.topic, pointer.partition)):
        with plain_errors(cluster), contextlib.closing(KafkaReader(cluster, topic, partition)) as reader:
            bounds = await reader.bounds()
            position, held = bounds.start, dict[int, Message]()
            for pointer in wanted:
                with contextlib.suppress(OutOfRange):
                    # A broker answers a client that is over its quota with no records.
                    while position <= pointer.offset < bounds.stable:
                        messages, position = await reader.fetch(pointer.offset, 1)
                        held = {message.offset: message for message in messages}
                if pointer.offset in held:
                    yield pointer, held[pointer.offset]
