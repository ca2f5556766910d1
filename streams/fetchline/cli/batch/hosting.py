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
    # After a kill, the restarted broker must wait for its old session to expire. A short timeout is safe
    # with a single node.
    "broker.session.timeout.ms": 4000,
    "log.retention.ms": -1,
}
_WORKER_STOP_S = 30
_CHECK_INTERVAL_S = 2
# This is longer than a restart of the deployment's own workers takes.
_NO_WORKER_GRACE_S = 15


@contextlib.contextmanager
def local_broker(folder: Path, console: Console) -> Iterator[LocalBroker]:
    """Runs a local broker for the length of the block."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    broker = LocalBroker(folder, properties=_BROKER_PROPERTIES)
    try:
        kafka_jars(broker.version)  # before the spinner, because a download shows its own progress bar
        with console.status("Starting a local Kafka"):
            broker.launch()
            import_module("fetchline.worker.worker")  # this takes a second, so do it while Java starts
            broker.wait_until_ready()
        yield broker
    finally:
        broker.stop()


def run_until_interrupted(main: Coroutine[Any, Any, T]) -> T:
    """Runs a coroutine. Ctrl-C and SIGTERM cancel it, let it clean up, and then raise KeyboardInterrupt."""

    async def interruptible() -> T:
        task = asyncio.ensure_future(main)
        for number in (signal.SIGINT, signal.SIGTERM):
            asyncio.get_running_loop().add_signal_handler(number, task.cancel)
        return await task

    try:
        return uvloop.run(interruptible())
    except asyncio.CancelledError:
        raise KeyboardInterrupt from None


async def run_alongside(main: Coroutine[Any, Any, T], *background: Coroutine[Any, Any, Any]) -> T:
    """Runs `main` with background tasks, which are cancelled when it ends. An error in any ends them all."""
    first = asyncio.ensure_future(main)
    tasks = [first, *map(asyncio.ensure_future, background)]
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
    """Raises if the local broker's process ends."""
    while broker.pid:
        await asyncio.sleep(0.5)
    raise broker.error_from_log("stopped by itself")


async def host_worker(settings: Settings, progress: RunProgress) -> NoReturn:
    """Runs a worker in this process until cancelled, and then lets it shut down cleanly."""
    from fetchline.worker.worker import serve

    stop, ready = asyncio.Event(), asyncio.Event()
    serving = asyncio.ensure_future(serve(settings, stop, ready))
    try:
        progress.stall_reason = "the worker is starting"
        while not serving.done():
            await asyncio.wait([serving], timeout=0.1 if progress.stall_reason else None)
            progress.stall_reason = None if ready.is_set() else progress.stall_reason
        serving.result()
        raise FetchlineError("the worker stopped by itself")
    finally:
        stop.set()
        if not serving.done():
            await asyncio.wait_for(serving, _WORKER_STOP_S)


async def wait_until_no_worker(session: Session, progress: RunProgress, *, report_only: bool) -> None:
    """Returns when the deployment has had no worker for a while.

    With `report_only` it never returns, and only shows in `progress` that no worker is running.
    """
    last_seen = time.monotonic()
    while True:
        await asyncio.sleep(_CHECK_INTERVAL_S)
        workers = await session.count_workers()
        progress.stall_reason = None if workers else "no worker is running"
        last_seen = time.monotonic() if workers else last_seen
        if not report_only and time.monotonic() - last_seen > _NO_WORKER_GRACE_S:
            return
