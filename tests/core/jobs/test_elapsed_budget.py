"""What counts towards `max_elapsed_s`."""

from fetchline.messages.reasons import Code
from tests.simulation.answers import accepted, failed


def fails_once(partition, code=Code.TIMEOUT, status=None, retry_after_s=None):
    def answer(call):
        return failed(call, code, status, retry_after_s) if call.attempt == 1 else accepted(call.url, "page")

    core = partition(answer, max_elapsed_s=10)
    core.send()
    core.run(0.1)
    return core


def test_a_job_ends_when_its_next_attempt_would_come_too_late(partition):
    core = partition(
        lambda call: failed(call, Code.TIMEOUT), max_elapsed_s=10, max_attempts=99, retry_base_s=2
    )
    core.send()
    core.run(60)
    at, outcome = core.only_outcome()
    assert (outcome.attempts, outcome.reason.exhausted) == (3, "elapsed") and at < 10


def test_time_in_a_pause_does_not_count(partition):
    core = fails_once(partition)
    core.command("pause", domain="shop.test")
    core.run(500)
    core.command("resume", domain="shop.test")
    core.run(501)
    at, outcome = core.only_outcome()
    assert (at, outcome.state) == (500, "accepted")


def test_time_in_a_retry_after_does_not_count(partition):
    core = fails_once(partition, Code.RATE_LIMITED, 429, 100)
    core.run(200)
    at, outcome = core.only_outcome()
    assert (round(at), outcome.state) == (100, "accepted")


def test_waiting_for_the_rate_limit_counts_only_after_the_first_attempt(partition):
    core = partition(lambda call: failed(call, Code.TIMEOUT), max_elapsed_s=10, rate_per_s=0.01)
    core.send(id="first")
    core.send(id="second")
    core.run(200)
    assert [(round(at), outcome.id, outcome.attempts) for at, outcome in core.outcomes] == [
        (10, "first", 1),
        (112, "second", 1),
    ]
