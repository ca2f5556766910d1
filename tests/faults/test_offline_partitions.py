"""Partitions that have no leader for a while, on Kafka 4.4.0, whose coordinator then skips their markers.

The first broker holds the coordinators and stays up. The second holds only the partitions under test.
"""

import asyncio
import contextlib
import uuid

import pytest
from aiokafka.client import CoordinationType
from aiokafka.protocol.coordination import FindCoordinatorRequest
from confluent_kafka.admin import AdminClient, NewTopic

from fetchline.kafka.cluster import Cluster
from fetchline.kafka.markers import MarkerRepair, may_skip_markers
from fetchline.kafka.records import SkippedMarker
from fetchline.kafka.topics import topic_specs
from fetchline.kafka.writer import KafkaWriter
from fetchline.local.broker import HOST, LocalBroker, free_port, new_cluster_id
from fetchline.messages.records import Record
from fetchline.settings.kafka import KafkaSettings
from tests.support.deployment import Deployment, until
from tests.support.faults import FORGETFUL, HOSTS, done, is_frozen, start_faulty
from tests.support.judge import assert_promise_kept, read_topic, stored_rows
from tests.support.raw_kafka import ask
from tests.support.sites import page, status
from tests.support.watching import ANY_PORT, Port

ONE_PARTITION = FORGETFUL | ANY_PORT | {"kafka": {"partitions": 1}}


class TwoBrokers:
    def __init__(self, folder):
        shared = {"voters": {1: free_port()}, "cluster_id": new_cluster_id(), "version": "4.4.0"}
        self.steady = LocalBroker(folder / "steady", **shared)
        self.flaky = LocalBroker(
            folder / "flaky",
            node_id=2,
            port=(port := free_port()),
            properties={
                "process.roles": "broker",
                "listeners": f"PLAINTEXT://{HOST}:{port}",
                "controller.quorum.voters": f"1@{HOST}:{self.steady.controller_port}",
            },
            **shared | {"voters": {2: free_port()}},
        )
        self.bootstrap = self.steady.bootstrap

    def start(self):
        self.steady.start()
        self.admin = AdminClient({"bootstrap.servers": self.bootstrap, "log_level": 0})
        # The coordinators' topics are made on first use, while there is only one broker to put them on.
        lookups = [FindCoordinatorRequest("first", kind) for kind in CoordinationType]
        until(lambda: not any(ask(self.bootstrap, lookup).error_code for lookup in lookups))
        self.flaky.start()

    def create(self, name, broker, config=None):
        topic = NewTopic(name, 1, replica_assignment=[[broker.node_id]], config=config or {})
        done(self.admin.create_topics([topic]))
        until(lambda: name in self.admin.list_topics(timeout=60).topics)
        return name

    def deployment(self, folder, *flaky_roles):
        deployment = Deployment(self.bootstrap, folder, ONE_PARTITION, hosts=HOSTS)
        flaky = {deployment.topic(role) for role in flaky_roles}
        for spec in topic_specs(deployment.settings):
            self.create(spec.name, self.flaky if spec.name in flaky else self.steady, spec.config)
        return deployment


@pytest.fixture(scope="module")
def brokers(tmp_path_factory):
    pair = TwoBrokers(tmp_path_factory.mktemp("kafka"))
    try:
        pair.start()
        yield pair
    finally:
        pair.flaky.kill()
        pair.steady.kill()


async def test_only_brokers_from_4_3_on_are_checked_for_skipped_markers(brokers, tmp_path):
    async with Cluster(KafkaSettings(bootstrap=brokers.bootstrap), "test") as cluster:
        assert may_skip_markers(cluster)
    with LocalBroker(tmp_path) as default_release:
        async with Cluster(KafkaSettings(bootstrap=default_release.bootstrap), "test") as cluster:
            assert not may_skip_markers(cluster)


