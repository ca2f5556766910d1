"""Faults that last on a healthy broker. Each must show with its real cause."""

import asyncio
import threading

from confluent_kafka import Producer
from confluent_kafka.admin import NewPartitions

from fetchline.demo.providers import FirecrawlMock
from tests.support.deployment import until
from tests.support.faults import (
    FORGETFUL,
    HOSTS,
    PROVIDER_ENV,
    configure,
    done,
    last_words,
    provider_tables,
    running,
    start_faulty,
)
from tests.support.judge import assert_promise_kept
from tests.support.watching import ANY_PORT, Port

ONE_PARTITION = FORGETFUL | ANY_PORT | {"kafka": {"partitions": 1}}


def test_requests_behind_another_producers_open_transaction_are_reported(deploy, sites):
    deployment = deploy(ONE_PARTITION, hosts=HOSTS)
    worker = start_faulty(deployment, QUICK_FAULTS="1")
    other = Producer({**deployment.client_options, "transactional.id": deployment.topic("other")})
    other.init_transactions(60)
    other.begin_transaction()
    other.produce(deployment.topic("requests"), b"never committed")
    other.flush()
    job_id = deployment.send(sites.url(f"{HOSTS[0]}/"))

    (line,) = until(lambda: worker.logged("input_blocked"))
    reply = (port := Port(worker)).get("/readyz")
    assert line["subject"] == f"{deployment.topic('requests')} partition 0"
    assert (reply.status, reply.text) == (503, f"{line['subject']}: {line['cause']}\n")
    assert "from offset 0 on wait behind a transaction" in line["cause"]
    assert port.metric("fetchline_lasting_faults", kind="input_blocked") == 1

    other.abort_transaction()
    assert deployment.outcome(job_id)["state"] == "accepted"
    port.wait_until_ready()


def test_commits_that_keep_failing_show_the_brokers_error_in_readiness(deploy, sites):
    deployment = deploy(ONE_PARTITION, hosts=HOSTS)
    worker = start_faulty(deployment, QUICK_FAULTS="1")
    # A compacted topic refuses the event that answers this command, because it has no key.
    configure(deployment, "events", {"cleanup.policy": "compact"})
    deployment.produce("control", "not a command")
    job_id = deployment.send(sites.url(f"{HOSTS[0]}/"))

    (line,) = until(lambda: worker.logged("partition_stalled"))
    assert "InvalidRecordError" in line["cause"]
    port = Port(worker)
    for _ in range(20):  # each takeover succeeds, which must not make the worker look ready
        reply = port.get("/readyz")
        assert (reply.status, "InvalidRecordError" in reply.text) == (503, True)

    configure(deployment, "events", {"cleanup.policy": "delete"})
    assert deployment.outcome(job_id)["state"] == "accepted"
    port.wait_until_ready()


def test_a_commit_that_kafka_loses_raises_an_alert_that_says_what_to_do(deploy, sites):
    """The log is left as KAFKA-20734 leaves it: an acknowledged commit is marked as aborted."""
    deployment = deploy(ONE_PARTITION, hosts=HOSTS)
    worker = start_faulty(deployment, ERASE_COMMIT="1")
    job_id = deployment.send(sites.url(f"{HOSTS[0]}/"))

    alert = deployment.event("alert", alert="changelog_diverged")
    assert f"{deployment.topic('state')} partition 0" in alert["detail"]
    assert all(words in alert["detail"] for words in ("marked as aborted", "fetchline report", "KAFKA-20734"))
    assert assert_promise_kept(deployment) == {job_id: "accepted"}
    assert Port(worker).metric("fetchline_alerts_total", alert="changelog_diverged", status="firing") == 1


def test_a_fatal_error_waits_for_the_paid_submit_that_is_under_way(deploy):
    release = threading.Event()

    class AnswersWhenTold(FirecrawlMock):
        def _handler(self, phase, view):
            handle = super()._handler(phase, view)

            async def held(request):
                response = await handle(request)
                await asyncio.to_thread(release.wait, 60)
                return response

            return held

    with running(AnswersWhenTold()) as (provider,):
        deployment = deploy(ONE_PARTITION | provider_tables(p=provider), env=PROVIDER_ENV)
        worker = deployment.start_worker()
        port = Port(worker)
        job_id = deployment.send(f"https://{HOSTS[0]}/", provider="p")
        until(lambda: provider.jobs)
        done(deployment.admin.create_partitions([NewPartitions(deployment.topic("polls"), 2)]))
        try:
            until(lambda: port.get("/readyz").text == "stopping\n", what="the worker's stopping")
        finally:
            release.set()

        assert deployment.event("submitted", id=job_id)["provider_job_id"] in provider.jobs
        assert "must not change" in last_words(worker)
