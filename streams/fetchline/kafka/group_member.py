"""A member of a consumer group, in Kafka's classic protocol. It gets partitions and commits their offsets.

It reads no records. `KafkaReader` does that, for the reasons given there.
"""

import asyncio
import contextlib
import shlex
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from typing import Any

from aiokafka import errors
from aiokafka.coordinator.protocol import ConsumerProtocolMemberAssignment, ConsumerProtocolMemberMetadata
from aiokafka.protocol.commit import OffsetCommitRequest, OffsetFetchRequest
from aiokafka.protocol.group import HeartbeatRequest, JoinGroupRequest, SyncGroupRequest

from fetchline.errors import FetchlineError
from fetchline.kafka.brokers import Address
from fetchline.kafka.cluster import Cluster
from fetchline.kafka.errors import RetriableError, check, kafka_errors
from fetchline.kafka.records import Partition
from fetchline.kafka.retry import RETRY_FOR_S, retry

# How long a rebalance waits for a member whose caller is busy. Kafka calls it max.poll.interval.ms.
REBALANCE_TIMEOUT_S = 300
_HEARTBEAT_INTERVAL_S = 1
_LEAVE_TIMEOUT_S = 5

_STALE_GENERATION = {
    error.errno
    for error in (errors.RebalanceInProgressError, errors.IllegalGenerationError, errors.UnknownMemberIdError)
}
_GROUP_MAX_SIZE_REACHED = 81
_REFUSED_JOINS = {
    errors.InvalidSessionTimeoutError.errno: "the broker does not allow this `kafka.session_timeout_s`",
    errors.InconsistentGroupProtocolError.errno: "other members use another protocol; choose another group",
    _GROUP_MAX_SIZE_REACHED: "it has as many members as the broker allows",
}


