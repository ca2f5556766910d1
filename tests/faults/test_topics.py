"""Topics that change under a running deployment."""

import json
import random
import threading

from confluent_kafka import ConsumerGroupTopicPartitions, Producer, TopicPartition
from confluent_kafka.admin import (
    NewPartitions,
    NewTopic,
    TopicMetadata,
)

from tests.support.deployment import until
from tests.support.faults import HOSTS, configure, done, host_on, last_words, spread
from tests.support.judge import assert_promise_kept
from tests.support.sites import article, held, page, status


def grow(deployment, role, count):
    done(deployment.admin.create_partitions([NewPartitions(deployment.topic(role), count)]))


def delete(deployment, *roles):
    done(deployment.admin.delete_topics([deployment.topic(role) for role in roles]))


def create(deployment, role, partitions, config=None):
    done(deployment.admin.create_topics([NewTopic(deployment.topic(role), partitions, config=config or {})]))


def send_anew(deployment, url, job_id, partition=0):
    """With a producer that knows the topic as it is now."""
    errors, producer = [], Producer({**deployment.client_options, "allow.auto.create.topics": False})
    topic = deployment.topic("requests")
    until(lambda: partition in producer.list_topics(timeout=30).topics.get(topic, TopicMetadata()).partitions)
    request = json.dumps({"id": job_id, "url": url})
    producer.produce(topic, request, partition=partition, on_delivery=lambda error, _: errors.append(error))
    producer.flush(60)
    assert errors == [None]
    return job_id


def test_requests_that_expired_unread_raise_an_alert_with_their_offsets(deploy, sites):
    deployment = deploy(hosts=HOSTS)
    deployment.create_topics()
    ids = deployment.send_all(spread(sites, "p", 10), partition=1)
    done(deployment.admin.delete_records([TopicPartition(deployment.topic("requests"), 1, 7)]))
    deployment.start_worker()

    alert = deployment.event("alert", alert="records_expired")
    assert f"offsets 0 to 6 of {deployment.topic('requests')} partition 1" in alert["detail"]
    deployment.outcomes(ids[7:])
    assert sorted(assert_promise_kept(deployment)) == ids[7:]


def test_a_requests_topic_that_grows_is_read_whole_and_lag_tools_see_it(deploy, sites):
    deployment = deploy(hosts=HOSTS)
    deployment.start_worker()
    grow(deployment, "requests", 5)
    ids = [send_anew(deployment, url, f"on-{n}", n) for n, url in enumerate(spread(sites, "p", 5))]
    assert assert_promise_kept(deployment) == dict.fromkeys(ids, "accepted")

    def mirrored():
        group = ConsumerGroupTopicPartitions(deployment.topic("intake"))
        (answer,) = deployment.admin.list_consumer_group_offsets([group]).values()
        return {place.partition: place.offset for place in answer.result().topic_partitions}

    until(lambda: mirrored() == dict.fromkeys(range(5), 1))


def test_a_recreated_requests_topic_stops_intake_until_it_is_adopted(deploy, sites):
    """Jobs already taken go on. The new topic's offsets begin again, and none of them is skipped."""
    release = threading.Event()
    deployment = deploy(hosts=HOSTS)
    worker = deployment.start_worker()
    deployment.send(sites.serve(f"{HOSTS[0]}/old", held(release)), id="old", partition=0)
    until(lambda: sites.log)

    delete(deployment, "requests")
    assert until(lambda: worker.logged("topic_missing"))[0]["topic"] == deployment.topic("requests")
    create(deployment, "requests", 3)
    ids = [send_anew(deployment, url, f"new-{n}", n % 3) for n, url in enumerate(spread(sites, "new", 4))]
    assert "topics --adopt" in deployment.event("alert", alert="topic_recreated", status="firing")["detail"]
    release.set()
    deployment.outcome("old")
    assert len(worker.logged("intake_stopped")) == len(worker.logged("topic_missing")) == 1

    assert worker.stop() == 0
    worker = deployment.start_worker()
    until(lambda: worker.logged("intake_stopped"))
    assert len(sites.log) == 1
    deployment.run("topics", "--adopt")
    deployment.outcomes(ids)
    deployment.event("alert", alert="topic_recreated", status="cleared")
    assert len(deployment.ended()) == len(sites.log) == 5


def test_work_waits_for_a_deleted_outcome_or_polls_topic(deploy, sites):
    deployment = deploy(hosts=HOSTS)
    worker = deployment.start_worker()
    delete(deployment, "accepted", "polls")
    until(lambda: len(worker.logged("topic_missing")) == 2)
    ids = deployment.send_all(
        [sites.url(f"{host_on(0)}/"), sites.serve(f"{host_on(1)}/", status(503), page())]
    )
    until(lambda: len(sites.log) == 2)
    create(deployment, "accepted", 2)
    create(deployment, "polls", 2)

    assert assert_promise_kept(deployment) == dict.fromkeys(ids, "accepted")
    until(lambda: len(worker.logged("topic_back")) == 2)


def test_a_changed_partition_count_stops_every_worker(deploy):
    deployment = deploy()
    worker = deployment.start_worker()
    misconfigured = deployment.start_worker(tables={"kafka": {"partitions": 3}}, wait=False)
    assert "`kafka.partitions` is 3" in last_words(misconfigured, exit_code=2)

    grow(deployment, "jobs", 3)
    expected = f"{deployment.topic('jobs')} has 3 partitions, but the deployment was made for 2"
    assert expected in last_words(worker)
    assert expected in last_words(deployment.start_worker(wait=False))


def test_a_recreated_changelog_stops_the_worker_before_it_answers_again(deploy, sites):
    deployment = deploy(hosts=HOSTS)
    worker = deployment.start_worker()
    deployment.outcomes(deployment.send_all(spread(sites, "p", 4)))
    delete(deployment, "state")
    create(deployment, "state", 2, {"cleanup.policy": "compact"})

    assert "was deleted and created again" in last_words(worker)
    assert "was deleted and created again" in last_words(deployment.start_worker(wait=False))
    assert len(sites.log) == 4


def test_outcomes_that_the_broker_refuses_as_too_large_end_their_jobs_only(deploy, sites):
    """The limit falls under a running worker, and both its ledgers find out by being refused."""
    deployment = deploy(hosts=HOSTS)
    worker = deployment.start_worker()
    body = article() + b"<p>%s</p>" % random.Random(1).randbytes(100_000).hex().encode()
    configure(deployment, "accepted", {"max.message.bytes": 20_000})
    large = [sites.serve(f"{host_on(partition)}/large", page(body=body)) for partition in range(2)]
    refused, small = deployment.send_all(large), deployment.send_all(spread(sites, "small", 40))

    endings = assert_promise_kept(deployment)
    assert {endings[job_id] for job_id in small} == {"accepted"}
    assert "persistence.too_large" in {endings[job_id] for job_id in refused}
    assert "refused a batch as too large" in worker.logged("ledger_interrupted")[0]["cause"]
    # Now that the limit is known, such a page goes to the store.
    assert list(deployment.outcome(deployment.send(large[0]))["page"]["refs"]) == ["html"]
