"""The dashboard's data comes from a child process, which lives only while someone looks.

Reading the whole deployment takes time and memory that a worker must not spend.
"""

import asyncio
import signal

import msgspec
import structlog

from fetchline.processes import Child, NoAnswer
from fetchline.settings import Settings

IDLE_S = 90
_ANSWER_S = 30
_MAX_ASKERS = 16

Reply = tuple[int, bytes]
"""An HTTP status, and JSON."""

logger = structlog.get_logger()


def failure(status: int, why: str) -> Reply:
    return status, msgspec.json.encode({"error": why})


class Dashboard:
    def __init__(self, settings: Settings, idle_s: float = IDLE_S) -> None:
        self._settings, self._idle_s = settings, idle_s
        self._child: Child | None = None
        self._starting = asyncio.Lock()
        self._askers = 0
        self._idle: asyncio.TimerHandle | None = None

    async def view(self, name: str, query: dict[str, str]) -> Reply:
        if self._askers >= _MAX_ASKERS:
            return failure(503, "too many questions at once")
        self._askers += 1
        try:
            reply: Reply = await (await self._reader()).ask((name, query), _ANSWER_S)
            return reply
        except (NoAnswer, OSError) as error:
            cause = str(error) if isinstance(error, NoAnswer) else f"cannot start: {error.strerror}"
            logger.warning("dashboard_reader_failed", cause=cause)
            return failure(503, f"the process that reads for this page {cause}")
        finally:
            self._askers -= 1
            if self._idle:
                self._idle.cancel()
            self._idle = asyncio.get_running_loop().call_later(self._idle_s, self._dismiss)

    async def aclose(self) -> None:
        if child := self._child:
            child.signal(signal.SIGKILL)
            await child.process.wait()

    async def _reader(self) -> Child:
        async with self._starting:
            if self._child is None or self._child.ended:
                self._child = await Child.start("fetchline.monitoring.dashboard_reader", self._settings)
            return self._child

    def _dismiss(self) -> None:
        if self._child and not self._askers:
            self._child.signal(signal.SIGKILL)  # it holds only a cache, which is written in transactions
            self._child = None
