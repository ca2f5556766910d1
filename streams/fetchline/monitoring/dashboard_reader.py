"""The child process that runs the queries behind the dashboard's API routes."""

import asyncio
import contextlib
import os
import signal
import time
from collections.abc import Callable
from pathlib import Path

import msgspec
import orjson
import structlog

from fetchline.errors import FetchlineError, UsageError
from fetchline.monitoring.dashboard import ApiReply, error_reply
from fetchline.monitoring.dashboard_views import query_for
from fetchline.monitoring.logs import configure_logging
from fetchline.processes import Parent
from fetchline.queries.cache.snapshot import Subject
from fetchline.queries.queries import Queries
from fetchline.queries.view import View
from fetchline.settings import Settings

# A query that takes longer gets a 202 with the reason for the delay, and the page asks again.
_REPLY_WITHIN_S = 1.5
# Replies are reused for this long, so that more viewers do not mean more load on Kafka.
_CACHE_S = 2
_MAX_PENDING_QUERIES = 8
_NICENESS = 5
_WAITING_FOR_KAFKA = "waiting for Kafka to answer"

CacheKey = tuple[str, frozenset[tuple[str, str]]]

logger = structlog.get_logger()

_READS: tuple[Subject, ...] = ("jobs", "watches")


class DashboardReader:
    """Runs one query at a time, and shares its reply among identical requests."""

    def __init__(self, settings: Settings, exit_stack: contextlib.AsyncExitStack) -> None:
        self._settings, self._exit_stack = settings, exit_stack
        self._queries: Queries | None = None
        self._query_lock = asyncio.Lock()
        self._replies: dict[CacheKey, asyncio.Task[tuple[float, ApiReply]]] = {}
        self._delay_reason = _WAITING_FOR_KAFKA

    async def reply_to(self, request: tuple[Settings, str, dict[str, str]]) -> ApiReply:
        self._settings, name, params = request
        key, stale_at = (name, frozenset(params.items())), time.monotonic() - _CACHE_S
        self._replies = {
            other: task
            for other, task in self._replies.items()
            if not task.done() or task.result()[0] > stale_at
        }
        if key not in self._replies:
            if sum(not task.done() for task in self._replies.values()) >= _MAX_PENDING_QUERIES:
                return error_reply(503, "too many questions at once")
            try:
                self._replies[key] = asyncio.create_task(self._run_query(query_for(name, params)))
            except UsageError as error:
                return error_reply(400, str(error))
        running = self._replies[key]  # another request may prune it while this one waits
        if (await asyncio.wait([running], timeout=_REPLY_WITHIN_S))[0]:
            return running.result()[1]
        return 202, orjson.dumps({"delay": self._delay_reason})

    async def _run_query(self, query: Callable[[View], object]) -> tuple[float, ApiReply]:
        """Returns the time at which the query finished, and its reply."""
        async with self._query_lock:
            try:
                reply = 200, msgspec.json.encode(await (await self._connected()).ask(query, reads=_READS))
            except FetchlineError as error:
                reply = error_reply(503, str(error))
            except Exception:
                logger.exception("dashboard_fault")
                reply = error_reply(500, "the dashboard failed; see the worker's log")
            self._set_delay_reason(_WAITING_FOR_KAFKA)
            return time.monotonic(), reply

    async def _connected(self) -> Queries:
        if self._queries is None:
            folder = Path(self._settings.worker.state_dir, "dashboard")
            queries = Queries(self._settings, folder, self._set_delay_reason)
            self._queries = await self._exit_stack.enter_async_context(queries)
        self._queries.settings = self._settings  # a reload never changes `[kafka]`, so the connection stays
        return self._queries

    def _set_delay_reason(self, why: str) -> None:
        self._delay_reason = why


async def _serve() -> None:
    parent = await Parent.connect()
    async with contextlib.AsyncExitStack() as exit_stack:
        await parent.answer(DashboardReader(parent.arguments, exit_stack).reply_to)


if __name__ == "__main__":
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the worker handles Ctrl-C, and then ends this process
    os.nice(_NICENESS)
    configure_logging("warning")
    asyncio.run(_serve())
