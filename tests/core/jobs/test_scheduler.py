"""Which job goes next."""

from tests.simulation.answers import accepted

ONE_SLOT = {"worker": {"concurrency": 1}}


def works(call):
    return accepted(call.url, "page")


def started(core):
    return [call.request.id for _, call in core.calls]


def test_a_tenants_jobs_go_by_priority_and_then_in_order_of_arrival(partition):
    core = partition(works, **ONE_SLOT)
    for job_id, priority in (("low", 1), ("first", 5), ("second", 5), ("high", 9)):
        core.send(id=job_id, priority=priority)
    core.run(1)
    assert started(core) == ["high", "first", "second", "low"]


def test_tenants_take_turns_on_a_domain_whatever_their_priorities_and_backlogs(partition):
    core = partition(works, **ONE_SLOT)
    for tenant, count, priority in (("big", 5, 9), ("small", 2, 1)):
        for _ in range(count):
            core.send(tenant=tenant, priority=priority)
    core.run(1)
    assert [call.request.tenant for _, call in core.calls] == ["big", "small"] * 2 + ["big"] * 3


def test_a_tenant_with_many_domains_gets_no_more_turns_than_one_with_a_single_domain(partition):
    core = partition(works, **ONE_SLOT)
    for number in range(4):
        core.send(f"https://wide-{number}.test/", tenant="wide")
    for _ in range(2):
        core.send(tenant="narrow")
    core.run(1)
    assert [call.request.tenant for _, call in core.calls][:4].count("narrow") == 2


def test_a_domain_at_its_limit_of_calls_in_flight_does_not_hold_up_another(partition):
    core = partition(lambda call: None, max_in_flight=2)
    for host in ["busy"] * 5 + ["other"]:
        core.send(f"https://{host}.test/")
    core.run(1)
    assert sorted(call.domain for _, call in core.calls) == ["busy.test", "busy.test", "other.test"]
