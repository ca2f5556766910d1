"""What the fault tests, the chaos run and the failover benchmark share."""

import asyncio
import concurrent.futures
import contextlib
import os
import signal
import threading
from pathlib import Path

import psutil
from confluent_kafka.admin import AlterConfigOpType, ConfigEntry, ConfigResource

from fetchline.core.state.partitioning import partition_of
from fetchline.demo.providers import ProviderMock
from fetchline.errors import FetchlineError
from fetchline.local.broker import LocalBroker, free_port, new_cluster_id
from tests.support.deployment import until
from tests.support.judge import read_topic
from tests.support.providers import KEY_ENV
from tests.support.sites import page, status

FAULTY_WORKER = (str(Path(__file__).parents[1] / "faults" / "faulty_worker.py"),)
HOSTS = [f"site-{number}.test" for number in range(40)]
PROVIDER_ENV = {KEY_ENV: ProviderMock.default_key}
# Without repeat markers, a request that is read twice gets two outcomes.
FORGETFUL = {"worker": {"remember_s": 0}}


def host_on(partition, partitions=2):
    return next(host for host in HOSTS if partition_of(host, partitions) == partition)


def spread(sites, path, count):
    """URLs over all the hosts, and so over all the partitions."""
    return [sites.url(f"{HOSTS[number % len(HOSTS)]}/{path}/{number}") for number in range(count)]


def retry_on_each_partition(deployment, sites, name):
    """A retry travels through the polls topic and Faust's poll agent."""
    ids = deployment.send_all(sites.serve(f"{host_on(p)}/{name}", status(503), page()) for p in range(2))

    def accepted():
        messages = read_topic(deployment.bootstrap, deployment.topic("accepted"))
        return {message.key().decode() for message in messages} >= {f"default/{job_id}" for job_id in ids}

    until(accepted, what="a retry on each partition")


def done(futures):
    """Waits for an admin client's calls."""
    for future in futures.values():
        future.result()


def configure(deployment, role, config):
    """Changes a topic's settings, and waits until they are in force."""
    topic, wanted = deployment.topic(role), {key: str(value) for key, value in config.items()}
    entries = [ConfigEntry(*item, incremental_operation=AlterConfigOpType.SET) for item in wanted.items()]
    done(
        deployment.admin.incremental_alter_configs(
            [ConfigResource("topic", topic, incremental_configs=entries)]
        )
    )

    def in_force():
        (answer,) = deployment.admin.describe_configs([ConfigResource("topic", topic)]).values()
        return {key: answer.result()[key].value for key in wanted} == wanted

    until(in_force)


def start_faulty(deployment, name=None, tables=None, *, wait=True, **fault):
    """The keywords are the variables that faulty_worker.py reads."""
    return deployment.start_worker(name, tables, env=fault, program=FAULTY_WORKER, wait=wait)


def is_frozen(worker):
    return psutil.Process(worker.pid).status() == psutil.STATUS_STOPPED


def last_words(worker, exit_code=1):
    """The one line with which a worker stopped by itself."""
    until(lambda: not worker.alive, what="the worker's stop")
    lines = [line for line in worker.output.splitlines() if not line.startswith("{")]
    assert (worker.process.returncode, len(lines)) == (exit_code, 1), worker.output
    assert "Traceback" not in worker.output
    return lines[0]


@contextlib.contextmanager
def frozen(pid):
    os.kill(pid, signal.SIGSTOP)
    try:
        yield
    finally:
        os.kill(pid, signal.SIGCONT)


@contextlib.contextmanager
def running(*mocks):
    """Serves mock providers from a thread of their own."""
    loop = asyncio.new_event_loop()
    thread = threading.Thread(target=loop.run_forever, daemon=True)
    thread.start()
    for mock in mocks:
        asyncio.run_coroutine_threadsafe(mock.__aenter__(), loop).result()
    try:
        yield mocks
    finally:
        for mock in mocks:
            asyncio.run_coroutine_threadsafe(mock.__aexit__(), loop).result()
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        loop.close()


def provider_tables(**mocks):
    """The mocks have no limits, so neither have their accounts. The key is in PROVIDER_ENV."""
    unlimited = dict.fromkeys(("submits_per_min", "polls_per_min", "reads_per_min", "max_jobs"), 0)
    return {"providers": {name: mock.section(KEY_ENV, **unlimited) for name, mock in mocks.items()}}


def replication_properties(count):
    """Three brokers keep three replicas, and need two. One that falls silent is soon replaced."""
    return {
        "default.replication.factor": count,
        "offsets.topic.replication.factor": count,
        "transaction.state.log.replication.factor": count,
        "min.insync.replicas": count // 2 + 1,
        "transaction.state.log.min.isr": count // 2 + 1,
        "broker.session.timeout.ms": 3000,
    }


@contextlib.contextmanager
def own_brokers(folder, count=1, **properties):
    """Brokers that a test may kill. Each is also a controller."""
    voters, cluster_id = {node: free_port() for node in range(1, count + 1)}, new_cluster_id()
    brokers = [
        LocalBroker(
            folder / f"broker-{node}",
            node_id=node,
            voters=voters,
            cluster_id=cluster_id,
            properties=replication_properties(count) | properties,
        )
        for node in voters
    ]
    try:
        for broker in brokers:
            broker.launch()
        for broker in brokers:
            broker.wait_until_ready()
        yield brokers
    finally:
        for broker in brokers:
            broker.kill()


def collect_outcomes(client):
    """Follows a blocking client's `outcomes()` until the client closes. Returns the growing list of ids."""
    ids = []

    def follow():
        try:
            for outcome in client.outcomes():
                ids.append(outcome.id)
        except (concurrent.futures.CancelledError, FetchlineError) as error:
            print(f"outcomes() ended with {error!r}")

    threading.Thread(target=follow, daemon=True).start()
    return ids
