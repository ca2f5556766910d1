"""The Kafka requests that aiokafka lacks, or has only in versions without topic ids and leader epochs."""

from io import BytesIO
from typing import Any

from aiokafka.protocol.api import Request, RequestStruct, Response
from aiokafka.protocol.fetch import FetchRequest_v11
from aiokafka.protocol.offset import OffsetResponse_v5
from aiokafka.protocol.types import (
    Array,
    Boolean,
    CompactArray,
    CompactString,
    Int8,
    Int16,
    Int32,
    Int64,
    Schema,
    String,
    TaggedFields,
)

ByTopic = dict[str, list[tuple[int, int]]]
"""For each topic, the numbers of some partitions with their leader epochs."""

_TEXT = CompactString("utf-8")
_TAGS = ("tags", TaggedFields)
_CONSUMER = -1


class _Uuid:
    @staticmethod
    def encode(value: bytes) -> bytes:
        return value

    @staticmethod
    def decode(data: BytesIO) -> str:
        return data.read(16).hex()


class _MetadataReply(Response):  # type: ignore[misc]
    API_KEY = 3
    API_VERSION = 10
    SCHEMA = Schema(
        ("throttle_time_ms", Int32),
        ("brokers", CompactArray(("id", Int32), ("host", _TEXT), ("port", Int32), ("rack", _TEXT), _TAGS)),
        ("cluster_id", _TEXT),
        ("controller_id", Int32),
        (
            "topics",
            CompactArray(
                ("error_code", Int16),
                ("name", _TEXT),
                ("id", _Uuid),
                ("is_internal", Boolean),
                (
                    "partitions",
                    CompactArray(
                        ("error_code", Int16),
                        ("partition", Int32),
                        ("leader", Int32),
                        ("leader_epoch", Int32),
                        ("replicas", CompactArray(Int32)),
                        ("in_sync", CompactArray(Int32)),
                        ("offline", CompactArray(Int32)),
                        _TAGS,
                    ),
                ),
                ("operations", Int32),
                _TAGS,
            ),
        ),
        ("operations", Int32),
        _TAGS,
    )


class _Metadata(RequestStruct):  # type: ignore[misc]
    API_KEY = 3
    API_VERSION = 10
    FLEXIBLE_VERSION = True
    RESPONSE_TYPE = _MetadataReply
    SCHEMA = Schema(
        ("topics", CompactArray(("id", _Uuid), ("name", _TEXT), _TAGS)),
        ("allow_auto_topic_creation", Boolean),
        ("include_cluster_operations", Boolean),
        ("include_topic_operations", Boolean),
        _TAGS,
    )


class DescribeTopics(Request[_Metadata]):  # type: ignore[misc]
    """Metadata v10, the first version with topic ids. It never lets the broker create a topic."""

    API_KEY = 3

    def __init__(self, topics: list[str]) -> None:
        self._topics = topics

    def build(self, struct_class: Any) -> Any:
        return struct_class([(bytes(16), topic, {}) for topic in self._topics], False, False, False, {})


class Fetch(Request[FetchRequest_v11]):  # type: ignore[misc]
    """Reads one partition. A broker at any other leader epoch refuses it."""

    API_KEY = 1

    def __init__(
        self,
        topic: str,
        partition: int,
        epoch: int,
        offset: int,
        size: int,
        wait_s: float,
        *,
        committed: bool = True,
    ) -> None:
        self._topics = [(topic, [(partition, epoch, offset, -1, size)])]
        self._size, self._wait_ms, self._isolation = size, int(wait_s * 1000), int(committed)

    def build(self, struct_class: Any) -> Any:
        no_session = (0, -1)
        return struct_class(
            _CONSUMER, self._wait_ms, 1, self._size, self._isolation, *no_session, self._topics, [], ""
        )


