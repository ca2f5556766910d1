"""Workers that start on the topics of a release without watches."""

import json

from confluent_kafka.admin import NewTopic

from fetchline.kafka.topics import topic_specs
from tests.support.deployment import until
from tests.support.faults import done
from tests.support.sites import Sites


def create_topics_without_watches(deployment):
    specs = topic_specs(deployment.settings, optional=False)
    done(deployment.admin.create_topics([NewTopic(s.name, s.partitions, config=s.config) for s in specs]))
    until(lambda: deployment.admin.list_topics().topics.keys() >= {spec.name for spec in specs})


def test_two_workers_that_start_together_both_run_watches(deploy):
    hosts = [f"site-{n}.test" for n in range(8)]
    deployment = deploy(hosts=hosts)
    create_topics_without_watches(deployment)
    workers = [deployment.start_worker(wait=False) for _ in range(2)]
    until(lambda: all(worker.assigned for worker in workers), what="the workers' joining")
    deployment.wait_until_settled()
    with Sites() as sites:
        for host in hosts:  # these fall in both partitions
            deployment.produce("watches", json.dumps({"url": sites.url(f"{host}/"), "every_s": 60}), key=host)
        until(lambda: {record["watch"] for record in deployment.values("pages")} == set(hosts))
    assert [worker.logged("watches_off") for worker in workers] == [[], []]
