"""Redirects, within a partition and between two."""

import json
from random import Random

import pytest

from fetchline.core.calls import Redirected
from fetchline.core.context import Shared
from fetchline.core.engine import Engine
from fetchline.core.state.partitioning import partition_of
from fetchline.core.step import Finished, Received
from fetchline.messages.reasons import Code
from fetchline.settings import settings_from
from tests.simulation.answers import accepted, failed
from tests.simulation.disk import MemoryDisk

HOME, AWAY = "https://shop.test/", "https://away.test/"


def test_a_hop_obeys_the_pause_of_the_domain_that_it_goes_to(partition):
    core = partition(lambda call: Redirected(AWAY, ("jar",)) if call.url == HOME else accepted(AWAY, "page"))
    core.command("pause", domain="away.test")
    core.send(HOME)
    core.run(10)
    core.command("resume", domain="away.test")
    core.run(11)
    _, (at, hop) = core.calls
    assert (at, hop.trail, hop.cookies, hop.domain) == (10, (HOME,), ("jar",), "shop.test")
    assert core.only_outcome()[1].attempts == 1


def test_a_retry_starts_again_from_the_jobs_own_url(partition):
    core = partition(
        lambda call: Redirected(AWAY, ("jar",)) if call.url == HOME else failed(call, Code.TIMEOUT),
        max_attempts=2,
    )
    core.send(HOME)
    core.run(10)
    assert [(call.url, call.cookies) for _, call in core.calls] == [(HOME, ()), (AWAY, ("jar",))] * 2


def test_hops_share_the_time_of_one_attempt(partition):
    core = partition(lambda call: Redirected(f"{call.url}x", took_s=4), attempt_timeout_s=10, max_attempts=1)
    core.send()
    core.run(1)
    assert [call.timeout_s for _, call in core.calls] == [10, 6, 2]
    assert core.only_outcome()[1].reason.code is Code.TIMEOUT


def test_a_job_that_is_handed_off_has_one_outcome_and_its_repeats_are_caught_at_home():
    urls = {partition_of(f"site-{number}.test", 2): f"https://site-{number}.test/" for number in range(20)}
    shared = Shared(settings_from({"defaults": {"robots": False}}), 2)
    disks = [MemoryDisk(), MemoryDisk()]
    engines = [Engine(shared, number, disk, Random(0)) for number, disk in enumerate(disks)]
    calls, outcomes, repeats = [], [], []

    def step(number, inputs=(), finished=()):
        """Also delivers whatever the step sends to the jobs topic."""
        batch = engines[number].step(1_900_000_000, inputs, finished)
        disks[number].write(batch.changes.rows | batch.changes.entries)
        calls.extend((number, call) for call in batch.calls)
        outcomes.extend(batch.outcomes)
        repeats.extend(event.first.state for event in batch.events if event.type == "duplicate")
        for record in batch.records:
            if record.topic == "fetch.jobs":
                step(record.partition, [Received(record.topic, record.partition, 0, None, record.value)])

    def send(offset):
        step(
            0, [Received("fetch.requests", 0, offset, None, json.dumps({"id": "a", "url": urls[0]}).encode())]
        )

    def finish(result):
        number, call = calls[-1]
        step(number, finished=[Finished(call.job, call.token, result)])

    send(0)
    finish(Redirected(urls[1]))
    send(1)
    finish(accepted(urls[1], "page"))
    send(2)
    assert [(number, call.url) for number, call in calls] == [(0, urls[0]), (1, urls[1])]
    assert ([outcome.state for outcome in outcomes], repeats) == (["accepted"], ["running", "accepted"])


@pytest.mark.parametrize("sign_on", ["https://shop.test/login", "https://sso.test/login"])
def test_after_a_sign_on_wall_is_mended_every_job_starts_again_from_its_own_url(partition, sign_on):
    def answer(call):
        if call.url == sign_on:
            return failed(call, Code.LOGIN)
        return Redirected(sign_on) if core.now < 30 else accepted(call.url, "page")

    core = partition(answer, breaker_cooloff_s=60, max_in_flight=2)
    for number in range(8):
        core.send(f"{HOME}{number}")
    core.run(200)
    assert [call.url for at, call in core.calls if at > 30 and call.url == sign_on] == []
    late = [outcome for at, outcome in core.outcomes if at > 30]
    assert len(core.outcomes) == 8 and late
    assert {(outcome.state, outcome.attempts) for outcome in late} == {("accepted", 1)}


def test_a_dead_target_does_not_send_all_its_jobs_back_at_each_probe(partition):
    def answer(call):
        return failed(call, Code.FORBIDDEN, 403) if call.trail else Redirected(AWAY)

    core = partition(
        answer, breaker_cooloff_s=60, sources={"away": {"domains": ["away.test"], "rate_per_s": 2}}
    )
    for number in range(50):
        core.send(f"{HOME}{number}")
    core.run(100)
    assert 0 < sum(at > 50 and not call.trail for at, call in core.calls) <= 3


def test_a_long_wait_for_the_pace_restarts_a_job_only_once(partition):
    def answer(call):
        return accepted(AWAY, "page") if call.trail else Redirected(AWAY)

    core = partition(answer, sources={"away": {"domains": ["away.test"], "rate_per_s": 1 / 400}})
    for number in range(4):
        core.send(f"{HOME}{number}")
    core.run(3000)
    assert [outcome.state for _, outcome in core.outcomes] == ["accepted"] * 4
    assert sum(not call.trail for _, call in core.calls) == 4 + 3


@pytest.mark.parametrize(("deadline_s", "times"), [(500, [0, 400]), (300, [0])])
def test_a_redirects_retry_after_is_waited_out_or_ends_the_job(partition, deadline_s, times):
    core = partition(lambda call: accepted(AWAY, "") if call.trail else Redirected(AWAY, retry_after_s=400))
    core.send(HOME, deadline_s=deadline_s)
    core.run(600)
    assert core.times_of("fetch") == pytest.approx(times, abs=0.01)
    at, outcome = core.only_outcome()
    assert at == pytest.approx(times[-1], abs=0.01)
    assert outcome.state == ("accepted" if times[1:] else "failed_terminal")


def test_a_probe_that_is_sent_away_and_back_gets_its_page(partition):
    def answer(call):
        if core.now < 30:
            return failed(call, Code.FORBIDDEN, 403)
        return {HOME: Redirected(AWAY), AWAY: Redirected(f"{HOME}back")}.get(call.url) or accepted(
            call.url, ""
        )

    core = partition(answer, breaker_failures=1, breaker_cooloff_s=60)
    for until_s in (1, 200):
        core.send(HOME)
        core.run(until_s)
    assert [outcome.state for _, outcome in core.outcomes] == ["rejected", "accepted"]
    assert len(core.calls) == 4
