"""Where many partitions start and end, in three requests to each broker."""

from collections import defaultdict

from aiokafka.protocol.offset import OffsetRequest

from fetchline.ledger.kafka.cluster import Cluster, check, kafka_errors
from fetchline.ledger.log import Bounds, LogError

# Isolation level and timestamp, in the order of the fields of Bounds.
_QUESTIONS = ((0, -2), (1, -1), (0, -1))


async def read_bounds(cluster: Cluster, *topics: str) -> dict[str, list[Bounds]]:
    """By topic and partition. The topics must have been described. Raises LogError."""
    led: dict[int, dict[str, list[int]]] = defaultdict(lambda: defaultdict(list))
    for topic in topics:
        for partition, leader in enumerate(cluster.topics[topic].leaders):
            if leader < 0:
                raise LogError(f"{topic} partition {partition} has no leader")
            led[leader][topic].append(partition)
    offsets: dict[tuple[str, int], list[int]] = defaultdict(list)
    with kafka_errors("read offsets"):
        for isolation, timestamp in _QUESTIONS:
            for leader, places in led.items():
                wanted = [(topic, [(number, timestamp) for number in places[topic]]) for topic in places]
                reply = await cluster.send(OffsetRequest(-1, isolation, wanted), leader)
                for topic, partitions in reply.topics:
                    for partition, error_code, _, offset, *_ in partitions:
                        check(error_code, topic)
                        offsets[topic, partition].append(offset)
    return {
        topic: [Bounds(*offsets[topic, number]) for number in range(len(cluster.topics[topic].leaders))]
        for topic in topics
    }
