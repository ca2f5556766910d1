"""Change tracking."""

import json

import pytest

from fetchline.core.calls import Validators
from fetchline.core.state.queues import digest
from fetchline.messages.outcome import FieldChange
from fetchline.messages.reasons import Code
from tests.core.world import World
from tests.simulation.answers import accepted


def fetch_in_turn(partition, *fetches):
    """Each fetch is a tenant, a status and a text digest. Returns the validators sent, and the pages."""
    replies = list(fetches)

    def answer(call):
        result = accepted(call.url, "page")
        _, result.page.status, result.page.text_sha256 = replies.pop(0)
        return result

    core = partition(answer, track_changes=True)
    for number, (tenant, _, _) in enumerate(fetches):
        core.send(tenant=tenant)
        core.run(number + 1)
    etags = [call.validators and call.validators.etag for _, call in core.calls]
    return etags, [(outcome.page.changed, outcome.page.text_sha256) for _, outcome in core.outcomes]


def test_a_page_has_changed_when_it_is_new_or_its_text_differs(partition):
    _, pages = fetch_in_turn(partition, ("a", 200, "one"), ("a", 200, "one"), ("a", 200, "two"))
    assert pages == [(True, "one"), (False, "one"), (True, "two")]


def test_a_304_is_unchanged_and_keeps_the_last_versions_digest(partition):
    etags, pages = fetch_in_turn(partition, ("a", 200, "one"), ("a", 304, None))
    assert (etags, pages[1]) == ([None, '"v1"'], (False, "one"))


def test_each_tenant_has_its_own_last_version(partition):
    assert fetch_in_turn(partition, ("a", 200, "one"), ("b", 200, "one")) == ([None] * 2, [(True, "one")] * 2)


def changes_of(world, *versions, **request):
    """Fetches a page once in each of these versions. Returns each outcome's `changed`, or its reason."""
    for number, served in enumerate(versions):
        world.serve("/", **served)
        world.crawl(request={"crawl": None, "id": len(world.outcomes), **request})
        world.run(world.now + 1)
        assert len(world.outcomes) > number
    return [o.reason.code if o.reason else o.page.changed for o in world.outcomes[-len(versions) :]]


@pytest.mark.parametrize(
    ("compare", "changed"),
    [("text", [False, True, True]), ("content", [True, True, True]), ("fields", [False, False, True])],
)
def test_compare_chooses_what_counts_as_a_change(compare, changed):
    versions = [{"text": "a b"}, {"text": "a   b"}, {"text": "c"}, {"text": "c", "fields": {"price": "2"}}]
    world = World(expect={"fields": {"price": ".price"}})
    assert changes_of(world, *versions, compare=compare) == [True, *changed]


@pytest.mark.parametrize(
    ("request_fields", "result"),
    [
        ({}, Code.INVALID),
        ({"track_changes": False}, None),
        ({"track_changes": False, "compare": "fields"}, None),
    ],
)
def test_comparing_fields_needs_fields_only_if_the_request_is_tracked(request_fields, result):
    assert changes_of(World(track_changes=True, compare="fields"), {}, **request_fields) == [result]


def test_a_page_that_is_restored_after_a_404_is_changed_and_has_its_content():
    world = World(track_changes=True)
    assert changes_of(world, {}, {"status": 404}, {}) == [True, Code.NOT_FOUND, True]
    assert world.outcomes[-1].page.content


@pytest.mark.parametrize("other", [{"formats": ["markdown"]}, {"expect": {"contains": ["x"]}}])
def test_a_304_is_asked_for_only_under_the_rules_that_the_last_version_met(other):
    world = World(track_changes=True)
    changes_of(world, {}, {})
    assert changes_of(world, {}, {}, **other) == [False, False]
    assert [outcome.page.status for outcome in world.outcomes] == [200, 304, 200, 304]


def test_a_304_has_the_last_fields_and_a_long_value_is_remembered_by_its_digest():
    world = World(track_changes=True)
    short, long = ({"fields": {"price": "1", "body": letter * 2000}} for letter in "ab")
    assert changes_of(world, short, short, long) == [True, False, True]
    assert world.outcomes[1].page.fields == {"price": "1"}
    assert world.outcomes[2].page.changes == {"body": FieldChange(None, None)}


@pytest.mark.parametrize(("length", "is_recognised"), [(10, True), (2000, False)])
def test_a_body_is_recognised_only_if_its_fields_can_be_given_again(partition, length, is_recognised):
    def answer(call):
        result = accepted(call.url, "page")
        result.validators = Validators(input_digest="same")
        result.has_same_body = call.validators == result.validators
        result.page.fields = {} if result.has_same_body else {"body": "a" * length}
        return result

    core = partition(answer, track_changes=True)
    for number in range(2):
        core.send()
        core.run(number + 1)
    page = core.outcomes[1][1].page
    assert (page.changed, page.fields) == (False, {"body": "a" * length})
    assert (core.calls[1][1].validators.input_digest == "same") is is_recognised


def test_the_order_of_params_makes_no_other_page(partition):
    core = partition(lambda call: accepted(call.url, "page"), track_changes=True, provider="api")
    for number, params in enumerate([{"a": 1, "b": {"c": 2, "d": 3}}, {"b": {"d": 3, "c": 2}, "a": 1}]):
        core.send(params=params)
        core.run(number + 1)
    assert [outcome.page.changed for _, outcome in core.outcomes] == [True, False]


@pytest.mark.parametrize("compare", ["text", "content"])
@pytest.mark.parametrize(
    ("stored", "changed"),
    [({"text_sha256": "same"}, False), ({"sha256": "body"}, False), ({"text_sha256": "old"}, True)],
)
def test_a_version_of_the_first_release_still_counts(partition, compare, stored, changed):
    def answer(call):
        result = accepted(call.url, "page")
        result.page.sha256, result.format_digests = "body", {"html": "digest"}
        return result

    core, params = partition(answer, provider="api"), {"b": 1, "a": 2}
    name = digest("default", "https://shop.test/", params)
    row = {"v": 1, "name": name, "url_digest": digest("https://shop.test/"), **stored}
    core.disk.write({f"version/{name}".encode(): json.dumps(row).encode()})
    core.send(params=params, compare=compare)
    core.run(1)
    assert core.only_outcome()[1].page.changed is changed
