"""Combines several brokers' metadata into one view that never goes back to an older leader.

A broker that has lost the controller, but not its clients, goes on naming itself as leader and serves its
stale log. Two things give it away: other brokers report a higher leader epoch, and they no longer list it.
"""

from collections.abc import Iterable, Mapping
from itertools import zip_longest
from typing import Any, NamedTuple

from aiokafka.errors import UnknownTopicOrPartitionError

from fetchline.kafka.brokers import Address
from fetchline.kafka.errors import check


class Leader(NamedTuple):
    """A partition's leader. The controller raises the epoch each time that it changes."""

    epoch: int
    node: int
    """-1 if the partition has no leader in this epoch."""


class TopicInfo(NamedTuple):
    """A topic's id, which changes if it is recreated, and its leaders."""

    id: str
    leaders: tuple[Leader, ...]
    """By partition number."""


class Metadata(NamedTuple):
    """The combined view of the brokers and of the topics that were asked for."""

    addresses: dict[int, Address]
    suspected: set[Address]
    """The brokers that one reply lists and another leaves out."""
    topics: dict[str, TopicInfo]


_NO_LEADER = Leader(-1, -1)


def combine(replies: Mapping[Address, Any], known: Mapping[str, TopicInfo]) -> Metadata:
    """Merges the replies with the earlier view, `known`. Topics that do not exist are left out."""
    listed = [{node: (host, port) for node, host, port, *_ in reply.brokers} for reply in replies.values()]
    addresses = {node: address for brokers in listed for node, address in brokers.items()}
    suspected = {address for node, address in addresses.items() if not all(node in each for each in listed)}
    trusted = [reply for address, reply in replies.items() if address not in suspected] or replies.values()
    topics: dict[str, TopicInfo] = {}
    for reply in trusted:
        for name, topic in _topics_in(reply):
            topics[name] = _newest(topics.get(name, topic), topic)
    topics = {name: _newest(topic, known.get(name, topic)) for name, topic in topics.items()}
    return Metadata(addresses, suspected, topics)


def _topics_in(reply: Any) -> Iterable[tuple[str, TopicInfo]]:
    for error_code, name, topic_id, _, partitions, *_ in reply.topics:
        if error_code != UnknownTopicOrPartitionError.errno:
            check(error_code, name)
            leaders = sorted((number, Leader(epoch, node)) for _, number, node, epoch, *_ in partitions)
            yield name, TopicInfo(topic_id, tuple(leader for _, leader in leaders))


def _newest(topic: TopicInfo, other: TopicInfo) -> TopicInfo:
    """Each partition's leader with the higher epoch. A recreated topic starts its epochs again."""
    if other.id != topic.id or other == topic:
        return topic
    pairs = zip_longest(topic.leaders, other.leaders, fillvalue=_NO_LEADER)
    return TopicInfo(topic.id, tuple(max(pair, key=lambda leader: leader.epoch) for pair in pairs))
