"""How partitions share a worker's call slots."""

from fetchline.core.jobs.slots import Slots


def test_a_partition_may_use_every_slot_while_no_other_waits():
    slots = Slots(8)
    slots.report(1, 2, waiting_for_slot=False)
    assert slots.room(0, 1) == 5


def test_freed_slots_go_to_the_partition_that_has_less_than_its_share():
    slots = Slots(8)
    slots.report(0, 8, waiting_for_slot=True)
    slots.report(1, 0, waiting_for_slot=True)
    assert slots.waiting_with_room() == []
    assert slots.room(0, 5) <= 0
    assert (slots.waiting_with_room(), slots.room(1, 0)) == ([1], 3)


def test_a_partition_that_has_moved_away_frees_its_slots():
    slots = Slots(8)
    slots.report(0, 8, waiting_for_slot=True)
    slots.forget(0)
    assert slots.room(1, 0) == 8
