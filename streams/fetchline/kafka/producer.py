"""aiokafka's producer, changed where it cannot be trusted through a network or broker fault."""

import asyncio
import contextlib
from collections import defaultdict
from collections.abc import Collection, Iterator
from typing import Any

from aiokafka import AIOKafkaProducer, TopicPartition, errors
from aiokafka.client import ConnectionGroup, CoordinationType
from aiokafka.conn import CloseReason
from aiokafka.protocol.metadata import MetadataResponse_v1
from aiokafka.protocol.transaction import EndTxnRequest

from fetchline.errors import FetchlineError
from fetchline.kafka.cluster import Cluster
from fetchline.kafka.errors import TRANSPORT_ERRORS, LogError, broker_error, describe_error, kafka_errors
from fetchline.kafka.metadata import TopicInfo
from fetchline.kafka.patches import drop_client
from fetchline.kafka.records import Partition
from fetchline.kafka.timeouts import REQUEST_TIMEOUT_S, ReplyTimeout

# aiokafka asks for metadata again at once for as long as a partition has no leader.
_METADATA_BACKOFF_S = 0.05


class Producer(AIOKafkaProducer):  # type: ignore[misc]
    """A producer for the given topics. It differs from aiokafka's own in four ways.

    - It takes leaders and coordinators from `Cluster`, so a deposed broker cannot mislead it.
    - It replaces a connection that has gone silent within seconds.
    - It keeps the last error that it retried, because aiokafka retries for ever and reports none.
    - It never repeats an EndTxn request that got no answer. The first could still arrive, in the middle of
      the next transaction, and commit half of it. A new producer's epoch makes the late request harmless.
    """

    def __init__(self, cluster: Cluster, topics: Collection[str], **options: Any) -> None:
        super().__init__(**cluster.options, request_timeout_ms=REQUEST_TIMEOUT_S * 1000, **options)
        self._cluster = cluster
        self._topics_in_use: dict[str, TopicInfo] = {}
        self._last_error: str | None = None
        self._timeouts: dict[int, ReplyTimeout] = defaultdict(ReplyTimeout)
        client = self.client
        self._send_unwatched = client.send
        client._topics = set(topics)
        client.bootstrap, client._metadata_update = self._bootstrap, self._update_metadata
        client.coordinator_lookup, client.send = self._find_coordinator, self._send_request

    @property
    def producer_id(self) -> int:
        return int(self._txn_manager.producer_id)

    @contextlib.contextmanager
    def errors(self, doing: str) -> Iterator[None]:
        """As `kafka_errors`, but a LogError also names the last error that the producer met."""
        try:
            with kafka_errors(doing):
                yield
        except AssertionError as error:  # how aiokafka meets a change of state that it did not expect
            raise LogError(
                f"cannot {doing}: {self._last_error or f'the producer broke ({error})'}"
            ) from error
        except LogError as error:
            if self._last_error is None or self._last_error in str(error):
                raise
            raise LogError(f"{error}; the last error was {self._last_error}") from error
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
            self._txn_manager.maybe_add_partition_to_txn(TopicPartition(*partition))
        await (self.commit_transaction() if commit else self.abort_transaction())

    async def _bootstrap(self) -> None:
        await self._load_metadata()
        self.client._sync_task = asyncio.create_task(self.client._md_synchronizer())

    async def _update_metadata(self, *_: object) -> bool:
        await asyncio.sleep(_METADATA_BACKOFF_S)
        try:
            await self._load_metadata()
        except (LogError, FetchlineError) as error:
            self.note_error(error)
            return False
        return True

    async def _load_metadata(self) -> None:
        wanted = self.client._topics
        found = await self._cluster.describe(*wanted)
        self._use_metadata(found)
        try:
            if missing := wanted - found.keys():
                raise LogError(f"the topic {min(missing)} does not exist")
            for partition in self._cluster.partitions(*found):
                self._cluster.leader(partition)
        except LogError as error:
            self.note_error(error)

    def _use_metadata(self, topics: dict[str, TopicInfo]) -> None:
        self._topics_in_use = topics
        brokers = [(node, *address, None) for node, address in self._cluster.brokers.addresses.items()]
        entries: list[object] = [
            (0, name, False, [(0, number, node, [], []) for number, (_, node) in enumerate(topic.leaders)])
            for name, topic in topics.items()
        ]
        self.client.cluster.update_metadata(MetadataResponse_v1(brokers, -1, entries))

    async def _find_coordinator(self, kind: CoordinationType, key: str) -> int:
        try:
            return int((await self._cluster.find_coordinator(key, kind)).coordinator_id)
        except TRANSPORT_ERRORS as error:
            if isinstance(error, errors.BrokerResponseError) and not error.retriable:
                raise
            self.note_error(error)
            raise errors.CoordinatorNotAvailableError from error

    async def _send_request(self, node: int, request: Any, *, group: int = ConnectionGroup.DEFAULT) -> Any:
        ends_transaction = isinstance(request, EndTxnRequest)
        sending = self._send_unwatched(node, request, group=group)
        try:
            reply = await (sending if ends_transaction else self._timeouts[node].wait_for(sending))
        except TRANSPORT_ERRORS as error:
            self._last_error = f"broker {node}: {describe_error(error)}"
            if ends_transaction and not isinstance(error, errors.NodeNotReadyError):
                raise LogError(f"the end of the transaction got no answer from {self._last_error}") from error
            if isinstance(error, TimeoutError):
                if connection := self.client._conns.get((node, group)):
                    connection.close(reason=CloseReason.CONNECTION_TIMEOUT)
                raise errors.RequestTimedOutError from error
            raise
        for code, subject in _error_codes(reply, f"broker {node}"):
            self.note_error(broker_error(code, subject))
        return reply


async def drop_producer(producer: AIOKafkaProducer) -> None:
    """Closes it at once. Its own `stop` waits for every send, which a fenced producer never completes."""
    producer._closed = True
    drop_client(producer.client)
    if (sender := producer._sender.sender_task) is not None:
        # Once cancelled, it awaits each of its requests; a further cancel ends the one that it is on.
        while not sender.done():
            sender.cancel()
            await asyncio.sleep(0)
    if manager := producer._txn_manager:
        # A sender that failed leaves its error on a future that nobody may await, and asyncio would log it.
        await asyncio.sleep(0)
        if (waiter := manager._transaction_waiter) and waiter.done() and not waiter.cancelled():
            waiter.exception()


def _error_codes(reply: Any, broker: str) -> Iterator[tuple[int, str]]:
    """The errors in a reply to Produce, AddPartitionsToTxn, InitProducerId or EndTxn, with their subjects."""
    if code := getattr(reply, "error_code", 0):
        yield code, broker
    for topic, partitions in getattr(reply, "topics", None) or getattr(reply, "errors", ()):
        for number, code, *_ in partitions:
            if code and code != errors.OperationNotAttempted.errno:
                yield code, str(Partition(topic, number))
