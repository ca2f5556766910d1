"""The `worker` command, which runs one worker or a supervisor of several."""

from typing import TYPE_CHECKING, Annotated

import structlog
import uvloop
from cyclopts import Parameter, validators

from fetchline.cli.options import Config
from fetchline.monitoring.logs import Level, configure_logging
from fetchline.monitoring.server import serving
from fetchline.settings import Settings, load_settings
from fetchline.worker.supervisor import Supervisor, stop_on_signals

if TYPE_CHECKING:
    from fetchline.worker.monitored import MonitoredWorker

Processes = Annotated[int, Parameter(validator=validators.Number(gte=1, lte=256))]

logger = structlog.get_logger()


def worker(*, config: Config = None, processes: Processes = 1, log_level: Level = "info") -> None:
    """Run the stream processor. SIGTERM or Ctrl-C drains it and hands its partitions over.

    Parameters
    ----------
    processes
        Workers to run, one for each core to be used. `worker.listen` serves them all.
    log_level
        The lowest level that is logged. At debug there is a line for every job.
    """
    settings = load_settings(config)
    configure_logging(log_level)
    if processes > settings.kafka.partitions:
        logger.warning("more_processes_than_partitions", partitions=settings.kafka.partitions)
    if processes > 1:
        uvloop.run(_serve(settings, Supervisor(settings, processes, log_level)))
        return
    # This import is late so that neither a supervisor nor `--help` loads Faust.
    from fetchline.worker.monitored import MonitoredWorker

    uvloop.run(_serve(settings, MonitoredWorker(settings, log_level)))


async def _serve(settings: Settings, service: "MonitoredWorker | Supervisor") -> None:
    stop = stop_on_signals()
    async with serving(settings, service):
        await service.run(stop)
