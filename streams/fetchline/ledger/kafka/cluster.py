"""Questions to the cluster that no single ledger owns: topics, leaders, groups and offsets."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Iterator
from typing import Any, Self

from aiokafka import errors
from aiokafka.client import AIOKafkaClient, CoordinationType
from aiokafka.conn import create_conn
from aiokafka.coordinator.protocol import ConsumerProtocolMemberAssignment
from aiokafka.protocol.admin import DeleteRecordsRequest, DescribeGroupsRequest
from aiokafka.protocol.commit import OffsetCommitRequest

from fetchline.errors import FetchlineError
from fetchline.ledger.connection import client_options
from fetchline.ledger.kafka.metadata import DescribeTopics, TopicInfo
from fetchline.ledger.log import LogError
from fetchline.settings.kafka import KafkaSettings

# Longer than any fetch is asked to wait.
REQUEST_TIMEOUT_S = 15
_CONNECT_TIMEOUT_S = 10

_DENIALS = (
    errors.TopicAuthorizationFailedError,
    errors.GroupAuthorizationFailedError,
    errors.TransactionalIdAuthorizationFailed,
    errors.ClusterAuthorizationFailedError,
)


@contextlib.contextmanager
def kafka_errors(doing: str) -> Iterator[None]:
    """Sorts aiokafka's errors into those that a person must mend and those worth another try."""
    try:
        yield
    except _DENIALS as error:
        raise FetchlineError(
            f"Kafka does not allow this user to {doing} ({error}); `fetchline topics` prints the ACLs needed"
        ) from None
    except (errors.KafkaError, OSError, EOFError) as error:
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
        self._addresses: dict[int, tuple[str, int]] = {}
        self._client = AIOKafkaClient(**self.options, request_timeout_ms=REQUEST_TIMEOUT_S * 1000)

    async def __aenter__(self) -> Self:
        try:
            async with asyncio.timeout(_CONNECT_TIMEOUT_S):
                await self._client.bootstrap()
        except (errors.KafkaError, OSError):
            await self._client.close()
            raise FetchlineError(await self._why_unreachable()) from None
        return self

    async def __aexit__(self, *_: object) -> None:
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(self._client.close(), 1)

    async def send(self, request: Any, node: int | None = None) -> Any:
        """Raises aiokafka's own errors."""
        async with asyncio.timeout(REQUEST_TIMEOUT_S):
            return await self._client.send(self._client.get_random_node() if node is None else node, request)

    async def describe(self, *topics: str) -> dict[str, TopicInfo]:
        """Those of the topics that exist."""
        found = {}
        with kafka_errors("describe its topics"):
            try:
                reply = await self.send(DescribeTopics(list(topics)))
            except NotImplementedError:
                raise FetchlineError("fetchline needs Apache Kafka 2.8 or later") from None
            self._addresses |= {node: (host, port) for node, host, port, *_ in reply.brokers}
            for error_code, name, topic_id, _, partitions, *_ in reply.topics:
                if error_code != errors.UnknownTopicOrPartitionError.errno:
                    check(error_code, name)
                    leaders = sorted((number, leader) for _, number, leader, *_ in partitions)
                    found[name] = TopicInfo(topic_id, tuple(leader for _, leader in leaders))
        self.topics |= found
        return found

    async def leader(self, topic: str, partition: int) -> tuple[int, TopicInfo]:
        info = (await self.describe(topic)).get(topic)
        if info is None or partition >= len(info.leaders) or info.leaders[partition] not in self._addresses:
            raise LogError(f"{topic} partition {partition} has no leader")
        return info.leaders[partition], info

    async def connect(self, node: int) -> Any:
        """A connection of the caller's own, which a long poll may block."""
        return await self._open(*self._addresses[node])

    async def assignments(self, group: str) -> dict[str, set[int]]:
        """Each member's partitions, by client id. While the group rebalances, nobody has any."""
        async with self._coordinator(group, "describe the workers' group") as node:
            reply = await self.send(DescribeGroupsRequest([group]), node)
            error_code, _, state, _, _, members, *_ = reply.groups[0]
            check(error_code, group)
        return {
            client_id: _partitions_in(assignment) if state == "Stable" else set()
            for _, client_id, _, _, assignment in members
        }

    async def commit_offsets(self, group: str, offsets: dict[str, dict[int, int]]) -> None:
        topics = [(topic, [(*place, "") for place in places.items()]) for topic, places in offsets.items()]
        async with self._coordinator(group, "commit offsets") as node:
            reply = await self.send(OffsetCommitRequest(group, -1, "", -1, topics), node)
            for topic, partitions in reply.topics:
                for _, error_code in partitions:
                    check(error_code, topic)

    async def delete_before(self, topic: str, partition: int, offset: int) -> None:
        node, _ = await self.leader(topic, partition)
        with kafka_errors(f"trim {topic}"):
            reply = await self.send(DeleteRecordsRequest([(topic, [(partition, offset)])], 5000), node)
            check(reply.topics[0][1][0][2], topic)

    @contextlib.asynccontextmanager
    async def _coordinator(self, group: str, doing: str) -> AsyncIterator[int]:
        with kafka_errors(doing):
            async with asyncio.timeout(REQUEST_TIMEOUT_S):
                yield await self._client.coordinator_lookup(CoordinationType.GROUP, group)

    async def _open(self, host: str, port: int) -> Any:
        options = {key: value for key, value in self.options.items() if key != "bootstrap_servers"}
        return await create_conn(host, port, request_timeout_ms=REQUEST_TIMEOUT_S * 1000, **options)

    async def _why_unreachable(self) -> str:
        """aiokafka only logs the cause, so it is found again."""
        where = f"Kafka at {self.kafka.bootstrap}"
        host, _, port = self.kafka.servers[0].rpartition(":")
        try:
            async with asyncio.timeout(2):
                (await self._open(host.strip("[]"), int(port))).close()
        except (errors.SaslAuthenticationFailed, errors.UnsupportedSaslMechanismError) as error:
            return f"{where} refused the login of {self.kafka.username!r}: {error}"
        except (errors.KafkaError, EOFError, ConnectionResetError):
            return f"{where} closed the connection; check `kafka.security_protocol` and the certificates"
        except OSError as error:
            if hasattr(error, "reason"):
                return f"TLS with {where} failed: {error}"
        return f"cannot reach {where}; check `kafka.bootstrap`, or start a broker with `fetchline broker`"


def _partitions_in(assignment: bytes) -> set[int]:
    if not assignment:
        return set()
    topics = ConsumerProtocolMemberAssignment.decode(assignment).assignment
    return {partition for _, partitions in topics for partition in partitions}
