"""Runs the broker and the worker that a run needs, for as long as it needs them."""

import asyncio
import contextlib
import signal
import time
from collections.abc import Coroutine, Iterator
from importlib import import_module
from pathlib import Path
from typing import Any, NoReturn, TypeVar

import uvloop
from rich.console import Console

from fetchline.cli.batch.progress import RunProgress
from fetchline.client.session import Session
from fetchline.errors import FetchlineError
from fetchline.local.broker import LocalBroker
from fetchline.local.jars import kafka_jars
from fetchline.settings import Settings

T = TypeVar("T")

_BROKER_PROPERTIES = {
    # After a kill, the broker waits this long for its former self, and there is no other node to mislead.
    "broker.session.timeout.ms": 4000,
    "log.retention.ms": -1,
}
_WORKER_STOP_S = 30
_LOOK_EVERY_S = 2
# Longer than the gap in a restart of the deployment's own workers.
_NO_WORKER_GRACE_S = 15


@contextlib.contextmanager
def local_broker(folder: Path, console: Console) -> Iterator[LocalBroker]:
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    broker = LocalBroker(folder, properties=_BROKER_PROPERTIES)
    try:
        kafka_jars(broker.version)  # first, because a download has a progress bar of its own
        with console.status("Starting a local Kafka"):
            broker.launch()
            import_module("fetchline.worker.worker")  # a second's work, done while Java starts
            broker.wait_until_ready()
        yield broker
    finally:
        broker.stop()


def run_until_interrupted(main: Coroutine[Any, Any, T]) -> T:
    """Ctrl-C and SIGTERM cancel it, so that it can clean up, and then raise KeyboardInterrupt."""

    async def interruptible() -> T:
        task = asyncio.ensure_future(main)
        for number in (signal.SIGINT, signal.SIGTERM):
            asyncio.get_running_loop().add_signal_handler(number, task.cancel)
        return await task

    try:
        return uvloop.run(interruptible())
    except asyncio.CancelledError:
        raise KeyboardInterrupt from None


async def beside(main: Coroutine[Any, Any, T], *companions: Coroutine[Any, Any, Any]) -> T:
    """Runs `main` with companions that last until it ends. The failure of any is the failure of all."""
    first = asyncio.ensure_future(main)
    tasks = [first, *map(asyncio.ensure_future, companions)]
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        for task in done - {first}:
            task.result()
        return first.result()
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)


async def watch_broker(broker: LocalBroker) -> NoReturn:
    while broker.pid:
        await asyncio.sleep(0.5)
    raise broker.error_from_log("stopped by itself")


async def host_worker(settings: Settings, tally: RunProgress) -> NoReturn:
    """Runs a worker until it is cancelled, and then lets it hand over in order."""
    from fetchline.worker.worker import serve

    stop, ready = asyncio.Event(), asyncio.Event()
    serving = asyncio.ensure_future(serve(settings, stop, ready))
    try:
        tally.stall_reason = "the worker is starting"
        while not serving.done():
            await asyncio.wait([serving], timeout=0.1 if tally.stall_reason else None)
            tally.stall_reason = None if ready.is_set() else tally.stall_reason
        serving.result()
        raise FetchlineError("the worker stopped by itself")
    finally:
        stop.set()
        if not serving.done():
            await asyncio.wait_for(serving, _WORKER_STOP_S)


async def until_no_worker(session: Session, tally: RunProgress, *, for_ever: bool) -> None:
    """Returns when the deployment has had no worker for a while, unless it is only to report that."""
    last_seen = time.monotonic()
    while True:
        await asyncio.sleep(_LOOK_EVERY_S)
        workers = await session.count_workers()
        tally.stall_reason = None if workers else "no worker is running"
        last_seen = time.monotonic() if workers else last_seen
        if not for_ever and time.monotonic() - last_seen > _NO_WORKER_GRACE_S:
            return