class GroupMember:
    """One membership of a consumer group. Its methods retry, and then raise FetchlineError.

    Heartbeats go on in the background, so the member keeps its partitions until its owner calls `join` again.
    """

    def __init__(self, cluster: Cluster, group: str, topics: Collection[str]) -> None:
        self._cluster, self._group, self._topics = cluster, group, sorted(topics)
        self._id, self._generation = "", -1
        self._coordinator: Address | None = None
        self._heartbeats: asyncio.Task[None] | None = None
        self._must_rejoin = self._is_closed = False
        self._assigned_counts: dict[str, int] = {}
        """If this member leads the group, how many partitions of each topic it shared out."""

    def must_rejoin(self) -> bool:
        """Whether the assignment is out of date. Raises the error that ended the heartbeats, if one did."""
        self._require_open()
        if self._heartbeats and self._heartbeats.done():
            self._heartbeats.result()
        return self._must_rejoin

    async def join(self) -> list[Partition]:
        """Gives up its partitions, waits for the other members, and returns its new partitions."""
        self._stop_heartbeats()
        assigned = await retry(self._cluster, self._join, REBALANCE_TIMEOUT_S + RETRY_FOR_S)
        self._require_open()
        self._must_rejoin = False
        self._heartbeats = asyncio.create_task(self._send_heartbeats())
        return assigned

    async def committed(self, partitions: Collection[Partition]) -> dict[Partition, int]:
        """The group's offsets, for those of the partitions that have one."""

        async def attempt() -> dict[Partition, int]:
            offsets = {}
            with self._errors("read the offsets of"):
                reply = await self._ask(OffsetFetchRequest(self._group, _by_topic(partitions)))
                check(reply.error_code, self._group)
                for topic, entries in reply.topics:
                    for number, offset, _, error_code in entries:
                        check(error_code, topic)
                        if offset >= 0:
                            offsets[Partition(topic, number)] = offset
            return offsets

        return await retry(self._cluster, attempt)

    async def commit(self, partition: Partition, offset: int) -> bool:
        """Commits an offset. Returns False if the group has moved on, and this member must rejoin."""

        async def attempt() -> bool:
            offsets = [(partition.topic, [(partition.number, offset, "")])]
            with self._errors("commit offsets for"):
                request = OffsetCommitRequest(self._group, self._generation, self._id, -1, offsets)
                [(_, [(_, error_code)])] = (await self._ask(request)).topics
                return self._is_current(error_code)

        self._require_open()
        return await retry(self._cluster, attempt)

    async def aclose(self) -> None:
        """Leaves the group. If Kafka cannot be told, the session's timeout has the same effect."""
        self._is_closed = True
        self._stop_heartbeats()
        if self._id and not self._cluster.is_closed:
            with contextlib.suppress(RetriableError, FetchlineError, TimeoutError):
                async with asyncio.timeout(_LEAVE_TIMEOUT_S):
                    await self._cluster.leave(self._group, self._id)
        self._id = ""

    async def _join(self) -> list[Partition]:
        """Tries once to join. The coordinator holds its replies back, so they get a separate connection."""
        self._require_open()
        connection = await retry(self._cluster, self._connect)
        with contextlib.closing(connection), self._errors("join"):
            joined = await connection.send(self._join_request())
            if joined.error_code == errors.MemberIdRequired.errno:
                self._id = joined.member_id
                joined = await connection.send(self._join_request())
            self._check_join(joined.error_code)
            self._id, self._generation = joined.member_id, joined.generation_id
            assignments = await self._assign(joined.members)  # only the leader is told of any members
            synced = await connection.send(
                SyncGroupRequest(self._group, self._generation, self._id, None, assignments)
            )
            self._check_join(synced.error_code)
        assignment = ConsumerProtocolMemberAssignment.decode(synced.member_assignment)
        return [Partition(*partition) for partition in assignment.partitions()]

    def _join_request(self) -> Any:
        timeouts_ms = int(self._cluster.kafka.session_timeout_s * 1000), REBALANCE_TIMEOUT_S * 1000
        subscription = ConsumerProtocolMemberMetadata(0, self._topics, b"").encode()
        protocols = [("roundrobin", subscription)]
        return JoinGroupRequest(self._group, *timeouts_ms, self._id, None, "consumer", protocols)

    def _check_join(self, error_code: int) -> None:
        if cause := _REFUSED_JOINS.get(error_code):
            raise FetchlineError(f"cannot join the group {self._group}: {cause}")
        if error_code == errors.UnknownMemberIdError.errno:
            self._id = ""
        check(error_code, self._group)

    async def _assign(self, members: list[tuple[str, str | None, bytes]]) -> list[tuple[str, bytes]]:
        """Deals each topic's partitions in turn to the members that read it."""
        subscribers: dict[str, list[str]] = defaultdict(list)
        for member_id, _, metadata in sorted(members):
            for topic in ConsumerProtocolMemberMetadata.decode(metadata).subscription:
                subscribers[topic].append(member_id)
        await self._cluster.refresh(*subscribers, max_age_s=0)
        self._assigned_counts = self._partition_counts(subscribers)
        shares: dict[str, list[Partition]] = {member_id: [] for member_id, *_ in members}
        for turn, partition in enumerate(self._cluster.partitions(*sorted(subscribers))):
            readers = subscribers[partition.topic]
            shares[readers[turn % len(readers)]].append(partition)
        return [
            (member_id, ConsumerProtocolMemberAssignment(0, _by_topic(share), b"").encode())
            for member_id, share in shares.items()
        ]

    async def _send_heartbeats(self) -> None:
        while True:
            await asyncio.sleep(min(_HEARTBEAT_INTERVAL_S, self._cluster.kafka.session_timeout_s / 3))
            await retry(self._cluster, self._send_heartbeat)

    async def _send_heartbeat(self) -> None:
        """Sends one heartbeat. The group's leader also starts a rebalance if a topic has grown."""
        with self._errors("stay in"):
            reply = await self._ask(HeartbeatRequest(self._group, self._generation, self._id))
            self._is_current(reply.error_code)
        await self._cluster.refresh(*self._assigned_counts)
        self._must_rejoin |= self._partition_counts(self._assigned_counts) != self._assigned_counts

    def _stop_heartbeats(self) -> None:
        heartbeats, self._heartbeats = self._heartbeats, None
        if heartbeats:
            heartbeats.cancel()

    def _partition_counts(self, topics: Iterable[str]) -> dict[str, int]:
        return {topic: len(self._cluster.topics[topic].leaders) for topic in topics}

    def _is_current(self, error_code: int) -> bool:
        """Whether the coordinator accepted this member's generation. Raises for any other error."""
        if error_code in _STALE_GENERATION:
            self._must_rejoin = True
            return False
        check(error_code, self._group)
        return True

    async def _ask(self, request: Any) -> Any:
        return await self._cluster.brokers.ask(await self._find_coordinator(), request)

    async def _connect(self) -> Any:
        with self._errors("join"):
            return await self._cluster.brokers.connect(await self._find_coordinator())

    async def _find_coordinator(self) -> Address:
        """The coordinator's address.

        A broker that has lost the controller still answers heartbeats, so a suspected one is not kept.
        """
        brokers = self._cluster.brokers
        if (
            self._coordinator is None
            or self._coordinator not in {*brokers.addresses.values()} - brokers.suspected
        ):
            found = await self._cluster.find_coordinator(self._group)
            self._coordinator = (found.host, found.port)
        return self._coordinator

    @contextlib.contextmanager
    def _errors(self, doing: str) -> Iterator[None]:
        """As `kafka_errors`. After an error, the next request looks for the coordinator again."""
        try:
            acls_command = f"fetchline topics --group {shlex.quote(self._group)}"
            with kafka_errors(f"{doing} the group {self._group}", acls_from=acls_command):
                yield
        except RetriableError:
            self._coordinator = None
            raise

    def _require_open(self) -> None:
        if self._is_closed:
            raise FetchlineError("the client was closed")


def _by_topic(partitions: Iterable[Partition]) -> list[tuple[str, list[int]]]:
    numbers: dict[str, list[int]] = defaultdict(list)
    for topic, number in partitions:
        numbers[topic].append(number)
    return list(numbers.items())
