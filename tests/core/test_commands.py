"""Cancels, refused commands, and the calls that a command takes back."""

import pytest

from fetchline.core.cancels import Cancels
from fetchline.core.reconciler import SWEEP_ROWS
from fetchline.messages.reasons import Code
from tests.simulation.answers import failed


def events(core, kind):
    return [event for _, event in core.events if event.type == kind]


def test_a_cancel_ends_every_selected_job_over_several_steps_and_counts_them(partition):
    core = partition(lambda call: None, max_in_flight=1)
    for batch in ["unwanted"] * (SWEEP_ROWS + 10) + ["kept"]:
        core.send(batch=batch)
    core.run(1)
    core.command("cancel", batch="unwanted")
    core.run(2)
    assert {(outcome.batch, outcome.reason.code) for _, outcome in core.outcomes} == {
        ("unwanted", Code.CANCELLED)
    }
    assert [event.count for event in events(core, "cancelled")] == [len(core.outcomes)] == [SWEEP_ROWS + 10]


def test_a_cancel_covers_unread_requests_before_its_offsets_and_no_later_ones(partition):
    core = partition(lambda call: None)
    core.run(1)
    core.command("cancel", domain="shop.test", before_offsets={"0": 1})
    core.run(2)
    core.send(id="earlier")
    core.send(id="later")
    core.run(3)
    assert (core.only_outcome()[1].id, [call.request.id for _, call in core.calls]) == ("earlier", ["later"])


def test_a_cancels_offsets_do_not_apply_to_a_topic_recreated_before_the_partitions_first_step(partition):
    core = partition(lambda call: None)
    core.command("cancel", domain="shop.test", before_offsets={"0": 1})
    core.now = 5
    core.start_on_a_recreated_topic()
    core.send(id="later")
    core.run(6)
    assert (core.outcomes, [call.request.id for _, call in core.calls]) == ([], ["later"])


def test_a_command_without_a_selector_is_refused_and_changes_nothing(partition):
    core = partition(lambda call: None)
    core.send()
    core.command("cancel")
    core.run(1)
    assert [event.detail for event in events(core, "command_refused")] == ["the command has no selector"]
    assert core.outcomes == []


def test_a_pause_takes_back_the_calls_of_its_domain_and_a_providers_pause_takes_back_all(partition):
    core = partition(lambda call: None)
    core.send("https://paused.test/")
    core.send("https://other.test/")
    core.run(1)

    def recalled(**selectors):
        core.batches.clear()
        core.command("pause", **selectors)
        core.run(core.now + 1)
        return {call.domain for _, call in core.calls if any(batch.recalls(call) for batch in core.batches)}

    assert recalled(domain="paused.test") == {"paused.test"}
    assert recalled(provider="direct") == {"paused.test", "other.test"}


def test_a_breaker_that_opens_takes_back_the_calls_of_its_domain(partition):
    core = partition(lambda call: failed(call, Code.TIMEOUT), breaker_failures=1)
    core.send()
    core.run(0.1)
    assert [batch.stopped_domains for batch in core.batches if batch.stopped_domains] == [{"shop.test"}]


def test_cancels_by_id_read_only_their_own_jobs(partition, monkeypatch):
    core = partition(lambda call: None)
    core.command("pause", domain="shop.test")
    for number in range(3 * SWEEP_ROWS):
        core.send(id=number)
    core.send(id=7, tenant="other")
    core.run(0)
    core.restart()
    core.run(0)
    core.restart()
    read, get = [], core.disk.get
    monkeypatch.setattr(core.disk, "get", lambda key: read.append(key) or get(key))
    for number in range(200):
        core.command("cancel", id=number, tenant="default")
    core.step()
    core.step()
    assert sorted(int(outcome.id) for _, outcome in core.outcomes) == list(range(200))
    assert [event.count for event in events(core, "cancelled")] == [1] * 200
    assert sum(key.startswith(b"job/") for key in read) == 201


def test_cancels_share_a_pass_over_the_jobs_and_a_resume_does_not_wait_for_it(partition):
    core = partition(lambda call: None)
    core.command("pause", provider="direct")
    for number in range(3 * SWEEP_ROWS):
        core.send(batch=f"batch-{number % 100}")
    core.run(0)
    for number in range(50):
        core.command("cancel", batch=f"batch-{number}")
    core.command("resume", provider="direct")
    core.step()
    core.step()
    assert (len(events(core, "resumed")), events(core, "cancelled")) == (1, [])
    for _ in range(3):
        core.step()
    assert [event.count for event in events(core, "cancelled")] == [3 * SWEEP_ROWS // 100] * 50


def test_standing_cancels_are_not_tried_on_jobs_that_they_cannot_cover(partition, monkeypatch):
    core = partition(lambda call: None)
    for number in range(250):
        core.command("cancel", tenant="default")
        core.command("cancel", batch=f"batch-{number}")
        core.command("cancel", domain=f"site-{number}.test")
        core.command("cancel", source=f"site-{number}.test")
    core.run(1)
    monkeypatch.setattr(Cancels, "_covers", lambda *_: pytest.fail("a cancel was tried"))
    core.send(batch="batch-1000")
    core.run(2)
    assert len(core.calls) == 1
