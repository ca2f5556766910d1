"""What is said when a child process fails."""

import asyncio
import json
import socket

import pytest
from structlog.testing import capture_logs

from fetchline import processes
from fetchline.monitoring.dashboard import Dashboard
from fetchline.processes import Child, NoAnswer, Parent
from fetchline.settings import Settings


@pytest.mark.parametrize(
    ("program", "cause"),
    [("exit 3", "exited with status 3"), ("exec sleep 60", "did not answer in 1 s"), (None, "No such file")],
)
async def test_the_dashboard_says_and_logs_why_its_reader_gave_no_answer(
    tmp_path, monkeypatch, program, cause
):
    python = tmp_path / "python"
    if program:
        python.write_text(f"#!/bin/sh\n{program}\n")
        python.chmod(0o755)
    monkeypatch.setattr(processes.sys, "executable", str(python))
    monkeypatch.setattr("fetchline.monitoring.dashboard._ANSWER_S", 1)
    dashboard = Dashboard(Settings())
    with capture_logs() as logs:
        status, body = await dashboard.view("overview", {})
    await dashboard.aclose()
    assert status == 503 and cause in json.loads(body)["error"]
    assert [cause in line["cause"] for line in logs] == [True]


async def test_a_child_logs_a_question_that_raises_and_goes_on_following_its_parent():
    async def reply_to(number):
        return 1 / number

    ours, theirs = socket.socketpair()
    parent = Parent(None, *await asyncio.open_connection(sock=theirs))
    answering = asyncio.create_task(parent.answer(reply_to))
    child = Child(None, *await asyncio.open_connection(sock=ours))
    with capture_logs() as logs, pytest.raises(NoAnswer, match="ZeroDivisionError"):
        await child.ask(0, 5)
    assert [line["event"] for line in logs] == ["answer_failed"]
    assert await child.ask(2, 5) == 0.5
    ours.shutdown(socket.SHUT_RDWR)
    await answering
