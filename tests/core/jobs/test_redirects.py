"""Redirects, within a partition and between two."""

import json
from random import Random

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
