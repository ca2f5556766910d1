"""Runs several workers as processes of one service, and speaks for them all on one port."""

import asyncio
import signal
import time
from collections import deque
from pathlib import Path
from typing import Any, Literal, NamedTuple

import structlog
from msgspec import structs
from prometheus_client import Metric

from fetchline.errors import FetchlineError
from fetchline.monitoring.logs import Level
from fetchline.monitoring.metrics import readiness_metric, restarts_metric
from fetchline.monitoring.server import Health
from fetchline.processes import Child, NoAnswer, describe_exit
from fetchline.settings import Settings

MAX_RESTARTS = 5
RESTARTS_WITHIN_S = 600
_RESTART_AFTER_S = 1
# Less than the 3 s or more that probes and scrapes allow.
_ANSWER_S = 2
_START_S = 60
# A worker's own drain is bounded well below this.
STOP_S = 40

Question = Literal["health", "metrics"]

logger = structlog.get_logger()


class WorkerArguments(NamedTuple):
    settings: Settings
    process: int
    log_level: Level


class _WorkerProcess:
    def __init__(self, arguments: WorkerArguments) -> None:
        self.arguments = arguments
        self.name = f"process {arguments.process}"
        self.child: Child | None = None
        self.started_at = time.monotonic()
        self.restarts = 0
        self._is_silent = False

    @property
    def is_starting(self) -> bool:
        child = self.child
        return (
            child is None
            or child.ended
            or (not child.has_answered and time.monotonic() < self.started_at + _START_S)
        )

    async def ask(self, question: Question) -> Any:
        """None if there is no answer."""
        try:
            answer = self.child and await self.child.ask(question, _ANSWER_S)
        except NoAnswer as error:
            if not (self._is_silent or self.is_starting):
                logger.error("process_silent", process=self.arguments.process, cause=f"it {error}")
            self._is_silent = not self.is_starting
            return None
        self._is_silent = False
        return answer

    async def health(self) -> Health:
        silence = Health(None, "starting") if self.is_starting else Health("does not answer", None)
        return await self.ask("health") or silence


class Supervisor:
    def __init__(self, settings: Settings, processes: int, log_level: Level) -> None:
        self._slots = [
            _WorkerProcess(WorkerArguments(_settings_of(n, settings), n, log_level)) for n in range(processes)
        ]

    async def run(self, stop: asyncio.Event) -> None:
        """Until `stop` is set. Raises FetchlineError once a worker has failed, and the rest have drained."""
        keepers = [asyncio.create_task(self._keep(slot, stop)) for slot in self._slots]
        for keeper in keepers:
            keeper.add_done_callback(lambda _: stop.set())
        for error in await asyncio.gather(*keepers, return_exceptions=True):
            if error is not None:
                raise error

    async def health(self) -> Health:
        healths = list(
            zip(self._slots, await asyncio.gather(*(s.health() for s in self._slots)), strict=True)
        )
        faults = [f"{slot.name}: {health.fault}" for slot, health in healths if health.fault]
        not_ready = [
            f"{slot.name}: {health.not_ready_reason}" for slot, health in healths if health.not_ready_reason
        ]
        return Health("; ".join(faults) or None, "; ".join(not_ready) or None)

    async def metrics(self) -> list[Metric]:
        """Every worker's, told apart by a `process` label."""
        merged: dict[str, Metric] = {}
        answers = await asyncio.gather(*(slot.ask("metrics") for slot in self._slots))
        for slot, families in zip(self._slots, answers, strict=True):
            label = {"process": str(slot.arguments.process)}
            for metric in (*(families or [readiness_metric(False)]), restarts_metric(slot.restarts)):
                into = merged.setdefault(metric.name, Metric(metric.name, metric.documentation, metric.type))
                into.samples += [sample._replace(labels=sample.labels | label) for sample in metric.samples]
        return list(merged.values())

    async def _keep(self, slot: _WorkerProcess, stop: asyncio.Event) -> None:
        """A worker exits with an error only for what a person must mend, so that is not restarted."""
        deaths: deque[float] = deque(maxlen=MAX_RESTARTS + 1)
        while not stop.is_set():
            status = await self._run_once(slot, stop)
            # One that is still loading has no handler for the signal yet.
            if stop.is_set() and status in (0, -signal.SIGTERM, -signal.SIGINT):
                return
            ended = describe_exit(status)
            if status > 0 or stop.is_set():
                raise _WorkerFailed(f"{slot.name} {ended}, and all have stopped; see the lines above", status)
            deaths.append(time.monotonic())
            if len(deaths) > MAX_RESTARTS and deaths[-1] - deaths[0] < RESTARTS_WITHIN_S:
                raise FetchlineError(
                    f"{slot.name} {ended} after {MAX_RESTARTS} restarts, and all have stopped"
                )
            logger.error("process_died", process=slot.arguments.process, cause=f"it {ended}")
            slot.restarts += 1
            await asyncio.sleep(_RESTART_AFTER_S)

    async def _run_once(self, slot: _WorkerProcess, stop: asyncio.Event) -> int:
        slot.child = child = await Child.start("fetchline.worker.supervised", slot.arguments)
        slot.started_at = time.monotonic()
        logger.info("process_started", process=slot.arguments.process, pid=child.process.pid)
        stopping = asyncio.create_task(_pass_on(stop, child))
        try:
            return await child.process.wait()
        finally:
            stopping.cancel()


class _WorkerFailed(FetchlineError):
    def __init__(self, message: str, status: int) -> None:
        super().__init__(message)
        self.exit_code = 2 if status == 2 else 1


async def _pass_on(stop: asyncio.Event, child: Child) -> None:
    await stop.wait()
    child.signal(signal.SIGTERM)
    await asyncio.sleep(STOP_S)
    child.signal(signal.SIGKILL)


def _settings_of(process: int, settings: Settings) -> Settings:
    state_dir = str(Path(settings.worker.state_dir, f"process-{process}"))
    return structs.replace(settings, worker=structs.replace(settings.worker, state_dir=state_dir, listen=""))
