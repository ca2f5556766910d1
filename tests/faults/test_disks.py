"""State folders and page stores that fail, and changelogs that were compacted while a disk was away."""

import asyncio
import random
import resource
import shutil
from pathlib import Path

import pytest
from aiokafka import AIOKafkaConsumer, TopicPartition
from aiokafka.errors import KafkaError
from confluent_kafka import Producer

from tests.support.deployment import Deployment, until
from tests.support.faults import FORGETFUL, HOSTS, configure, last_words, own_brokers, spread, start_faulty
from tests.support.judge import assert_promise_kept, read_topic, stored_rows
from tests.support.sites import article, by_request, page

FAR_OFF = "2999-01-01T00:00:00Z"


def test_a_worker_whose_disk_fills_stops_and_another_carries_on(deploy, sites):
    """It leaves the group as it stops: the session would never run out."""
    deployment = deploy(FORGETFUL | {"kafka": {"session_timeout_s": 600}}, hosts=HOSTS)
    worker = start_faulty(deployment, "full", WRITE_BUFFER_BYTES="200000")
    resource.prlimit(worker.pid, resource.RLIMIT_FSIZE, (100_000, 100_000))
    ids, rng = [], random.Random(1)

    def overflowed():
        ids.extend(deployment.send_all(spread(sites, "p", 10), meta=rng.randbytes(10_000).hex(), formats=[]))
        until(lambda: not worker.alive or len(deployment.ended()) >= len(ids) - 10)
        return not worker.alive

    until(overflowed)
    assert f"cannot use the state folder {worker.state_dir}" in last_words(worker)
    deployment.start_worker("full")
    assert assert_promise_kept(deployment) == dict.fromkeys(ids, "accepted")


def test_a_read_only_state_folder_stops_the_worker_and_costs_no_job(deploy, sites):
    deployment = deploy(FORGETFUL | {"kafka": {"session_timeout_s": 600}}, hosts=HOSTS)
    healthy = deployment.start_worker()
    for name, files in (("at-start", ()), ("at-takeover", ("lock", "faust/v1/tables/x"))):
        state_dir = deployment.folder / name / "state"
        state_dir.mkdir(parents=True)
        for file in files:
            (state_dir / file).parent.mkdir(parents=True, exist_ok=True)
            (state_dir / file).touch()
        state_dir.chmod(0o555)
        ids = deployment.send_all(spread(sites, name, 20))
        worker = start_faulty(deployment, name, wait=False, UNPRIVILEGED="1")
        words = last_words(worker)
        assert f"cannot use the state folder {state_dir}" in words
        assert "Permission denied" in words
        state_dir.chmod(0o755)
        deployment.outcomes(ids)
    assert healthy.alive
    assert set(assert_promise_kept(deployment).values()) == {"accepted"}


def test_a_store_that_fails_is_retried_and_no_outcome_names_a_missing_page(deploy, sites):
    retries = {"max_attempts": 3, "retry_ratio": 1}
    deployment = deploy({"store": {"inline_max_bytes": 0}, "defaults": retries}, hosts=HOSTS)
    deployment.start_worker()
    store = deployment.folder / "pages"
    shutil.rmtree(store, ignore_errors=True)
    store.write_text("a file where the folder should be")

    failed = deployment.outcome(deployment.send(sites.url(f"{HOSTS[0]}/never")))
    assert (failed["state"], failed["attempts"]) == ("failed_terminal", 3)
    assert failed["reason"]["code"] == "persistence.store_failed"

    def mend(_):
        store.unlink()
        return page()

    url = sites.serve(f"{HOSTS[0]}/mended", page(), by_request(mend))
    mended = deployment.outcome(deployment.send(url))
    assert [failure["code"] for failure in mended["history"]] == ["persistence.store_failed"]
    assert Path(mended["page"]["refs"]["html"].removeprefix("file://")).read_bytes() == article()
    assert deployment.events("breaker_opened") == []


