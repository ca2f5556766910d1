"""No tenant can take every call slot."""

from collections import Counter

import pytest

from fetchline.core.calls import CallKind, Running
from fetchline.core.jobs.slots import Slots
from fetchline.core.step import Finished
from tests.simulation.answers import accepted


def fill(slots, tenant, partitions=(0,)):
    taken = 0
    while slots.room(partitions[0], 0) > slots._used_by_tenants:
        partition = partitions[taken % len(partitions)]
        if not slots.has_room_for(tenant, partition):
            break
        slots.count_call(tenant, partition, 1)
        taken += 1
    return taken


@pytest.mark.parametrize(("total", "most"), [(1, 1), (2, 1), (6, 5), (256, 225)])
def test_a_lone_tenant_gets_most_of_the_slots_over_all_partitions(total, most):
    assert fill(Slots(total), "big", partitions=range(8)) == most


def test_busy_tenants_that_arrive_one_after_another_leave_slots_for_the_next():
    slots = Slots(256)
    assert [fill(slots, f"tenant-{number}") for number in range(6)] == [225, 14, 4, 4, 4, 4]


def test_two_busy_tenants_come_to_equal_shares_as_their_calls_end():
    slots, used = Slots(256), Counter()
    for _ in range(1000):
        for tenant in ("first", "second"):
            used[tenant] += fill(slots, tenant)
            slots.count_call(tenant, 0, -1)
            used[tenant] -= 1
    assert abs(used["first"] - used["second"]) <= 16 and used.total() > 224


def test_a_tenants_freed_slot_goes_to_the_partition_where_it_has_fewer():
    slots = Slots(8)
    fill(slots, "big")
    slots.report(1, 0, waiting_for_slot=False, waiting_tenants=["big"])
    assert slots.waiting_with_room() == []
    slots.count_call("big", 0, -1)
    assert (slots.has_room_for("big", 0), slots.waiting_with_room()) == (False, [1])


def test_a_tenant_at_its_limit_is_passed_over_at_a_domain_that_it_shares(partition):
    core = partition(lambda call: None, worker={"concurrency": 8}, max_in_flight=0)
    for _ in range(20):
        core.send(tenant="big")
    core.run(1)
    core.send(tenant="small")
    core.run(2)
    assert [call.request.tenant for _, call in core.calls] == ["big"] * 7 + ["small"]


def test_one_tenants_slow_polls_block_neither_anothers_polls_nor_their_own_after_a_restart(partition):
    hanging = True

    def answer(call):
        if call.kind is CallKind.SUBMIT:
            return Running("id")
        return None if hanging and call.request.tenant == "big" else accepted(call.url, "page")

    settings = {"worker": {"concurrency": 4}, "provider": "api", "first_poll_s": 1}
    core = partition(answer, **settings)
    for _ in range(20):
        core.send(tenant="big")
    core.run(5)
    core.send(tenant="small")
    core.run(10)
    assert [outcome.tenant for _, outcome in core.outcomes] == ["small"]
    hanging = False
    core.restart(**settings)
    core.run(20)
    assert Counter(outcome.state for _, outcome in core.outcomes) == {"accepted": 21}


def test_a_takeover_counts_the_leases_that_it_keeps(partition):
    settings = {"worker": {"concurrency": 4}, "max_in_flight": 0}
    core = partition(lambda call: None, **settings)
    for _ in range(10):
        core.send()
    core.run(1)
    core.restart(**settings)
    core.engine.keep_leases({call.token for _, call in core.calls})
    core.run(2)
    assert len(core.calls) == 3
    _, call = core.calls[0]
    core._finished.append(Finished(call.job, call.token, accepted(call.url, "page")))
    core.run(3)
    assert len(core.calls) == 4
