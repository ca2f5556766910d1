"""Which Kafka release a folder runs on."""

import contextlib
import json
import re
import signal
import subprocess
import sys
import threading
from pathlib import Path

import psutil
import pytest
import tomli_w
from confluent_kafka import Consumer, Producer, TopicPartition

from fetchline.errors import FetchlineError
from fetchline.local.broker import LocalBroker, new_cluster_id
from fetchline.local.jars import KAFKA_VERSION
from fetchline.local.java import java_command
from tests.cli.commands import lines_of, started
from tests.support.deployment import until
from tests.support.sites import Sites, held, page


def format_as_first_release(folder):
    """fetchline 0.1.0 ran Kafka 4.4.0's formatter, and recorded no version."""
    folder.mkdir(parents=True, exist_ok=True)
    settings = folder / "server.properties"
    settings.write_text(
        "process.roles=broker,controller\nnode.id=1\ncontroller.quorum.voters=1@127.0.0.1:9093\n"
        "controller.listener.names=CONTROLLER\n"
        f"listeners=PLAINTEXT://127.0.0.1:9092,CONTROLLER://127.0.0.1:9093\nlog.dirs={folder / 'data'}\n"
    )
    arguments = ("format", "-t", new_cluster_id(), "-c", str(settings))
    subprocess.run(java_command("kafka.tools.StorageTool", *arguments, version="4.4.0"), check=True)


@contextlib.contextmanager
def broker_command(folder):
    """Yields what `fetchline broker --json` prints, with its standard error and Java's own Kafka version."""
    command = [sys.executable, "-m", "fetchline", "broker", "--port", "0", "--dir", folder, "--json"]
    errors = folder.with_name("stderr")
    with (
        errors.open("w") as stderr,
        subprocess.Popen(command, stdout=subprocess.PIPE, stderr=stderr, cwd=folder.parent) as process,
    ):
        try:
            facts = json.loads(process.stdout.readline() or pytest.fail(errors.read_text()))
            yield facts | {"stderr": errors.read_text(), "running": running_version(process.pid)}
        finally:
            process.terminate()


def running_version(parent):
    java = psutil.Process(parent).children()[0]
    return re.search(r"kafka_2\.13-([\d.]+)\.jar", " ".join(java.cmdline()))[1]


def test_a_new_folder_gets_a_release_that_keeps_commits_even_after_an_interrupted_format(tmp_path):
    folder = tmp_path / "kafka"
    format_as_first_release(folder)
    (folder / "data" / "meta.properties").rename(folder / "data" / "meta.properties.tmp")
    for _ in ("formats", "reopens"):
        with broker_command(folder) as facts:
            assert facts["version"] == facts["running"] == "4.2.2"
            assert "KAFKA-20734" not in facts["stderr"]


def test_a_folder_of_the_first_release_opens_with_its_data_and_one_warning(tmp_path):
    folder = tmp_path / "kafka"
    format_as_first_release(folder)
    with LocalBroker(folder, version="4.4.0") as old:
        producer = Producer({"bootstrap.servers": old.bootstrap})
        producer.produce("kept", b"still here")
        assert producer.flush(60) == 0
        del producer
    assert not (folder / "kafka.version").exists()

    with broker_command(folder) as facts:
        assert facts["version"] == facts["running"] == "4.4.0"
        assert facts["stderr"].count("KAFKA-20734") == 1 and "use a new --dir" in facts["stderr"]
        settings = {"bootstrap.servers": facts["bootstrap"], "group.id": "test"}
        with contextlib.closing(Consumer(settings)) as consumer:
            consumer.assign([TopicPartition("kept", 0, 0)])
            assert consumer.poll(60).value() == b"still here"


def test_a_run_that_was_interrupted_on_the_first_releases_kafka_resumes_there(deploy):
    deployment, release = deploy(hosts=("shop.test", "held.test")), threading.Event()
    deployment.config.write_text(tomli_w.dumps(deployment.tables | {"kafka": {}}))
    folder = deployment.folder
    format_as_first_release(folder / "kept" / "kafka")
    with Sites() as sites:
        urls = [sites.serve("shop.test/good", page()), sites.serve("held.test/late", held(release))]
        command = ("run", *urls, "--out", "out.jsonl", "--dir", "kept")
        with started(folder, *command) as run:
            until(lambda: lines_of(folder / "out.jsonl") or run.poll())
            run.send_signal(signal.SIGKILL)
        release.set()
        stderr = deployment.run(*command).stderr
        assert len(sites.hits("shop.test")) == 1
    assert "resuming" in stderr and stderr.count("KAFKA-20734") == 1
    assert [outcome["state"] for outcome in lines_of(folder / "out.jsonl")] == ["accepted"] * 2


@pytest.mark.parametrize(
    ("recorded", "wanted", "error"),
    [
        ("9.0.0\n", None, r"needs Kafka '9\.0\.0', but this release of fetchline runs only 4\.2\.2 and"),
        ("4.2.2\n", "4.4.0", r"belongs to Kafka 4\.2\.2, not 4\.4\.0"),
    ],
)
def test_a_folder_is_never_opened_with_another_release(tmp_path, recorded, wanted, error):
    (tmp_path / "data").mkdir()
    (tmp_path / "data" / "meta.properties").touch()
    (tmp_path / "kafka.version").write_text(recorded)
    with pytest.raises(FetchlineError, match=error):
        LocalBroker(tmp_path, version=wanted).start()


def test_compose_runs_the_same_release():
    compose = (Path(__file__).parents[2] / "docker" / "compose.yaml").read_text()
    assert f"image: apache/kafka:${{KAFKA_VERSION:-{KAFKA_VERSION}}}" in compose
