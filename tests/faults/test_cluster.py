"""Three brokers, which lose the leader of a changelog and the coordinator of its transactions."""

from aiokafka.client import CoordinationType
from aiokafka.protocol.coordination import FindCoordinatorRequest

from tests.support.deployment import Deployment, until
from tests.support.faults import (
    FORGETFUL,
    HOSTS,
    host_on,
    is_frozen,
    own_brokers,
    retry_on_each_partition,
    spread,
    start_faulty,
)
from tests.support.judge import assert_promise_kept
from tests.support.raw_kafka import ask


def test_a_cluster_loses_a_leader_and_then_a_transaction_coordinator_in_mid_commit(tmp_path, sites):
    with own_brokers(tmp_path, 3) as brokers:
        bootstrap = ",".join(broker.bootstrap for broker in brokers)
        with Deployment(bootstrap, tmp_path, FORGETFUL, hosts=HOSTS) as deployment:

            def topics():
                return deployment.admin.list_topics(timeout=60).topics

            def leader():
                return topics()[deployment.topic("state")].partitions[0].leader

            def coordinator():
                question = FindCoordinatorRequest(deployment.topic("ledger.0"), CoordinationType.TRANSACTION)
                return ask(brokers[0].bootstrap, question).coordinator_id

            def in_sync():
                return all(len(p.isrs) == 3 for topic in topics().values() for p in topic.partitions.values())

            ids = []
            for step, find in (("partly_sent", leader), ("sent", coordinator)):
                worker = start_faulty(deployment, "only", STRIKE=f"SIGSTOP {step} fatal-{step}")
                until(in_sync)
                victim = brokers[find() - 1]
                ids += deployment.send_all(spread(sites, step, 200))
                ids.append(deployment.send(sites.url(f"{host_on(0)}/fatal"), id=f"fatal-{step}"))
                until(lambda: is_frozen(worker))  # noqa: B023
                victim.kill()
                worker.thaw()
                ids += deployment.send_all(spread(sites, f"without-{step}", 100))
                deployment.outcomes(ids)
                retry_on_each_partition(deployment, sites, step)
                if find is leader:
                    victim.start()
                    assert worker.stop() == 0

            assert set(assert_promise_kept(deployment).values()) == {"accepted"}