class _ListOffsets(RequestStruct):  # type: ignore[misc]
    API_KEY = 2
    API_VERSION = 5
    RESPONSE_TYPE = OffsetResponse_v5
    SCHEMA = Schema(
        ("replica_id", Int32),
        ("isolation_level", Int8),
        (
            "topics",
            Array(
                ("name", String("utf-8")),
                ("partitions", Array(("partition", Int32), ("leader_epoch", Int32), ("timestamp", Int64))),
            ),
        ),
    )


class ListOffsets(Request[_ListOffsets]):  # type: ignore[misc]
    """Version 5, in which a new leader refuses to answer until its high watermark has caught up."""

    API_KEY = 2

    def __init__(self, partitions: ByTopic, timestamp_ms: int, *, committed: bool) -> None:
        self._topics = [
            (topic, [(number, epoch, timestamp_ms) for number, epoch in numbers])
            for topic, numbers in partitions.items()
        ]
        self._isolation = int(committed)

    def build(self, struct_class: Any) -> Any:
        return struct_class(_CONSUMER, self._isolation, self._topics)


class _ProducersReply(Response):  # type: ignore[misc]
    API_KEY = 61
    API_VERSION = 0
    SCHEMA = Schema(
        ("throttle_time_ms", Int32),
        (
            "topics",
            CompactArray(
                ("name", _TEXT),
                (
                    "partitions",
                    CompactArray(
                        ("partition", Int32),
                        ("error_code", Int16),
                        ("error_message", _TEXT),
                        (
                            "producers",
                            CompactArray(
                                ("producer_id", Int64),
                                ("producer_epoch", Int32),
                                ("last_sequence", Int32),
                                ("last_timestamp", Int64),
                                ("coordinator_epoch", Int32),
                                ("transaction_start_offset", Int64),
                                _TAGS,
                            ),
                        ),
                        _TAGS,
                    ),
                ),
                _TAGS,
            ),
        ),
        _TAGS,
    )


class _DescribeProducers(RequestStruct):  # type: ignore[misc]
    API_KEY = 61
    API_VERSION = 0
    FLEXIBLE_VERSION = True
    RESPONSE_TYPE = _ProducersReply
    SCHEMA = Schema(
        ("topics", CompactArray(("name", _TEXT), ("partitions", CompactArray(Int32)), _TAGS)), _TAGS
    )


class DescribeProducers(Request[_DescribeProducers]):  # type: ignore[misc]
    """Asks a leader which producers have a transaction open on its partitions."""

    API_KEY = 61

    def __init__(self, partitions: ByTopic) -> None:
        self._numbers = {topic: [number for number, _ in pairs] for topic, pairs in partitions.items()}

    def build(self, struct_class: Any) -> Any:
        return struct_class([(topic, numbers, {}) for topic, numbers in self._numbers.items()], {})


class _TransactionsReply(Response):  # type: ignore[misc]
    API_KEY = 65
    API_VERSION = 0
    SCHEMA = Schema(
        ("throttle_time_ms", Int32),
        (
            "transactions",
            CompactArray(
                ("error_code", Int16),
                ("transactional_id", _TEXT),
                ("state", _TEXT),
                ("timeout_ms", Int32),
                ("started_at_ms", Int64),
                ("producer_id", Int64),
                ("producer_epoch", Int16),
                ("topics", CompactArray(("name", _TEXT), ("partitions", CompactArray(Int32)), _TAGS)),
                _TAGS,
            ),
        ),
        _TAGS,
    )


class _DescribeTransactions(RequestStruct):  # type: ignore[misc]
    API_KEY = 65
    API_VERSION = 0
    FLEXIBLE_VERSION = True
    RESPONSE_TYPE = _TransactionsReply
    SCHEMA = Schema(("transactional_ids", CompactArray(_TEXT)), _TAGS)


class DescribeTransaction(Request[_DescribeTransactions]):  # type: ignore[misc]
    """Asks a transaction coordinator how a transactional id's last transaction stands."""

    API_KEY = 65

    def __init__(self, transactional_id: str) -> None:
        self._id = transactional_id

    def build(self, struct_class: Any) -> Any:
        return struct_class([self._id], {})
