"""Cancels, refused commands, and the calls that a command takes back."""

from fetchline.core.commands import SWEEP_ROWS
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
