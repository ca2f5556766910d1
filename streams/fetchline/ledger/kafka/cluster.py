"""Questions to the cluster that no single ledger owns: topics, leaders, groups and offsets."""

import contextlib
import ssl
from collections.abc import Iterator
from typing import Any, NamedTuple, Self

from aiokafka import errors
from aiokafka.client import CoordinationType
from aiokafka.coordinator.protocol import ConsumerProtocolMemberAssignment
from aiokafka.protocol.admin import DeleteRecordsRequest, DescribeGroupsRequest
from aiokafka.protocol.commit import OffsetCommitRequest
from aiokafka.protocol.coordination import FindCoordinatorRequest
from aiokafka.protocol.group import LeaveGroupRequest

from fetchline.errors import FetchlineError
from fetchline.ledger.connection import client_options
from fetchline.ledger.kafka.brokers import REQUEST_TIMEOUT_S, TRANSPORT_ERRORS, Brokers
from fetchline.ledger.kafka.metadata import DescribeTopics, TopicInfo
from fetchline.ledger.log import LogError
from fetchline.settings.kafka import KafkaSettings

__all__ = ["REQUEST_TIMEOUT_S", "Cluster", "Group", "Member", "check", "kafka_errors"]

_DENIALS = (
    errors.TopicAuthorizationFailedError,
    errors.GroupAuthorizationFailedError,
    errors.TransactionalIdAuthorizationFailed,
    errors.ClusterAuthorizationFailedError,
)


class Member(NamedTuple):
    id: str
    client_id: str
    partitions: set[int]
    """Empty while the group rebalances."""


class Group(NamedTuple):
    state: str
    members: list[Member]


@contextlib.contextmanager
def kafka_errors(doing: str) -> Iterator[None]:
    """Sorts aiokafka's errors into those that a person must mend and those worth another try."""
    try:
        yield
    except _DENIALS as error:
        denied = f" (denied on {error.args[0]})" if error.args else ""
        raise FetchlineError(
            f"Kafka does not allow this user to {doing}{denied}; `fetchline topics` prints the ACLs needed"
        ) from None
    except TimeoutError as error:
        raise LogError(f"cannot {doing}: Kafka did not answer in time") from error
    except TRANSPORT_ERRORS as error:
        raise LogError(f"cannot {doing}: {str(error) or type(error).__name__}") from error


def check(error_code: int, subject: str) -> None:
    if error_code:
        raise errors.for_code(error_code)(subject)


