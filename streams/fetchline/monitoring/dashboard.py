"""Answers the dashboard's API requests through a child process, `dashboard_reader`.

Reading the whole deployment takes time and memory that the worker needs for its jobs.
"""

import asyncio
import signal

import orjson
import structlog

from fetchline.processes import Child, NoAnswer
from fetchline.settings import Settings

IDLE_S = 90
_ANSWER_S = 30
_MAX_CONCURRENT_REQUESTS = 16

ApiReply = tuple[int, bytes]
"""An HTTP status and a JSON body."""

logger = structlog.get_logger()


def error_reply(status: int, why: str) -> ApiReply:
    return status, orjson.dumps({"error": why})


class Dashboard:
    """Starts the reader process on the first request, and stops it after IDLE_S without any."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        """They are sent to the reader with each request, so they may be replaced at any time."""
        self._child: Child | None = None
        self._start_lock = asyncio.Lock()
        self._active_requests = 0
        self._idle_timer: asyncio.TimerHandle | None = None

    async def view(self, name: str, params: dict[str, str]) -> ApiReply:
        """The reply to `GET /api/<name>` with these query parameters."""
        if self._active_requests >= _MAX_CONCURRENT_REQUESTS:
            return error_reply(503, "too many questions at once")
        self._active_requests += 1
        try:
            reply: ApiReply = await (await self._reader()).ask((self.settings, name, params), _ANSWER_S)
            return reply
        except (NoAnswer, OSError) as error:
            cause = str(error) if isinstance(error, NoAnswer) else f"cannot start: {error.strerror}"
            logger.warning("dashboard_reader_failed", cause=cause)
            return error_reply(503, f"the process that reads for this page {cause}")
        finally:
            self._active_requests -= 1
            if self._idle_timer:
                self._idle_timer.cancel()
            self._idle_timer = asyncio.get_running_loop().call_later(IDLE_S, self._stop_idle_reader)

    async def aclose(self) -> None:
        if child := self._child:
            child.signal(signal.SIGKILL)
            await child.process.wait()

    async def _reader(self) -> Child:
        async with self._start_lock:
            if self._child is None or self._child.ended:
                self._child = await Child.start("fetchline.monitoring.dashboard_reader", self.settings)
            return self._child

    def _stop_idle_reader(self) -> None:
        if self._child and not self._active_requests:
            self._child.signal(signal.SIGKILL)  # safe: its only state is a transactional SQLite cache
            self._child = None