async def test_a_skipped_marker_is_written_before_the_next_transaction_can_overturn_it(brokers):
    """Four transactions end during one outage. Each has a topic and a transactional id of the same name."""
    names = unrepaired, surviving, replaced, aborted = [uuid.uuid4().hex for _ in range(4)]
    async with (
        Cluster(KafkaSettings(bootstrap=brokers.bootstrap), "test") as cluster,
        contextlib.AsyncExitStack() as writers,
    ):

        async def new_writer(name):
            writer = KafkaWriter(cluster, MarkerRepair(cluster, name), {name: 10**6}, None)
            writers.push_async_callback(writer.close)
            await writer.start()
            return writer

        async def abort_one_and_commit_one(writer, name):
            await writer.send([Record(name, 0, None, b"aborted later")])
            await commit_one(await new_writer(name), name)

        async def commit_one(writer, name):
            await writer.send([Record(name, 0, None, b"last")])
            await writer.commit()
            await writer.confirm()

        first = {name: await new_writer(brokers.create(name, brokers.flaky)) for name in names}
        for name, writer in first.items():
            await writer.send([Record(name, 0, None, b"first")])
        await asyncio.to_thread(brokers.flaky.stop)
        for name in (unrepaired, surviving, replaced):
            await first[name].commit()
        await first[aborted]._producer.abort_transaction()
        await asyncio.to_thread(brokers.flaky.start)

        await abort_one_and_commit_one(first[unrepaired], unrepaired)

        await first[surviving].confirm()
        assert first[surviving].take_repairs() == [SkippedMarker(surviving, 0, 0, committed=True)]
        await abort_one_and_commit_one(first[surviving], surviving)

        successor = await new_writer(replaced)
        assert successor.take_repairs() == [SkippedMarker(replaced, 0, 0, committed=True)]
        await abort_one_and_commit_one(successor, replaced)

        successor = await new_writer(aborted)
        assert successor.take_repairs() == [SkippedMarker(aborted, 0, 0, committed=False)]
        await commit_one(successor, aborted)

    def values(name):
        return [message.value() for message in read_topic(brokers.bootstrap, name)]

    assert values(unrepaired) == [b"last"], "Kafka no longer erases a commit whose marker it skipped"
    assert values(surviving) == values(replaced) == [b"first", b"last"]
    assert values(aborted) == [b"last"]


def test_an_outcome_whose_marker_is_skipped_is_delivered_and_the_operator_is_told(brokers, tmp_path, sites):
    with brokers.deployment(tmp_path, "accepted") as deployment:
        worker = start_faulty(deployment, STRIKE="SIGSTOP sent fatal")
        deployment.send(sites.url(f"{HOSTS[0]}/fatal"), id="fatal")
        until(lambda: is_frozen(worker))
        brokers.flaky.stop()
        worker.thaw()
        until(
            lambda: not any(key.startswith("job/") for _, key in stored_rows(deployment)), what="the commit"
        )
        brokers.flaky.start()

        alert = deployment.event("alert", alert="marker_skipped")
        assert f"offset 0 of {deployment.topic('accepted')} partition 0" in alert["detail"]
        assert "KAFKA-20734" in alert["detail"]
        assert assert_promise_kept(deployment) == {"fatal": "accepted"}


def test_commands_and_poll_events_with_no_leader_are_reported_and_a_retry_goes_on(brokers, tmp_path, sites):
    with brokers.deployment(tmp_path, "control", "polls") as deployment:
        worker = start_faulty(deployment, QUICK_FAULTS="1")
        (port := Port(worker)).wait_until_ready()
        brokers.flaky.stop()
        try:
            cause = f"{deployment.topic('control')} partition 0 has no leader"
            until(lambda: cause in port.get("/readyz").text, what="the cause in /readyz")
            assert port.get("/readyz").status == 503
            assert port.metric("fetchline_lasting_faults", kind="input_unreadable") == 1
            assert (
                worker.logged("input_unreadable")[0]["subject"]
                == f"{deployment.topic('control')} partition 0"
            )

            outcome = deployment.outcome(
                deployment.send(sites.serve(f"{HOSTS[0]}/busy", status(503), page()))
            )
            assert (outcome["state"], outcome["attempts"]) == ("accepted", 2)
            assert worker.logged("poll_events_missing")
            (unsent,) = until(lambda: worker.logged("poll_events_unsent"))
            assert f"{deployment.topic('polls')} partition 0 has no leader" in unsent["cause"]
        finally:
            brokers.flaky.start()
        port.wait_until_ready()
        until(lambda: port.metric("fetchline_lasting_faults") == 0, what="the end of every fault")
        assert deployment.outcome(deployment.send(sites.url(f"{HOSTS[0]}/")))["state"] == "accepted"
