"""A short chaos run, and proof that its judge can fail."""

import json

import pytest
from confluent_kafka import Producer

from tests.faults import chaos
from tests.faults.chaos_cluster import ClusterFaults
from tests.support.deployment import until
from tests.support.faults import HOSTS
from tests.support.judge import judge, open_transactions

WORKERS_AND_ONE_BROKER = [
    "kill",
    "kill_in_commit",
    "freeze_in_commit",
    "terminate",
    "join",
    "kill_broker",
    "stop_broker",
]
NETWORK_AND_LEADERS = ["cut_broker", "silence_broker", "silence_connections", *ClusterFaults.KINDS_FOR_THREE]


@pytest.mark.timeout(900)
@pytest.mark.parametrize(("brokers", "kinds"), [(1, WORKERS_AND_ONE_BROKER), (3, NETWORK_AND_LEADERS)])
def test_a_short_chaos_run_loses_and_doubles_nothing(tmp_path, brokers, kinds):
    report = chaos.run(tmp_path, jobs=2000, faults=len(kinds), seed=1, brokers=brokers, only=kinds)
    assert report["passed"], report
    assert report["faults"] == dict.fromkeys(kinds, 1)
    assert sum(report["endings"].values()) >= 2000
    assert report["crawled_pages"] > 6 * len(kinds)


def test_the_judge_sees_a_lost_outcome_a_doubled_one_and_a_job_left_over(deploy, sites):
    deployment = deploy(hosts=HOSTS)
    deployment.create_topics()
    for _ in range(3):
        deployment.send(sites.url(f"{HOSTS[0]}/"), partition=0)
    for offset in (0, 2, 2):
        deployment.produce("accepted", json.dumps({"id": "x", "origin": {"partition": 0, "offset": offset}}))
    deployment.produce("state", "{}", key="job/x")

    verdict = judge(deployment)
    assert (verdict.lost, verdict.doubled, verdict.left_over) == ([(0, 1)], [(0, 2)], ["job/x"])


def test_the_judge_tells_a_request_that_was_written_twice_from_one_that_was_read_twice(deploy):
    deployment = deploy()
    deployment.create_topics()
    for job_id in ("a", "a", "b"):
        deployment.send("https://shop.test/", id=job_id, partition=0)
    origins = [{"partition": 0, "offset": offset} for offset in range(3)]
    for origin in (origins[0], origins[2]):
        deployment.produce("accepted", json.dumps({"id": "x", "origin": origin}))
    for origin, first in ((origins[1], origins[0]), (origins[2], origins[2])):
        event = {"type": "duplicate", "origin": origin, "first": {"origin": first}}
        deployment.produce("events", json.dumps(event))

    verdict = judge(deployment)
    assert (verdict.lost, verdict.doubled, len(verdict.copies)) == ([], [(0, 2)], 1)


def test_the_judge_sees_a_divergence_alert_and_an_open_transaction(deploy):
    deployment = deploy()
    deployment.create_topics()
    alerts = [{"type": "alert", "alert": kind} for kind in ("changelog_diverged", "breaker_open")]
    for alert in alerts:
        deployment.produce("events", json.dumps(alert))
    assert judge(deployment).divergence_alerts == alerts[:1]

    producer = Producer({**deployment.client_options, "transactional.id": deployment.topic("open")})
    producer.init_transactions(60)
    producer.begin_transaction()
    producer.produce(deployment.topic("accepted"), "{}", partition=1)
    producer.flush(60)
    assert open_transactions(deployment) == [(deployment.topic("accepted"), 1)]
    producer.abort_transaction(60)
    until(lambda: not open_transactions(deployment))
