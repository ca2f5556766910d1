"""A broker that dies, or falls silent."""

import pytest

from tests.support.deployment import Deployment, until
from tests.support.faults import (
    FORGETFUL,
    HOSTS,
    frozen,
    is_frozen,
    last_words,
    own_brokers,
    retry_on_each_partition,
    spread,
    start_faulty,
)
from tests.support.judge import assert_promise_kept


@pytest.fixture(scope="module")
def broker(tmp_path_factory):
    with own_brokers(tmp_path_factory.mktemp("kafka"), **{"group.max.session.timeout.ms": 60_000}) as (
        started,
    ):
        yield started


@pytest.fixture
def deployment(broker, tmp_path):
    with Deployment(broker.bootstrap, tmp_path, FORGETFUL, hosts=HOSTS) as made:
        yield made


@pytest.mark.parametrize("step", ["partly_sent", "committing"])
def test_a_worker_outlives_a_broker_killed_in_mid_commit(broker, deployment, sites, step):
    worker = start_faulty(deployment, STRIKE=f"SIGSTOP {step} fatal", COMMIT_TIMEOUT_S="3")
    ids = deployment.send_all(spread(sites, "before", 200))
    ids.append(deployment.send(sites.url(f"{HOSTS[0]}/fatal"), id="fatal"))
    until(lambda: is_frozen(worker))
    broker.kill()
    lines_before = len(worker.output.splitlines())
    worker.thaw()
    # A commit whose request had left may have landed, and been answered, before the broker died.
    until(lambda: worker.logged("kafka_unreachable"))
    until(lambda: step == "committing" or worker.logged("ledger_interrupted"))
    broker.start()
    ids += deployment.send_all(spread(sites, "after", 50))

    assert assert_promise_kept(deployment) == dict.fromkeys(ids, "accepted")
    retry_on_each_partition(deployment, sites, "retry")
    until(lambda: worker.logged("kafka_reachable"))
    assert len(worker.logged("kafka_unreachable")) == 1
    said = worker.output.splitlines()[lines_before:]
    assert len(said) <= 12, said
    assert all(line.startswith("{") and "Traceback" not in line for line in said), said


def test_sigterm_ends_a_worker_whose_broker_is_silent(broker, deployment, sites):
    """No thread and no request may hold it for the 30 s that an orchestrator allows."""
    worker = deployment.start_worker()
    ids = deployment.send_all(spread(sites, "p", 1000))
    until(lambda: sites.log)
    with frozen(broker.pid):
        worker.process.terminate()
        assert worker.process.wait(30) == 0
    deployment.start_worker()
    assert assert_promise_kept(deployment) == dict.fromkeys(ids, "accepted")


def test_a_session_timeout_that_the_broker_refuses_is_named(broker, deployment):
    worker = deployment.start_worker(tables={"kafka": {"session_timeout_s": 1800}}, wait=False)
    assert "Kafka refuses `kafka.session_timeout_s` = 1800" in last_words(worker, exit_code=2)
