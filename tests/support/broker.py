"""The `bootstrap` fixture: one real Kafka broker for the whole run, shared by all xdist workers.

It is the broker that TEST_KAFKA_BOOTSTRAP names, else a container where a Docker engine answers,
else the local broker, which also stands in for a container that does not start. If none starts,
the tests that need it fail.
"""

import asyncio
import contextlib
import os
import socket
import tempfile
from multiprocessing import forkserver
from pathlib import Path

import pytest

from fetchline.local.broker import HOST, SINGLE_NODE_PROPERTIES, LocalBroker, free_port
from fetchline.local.jars import KAFKA_VERSION, kafka_jars
from fetchline.local.java import QUICK_START
from fetchline.settings import settings_from
from tests.support.kafka import ensure_topics

VARIABLE = "TEST_KAFKA_BOOTSTRAP"
SHARED = pytest.StashKey[dict]()
CONTAINER_FAULT = pytest.StashKey[str]()


@pytest.fixture(scope="session")
def bootstrap(request):
    """The broker's host:port."""
    shared = getattr(request.config, "workerinput", {}).get("kafka") or _shared_broker(request.config)
    if "error" in shared:
        pytest.fail(f"no Kafka broker: {shared['error']}", pytrace=False)
    forkserver.ensure_running()  # now, since it finds what it preloads only from the repository's folder
    return shared["bootstrap"]


@pytest.hookimpl(optionalhook=True)
def pytest_configure_node(node):
    """Runs in xdist's controller, which outlives every worker and so owns the broker."""
    node.workerinput["kafka"] = _shared_broker(node.config)


def pytest_terminal_summary(terminalreporter, config):
    if fault := config.stash.get(CONTAINER_FAULT, None):
        note = f"The Kafka container did not start, so the tests used the local broker. {fault}"
        terminalreporter.write_line(note, yellow=True)


def _shared_broker(config):
    if SHARED not in config.stash:
        cleanup = contextlib.ExitStack()
        config.add_cleanup(cleanup.close)
        try:
            config.stash[SHARED] = {"bootstrap": os.environ.get(VARIABLE) or _start(config, cleanup)}
        except Exception as error:
            config.stash[SHARED] = {"error": f"{type(error).__name__}: {error}"}
    return config.stash[SHARED]


def _start(config, cleanup):
    _share_kafkas_classes()
    if _docker_answers():
        try:
            with contextlib.ExitStack() as attempt:
                address = _start_container(attempt)
                cleanup.enter_context(attempt.pop_all())
                return address
        except Exception as error:
            lines = [f"{type(error).__name__}: {error}", *getattr(error, "__notes__", ())]
            config.stash[CONTAINER_FAULT] = "\n".join(lines)
    return _start_local(cleanup)


def _share_kafkas_classes():
    """Halves the cost of each broker that the tests start, with an archive of Kafka's loaded classes.

    Java ignores an archive that does not match its own release or the class path.
    """
    archive = kafka_jars()[0].with_name("classes.jsa")
    if not archive.exists():
        with tempfile.TemporaryDirectory(dir=archive.parent) as folder:
            made = Path(folder, archive.name)
            options = [*QUICK_START, f"-XX:ArchiveClassesAtExit={made}"]
            with LocalBroker(Path(folder), java_options=options) as broker:
                asyncio.run(ensure_topics(settings_from({"kafka": {"bootstrap": broker.bootstrap}})))
            if made.exists():  # some builds of Java cannot make one
                made.replace(archive)
    if archive.exists():
        os.environ["JAVA_TOOL_OPTIONS"] = f'"-XX:SharedArchiveFile={archive}" -Xlog:cds*=off'


def _docker_answers():
    import docker

    try:
        with contextlib.closing(docker.from_env(timeout=5)) as engine:
            return engine.ping()
    except (docker.errors.DockerException, OSError):
        return False


def _start_container(cleanup):
    from testcontainers.core.config import testcontainers_config
    from testcontainers.core.container import DockerContainer
    from testcontainers.core.wait_strategies import LogMessageWaitStrategy

    # Ryuk would take orders to delete containers on a port of every interface, with no password.
    # Without it, a run that is killed leaves its container behind, under the name below.
    testcontainers_config.ryuk_disabled = True
    port = free_port()
    properties = {
        "node.id": 1,
        "process.roles": "broker,controller",
        "listeners": "PLAINTEXT://:9092,INTERNAL://localhost:9094,CONTROLLER://localhost:9093",
        "advertised.listeners": f"PLAINTEXT://{HOST}:{port},INTERNAL://localhost:9094",
        "listener.security.protocol.map": "PLAINTEXT:PLAINTEXT,INTERNAL:PLAINTEXT,CONTROLLER:PLAINTEXT",
        "inter.broker.listener.name": "INTERNAL",
        "controller.listener.names": "CONTROLLER",
        "controller.quorum.voters": "1@localhost:9093",
        **SINGLE_NODE_PROPERTIES,
    }
    container = DockerContainer(f"apache/kafka:{KAFKA_VERSION}", name=f"fetchline-test-kafka-{port}")
    container.ports["9092/tcp"] = (HOST, port)  # `with_bind_ports` cannot name an interface
    for key, value in properties.items():
        container.with_env(f"KAFKA_{key.upper().replace('.', '_')}", str(value))
    cleanup.callback(container.stop)
    try:
        container.waiting_for(LogMessageWaitStrategy("Kafka Server started")).start()
    except RuntimeError as exited:
        exited.add_note(b"".join(container.get_logs())[-1000:].decode(errors="replace"))
        raise
    # An engine on another machine publishes the port on its own loopback.
    socket.create_connection((HOST, port), timeout=5).close()
    return f"{HOST}:{port}"


def _start_local(cleanup):
    broker = LocalBroker(Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="fetchline-kafka-"))))
    cleanup.callback(broker.kill)
    broker.start()
    return broker.bootstrap