def test_a_restore_longer_than_the_session_keeps_the_membership(deploy):
    deployment = deploy({"kafka": {"session_timeout_s": 3}})
    worker = start_faulty(deployment, SLOW_RESTORE_S="5")
    assert len(worker.logged("partitions_assigned")) == 1


@pytest.fixture
def eager_cleaner(tmp_path):
    with own_brokers(tmp_path, **{"log.cleaner.backoff.ms": 50}) as (broker,):
        yield broker


def leave_a_lone_marker(deployment, topic):
    """The marker that fences a producer is all there is of its epoch, so the cleaner keeps it, empty."""
    options = {**deployment.client_options, "transactional.id": deployment.topic("passer-by")}
    fenced = Producer(options)
    fenced.init_transactions()
    fenced.begin_transaction()
    fenced.produce(topic, "{}", key="aborted")
    fenced.flush()
    Producer(options).init_transactions()


def stock_consumer_fails(bootstrap, topic):
    """Whether the cleaner has left a control batch with no record."""

    async def read():
        async with AIOKafkaConsumer(
            bootstrap_servers=bootstrap, isolation_level="read_committed"
        ) as consumer:
            consumer.assign([place := TopicPartition(topic, 0)])
            consumer.seek(place, 0)
            end = (await consumer.end_offsets([place]))[place]
            while await consumer.position(place) < end:
                await consumer.getmany(timeout_ms=100)

    try:
        asyncio.run(read())
    except (RuntimeError, KafkaError) as error:
        return "ontrol batch did not contain any records" in f"{error} {error.__cause__}"
    return False


def test_after_hard_compaction_an_empty_disk_and_a_stale_one_restore_alike(eager_cleaner, tmp_path, sites):
    """The stale disk holds jobs whose tombstones are gone. To believe it would end them a second time."""
    tables = FORGETFUL | {"kafka": {"partitions": 1}}
    with Deployment(eager_cleaner.bootstrap, tmp_path, tables, hosts=HOSTS) as deployment:
        stale = deployment.start_worker("stale")
        changelog = deployment.topic("state")
        ended = deployment.send_all(
            spread(sites, "ended", 30), not_before="2998-01-01T00:00:00Z", deadline=FAR_OFF, batch="a"
        )
        deployment.command("pause", domain=HOSTS[0])
        deployment.event("paused")
        waiting = deployment.send_all(sites.url(f"{HOSTS[0]}/waiting/{n}") for n in range(30))
        until(lambda: sum(key.startswith("job/") for _, key in stored_rows(deployment)) == 60)
        assert stale.stop() == 0

        leave_a_lone_marker(deployment, changelog)
        worker = deployment.start_worker("other")
        hard = {"segment.ms": 50, "delete.retention.ms": 0, "min.cleanable.dirty.ratio": 0.01}
        configure(deployment, "state", hard)
        deployment.command("cancel", batch="a")
        deployment.outcomes(ended)

        def compacted():
            """Only a new record closes a segment."""
            deployment.outcome(deployment.send(sites.url(f"{HOSTS[1]}/filler")))
            keys = [message.key() for message in read_topic(deployment.bootstrap, changelog)]
            job_records = sum(key.startswith(b"job/") for key in keys)
            return job_records < 40 and stock_consumer_fails(deployment.bootstrap, changelog)

        until(compacted, what="compaction")
        assert worker.stop() == 0
        rows = len(stored_rows(deployment)) - 1
        for name in ("empty", "stale"):
            worker = deployment.start_worker(name)
            assert 30 < worker.logged("partition_taken")[0]["rows"] <= rows
            if name == "empty":
                assert worker.stop() == 0
        deployment.command("cancel", batch="a")
        deployment.command("resume", domain=HOSTS[0])

        endings = assert_promise_kept(deployment)
        assert {endings[job_id] for job_id in waiting} == {"accepted"}
