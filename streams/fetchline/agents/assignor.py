"""Assigns the partitions to the workers evenly, and moves as few as it can.

Faust's own assignor is sticky but not even: with 8 partitions, a fifth worker gets none.
"""

from collections.abc import Callable, Mapping
from typing import Any

import msgspec
from aiokafka.coordinator.protocol import ConsumerProtocolMemberAssignment, ConsumerProtocolMemberMetadata
from faust.assignor import PartitionAssignor


class Claim(msgspec.Struct, frozen=True):
    """What a worker sends as it joins. Releases meet in a rolling upgrade, so fields may only be added."""

    generation: int = 0
    owned: frozenset[int] = frozenset()
    """The partitions that it had in that generation of the group."""
    stored: frozenset[int] = frozenset()
    """The partitions that it has a local store for, which would need no full replay."""


def assign_partitions(count: int, claims: Mapping[str, Claim]) -> dict[str, list[int]]:
    """Each member's partitions. No two members' counts differ by more than one."""
    # A worker that was frozen claims partitions that have moved since, so the later generation wins.
    by_age = sorted(claims, key=lambda member: (claims[member].generation, member))
    owners = {partition: member for member in by_age for partition in claims[member].owned}
    assigned: dict[str, list[int]] = {member: [] for member in sorted(claims)}
    for partition in range(count):
        if partition in owners:
            assigned[owners[partition]].append(partition)
    least, extra = divmod(count, len(assigned))
    fullest_first = sorted(assigned, key=lambda member: -len(assigned[member]))
    shares = {member: least + (rank < extra) for rank, member in enumerate(fullest_first)}

    # A member with too many gives up first those that another member has a store for.
    wanted_elsewhere = {
        p for member in assigned if len(assigned[member]) < shares[member] for p in claims[member].stored
    }
    for member, partitions in assigned.items():
        partitions.sort(key=wanted_elsewhere.__contains__)
        del partitions[shares[member] :]
    free = set(range(count)).difference(*assigned.values())
    for stored_only in (True, False):
        for member, partitions in assigned.items():
            choice = sorted(free & claims[member].stored if stored_only else free)
            partitions += choice[: shares[member] - len(partitions)]
            free.difference_update(partitions)
    return {member: sorted(partitions) for member, partitions in assigned.items()}


class Assignor(PartitionAssignor):  # type: ignore[misc]
    """Plugs `assign_partitions` into Faust's consumer."""

    name = "fetchline"
    version = 0

    def __init__(self, app: Any, topic: str, count: int, claim: Callable[[], Claim]) -> None:
        super().__init__(app)
        self._topic, self._count, self._claim = topic, count, claim

    def metadata(self, topics: set[str]) -> Any:
        return ConsumerProtocolMemberMetadata(self.version, list(topics), msgspec.json.encode(self._claim()))

    def assign(self, cluster: Any, member_metadata: Mapping[str, Any]) -> dict[str, Any]:
        claims = {
            member: msgspec.json.decode(metadata.user_data, type=Claim)
            for member, metadata in member_metadata.items()
        }
        return {
            member: ConsumerProtocolMemberAssignment(self.version, [(self._topic, partitions)], b"")
            for member, partitions in assign_partitions(self._count, claims).items()
        }

    def on_assignment(self, assignment: Any) -> None:
        """Does nothing. Faust's own method records the partitions of its tables, and there are none."""
