"""Polls and retries go on when their events do not come back."""

import pytest

from fetchline.core.calls import CallKind, Running
from fetchline.messages.reasons import Code
from tests.simulation.answers import accepted, failed


def down_once(call):
    return accepted(call.url, "page") if call.attempt > 1 else failed(call, Code.SERVER_ERROR, 503)


def done_when_polled(call):
    return Running("job-1") if call.kind is CallKind.SUBMIT else accepted(call.url, "page")


def unanswered(core):
    return sum(batch.unanswered_poll_events for batch in core.batches)


@pytest.mark.parametrize(("answer", "provider"), [(down_once, "direct"), (done_when_polled, "api")])
def test_the_first_job_waits_nine_seconds_for_its_event_and_later_jobs_do_not(partition, answer, provider):
    core = partition(answer, first_poll_s=1)
    core.delivers_poll_events = False
    for until_s in (100, 200, 300):
        core.send(provider=provider)
        core.run(until_s)
    assert [outcome.state for _, outcome in core.outcomes] == ["accepted"] * 3
    first, second, third = (at for at, _ in core.outcomes)
    assert 7 < first < 10.1 and second < 101.1 and third < 201.1
    assert unanswered(core) == 3


def test_jobs_wait_for_their_events_again_once_one_comes_back(partition):
    core = partition(down_once)
    counts = []
    for number, delivers in enumerate([True, False, True, True, True], 1):
        core.delivers_poll_events = delivers
        core.send()
        core.run(100 * number)
        counts.append(unanswered(core))
    assert len(core.outcomes) == 5
    assert counts == [0, 1, 2, 2, 2]


@pytest.mark.parametrize("budget", [{"max_elapsed_s": 2}, {"deadline_s": 4}])
def test_a_lost_event_does_not_use_up_a_short_budget(partition, budget):
    core = partition(down_once, **budget)
    core.delivers_poll_events = False
    core.send()
    core.run(100)
    assert core.only_outcome()[1].state == "accepted"
