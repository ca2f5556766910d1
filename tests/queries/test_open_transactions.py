"""What the queries and commands say while another producer leaves a transaction open on an input topic."""

import json
import threading

import pytest
from confluent_kafka import Producer

from tests.queries.forgery import URL
from tests.queries.operating import has


def begin(forger, role="requests", job_id="inside", name="open"):
    """Leaves a transaction open with one record, and returns its producer."""
    deployment = forger.deployment
    producer = Producer(deployment.client_options | {"transactional.id": deployment.topic(name)})
    producer.init_transactions()
    producer.begin_transaction()
    producer.produce(deployment.topic(role), json.dumps({"id": job_id, "url": URL}), partition=0)
    assert producer.flush(60) == 0
    forger.sent += role == "requests"
    return producer


def test_requests_behind_an_open_transaction_are_shown_until_it_ends(forger, operator):
    forger.answer(forger.requests(1))
    forger.progress()
    producer = begin(forger)
    forger.requests(2, batch="night")
    topic = forger.deployment.topic("requests")
    where = f"{topic} partition 0 offset 1"

    total = operator.total(status=1)
    assert has(total, received=1, accepted=1, open=0, blocked=2, adds_up=False)
    assert total["sight"]["open_transactions"] == [
        {"topic": topic, "partition": 0, "offset": 1, "waiting": 2, "fully_read": True}
    ]
    done = operator.run("report", "--batch", "night", status=1)
    assert where in done.out and "job-2 (" in done.out and "2 blocked" in done.err
    assert "It adds up" not in done.out
    assert where in operator.run("report", "--batch", "another").out

    (story,) = operator.json("job", "job-3")
    assert has(story, state="not_read", batch="night", url=URL) and story["origin"]["offset"] == 3
    assert where in story["waiting_for"] and where in operator.run("job", "job-3").out
    assert "its own transaction" in operator.json("job", "inside")[0]["waiting_for"]
    assert where in operator.run("job", "nobody", status=1).err
    listed = operator.run("jobs", "--state", "open", "--batch", "night", "--json")
    assert [story["id"] for story in listed.objects] == ["job-3", "job-2"] and where in listed.err
    assert where in operator.run("jobs", "--state", "accepted").out

    producer.abort_transaction()
    total = operator.total()
    assert has(total, received=3, open=2, blocked=0) and total["sight"]["open_transactions"] == []
    assert operator.json("job", "inside", status=1)[0]["state"] == "unknown"


def test_other_transactions_behind_it_count_only_once_they_have_committed(forger, operator):
    producers = [begin(forger), begin(forger, job_id="undecided", name="second")]
    assert has(operator.total(), received=0, blocked=0, adds_up=True)
    begin(forger, job_id="aborted", name="third").abort_transaction()
    begin(forger, job_id="committed", name="fourth").commit_transaction()
    assert [example["id"] for example in operator.total(status=1)["examples"]] == ["committed"]
    assert operator.ids("jobs") == ["committed", "undecided", "inside"]
    for producer in producers:
        producer.abort_transaction()


def test_a_transaction_that_ends_in_a_moment_is_no_fault(forger, operator):
    producer = begin(forger)
    forger.requests(1)
    committing = threading.Timer(0.5, producer.commit_transaction)
    committing.start()
    assert has(operator.total(), received=2, blocked=0, adds_up=True)
    committing.join()


def test_with_more_behind_it_than_is_read_no_job_is_called_unknown(forger, operator, monkeypatch):
    monkeypatch.setattr("fetchline.queries.cache.blocked.MAX_RECORDS", 2)
    producer = begin(forger)
    for _ in range(3):
        forger.requests(1)
    done = operator.run("job", "job-3", "--json", status=1)
    assert done.objects[0]["state"] == "undetermined" and "unknown" not in done.err
    done = operator.run("report", "--batch", "another", status=1)
    assert "At least 1 record" in done.out and "open transaction" in done.err
    producer.abort_transaction()


@pytest.mark.parametrize("workers", [0, 1])
def test_a_command_behind_an_open_transaction_is_not_promised(forger, operator, workers):
    if workers:
        forger.deployment.start_worker()
    producer = begin(forger, "control")
    where = f"{forger.deployment.topic('control')} partition 0 offset 0"
    done = operator.run("pause", "shop.test", "--wait", 1, status=workers)
    assert where in done.out + done.err and "before a worker starts any call" not in done.out
    assert where in operator.run("domains").out
    assert where in operator.run("report").out
    producer.abort_transaction()
