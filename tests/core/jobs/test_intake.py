"""Which requests become jobs, and which are repeats."""

import pytest

from fetchline.messages.reasons import Code
from tests.simulation.answers import accepted, failed


def duplicates(core):
    return [event for _, event in core.events if event.type == "duplicate"]


@pytest.mark.parametrize(
    "difference", [{"id": "b"}, {"tenant": "b"}, {"batch": "b"}, {"url": "https://shop.test/b"}]
)
def test_only_a_request_with_the_same_id_tenant_batch_and_url_is_a_repeat(partition, difference):
    core = partition(lambda call: None)
    for fields in ({}, difference, {}):
        core.send(**{"id": "a"} | fields)
    core.run(1)
    assert (len(core.calls), [event.origin.offset for event in duplicates(core)]) == (2, [2])


def test_an_accepted_job_is_remembered_for_remember_s(partition):
    core = partition(lambda call: accepted(call.url, "page"), worker={"remember_s": 100})
    for until_s in (99, 101, 102):
        core.send(id="a")
        core.run(until_s)
    assert (core.times_of("fetch"), len(duplicates(core))) == ([0, 101], 1)


def test_a_rejected_job_may_be_sent_again_at_once(partition):
    core = partition(lambda call: failed(call, Code.CONSENT))
    for until_s in (1, 2):
        core.send(id="a")
        core.run(until_s)
    assert (len(core.outcomes), duplicates(core)) == (2, [])


def test_a_request_that_names_a_providers_job_is_polled_and_never_submitted(partition):
    core = partition(lambda call: accepted(call.url, "page"))
    core.send(provider="api", provider_job_id="theirs")
    core.run(1)
    assert [(at, call.kind, call.provider_job_id) for at, call in core.calls] == [(0, "poll", "theirs")]
