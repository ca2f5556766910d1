"""The program that reads the deployment for the dashboard."""

import asyncio
import contextlib
import os
import signal
import time
from collections.abc import Callable
from pathlib import Path

import msgspec
import structlog

from fetchline.errors import FetchlineError, UsageError
from fetchline.monitoring.dashboard import Reply, failure
from fetchline.monitoring.dashboard_queries import question_for
from fetchline.monitoring.logs import configure_logging
from fetchline.processes import Parent
from fetchline.queries.queries import Queries
from fetchline.queries.view import View
from fetchline.settings import Settings

# After this the page is told why the answer is slow, and asks again.
_PATIENCE_S = 1.5
# However many people look, Kafka is asked no more often than this.
_FRESH_S = 2
_MAX_QUESTIONS = 8
_NICENESS = 5

Key = tuple[str, frozenset[tuple[str, str]]]

logger = structlog.get_logger()


class Viewer:
    def __init__(self, settings: Settings, held: contextlib.AsyncExitStack) -> None:
        self._settings, self._held = settings, held
        self._queries: Queries | None = None
        self._turn = asyncio.Lock()
        self._answers: dict[Key, asyncio.Task[tuple[float, Reply]]] = {}
        self._delay = "reading from Kafka"

    async def reply_to(self, asked: tuple[str, dict[str, str]]) -> Reply:
        name, query = asked
        key, stale_at = (name, frozenset(query.items())), time.monotonic() - _FRESH_S
        self._answers = {k: a for k, a in self._answers.items() if not a.done() or a.result()[0] > stale_at}
        if key not in self._answers:
            if sum(not answer.done() for answer in self._answers.values()) >= _MAX_QUESTIONS:
                return failure(503, "too many questions at once")
            try:
                self._answers[key] = asyncio.create_task(self._answer(question_for(name, query)))
            except UsageError as error:
                return failure(400, str(error))
        if (await asyncio.wait([self._answers[key]], timeout=_PATIENCE_S))[0]:
            return self._answers[key].result()[1]
        return 202, msgspec.json.encode({"delay": self._delay})

    async def _answer(self, question: Callable[[View], object]) -> tuple[float, Reply]:
        async with self._turn:
            try:
                reply = 200, msgspec.json.encode(await (await self._connected()).ask(question))
            except FetchlineError as error:
                reply = failure(503, str(error))
            except Exception:
                logger.exception("dashboard_fault")
                reply = failure(500, "the dashboard failed; see the worker's log")
            self._note_delay("reading from Kafka")
            return time.monotonic(), reply

    async def _connected(self) -> Queries:
        if self._queries is None:
            queries = Queries(
                self._settings, Path(self._settings.worker.state_dir, "dashboard"), self._note_delay
            )
            self._queries = await self._held.enter_async_context(queries)
        return self._queries

    def _note_delay(self, why: str) -> None:
        self._delay = why


async def _serve() -> None:
    parent = await Parent.connect()
    async with contextlib.AsyncExitStack() as held:
        await parent.answer(Viewer(parent.arguments, held).reply_to)


if __name__ == "__main__":
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the worker, which ends us
    os.nice(_NICENESS)
    configure_logging("warning")
    asyncio.run(_serve())
