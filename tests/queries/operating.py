"""Runs operators' commands in this process, which spares each the start of an interpreter."""

import asyncio
import contextlib
import io
import json
from typing import NamedTuple
from unittest.mock import patch

from fetchline.cli.main import main
from fetchline.queries.cache import snapshot
from fetchline.queries.queries import Queries


class Done(NamedTuple):
    out: str
    err: str

    @property
    def objects(self):
        return [json.loads(line) for line in self.out.splitlines()]


class Operator:
    def __init__(self, deployment):
        self.deployment = deployment

    def run(self, *arguments, status=0):
        out, err = io.TextIOWrapper(io.BytesIO(), "utf-8", write_through=True), io.StringIO()
        argv = ["fetchline", *map(str, arguments), "--config", str(self.deployment.config)]
        with patch("sys.argv", argv), contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
            exit_status = main()
        done = Done(out.buffer.getvalue().decode(), err.getvalue())
        assert exit_status == status, done.out + done.err
        return done

    def json(self, *arguments, status=0):
        return self.run(*arguments, "--json", status=status).objects

    def total(self, *arguments, status=0):
        return self.json("report", *arguments, status=status)[-1]

    def ids(self, *arguments):
        return [story["id"] for story in self.json(*arguments)]

    def states(self, job_id):
        return [story["state"] for story in self.json("job", job_id)]

    def ask(self, question, patience_s=1, max_jobs=snapshot.MAX_JOBS, **options):
        async def run():
            async with Queries(self.deployment.settings, **options) as queries:
                return await queries.ask(question, patience_s=patience_s)

        with patch.object(snapshot, "MAX_JOBS", max_jobs):
            return asyncio.run(run())


def has(found, **expected):
    """For `assert has(...)`, with a readable difference."""
    assert {name: found[name] for name in expected} == expected, found
    return True
