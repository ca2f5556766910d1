"""Combining the metadata of brokers that disagree."""

from types import SimpleNamespace

import pytest

from fetchline.kafka.metadata import Leader, TopicInfo, combine


def address(node):
    return ("broker", node)


def reply(nodes, *leaders, topic_id="id"):
    partitions = [(0, number, node, epoch) for number, (epoch, node) in enumerate(leaders)]
    return SimpleNamespace(
        brokers=[(node, *address(node)) for node in nodes],
        topics=[(0 if leaders else 3, "t", topic_id, False, partitions)],
    )


@pytest.mark.parametrize("order", [list, reversed])
def test_a_broker_that_the_others_leave_out_is_not_believed(order):
    replies = {address(1): reply([1, 2, 3], (4, 1), topic_id="old"), address(2): reply([2, 3], (0, 2))}
    metadata = combine(dict(order(replies.items())), {})
    assert metadata.topics == {"t": TopicInfo("id", (Leader(0, 2),))}
    assert metadata.suspected == {address(1)}


def test_where_each_broker_leaves_out_the_other_the_higher_epoch_wins():
    replies = {address(1): reply([1, 3], (5, 1), (2, 3)), address(2): reply([2, 3], (4, 3), (3, 2), (0, 2))}
    assert combine(replies, {}).topics["t"].leaders == ((5, 1), (3, 2), (0, 2))


def test_a_leader_never_goes_back_unless_the_topic_was_recreated():
    known = {"t": TopicInfo("id", (Leader(7, 2),))}
    assert combine({address(1): reply([1, 2], (6, 1))}, known).topics == known
    assert combine({address(1): reply([1, 2], (0, 1), topic_id="new")}, known).topics["t"].leaders == (
        (0, 1),
    )
    assert combine({address(1): reply([1, 2])}, known).topics == {}
