"""Change tracking."""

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
