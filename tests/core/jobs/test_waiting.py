"""The contract's schedules and budgets, at their default values."""

from itertools import pairwise

import pytest

from fetchline.core.calls import CallKind, Running
from fetchline.messages.reasons import Code
from tests.simulation.answers import accepted, failed


def assert_gaps(times, scheduled):
    """Jitter only shortens a delay, by up to a fifth."""
    gaps = [later - earlier for earlier, later in pairwise(times)]
    assert len(gaps) == len(scheduled)
    assert all(0.8 * full <= gap <= full + 0.001 for gap, full in zip(gaps, scheduled, strict=True)), gaps


def down(call):
    return failed(call, Code.SERVER_ERROR, 503)


@pytest.mark.parametrize(
    ("render", "scheduled"), [(False, [5, 10, 20, 40] + [60] * 6), (True, [10, 20, 40] + [60] * 7)]
)
def test_polls_double_to_their_cap_and_stop_at_ten(partition, render, scheduled):
    core = partition(lambda call: Running("job-1"))
    core.send(provider="api", render=render)
    core.run(3600)
    assert_gaps([at for at, _ in core.calls], scheduled)
    _, outcome = core.only_outcome()
    assert (outcome.reason.code, outcome.reason.exhausted) == (Code.UNFINISHED, "polls")
    assert (outcome.attempts, outcome.polls, outcome.provider_job_id) == (1, 10, "job-1")


def test_a_job_polls_a_last_time_just_before_its_deadline(partition):
    core = partition(lambda call: Running("job-1"))
    core.send(provider="api", deadline_s=25)
    core.run(100)
    assert 22 < core.times_of("poll")[-1] < 25
    assert core.only_outcome()[1].reason.exhausted == "deadline"


def test_a_failed_poll_polls_again_and_never_submits_again(partition):
    def answer(call):
        if call.kind is CallKind.SUBMIT:
            return Running("job-1")
        return failed(call, Code.UNAVAILABLE) if core.now < 20 else accepted(call.url, "page")

    core = partition(answer)
    core.send(provider="api")
    core.run(100)
    assert [call.kind for _, call in core.calls] == ["submit", "poll", "poll", "poll"]
    assert core.only_outcome()[1].state == "accepted"


def test_retries_double_to_their_cap(partition):
    core = partition(down, max_attempts=9)
    core.send()
    core.run(3600)
    assert_gaps(core.times_of("fetch"), [1, 2, 4, 8, 16, 32, 60, 60])
    _, outcome = core.only_outcome()
    assert (outcome.state, outcome.reason.exhausted, len(outcome.history)) == (
        "failed_terminal",
        "attempts",
        9,
    )


def test_retry_after_is_never_cut_short_and_costs_no_elapsed_time(partition):
    def answer(call):
        return accepted(call.url, "page") if core.now else failed(call, Code.RATE_LIMITED, 429, 7200)

    core = partition(answer)
    core.send()
    core.run(8000)
    at, outcome = core.only_outcome()
    assert (outcome.state, round(at)) == ("accepted", 7200)


def test_a_job_that_cannot_be_tried_again_before_its_deadline_ends_at_once(partition):
    core = partition(lambda call: failed(call, Code.RATE_LIMITED, 429, 30))
    core.send(deadline_s=10)
    core.run(100)
    at, outcome = core.only_outcome()
    assert (at, outcome.reason.code, outcome.reason.exhausted) == (0, Code.RATE_LIMITED, "deadline")


def test_elapsed_time_runs_from_the_first_attempt(partition):
    core = partition(down, max_attempts=100, max_elapsed_s=10)
    core.send()
    core.run(100)
    assert len(core.calls) == 4
    assert core.only_outcome()[1].reason.exhausted == "elapsed"


@pytest.mark.parametrize(("again_s", "calls"), [(3599, 1), (3601, 2)])
def test_an_accepted_job_is_remembered_for_an_hour(partition, again_s, calls):
    core = partition(lambda call: accepted(call.url, "page"))
    for until_s in (again_s, again_s + 1):
        core.send(id="kettle")
        core.run(until_s)
    assert len(core.calls) == len(core.outcomes) == calls
    assert [event.type for _, event in core.events] == ["duplicate"] * (2 - calls)
