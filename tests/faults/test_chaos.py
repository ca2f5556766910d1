"""A short chaos run, and proof that its judge can fail."""

import json

from tests.faults import chaos
from tests.support.faults import HOSTS
from tests.support.judge import judge


def test_a_short_chaos_run_loses_and_doubles_nothing(tmp_path):
    report = chaos.run(tmp_path, jobs=2400, faults=6, seed=1)
    assert report["passed"], report
    assert sum(report["endings"].values()) >= 2400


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
