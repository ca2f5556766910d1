"""Looks up offsets, with one request to each leader. The topics must have been described."""

from collections.abc import Collection
from functools import partial

from fetchline.kafka.cluster import Cluster
from fetchline.kafka.errors import kafka_errors
from fetchline.kafka.protocol import offsets_request
from fetchline.kafka.records import Bounds, Partition

LATEST, EARLIEST = -1, -2


async def list_offsets(
    cluster: Cluster, partitions: Collection[Partition], timestamp_ms: int, *, committed: bool = True
) -> dict[Partition, int]:
    """Each partition's first offset from that time on, or -1 if it has none. Raises RetriableError."""
    with kafka_errors("read offsets"):
        request_for = partial(offsets_request, timestamp_ms=timestamp_ms, committed=committed)
        answers = await cluster.ask_leaders(partitions, request_for)
    return {partition: offset for partition, (_, offset, _) in answers.items()}


async def partition_bounds(cluster: Cluster, partitions: Collection[Partition]) -> list[Bounds]:
    """Where each partition starts and ends, in the order given. Raises RetriableError."""
    starts = await list_offsets(cluster, partitions, EARLIEST)
    stable = await list_offsets(cluster, partitions, LATEST)
    ends = await list_offsets(cluster, partitions, LATEST, committed=False)
    return [Bounds(starts[partition], stable[partition], ends[partition]) for partition in partitions]


async def read_bounds(cluster: Cluster, *topics: str) -> dict[str, list[Bounds]]:
    """The bounds of whole topics, by topic and partition number. Raises RetriableError."""
    partitions = cluster.partitions(*topics)
    by_topic: dict[str, list[Bounds]] = {topic: [] for topic in topics}
    for partition, bounds in zip(partitions, await partition_bounds(cluster, partitions), strict=True):
        by_topic[partition.topic].append(bounds)
    return by_topic