class Cluster:
    """An async context manager. Its methods raise LogError."""

    def __init__(self, kafka: KafkaSettings, client_id: str) -> None:
        self.kafka = kafka
        self.options = {**client_options(kafka), "client_id": client_id}
        self.topics: dict[str, TopicInfo] = {}
        """As last described."""
        self._brokers = Brokers(self.options)

    async def __aenter__(self) -> Self:
        try:
            await self.describe()
        except BaseException as error:
            self._brokers.close()
            if isinstance(error, LogError):
                raise FetchlineError(self._why_unreachable(error.__cause__)) from None
            raise
        return self

    async def __aexit__(self, *_: object) -> None:
        self._brokers.close()

    async def send(self, request: Any, node: int | None = None) -> Any:
        """Raises aiokafka's own errors."""
        if node is None:
            return await self._brokers.ask_any(request)
        if node not in self._brokers.addresses:
            raise errors.NodeNotReadyError(node)
        return await self._brokers.ask(self._brokers.addresses[node], request)

    async def describe(self, *topics: str) -> dict[str, TopicInfo]:
        """Those of the topics that exist."""
        found = {}
        with kafka_errors("describe its topics"):
            try:
                reply = await self.send(DescribeTopics(list(topics)))
            except NotImplementedError:
                raise FetchlineError("fetchline needs Apache Kafka 2.8 or later") from None
            self._brokers.addresses |= {node: (host, port) for node, host, port, *_ in reply.brokers}
            for error_code, name, topic_id, _, partitions, *_ in reply.topics:
                if error_code != errors.UnknownTopicOrPartitionError.errno:
                    check(error_code, name)
                    leaders = sorted((number, leader) for _, number, leader, *_ in partitions)
                    found[name] = TopicInfo(topic_id, tuple(leader for _, leader in leaders))
        self.topics |= found
        return found

    async def leader(self, topic: str, partition: int) -> tuple[int, TopicInfo]:
        info = (await self.describe(topic)).get(topic)
        if info is None:
            raise LogError(f"the topic {topic} does not exist")
        if partition >= len(info.leaders) or info.leaders[partition] not in self._brokers.addresses:
            raise LogError(f"{topic} partition {partition} has no leader")
        return info.leaders[partition], info

    async def connect(self, node: int) -> Any:
        """A connection of the caller's own, which a long poll may block."""
        return await self._brokers.connect(self._brokers.addresses[node])

    async def group(self, name: str) -> Group:
        with kafka_errors("describe the workers' group"):
            reply = await self._ask_coordinator(name, DescribeGroupsRequest([name]))
            error_code, _, state, _, _, members, *_ = reply.groups[0]
            check(error_code, name)
        return Group(
            state,
            [
                Member(member_id, client_id, _partitions_in(assignment) if state == "Stable" else set())
                for member_id, client_id, _, _, assignment in members
            ],
        )

    async def assignments(self, group: str) -> dict[str, set[int]]:
        """Each member's partitions, by client id. While the group rebalances, nobody has any."""
        return {member.client_id: member.partitions for member in (await self.group(group)).members}

    async def leave(self, group: str, member_id: str) -> None:
        with kafka_errors("leave the workers' group"):
            await self._ask_coordinator(group, LeaveGroupRequest(group, member_id))

    async def commit_offsets(self, group: str, offsets: dict[str, dict[int, int]]) -> None:
        topics = [(topic, [(*place, "") for place in places.items()]) for topic, places in offsets.items()]
        with kafka_errors("commit offsets"):
            reply = await self._ask_coordinator(group, OffsetCommitRequest(group, -1, "", -1, topics))
            for topic, partitions in reply.topics:
                for _, error_code in partitions:
                    check(error_code, topic)

    async def delete_before(self, topic: str, partition: int, offset: int) -> None:
        node, _ = await self.leader(topic, partition)
        with kafka_errors(f"trim {topic}"):
            reply = await self.send(DeleteRecordsRequest([(topic, [(partition, offset)])], 5000), node)
            check(reply.topics[0][1][0][2], topic)

    async def _ask_coordinator(self, group: str, request: Any) -> Any:
        found = await self.send(FindCoordinatorRequest(group, CoordinationType.GROUP))
        check(found.error_code, group)
        return await self._brokers.ask((found.host, found.port), request)

    def _why_unreachable(self, cause: BaseException | None) -> str:
        where = f"Kafka at {self.kafka.bootstrap}"
        match cause:
            case errors.UnsupportedSaslMechanismError():
                return (
                    f"{where} does not offer {self.options['sasl_mechanism']}; check `kafka.sasl_mechanism`"
                )
            case errors.SaslAuthenticationFailed():
                return (
                    f"{where} refused the login of {self.kafka.username!r}; check `kafka.username`,"
                    f" `kafka.sasl_mechanism` and the password in {self.kafka.password_env}"
                )
            case ssl.SSLError():
                return f"TLS with {where} failed: {cause}"
            case errors.KafkaError() | EOFError() | ConnectionResetError():
                return f"{where} closed the connection; check `kafka.security_protocol` and the certificates"
        return f"cannot reach {where}; check `kafka.bootstrap`, or start a broker with `fetchline broker`"


def _partitions_in(assignment: bytes) -> set[int]:
    if not assignment:
        return set()
    topics = ConsumerProtocolMemberAssignment.decode(assignment).assignment
    return {partition for _, partitions in topics for partition in partitions}
