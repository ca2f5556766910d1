"""Commands and watches that some workers refuse during a rolling reload, or that all of them do."""

import pytest

from fetchline.core.state.partitioning import partition_of
from tests.core.world import World

PARTITIONS = 8
OWNER = partition_of("docs.test", PARTITIONS)
OTHER = partition_of("new.test", PARTITIONS)
ALL = range(PARTITIONS)


def refusals_of(world, lagging, send):
    assert len({0, OWNER, OTHER}) == 3
    for number in lagging:
        world.restart_without_providers(number)
    send()
    world.run(world.now + 10)
    return [event for event in world.events if event.type == "command_refused"]


@pytest.mark.parametrize("lagging", [[OWNER], [OWNER, OTHER], ALL])
def test_a_watch_that_its_owner_refuses_is_reported_once(lagging):
    world = World(PARTITIONS)
    (refusal,) = refusals_of(world, lagging, lambda: world.watch(provider="api"))
    assert (refusal.watch, refusal.origin.topic) == ("docs", world.names.watches)
    assert "'api' is not one of" in refusal.detail and world.count_rows("watch") == 0


def test_a_watch_is_not_refused_by_a_partition_that_it_does_not_concern():
    world = World(PARTITIONS)
    assert refusals_of(world, [OTHER], lambda: world.watch(provider="api")) == []
    assert world.count_rows("watch") == 1


def test_a_move_that_the_watchs_old_partition_refuses_is_reported():
    world = World(PARTITIONS)
    world.watch()
    world.run(10)
    (refusal,) = refusals_of(world, [OWNER], lambda: world.watch(path="https://new.test/", provider="api"))
    assert refusal.watch == "docs"


@pytest.mark.parametrize("lagging", [[OWNER], [OWNER, OTHER], ALL])
def test_a_command_that_any_partition_refuses_is_reported_once(lagging):
    world = World(PARTITIONS)
    (refusal,) = refusals_of(world, lagging, lambda: world.command("pause", provider="api"))
    assert refusal.origin.topic == world.names.control and "no provider 'api'" in refusal.detail
    assert sum(event.type == "paused" for event in world.events) == PARTITIONS - len(lagging)
