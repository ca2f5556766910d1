"""Runs several workers as processes of one service, and serves their health and metrics on one port."""

import asyncio
import signal
import time
from collections import deque
from pathlib import Path
from typing import Any, Literal, NamedTuple

import structlog
from msgspec import structs
from prometheus_client import Metric

from fetchline.errors import FetchlineError, UsageError
from fetchline.monitoring.logs import Level
from fetchline.monitoring.metrics import readiness_metric, restarts_metric
from fetchline.monitoring.server import Health
from fetchline.processes import Child, NoAnswer, describe_exit
from fetchline.settings import Settings

MAX_RESTARTS = 5
RESTARTS_WITHIN_S = 600
_RESTART_AFTER_S = 1
# Less than the 3 s or more that probes and scrapes allow.
_ANSWER_TIMEOUT_S = 2
_START_TIMEOUT_S = 60
# A worker that has not drained by then is killed. Its own limits add up to less.
STOP_S = 40

Question = Literal["health", "metrics"]

logger = structlog.get_logger()


def stop_on_signals() -> asyncio.Event:
    """An event that SIGINT or SIGTERM sets. It tells a worker, or a supervisor, to drain."""
    stop = asyncio.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    return stop


class WorkerArguments(NamedTuple):
    """What the supervisor sends to each process that it starts."""

    settings: Settings
    process: int
    log_level: Level
    reload_failed: bool = False


class Reload(NamedTuple):
    """Tells a worker of a reload."""

    settings: Settings | None
    """None if the supervisor refused the file."""


class _WorkerProcess:
    """One of the supervisor's workers, through all its restarts."""

    def __init__(self, arguments: WorkerArguments) -> None:
        self.arguments = arguments
        self.name = f"process {arguments.process}"
        self.child: Child | None = None
        self.started_at = time.monotonic()
        self.restarts = 0
        self._is_silent = False

    @property
    def is_starting(self) -> bool:
        if self.child is None or self.child.ended:
            return True
        return not self.child.has_answered and time.monotonic() < self.started_at + _START_TIMEOUT_S

    async def ask(self, question: Question) -> Any:
        """The worker's answer, or None if it gives none. The first silence is logged."""
        try:
            answer = self.child and await self.child.ask(question, _ANSWER_TIMEOUT_S)
        except NoAnswer as error:
            if not (self._is_silent or self.is_starting):
                logger.error("process_silent", process=self.arguments.process, cause=f"it {error}")
            self._is_silent = not self.is_starting
            return None
        self._is_silent = False
        return answer

    def reload(self, settings: Settings | None) -> None:
        """Passes a reload on to the process, and to every one that is started in its place."""
        if settings is not None:
            settings = _settings_of(self.arguments.process, settings)
        self.arguments = self.arguments._replace(
            settings=settings or self.arguments.settings, reload_failed=settings is None
        )
        if self.child:
            self.child.tell(Reload(settings))

    async def start(self) -> Child:
        arguments = self.arguments
        self.child = child = await Child.start("fetchline.worker.supervised", arguments)
        self.started_at = time.monotonic()
        if self.arguments.settings is not arguments.settings:  # a reload came while it was being started
            child.tell(Reload(self.arguments.settings))
        if self.arguments is not arguments and self.arguments.reload_failed:
            child.tell(Reload(None))
        return child

    async def health(self) -> Health:
        no_answer = Health(None, "starting") if self.is_starting else Health("does not answer", None)
        return await self.ask("health") or no_answer


