"""A domain's places: freed by an answer, and kept in use by calls that are leased ahead."""

import pytest

from fetchline.core.calls import Answered, Released
from fetchline.core.step import Finished
from fetchline.messages.reasons import Code
from tests.simulation.answers import accepted, failed


def busy_domain(partition, **policy):
    core = partition(lambda call: None, **policy)
    for _ in range(50):
        core.send(tenant="big")
    core.run(1)
    return core


def tell(core, number, result, answer_s=0):
    _, call = core.calls[number]
    core._finished.append(Finished(call.job, call.token, result, answer_s))
    core.run(core.now + 0.01)


@pytest.mark.parametrize(("answer_s", "leased"), [(0.005, 16), (0.1, 8), (2, 4)])
def test_calls_are_leased_ahead_only_as_far_as_the_domain_is_quick(partition, answer_s, leased):
    core = busy_domain(partition)
    tell(core, 0, accepted("url", "page"), answer_s)
    assert len(core.calls) - 1 == leased
    assert {call.max_in_flight for _, call in core.calls} == {4}


def test_no_call_is_leased_ahead_after_a_failure_or_after_one_was_given_back(partition):
    core = busy_domain(partition)
    tell(core, 0, failed(core.calls[0][1], Code.SERVER_ERROR, 503), 0.005)
    assert len(core.calls) == 5
    tell(core, 1, accepted("url", "page"), 0.005)
    leased = len(core.calls)
    tell(core, -1, Released(started=False))
    assert len(core.calls) == leased


def test_pages_that_wait_to_be_read_stop_their_own_tenant_and_no_other(partition):
    core = busy_domain(partition, max_in_flight=1)
    tell(core, 0, Answered())
    tell(core, 1, Answered())
    core.send(tenant="small")
    core.run(2)
    assert [call.request.tenant for _, call in core.calls] == ["big", "big", "small"]
    tell(core, 2, accepted("url", "page"))
    assert len(core.calls) == 3
    tell(core, 0, accepted("url", "page"))
    assert len(core.calls) == 4


def test_an_answered_call_that_a_takeover_finds_frees_its_place_only_once(partition):
    core = busy_domain(partition)
    tell(core, 0, Answered())
    core.restart()
    core.calls.clear()
    core.run(2)
    assert len(core.calls) == 4
