"""The `worker` command, which runs one worker or a supervisor of several."""

import asyncio
import signal
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import structlog
import uvloop
from cyclopts import Parameter, validators

from fetchline.cli.options import Config
from fetchline.monitoring.logs import Level, configure_logging
from fetchline.monitoring.server import serving
from fetchline.settings import Settings
from fetchline.worker.reloading import Reloader
from fetchline.worker.supervisor import Supervisor, stop_on_signals

if TYPE_CHECKING:
    from fetchline.worker.monitored import MonitoredWorker

Processes = Annotated[int, Parameter(validator=validators.Number(gte=1, lte=256))]

logger = structlog.get_logger()


def worker(*, config: Config = None, processes: Processes = 1, log_level: Level = "info") -> None:
    """Run the stream processor. SIGTERM or Ctrl-C drains it and hands its partitions over.

    SIGHUP reloads the policies, sources, providers and alerts.

    Parameters
    ----------
    processes
        Workers to run, one for each core to be used. `worker.listen` serves them all.
    log_level
        The lowest level that is logged. At debug there is a line for every job.
    """
    configure_logging(log_level)
    try:
        uvloop.run(_serve(config, processes, log_level))
    finally:
        signal.signal(signal.SIGHUP, signal.SIG_IGN)  # Python removes its handlers before the process ends


async def _serve(config: Path | None, processes: int, log_level: Level) -> None:
    stop, reloader = stop_on_signals(), Reloader(config)
    settings = reloader.settings
    if processes > settings.kafka.partitions:
        logger.warning("more_processes_than_partitions", partitions=settings.kafka.partitions)
    service = (
        Supervisor(settings, processes, log_level) if processes > 1 else _one_worker(settings, log_level)
    )
    async with serving(lambda: reloader.settings, service):
        reloading = asyncio.create_task(reloader.run(service, stop))
        try:
            await service.run(stop)
        finally:
            reloading.cancel()


def _one_worker(settings: Settings, log_level: Level) -> "MonitoredWorker":
    # This import is late so that neither a supervisor nor `--help` loads Faust.
    from fetchline.worker.monitored import MonitoredWorker

    return MonitoredWorker(settings, log_level)
