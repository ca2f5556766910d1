"""The ACLs that each role needs, and a check that a worker has its own."""

from collections.abc import Iterable
from typing import Literal, NamedTuple

from aiokafka.errors import GroupAuthorizationFailedError
from aiokafka.protocol.group import HeartbeatRequest

from fetchline.errors import FetchlineError
from fetchline.kafka.cluster import Cluster
from fetchline.kafka.errors import kafka_errors
from fetchline.kafka.protocol import metadata_request
from fetchline.kafka.retry import retry
from fetchline.kafka.topics import SETTLE_S, topic_specs
from fetchline.settings import Settings

Role = Literal["worker", "client", "operator", "admin"]

# Kafka's numbers for the operations, which are their bits in a Metadata reply.
_BITS = {"Read": 3, "Write": 4, "Delete": 6, "Describe": 8, "DescribeConfigs": 10}


class Acl(NamedTuple):
    """The operations that a role may do on one resource. Read and Write each imply Describe."""

    resource: Literal["topic", "group", "transactional-id"]
    name: str
    pattern: Literal["literal", "prefixed"]
    operations: tuple[str, ...]

    def covers(self, topic: str) -> bool:
        matches = topic.startswith(self.name) if self.pattern == "prefixed" else topic == self.name
        return self.resource == "topic" and matches


def acls_by_role(settings: Settings, client_groups: Iterable[str] = ()) -> dict[Role, list[Acl]]:
    """The least that each role needs, as `fetchline topics` prints it, given the groups that clients use."""
    names = settings.names
    everything = f"{names.prefix}."
    create = ("Create",) if settings.kafka.create_topics else ()

    def on_topics(*topics: str, may: tuple[str, ...]) -> list[Acl]:
        return [Acl("topic", topic, "literal", may) for topic in topics]

    return {
        "worker": [
            Acl("topic", everything, "prefixed", ("Read", "Write", "DescribeConfigs", *create)),
            *on_topics(names.jobs, may=("Delete",)),
            Acl("group", everything, "prefixed", ("Read",)),
            Acl("transactional-id", everything, "prefixed", ("Write",)),
        ],
        # `run` reads the requests to resume, and looks at the group to tell whether a worker is running.
        "client": [
            *on_topics(names.requests, names.watches, may=("Read", "Write")),
            *on_topics(names.accepted, names.rejected, names.events, names.pages, may=("Read",)),
            Acl("group", names.workers_group, "literal", ("Describe",)),
            *(Acl("group", group, "literal", ("Read",)) for group in client_groups),
        ],
        "operator": [
            Acl("topic", everything, "prefixed", ("Read", "DescribeConfigs", "Create")),
            *on_topics(names.requests, names.control, names.watches, names.layout, may=("Write",)),
            Acl("group", everything, "prefixed", ("Describe",)),
        ],
        # `topics --grow` takes over the ledgers' transactional ids, and rewrites their state.
        "admin": [
            Acl("topic", everything, "prefixed", ("Read", "DescribeConfigs")),
            *on_topics(names.state, names.jobs, may=("Write", "Alter")),
            *on_topics(names.polls, may=("Alter",)),
            *on_topics(names.events, names.layout, may=("Write",)),
            Acl("group", names.workers_group, "literal", ("Describe",)),
            Acl("transactional-id", everything, "prefixed", ("Write",)),
        ],
    }


async def check_worker_access(cluster: Cluster, settings: Settings) -> None:
    """Raises FetchlineError for a missing ACL, which would otherwise show only at its first use."""
    if missing := await retry(cluster, lambda: _missing_worker_access(cluster, settings), SETTLE_S):
        more = f" (and {len(missing) - 1} more)" if missing[1:] else ""
        raise FetchlineError(
            f"Kafka does not allow this user {missing[0]}{more}; `fetchline topics` prints the ACLs needed"
        )


async def missing_watch_access(cluster: Cluster, settings: Settings) -> list[str]:
    """The ACLs that a worker lacks for watches. It writes their rounds to the requests topic."""
    names = settings.names
    topics = [names.requests, names.watches, names.pages]
    missing = await _missing_on_topics(cluster, settings, topics, written={names.requests, names.pages})
    return [f"Kafka does not allow this user {operation}" for operation in missing]


async def _missing_worker_access(cluster: Cluster, settings: Settings) -> list[str]:
    names = settings.names
    topics = [spec.name for spec in topic_specs(settings, optional=False)]
    # A running worker writes no other topic, so ACLs that are stricter than ours may omit the rest.
    written = set(topics) - {names.requests, names.control, names.layout}
    missing = await _missing_on_topics(cluster, settings, topics, written)
    with kafka_errors("check its ACLs"):
        for group in (names.workers_group, names.intake_group):
            # A broker checks the ACL before it finds that there is no such member, so this tests only that.
            reply = await cluster.send(HeartbeatRequest(group, -1, "access-check"))
            if reply.error_code == GroupAuthorizationFailedError.errno:
                missing.append(f"Read on the group {group}")
    return missing


async def _missing_on_topics(
    cluster: Cluster, settings: Settings, topics: list[str], written: set[str]
) -> list[str]:
    acls, missing = acls_by_role(settings)["worker"], []
    with kafka_errors("check its ACLs"):
        reply = await cluster.send(metadata_request(topics, with_operations=True))
    for _, topic, *_, allowed, _ in sorted(reply.topics, key=lambda entry: entry[1]):
        if not allowed >> _BITS["Describe"] & 1:  # this broker does not report authorised operations
            continue
        needed = {operation for acl in acls if acl.covers(topic) for operation in acl.operations}
        if topic not in written:
            needed.discard("Write")
        missing += [
            f"{operation} on the topic {topic}"
            for operation, bit in _BITS.items()
            if operation in needed and not allowed >> bit & 1
        ]
    return missing
