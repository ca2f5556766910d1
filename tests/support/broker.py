"""The `bootstrap` fixture: one real Kafka broker for the whole run, shared by all xdist workers.

It is the broker that TEST_KAFKA_BOOTSTRAP names, else a container where a Docker engine answers,
else the local broker. If none starts, the tests that need it fail.
"""

import contextlib
import os
import tempfile
from pathlib import Path

import pytest

from fetchline.local.broker import LocalBroker

VARIABLE = "TEST_KAFKA_BOOTSTRAP"
SHARED = pytest.StashKey[dict]()


@pytest.fixture(scope="session")
def bootstrap(request):
    """The broker's host:port."""
    shared = getattr(request.config, "workerinput", {}).get("kafka") or _shared_broker(request.config)
    if "error" in shared:
        pytest.fail(f"no Kafka broker: {shared['error']}", pytrace=False)
    return shared["bootstrap"]


@pytest.hookimpl(optionalhook=True)
def pytest_configure_node(node):
    """Runs in xdist's controller, which outlives every worker and so owns the broker."""
    node.workerinput["kafka"] = _shared_broker(node.config)


def _shared_broker(config):
    if SHARED not in config.stash:
        cleanup = contextlib.ExitStack()
        config.add_cleanup(cleanup.close)
        try:
            start = _start_container if not os.environ.get(VARIABLE) and _docker_answers() else _start_local
            config.stash[SHARED] = {"bootstrap": os.environ.get(VARIABLE) or start(cleanup)}
        except Exception as error:
            config.stash[SHARED] = {"error": f"{type(error).__name__}: {error}"}
    return config.stash[SHARED]


def _docker_answers():
    import docker

    try:
        with contextlib.closing(docker.from_env(timeout=5)) as engine:
            return engine.ping()
    except (docker.errors.DockerException, OSError):
        return False


def _start_container(cleanup):
    from testcontainers.core.container import DockerContainer
    from testcontainers.core.wait_strategies import LogMessageWaitStrategy

    from fetchline.local.broker import SMALL_AND_ALONE, free_port
    from fetchline.local.jars import KAFKA_VERSION

    port = free_port()
    properties = {
        "node.id": 1,
        "process.roles": "broker,controller",
        "listeners": "PLAINTEXT://:9092,INTERNAL://localhost:9094,CONTROLLER://localhost:9093",
        "advertised.listeners": f"PLAINTEXT://127.0.0.1:{port},INTERNAL://localhost:9094",
        "listener.security.protocol.map": "PLAINTEXT:PLAINTEXT,INTERNAL:PLAINTEXT,CONTROLLER:PLAINTEXT",
        "inter.broker.listener.name": "INTERNAL",
        "controller.listener.names": "CONTROLLER",
        "controller.quorum.voters": "1@localhost:9093",
        **SMALL_AND_ALONE,
    }
    container = DockerContainer(f"apache/kafka:{KAFKA_VERSION}").with_bind_ports(9092, ("127.0.0.1", port))
    for key, value in properties.items():
        container.with_env(f"KAFKA_{key.upper().replace('.', '_')}", str(value))
    cleanup.enter_context(container.waiting_for(LogMessageWaitStrategy("Kafka Server started")))
    return f"127.0.0.1:{port}"


def _start_local(cleanup):
    broker = LocalBroker(Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="fetchline-kafka-"))))
    cleanup.callback(broker.kill)
    broker.start()
    return broker.bootstrap
