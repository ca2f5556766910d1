"""The one kind of producer that fetchline uses, and the partitioner that goes with it."""

import asyncio
import contextlib
from collections import defaultdict
from collections.abc import Collection, Iterator
from functools import lru_cache
from typing import Any

from aiokafka import errors
from aiokafka.client import ConnectionGroup, CoordinationType
from aiokafka.partitioner import murmur2
from aiokafka.protocol.metadata import MetadataResponse_v1
from aiokafka.protocol.transaction import EndTxnRequest

from fetchline.errors import FetchlineError
from fetchline.kafka.cluster import Cluster
from fetchline.kafka.errors import (
    TRANSPORT_ERRORS,
    RetriableError,
    broker_error,
    describe_error,
    kafka_errors,
)
from fetchline.kafka.metadata import TopicInfo
from fetchline.kafka.patches import PatchedProducer
from fetchline.kafka.records import Partition
from fetchline.kafka.timeouts import REQUEST_TIMEOUT_S, ReplyTimeout

# aiokafka asks for metadata again at once for as long as a partition has no leader.
_METADATA_BACKOFF_S = 0.05


class Producer(PatchedProducer):
    """aiokafka's producer for the given topics, changed in four ways to survive network and broker faults.

    - It takes leaders and coordinators from `Cluster`, so a deposed broker cannot mislead it.
    - It replaces a connection that has gone silent within seconds.
    - It keeps the last error that it retried, because aiokafka retries for ever and reports none.
    - It never repeats an EndTxn request that got no answer. The first could still arrive, in the middle of
      the next transaction, and commit half of it. A new producer's epoch makes the late request harmless.
    """

    def __init__(self, cluster: Cluster, topics: Collection[str], **options: Any) -> None:
        super().__init__(topics, **cluster.options, request_timeout_ms=REQUEST_TIMEOUT_S * 1000, **options)
        self._cluster, self._topic_names = cluster, frozenset(topics)
        self._topics_in_use: dict[str, TopicInfo] = {}
        self._last_error: str | None = None
        self._timeouts: dict[int, ReplyTimeout] = defaultdict(ReplyTimeout)

    @contextlib.contextmanager
    def errors(self, doing: str) -> Iterator[None]:
        """As `kafka_errors`, but a RetriableError also names the last error that the producer met."""
        try:
            with kafka_errors(doing):
                yield
        except AssertionError as error:  # how aiokafka meets a change of state that it did not expect
            raise RetriableError(
                f"cannot {doing}: {self._last_error or f'the producer broke ({error})'}"
            ) from error
        except RetriableError as error:
            if self._last_error is None or self._last_error in str(error):
                raise
            raise RetriableError(f"{error}; the last error was {self._last_error}") from error
        self._last_error = None

    def follow_cluster(self) -> None:
        """Takes up the new leaders and partitions that `Cluster` has learnt of since the last call."""
        topics = {name: self._cluster.topics[name] for name in self._topics_in_use}
        if topics != self._topics_in_use:
            self._use_metadata(topics)

    def note_error(self, error: BaseException) -> None:
        """Keeps an error that is being retried, for `errors` to name if the retries run out."""
        self._last_error = describe_error(error)

    async def write_markers(self, partitions: Collection[Partition], *, commit: bool) -> None:
        """Runs a transaction with no records, so that each partition gets a commit or an abort marker."""
        await self.begin_transaction()
        for partition in partitions:
            self.add_to_transaction(*partition)
        await (self.commit_transaction() if commit else self.abort_transaction())

    async def update_metadata(self, *_: object) -> bool:
        await asyncio.sleep(_METADATA_BACKOFF_S)
        try:
            await self.load_metadata()
        except (RetriableError, FetchlineError) as error:
            self.note_error(error)
            return False
        return True

    async def load_metadata(self) -> None:
        wanted = self._topic_names
        found = await self._cluster.describe(*wanted)
        self._use_metadata(found)
        try:
            if missing := wanted - found.keys():
                raise RetriableError(f"the topic {min(missing)} does not exist")
            for partition in self._cluster.partitions(*found):
                self._cluster.leader(partition)
        except RetriableError as error:
            self.note_error(error)

    def _use_metadata(self, topics: dict[str, TopicInfo]) -> None:
        self._topics_in_use = topics
        brokers = [(node, *address, None) for node, address in self._cluster.brokers.addresses.items()]
        entries: list[object] = [
            (0, name, False, [(0, number, node, [], []) for number, (_, node) in enumerate(topic.leaders)])
            for name, topic in topics.items()
        ]
        self.client.cluster.update_metadata(MetadataResponse_v1(brokers, -1, entries))

    async def find_coordinator(self, kind: CoordinationType, key: str) -> int:
        try:
            return int((await self._cluster.find_coordinator(key, kind)).coordinator_id)
        except TRANSPORT_ERRORS as error:
            if isinstance(error, errors.BrokerResponseError) and not error.retriable:
                raise
            self.note_error(error)
            raise errors.CoordinatorNotAvailableError from error

    async def send_request(self, node: int, request: Any, *, group: int = ConnectionGroup.DEFAULT) -> Any:
        ends_transaction = isinstance(request, EndTxnRequest)
        sending = self.send_unhooked(node, request, group=group)
        try:
            reply = await (sending if ends_transaction else self._timeouts[node].wait_for(sending))
        except TRANSPORT_ERRORS as error:
            self._last_error = f"broker {node}: {describe_error(error)}"
            if ends_transaction and not isinstance(error, errors.NodeNotReadyError):
                raise RetriableError(
                    f"the end of the transaction got no answer from {self._last_error}"
                ) from error
            if isinstance(error, TimeoutError):
                self.close_connection(node, group)
                raise errors.RequestTimedOutError from error
            raise
        for code, subject in _error_codes(reply, f"broker {node}"):
            self.note_error(broker_error(code, subject))
        return reply


@lru_cache(maxsize=1024)
def partition_for_key(key: bytes, partitions: int) -> int:
    """Where Kafka's default partitioner puts a key, so that users of any client can find its records."""
    return (int(murmur2(key)) & 0x7FFFFFFF) % partitions


def _error_codes(reply: Any, broker: str) -> Iterator[tuple[int, str]]:
    """The errors in a reply to Produce, AddPartitionsToTxn, InitProducerId or EndTxn, with their subjects."""
    if code := getattr(reply, "error_code", 0):
        yield code, broker
    for topic, partitions in getattr(reply, "topics", None) or getattr(reply, "errors", ()):
        for number, code, *_ in partitions:
            if code and code != errors.OperationNotAttempted.errno:
                yield code, str(Partition(topic, number))
