"""Ways to run the fetchline command that a `Deployment` does not offer."""

import contextlib
import io
import json
import os
import subprocess
import sys
from unittest import mock

import psutil
from confluent_kafka import TopicPartition
from confluent_kafka.admin import OffsetSpec

from fetchline.cli.main import main


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def json_lines(text):
    return [json.loads(line) for line in text.split("\n") if line]


def lines_of(file):
    """The whole lines of a JSON Lines file, which may still be growing."""
    return json_lines(file.read_bytes().rpartition(b"\n")[0].decode()) if file.exists() else []


def in_process(*arguments, status=0):
    """What a command prints, without the second that a new process takes. It must not handle signals."""
    out, err = (io.TextIOWrapper(io.BytesIO(), "utf-8", write_through=True) for _ in range(2))
    with (
        mock.patch("sys.argv", ["fetchline", *map(str, arguments)]),
        contextlib.redirect_stdout(out),
        contextlib.redirect_stderr(err),
    ):
        exit_code = main()
    done = subprocess.CompletedProcess(
        arguments, exit_code, *(s.buffer.getvalue().decode() for s in (out, err))
    )
    assert exit_code == status, done
    return done


@contextlib.contextmanager
def started(folder, *arguments):
    """A command in the background. Its output goes to command.log in the folder."""
    env = {name: value for name, value in os.environ.items() if not name.startswith("FETCHLINE_KAFKA")}
    with (folder / "command.log").open("w") as log:
        command = [sys.executable, "-m", "fetchline", *arguments]
        process = subprocess.Popen(command, stdout=log, stderr=log, cwd=folder, env=env)
    try:
        yield process
    finally:
        process.kill()
        process.wait()


def count_requests(deployment):
    numbers = range(deployment.tables["kafka"]["partitions"])
    latest = {TopicPartition(deployment.topic("requests"), n): OffsetSpec.latest() for n in numbers}
    return sum(end.result().offset for end in deployment.admin.list_offsets(latest).values())
