"""Deals the partitions to the workers: evenly, and moving as few as it can.

Faust's own assignor is sticky but not even: with 8 partitions, a fifth worker gets none.
"""

from collections.abc import Callable, Mapping
from typing import Any

import msgspec
from aiokafka.coordinator.protocol import ConsumerProtocolMemberAssignment, ConsumerProtocolMemberMetadata
from faust.assignor import PartitionAssignor


class Claim(msgspec.Struct, frozen=True):
    """What a worker says as it joins. Releases meet in a rolling upgrade, so fields may only be added."""

    generation: int = 0
    owned: frozenset[int] = frozenset()
    """In that generation of the group."""
    stored: frozenset[int] = frozenset()
    """Those that it has a local store for, and so need no full replay."""


def assign_partitions(count: int, claims: Mapping[str, Claim]) -> dict[str, list[int]]:
    """No two members' shares differ by more than one."""
    # A worker that was frozen claims partitions that have moved since, so the later generation wins.
    by_age = sorted(claims, key=lambda member: (claims[member].generation, member))
    owners = {partition: member for member in by_age for partition in claims[member].owned}
    hands: dict[str, list[int]] = {member: [] for member in sorted(claims)}
    for partition in range(count):
        if partition in owners:
            hands[owners[partition]].append(partition)
    least, extra = divmod(count, len(hands))
    fullest_first = sorted(hands, key=lambda member: -len(hands[member]))
    shares = {member: least + (place < extra) for place, member in enumerate(fullest_first)}

    awaited = {p for member in hands if len(hands[member]) < shares[member] for p in claims[member].stored}
    for member, hand in hands.items():
        hand.sort(key=awaited.__contains__)
        del hand[shares[member] :]
    free = set(range(count)).difference(*hands.values())
    for stored_only in (True, False):
        for member, hand in hands.items():
            choice = sorted(free & claims[member].stored if stored_only else free)
            hand += choice[: shares[member] - len(hand)]
            free.difference_update(hand)
    return {member: sorted(hand) for member, hand in hands.items()}


class Assignor(PartitionAssignor):  # type: ignore[misc]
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
            member: ConsumerProtocolMemberAssignment(self.version, [(self._topic, hand)], b"")
            for member, hand in assign_partitions(self._count, claims).items()
        }

    def on_assignment(self, assignment: Any) -> None:
        """Faust's own notes its tables' partitions here, and there are no tables."""
