"""fetchline worker"""

import asyncio
import signal

import uvloop

from fetchline.agents.logs import Level, configure_logging
from fetchline.agents.worker import Worker
from fetchline.cli.options import Config
from fetchline.settings import Settings, load_settings


def worker(*, config: Config = None, log_level: Level = "info") -> None:
    """Run the stream processor. SIGTERM or Ctrl-C drains it and hands its partitions over.

    Parameters
    ----------
    log_level
        The least that is logged.
    """
    settings = load_settings(config)
    configure_logging(log_level)
    uvloop.run(_serve(settings))


async def _serve(settings: Settings) -> None:
    stop = asyncio.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    await Worker(settings).run(stop)
