"""The limits over all the hosts of a site."""

from itertools import pairwise

import pytest

from fetchline.core.calls import Answered
from fetchline.core.step import Finished
from fetchline.messages.reasons import Code
from tests.simulation.answers import accepted, failed


def hangs(call):
    return None


def send_to_hosts(core, count, **fields):
    for number in range(count):
        core.send(f"https://shop-{number}.mall.test/", **fields)


def end_call(core, number, result=None):
    _, call = core.calls[number]
    core._finished.append(Finished(call.job, call.token, result or accepted(call.url, "page")))
    core.run(core.now + 0.01)


@pytest.mark.parametrize(
    ("policy", "calls"),
    [({}, 16), ({"max_in_flight": 1}, 4), ({"site_max_in_flight": 3}, 3), ({"site_max_in_flight": 0}, 40)],
)
def test_a_sites_hosts_share_its_limit_and_other_sites_go_on(partition, policy, calls):
    core = partition(hangs, **policy)
    send_to_hosts(core, 40)
    core.send("https://other.test/")
    core.run(1)
    assert len(core.calls) == calls + 1
    assert "other.test" in [call.domain for _, call in core.calls]


def test_an_answer_frees_the_sites_place_before_its_page_is_read(partition):
    core = partition(hangs, site_max_in_flight=1)
    send_to_hosts(core, 3)
    core.run(1)
    end_call(core, 0, Answered())
    assert len(core.calls) == 2
    end_call(core, 0)
    assert len(core.calls) == 2


def test_a_start_changes_a_few_rows_however_many_hosts_wait(partition):
    core = partition(hangs)
    send_to_hosts(core, 2000)
    core.run(1)
    core.batches.clear()
    for number in range(50):
        end_call(core, number)
    assert len(core.calls) == 16 + 50
    assert max(len(batch.changes.rows) for batch in core.batches) < 10


def test_tenants_take_turns_at_a_site_however_many_hosts_one_has(partition):
    core = partition(hangs, site_max_in_flight=1)
    send_to_hosts(core, 100, tenant="wide")
    core.run(1)
    for _ in range(2):
        core.send("https://www.mall.test/", tenant="narrow")
    for number in range(6):
        end_call(core, number)
    assert [call.request.tenant for _, call in core.calls].count("narrow") == 2


def test_a_host_with_a_lower_limit_is_not_starved_by_a_busy_one(partition):
    sources = {"bulk": {"domains": ["bulk.mall.test"], "max_in_flight": 8}}
    core = partition(hangs, sources=sources, max_in_flight=1)
    for _ in range(100):
        core.send("https://bulk.mall.test/")
    core.run(1)
    core.send("https://www.mall.test/")
    for number in range(8):
        end_call(core, number)
    assert "www.mall.test" in [call.domain for _, call in core.calls]


def test_waiting_hosts_and_leases_are_found_again_after_a_restart(partition):
    core = partition(hangs, site_max_in_flight=2)
    send_to_hosts(core, 10)
    core.run(1)
    core._answer = lambda call: accepted(call.url, "page")
    core.restart(site_max_in_flight=2)
    core.run(2)
    assert len(core.outcomes) == 10
    assert max(len(batch.calls) for batch in core.batches) == 2


def test_leases_from_before_the_limit_existed_are_reissued_within_it(partition):
    core = partition(hangs, site_max_in_flight=0)
    send_to_hosts(core, 40)
    core.run(1)
    core.restart_from_release()
    core.run(2)
    assert len(core.calls) == 40 + 16


def test_429s_from_many_hosts_slow_the_site_through_a_restart_until_it_recovers(partition):
    limiting = True

    def answer(call):
        is_limited = limiting and call.domain != "other.test"
        return failed(call, Code.RATE_LIMITED, 429) if is_limited else accepted(call.url, "page")

    core = partition(answer, max_attempts=1)
    send_to_hosts(core, 300)
    core.run(10)
    core.restart(max_attempts=1)
    core.send("https://other.test/")
    core.run(30)
    starts = [call.start_at for _, call in core.calls if call.domain != "other.test"]
    assert 20 < len(starts) < 45
    assert min(later - earlier for earlier, later in pairwise(starts[16:])) >= 0.25
    assert [at for at, call in core.calls if call.domain == "other.test"] == [10]
    limiting = False
    core.run(400)
    assert len(core.outcomes) == 301


def test_a_few_strict_hosts_do_not_slow_a_large_site(partition):
    def answer(call):
        is_strict = call.domain.endswith("50.mall.test")
        return failed(call, Code.RATE_LIMITED, 429) if is_strict else accepted(call.url, "page")

    core = partition(answer, max_attempts=1)
    send_to_hosts(core, 600)
    core.run(0.1)
    assert len(core.outcomes) == 600
