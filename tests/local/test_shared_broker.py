"""The `bootstrap` fixture where a Docker engine answers, in a pytest run of its own."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from fetchline.local.jars import KAFKA_VERSION
from tests.local.docker_engine import DockerEngine
from tests.support.broker import VARIABLE

TRANSACTION = """
from confluent_kafka import Producer

def test_a_transaction_commits(bootstrap):
    producer = Producer({"bootstrap.servers": bootstrap, "transactional.id": "test"})
    producer.init_transactions(60)
    producer.begin_transaction()
    producer.produce("topic", b"value")
    producer.commit_transaction(60)
    print(f"used {bootstrap}")
"""


def run_tests(engine, folder):
    """Returns the output, and the port that the test used. No Docker setting of this machine applies."""
    (folder / "test_it.py").write_text(TRANSACTION)
    ignored = (VARIABLE, "DOCKER_", "TESTCONTAINERS_", "TC_", "PYTEST_")
    env = {name: value for name, value in os.environ.items() if not name.startswith(ignored)}
    env.setdefault("XDG_CACHE_HOME", str(Path.home() / ".cache"))
    env |= {"DOCKER_HOST": engine.url, "HOME": str(folder), "NO_PROXY": "127.0.0.1"}
    command = [sys.executable, "-m", "pytest", "-qs", "-p", "tests.support.broker", folder / "test_it.py"]
    done = subprocess.run(command, env=env, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout, re.search(r"used 127\.0\.0\.1:(\d+)", done.stdout)[1]


def test_the_tests_use_one_container_whose_port_is_on_loopback(tmp_path):
    with DockerEngine(tmp_path / "container") as engine:
        output, port = run_tests(engine, tmp_path)
    (container,) = engine.created
    assert engine.pulled == [container["Image"]] == [f"apache/kafka:{KAFKA_VERSION}"]
    assert container["HostConfig"]["PortBindings"] == {
        "9092/tcp": [{"HostIp": "127.0.0.1", "HostPort": port}]
    }
    assert engine.removed and "local broker" not in output


@pytest.mark.parametrize(
    ("fault", "cause"),
    [("pull", "pull rate limit"), ("exit", "not enough memory"), ("remote", "Connection refused")],
)
def test_the_local_broker_stands_in_for_a_container_that_does_not_start(tmp_path, fault, cause):
    with DockerEngine(tmp_path / "container", fault) as engine:
        output, _ = run_tests(engine, tmp_path)
    assert "used the local broker" in output and cause in output
    assert engine.removed == bool(engine.created)
