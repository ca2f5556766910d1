"""Input positions, when a topic loses records or is created again."""

from random import Random

import pytest

from fetchline.core.context import Shared
from fetchline.core.engine import Engine
from fetchline.core.state.positions import positions_in
from fetchline.core.step import Gap, Position, TopicSeen
from fetchline.settings import settings_from
from tests.core.conftest import EPOCH
from tests.simulation.disk import MemoryDisk

REQUESTS = "fetch.requests"


def step(core, *inputs):
    batch = core.engine.step(EPOCH, inputs)
    return [(event.alert, event.status, event.count) for event in batch.events]


def test_records_that_expired_unread_are_skipped_with_an_alert(partition):
    core = partition(None)
    assert step(core, TopicSeen(REQUESTS, "one"), Gap(REQUESTS, 3, 10, 25)) == [
        ("records_expired", "firing", 15)
    ]
    assert positions_in(core.engine.progress, "requests", "one") == {3: 25}


@pytest.mark.parametrize("topic", ["fetch.control", "fetch.watches"])
def test_any_partition_that_missed_commands_or_watches_raises_the_alert(topic):
    engine = Engine(Shared(settings_from({}), 4), 3, MemoryDisk(), Random(0))
    (alert,) = engine.step(EPOCH, [Gap(topic, 0, 10, 25)]).events
    assert (alert.alert, alert.count) == ("records_expired", 15)
    assert alert.detail.endswith(f"{topic} partition 0 were deleted unread by the ledger of partition 3")


def test_a_recreated_topic_starts_from_nothing_and_alerts_until_it_is_adopted(partition):
    core = partition(None)
    step(core, TopicSeen(REQUESTS, "old"), Position(REQUESTS, 0, 7))
    assert step(core, TopicSeen(REQUESTS, "new", adopted=False)) == [("topic_recreated", "firing", None)]
    assert [positions_in(core.engine.progress, "requests", name) for name in ("old", "new")] == [{0: 7}, {}]
    assert step(core, TopicSeen(REQUESTS, "new")) == [("topic_recreated", "cleared", None)]