class Supervisor:
    """Starts the worker processes, restarts those that are killed, and merges what they report."""

    def __init__(self, settings: Settings, processes: int, log_level: Level) -> None:
        self._workers = [
            _WorkerProcess(WorkerArguments(_settings_of(n, settings), n, log_level)) for n in range(processes)
        ]

    async def run(self, stop: asyncio.Event) -> None:
        """Runs until `stop` is set. If a worker fails, it drains the rest and raises FetchlineError."""
        tasks = [asyncio.create_task(self._keep_running(worker, stop)) for worker in self._workers]
        for task in tasks:
            task.add_done_callback(lambda _: stop.set())
        for error in await asyncio.gather(*tasks, return_exceptions=True):
            if error is not None:
                raise error

    async def reload(self, settings: Settings) -> None:
        """Gives the settings to every worker. If they cannot be used, it raises UsageError and gives none."""
        # This import is late so that a supervisor that never reloads does not load the page readers.
        from fetchline.worker.caller import check_usable

        check_usable(settings)
        settings.alerts.webhook()
        for worker in self._workers:
            worker.reload(settings)

    def note_failed_reload(self) -> None:
        for worker in self._workers:
            worker.reload(None)

    async def health(self) -> Health:
        answers = await asyncio.gather(*(worker.health() for worker in self._workers))
        healths = {worker.name: health for worker, health in zip(self._workers, answers, strict=True)}
        faults = [f"{name}: {fault}" for name, (fault, _) in healths.items() if fault]
        not_ready = [f"{name}: {reason}" for name, (_, reason) in healths.items() if reason]
        return Health("; ".join(faults) or None, "; ".join(not_ready) or None)

    async def metrics(self) -> list[Metric]:
        """Every worker's metrics, told apart by a `process` label."""
        merged: dict[str, Metric] = {}
        answers = await asyncio.gather(*(worker.ask("metrics") for worker in self._workers))
        for worker, families in zip(self._workers, answers, strict=True):
            label = {"process": str(worker.arguments.process)}
            for metric in (*(families or [readiness_metric(False)]), restarts_metric(worker.restarts)):
                into = merged.setdefault(metric.name, Metric(metric.name, metric.documentation, metric.type))
                into.samples += [sample._replace(labels=sample.labels | label) for sample in metric.samples]
        return list(merged.values())

    async def _keep_running(self, worker: _WorkerProcess, stop: asyncio.Event) -> None:
        """Restarts a worker that was killed. One that exits with an error needs a person, so all stop."""
        deaths: deque[float] = deque(maxlen=MAX_RESTARTS + 1)
        while not stop.is_set():
            status = await self._run_once(worker, stop)
            # A worker that is still starting has no handler for the signal yet, and dies of it.
            if stop.is_set() and status in (0, -signal.SIGTERM, -signal.SIGINT):
                return
            ended = f"{worker.name} {describe_exit(status)}"
            if status > 0 or stop.is_set():
                error = UsageError if status == UsageError.exit_code else FetchlineError
                raise error(f"{ended}, and all have stopped; see the lines above")
            deaths.append(time.monotonic())
            if len(deaths) > MAX_RESTARTS and deaths[-1] - deaths[0] < RESTARTS_WITHIN_S:
                raise FetchlineError(f"{ended} after {MAX_RESTARTS} restarts, and all have stopped")
            logger.error(
                "process_died", process=worker.arguments.process, cause=f"it {describe_exit(status)}"
            )
            worker.restarts += 1
            await asyncio.sleep(_RESTART_AFTER_S)

    async def _run_once(self, worker: _WorkerProcess, stop: asyncio.Event) -> int:
        child = await worker.start()
        logger.info("process_started", process=worker.arguments.process, pid=child.process.pid)
        stopping = asyncio.create_task(_forward_stop(stop, child))
        try:
            return await child.process.wait()
        finally:
            stopping.cancel()


async def _forward_stop(stop: asyncio.Event, child: Child) -> None:
    await stop.wait()
    child.signal(signal.SIGTERM)
    await asyncio.sleep(STOP_S)
    child.signal(signal.SIGKILL)


def _settings_of(process: int, settings: Settings) -> Settings:
    state_dir = str(Path(settings.worker.state_dir, f"process-{process}"))
    return structs.replace(settings, worker=structs.replace(settings.worker, state_dir=state_dir, listen=""))
