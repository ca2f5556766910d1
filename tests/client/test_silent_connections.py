"""A client that stays open while its connections go silent, and while the outcome topics grow."""

import pytest
from confluent_kafka.admin import NewPartitions

from fetchline import BlockingClient, FetchTimeout
from tests.support.cluster import Cluster
from tests.support.deployment import until
from tests.support.faults import collect_outcomes, done
from tests.support.judge import read_topic
from tests.support.sites import status

HOSTS = ["shop.test"]
OLD_PARTITIONS, NEW_PARTITIONS = 2, 7


@pytest.fixture(scope="module")
def relayed(tmp_path_factory):
    """A deployment, and the relay of its clients. The worker's connections do not go through that relay."""
    folder = tmp_path_factory.mktemp("silent")
    with Cluster(folder, 1) as cluster, cluster.deployment(folder, hosts=HOSTS) as deployment:
        deployment.start_worker(tables={"kafka": {"bootstrap": deployment.bootstrap}})
        yield deployment, cluster.brokers[0].clients


@pytest.mark.parametrize("explicit_id", [False, True])
def test_only_the_fetch_that_meets_a_silent_connection_may_fail(relayed, sites, explicit_id):
    deployment, relay = relayed

    def fetch(number, timeout_s):
        job_id = f"silent-{number}" if explicit_id else None
        return client.fetch(sites.url(f"shop.test/silent/{number}"), id=job_id, timeout_s=timeout_s)

    with BlockingClient(config=deployment.config) as client:
        assert fetch(0, 90).accepted
        relay.silence()
        try:
            assert fetch(1, 10).accepted
        except FetchTimeout as error:
            assert "within 10 s" in str(error)
        assert [fetch(number, 10).state for number in range(2, 8)] == ["accepted"] * 6


def test_a_followed_stream_goes_on_after_its_connections_go_silent(relayed, sites):
    deployment, relay = relayed
    with BlockingClient(config=deployment.config) as client:
        followed = collect_outcomes(client)
        before = deployment.send_all(sites.url(f"shop.test/before/{n}") for n in range(10))
        until(lambda: set(followed) >= set(before))
        relay.silence()
        after = deployment.send_all(sites.url(f"shop.test/after/{n}") for n in range(10))
        until(lambda: set(followed) >= set(after), what="the arrival of every outcome")
        assert len(followed) == len(set(followed))


def grow_outcome_topics(deployment):
    topics = [deployment.topic(role) for role in ("accepted", "rejected", "events")]
    done(deployment.admin.create_partitions([NewPartitions(topic, NEW_PARTITIONS) for topic in topics]))

    def grown():
        found = deployment.admin.list_topics(timeout=30).topics
        return all(len(found[topic].partitions) == NEW_PARTITIONS for topic in topics)

    until(grown)


def restart(deployment, worker):
    """A new worker is sure to know the new partitions. A running one may go on with the old count."""
    assert worker.stop() == 0
    deployment.start_worker()


def uses_new_partitions(deployment, role):
    records = read_topic(deployment.bootstrap, deployment.topic(role))
    return max(record.partition() for record in records) >= OLD_PARTITIONS


def test_an_open_client_finds_outcomes_on_partitions_that_were_added(deploy, sites):
    deployment = deploy({"kafka": {"partitions": OLD_PARTITIONS}}, hosts=HOSTS)
    worker = deployment.start_worker()
    good, gone = sites.url("shop.test/grown"), sites.serve("shop.test/grown-gone", status(404))
    ids = []

    def fetch_each_kind(name):
        for number in range(6):
            for job_id in (None, f"{name}-{number}"):
                outcomes = [client.fetch(url, id=job_id) for url in (good, gone)]
                assert [outcome.state for outcome in outcomes] == ["accepted", "rejected"]
                ids.extend(outcome.id for outcome in outcomes)

    with BlockingClient(config=deployment.config) as client:
        fetch_each_kind("before")
        grow_outcome_topics(deployment)
        fetch_each_kind("same-worker")
        restart(deployment, worker)
        fetch_each_kind("new-worker")
        assert uses_new_partitions(deployment, "accepted") and uses_new_partitions(deployment, "rejected")
        assert sorted(outcome.id for outcome in client.outcomes(follow=False)) == sorted(ids)


@pytest.mark.parametrize("opened", ["before", "after"])
def test_a_repeat_finds_an_outcome_that_was_written_before_the_topic_grew(deploy, sites, opened):
    deployment = deploy({"kafka": {"partitions": OLD_PARTITIONS}}, hosts=HOSTS)
    worker = deployment.start_worker()

    def fetch_all(client):
        return [client.fetch(sites.url(f"shop.test/{opened}/{n}"), id=f"kettle-{n}") for n in range(10)]

    with BlockingClient(config=deployment.config) as early:
        first = fetch_all(early)
        grow_outcome_topics(deployment)
        restart(deployment, worker)
        with BlockingClient(config=deployment.config) as late:
            assert fetch_all(early if opened == "before" else late) == first


def test_a_followed_stream_takes_in_partitions_that_were_added(deploy, sites):
    deployment = deploy({"kafka": {"partitions": OLD_PARTITIONS}}, hosts=HOSTS)
    worker = deployment.start_worker()
    with BlockingClient(config=deployment.config) as client:
        followed = collect_outcomes(client)
        ids = deployment.send_all(sites.url(f"shop.test/old/{n}") for n in range(10))
        until(lambda: set(followed) == set(ids))
        grow_outcome_topics(deployment)
        restart(deployment, worker)
        ids += deployment.send_all(sites.url(f"shop.test/new/{n}") for n in range(20))
        ids += deployment.send_all(f"not a URL {n}" for n in range(20))
        until(lambda: set(followed) == set(ids), what="the arrival of every outcome")
        assert len(followed) == len(ids)
        assert uses_new_partitions(deployment, "accepted") and uses_new_partitions(deployment, "rejected")
