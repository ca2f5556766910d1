"""What follows each kind of result."""

import pytest

from fetchline.core.calls import ProviderTraits, Released, RobotsRead, Running
from fetchline.core.jobs.results import MAX_LOST_LEASES
from fetchline.messages.reasons import Code
from tests.simulation.answers import accepted, failed


@pytest.mark.parametrize(("status", "expected"), [(503, ("failed_terminal", 3)), (501, ("rejected", 1))])
def test_an_http_error_is_retried_only_if_its_status_is_listed(partition, status, expected):
    code = next(code for code in Code if code.boundary == "http" and "server" in code)
    core = partition(lambda call: failed(call, code, status), max_attempts=3)
    core.send()
    core.run(60)
    _, outcome = core.only_outcome()
    assert (outcome.state, outcome.attempts) == expected


def test_a_retry_after_delays_every_job_of_the_domain(partition):
    core = partition(lambda call: None if core.now else failed(call, Code.RATE_LIMITED, 429, 30))
    core.send(id="refused")
    core.run(1)
    core.send(id="other")
    core.run(40)
    assert [round(at) for at in core.times_of("fetch")] == [0, 30, 30]


def test_a_call_that_never_started_costs_no_attempt(partition):
    results = [Released(started=False), accepted("https://shop.test/", "page")]
    core = partition(lambda call: results.pop(0))
    core.send()
    core.run(1)
    assert (core.only_outcome()[1].attempts, results) == (1, [])


def test_robots_txt_is_read_once_and_a_disallowed_url_is_never_fetched(partition):
    rules = RobotsRead("User-agent: *\ndisallow:/private\n")
    core = partition(lambda call: rules if call.kind == "robots" else accepted(call.url, "page"), robots=True)
    core.send("https://shop.test/private")
    core.send("https://shop.test/public")
    core.run(1)
    assert [(call.kind, call.url[18:]) for _, call in core.calls] == [
        ("robots", "private"),
        ("fetch", "public"),
    ]
    assert [outcome.reason and outcome.reason.code for _, outcome in core.outcomes] == [Code.ROBOTS, None]


def test_a_job_whose_worker_is_lost_again_and_again_is_ended(partition):
    core = partition(lambda call: None)
    core.send()
    for loss in range(1, MAX_LOST_LEASES + 2):
        core.run(loss * 300)
        core.restart()
    assert (len(core.calls), core.only_outcome()[1].reason.code) == (MAX_LOST_LEASES, Code.INTERNAL)


@pytest.mark.parametrize(("replays_keys", "submits"), [(True, 2), (False, 1)])
def test_a_lost_submit_is_repeated_only_if_the_provider_honours_its_key(partition, replays_keys, submits):
    providers = {"api": ProviderTraits(replays_keys=replays_keys)}
    core = partition(lambda call: None, providers=providers)
    core.send(provider="api")
    core.run(1)
    core.restart(providers=providers)
    core.run(5)
    keys = [call.idempotency_key for _, call in core.calls]
    assert (len(keys), len(set(keys))) == (submits, 1)
    assert [outcome.reason.code for _, outcome in core.outcomes] == [Code.SUBMIT_UNKNOWN] * (2 - submits)


def test_a_providers_job_that_outlasts_its_polls_is_cancelled_there(partition):
    providers = {"api": ProviderTraits(can_cancel=True)}
    core = partition(lambda call: Running("theirs"), providers=providers, max_polls=2)
    core.send(provider="api")
    core.run(300)
    assert [call.kind for _, call in core.calls] == ["submit", "poll", "poll", "cancel"]
    assert core.only_outcome()[1].reason.code is Code.UNFINISHED
