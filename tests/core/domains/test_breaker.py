"""A domain's breaker, at its default values."""

import pytest

from fetchline.messages.reasons import Code
from tests.simulation.answers import accepted, failed


def forbidden(call):
    return failed(call, Code.FORBIDDEN, 403)


def send_pages(core, count, **fields):
    for number in range(count):
        core.send(f"https://shop.test/{number}", **fields)


def test_the_cooloff_doubles_to_an_hour_with_one_probe_after_each(partition):
    core = partition(forbidden, max_in_flight=1)
    send_pages(core, 9)
    core.run(20_000)
    assert [round(at) for at, _ in core.calls] == [0, 0, 0, 300, 900, 2100, 4500, 8100, 11_700]
    assert [event.status for _, event in core.events if event.alert == "breaker_open"] == ["firing"]


def test_a_good_probe_lets_the_backlog_go(partition):
    core = partition(
        lambda call: accepted(call.url, "page") if core.now else forbidden(call), max_in_flight=1
    )
    send_pages(core, 6)
    core.run(400)
    assert [(round(at), one.state) for at, one in core.outcomes] == [(0, "rejected")] * 3 + [
        (300, "accepted")
    ] * 3
    moves = [event.type for _, event in core.events if event.type.startswith("breaker")]
    assert moves == ["breaker_opened", "breaker_probing", "breaker_closed"]


def test_a_probe_that_proves_nothing_frees_the_slot(partition):
    core = partition(
        lambda call: failed(call, Code.NOT_FOUND, 404) if core.now else forbidden(call), max_in_flight=1
    )
    send_pages(core, 6)
    core.run(400)
    assert [round(at) for at, _ in core.calls] == [0, 0, 0, 300, 300, 300]


@pytest.mark.parametrize(
    ("jobs", "answer"),
    [
        (1, lambda call: failed(call, Code.SERVER_ERROR, 503)),
        (9, lambda call: failed(call, Code.MISSING_FIELD, own_rule=True)),
        (9, lambda call: failed(call, Code.NOT_FOUND, 404)),
    ],
    ids=["one broken URL", "a request's own rules", "missing pages"],
)
def test_what_cannot_shut_a_site(partition, jobs, answer):
    core = partition(answer, max_in_flight=1)
    send_pages(core, jobs)
    core.run(60)
    assert len(core.outcomes) == jobs
    assert "breaker_opened" not in [event.type for _, event in core.events]


def test_a_job_that_never_went_names_the_breakers_cause(partition):
    core = partition(forbidden, max_in_flight=1, max_breaker_wait_s=30)
    send_pages(core, 4)
    core.run(100)
    at, outcome = core.outcomes[-1]
    reason = outcome.reason
    assert (round(at), outcome.attempts, reason.exhausted) == (30, 0, "breaker_wait")
    assert (reason.code, reason.cause) == (Code.BREAKER_OPEN, Code.FORBIDDEN)


def test_a_rendered_job_passes_a_breaker_that_shells_opened(partition):
    def answer(call):
        return accepted(call.url, "page") if call.request.render else failed(call, Code.JS_SHELL)

    core = partition(answer, max_in_flight=1)
    send_pages(core, 4)
    core.run(1)
    core.send(provider="api", render=True)
    core.run(2)
    assert [outcome.state for _, outcome in core.outcomes] == ["rejected"] * 3 + ["accepted"]
