"""Runs the fetchline command in a folder of its own, and reads Kafka with another client."""

import contextlib
import json
import os
import subprocess
import sys
import time
import uuid

import psutil
from confluent_kafka import OFFSET_BEGINNING, Consumer, KafkaError, TopicPartition


def until(condition, timeout_s=120):
    give_up_at = time.monotonic() + timeout_s
    while not (result := condition()):
        assert time.monotonic() < give_up_at, "the condition was not met in time"
        time.sleep(0.05)
    return result


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def json_lines(text):
    return [json.loads(line) for line in text.split("\n") if line]


class Folder:
    """A user's working folder, with settings for a fresh set of topics. With no broker, for the local one."""

    def __init__(self, path, bootstrap, *, hosts=(), defaults="rate_per_s = 0", more=""):
        self.path = path
        self.bootstrap = bootstrap
        self.prefix = f"test-{uuid.uuid4().hex[:12]}"
        self.config = path / "fetchline.toml"
        self.env = {
            name: value for name, value in os.environ.items() if not name.startswith("FETCHLINE_KAFKA")
        }
        broker = f'bootstrap = "{bootstrap}"\npartitions = 2\nsession_timeout_s = 6' if bootstrap else ""
        addresses = ", ".join(f'"{host}" = "127.0.0.1"' for host in hosts)
        self.config.write_text(
            f'[kafka]\ntopic_prefix = "{self.prefix}"\n{broker}\n[worker]\nlisten = ""\n'
            f"[defaults]\n{defaults}\n[network]\nhosts = {{ {addresses} }}\n{more}"
        )

    def run(self, *arguments, stdin="", program=("-m", "fetchline"), status=0):
        command = [sys.executable, *program, *map(str, arguments)]
        done = subprocess.run(
            command, input=stdin, capture_output=True, text=True, cwd=self.path, env=self.env, timeout=200
        )
        assert done.returncode == status and "Traceback" not in done.stderr, done.stderr
        return done

    @contextlib.contextmanager
    def started(self, *arguments):
        command = [sys.executable, "-m", "fetchline", *arguments]
        with (self.path / f"{arguments[0]}.log").open("w") as log:
            process = subprocess.Popen(command, stdout=log, stderr=log, cwd=self.path, env=self.env)
        try:
            yield process
        finally:
            process.kill()
            process.wait()

    def lines(self, name):
        """The whole lines of a JSON Lines file, which may still be growing."""
        file = self.path / name
        return json_lines(file.read_bytes().rpartition(b"\n")[0].decode()) if file.exists() else []

    def committed(self, *topics, partitions=(0, 1)):
        options = {"group.id": "unused", "isolation.level": "read_committed", "enable.partition.eof": True}
        consumer = Consumer({"bootstrap.servers": self.bootstrap, "enable.auto.commit": False, **options})
        with contextlib.closing(consumer):
            unread = {(f"{self.prefix}.{topic}", number) for topic in topics for number in partitions}
            consumer.assign([TopicPartition(*partition, OFFSET_BEGINNING) for partition in unread])
            values = []
            while unread:
                message = consumer.poll(60)
                if error := message.error():
                    assert error.code() == KafkaError._PARTITION_EOF, error
                    unread.discard((message.topic(), message.partition()))
                else:
                    values.append(json.loads(message.value()))
            return values
