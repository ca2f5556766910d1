"""Outcomes that are too large for their topics."""

import pytest

from fetchline.core import context
from fetchline.messages.reasons import Code
from tests.simulation.answers import accepted

LIMIT = 3000


@pytest.fixture
def outcome_of(partition, monkeypatch):
    monkeypatch.setattr(context, "KAFKA_RECORD_LIMIT", LIMIT)

    def run(html, **fields):
        core = partition(lambda call: accepted(call.url, html))
        core.send(**fields)
        core.run(1)
        (record,) = [r for batch in core.batches for r in batch.records if r.topic == "fetch.rejected"]
        assert len(record.value) < LIMIT
        assert not [key for key in core.disk.rows if key.startswith(b"marker/")]
        return core.only_outcome()[1]

    return run


def test_a_page_that_does_not_fit_is_rejected_with_all_but_its_content(outcome_of):
    outcome = outcome_of("x" * LIMIT, meta="kept")
    assert (outcome.state, outcome.reason.code) == ("rejected", Code.OUTCOME_TOO_LARGE)
    assert (outcome.page.status, outcome.page.content, bytes(outcome.meta)) == (200, {}, b'"kept"')


def test_meta_is_dropped_only_after_the_page_and_the_request(outcome_of):
    outcome = outcome_of("x" * LIMIT, meta="m" * (LIMIT // 2))
    assert (outcome.page, bytes(outcome.request), len(outcome.meta)) == (None, b"null", LIMIT // 2 + 2)
    assert bytes(outcome_of("page", meta="m" * LIMIT).meta) == b"null"
