"""The parts of Faust that a worker replaces. Its version is pinned, and tests cover each."""

import contextlib
import dataclasses
from typing import Any

import faust
import structlog
from aiokafka import errors
from faust.tables import TableManager
from faust.transport.drivers import aiokafka as driver
from mode.threads import WorkerThread

from fetchline.kafka.patches import drop_consumer, pending_group_error

_UNREADABLE = (UnicodeDecodeError, errors.CorruptRecordException, errors.UnsupportedCodecError)

logger = structlog.get_logger()


class _Thread(WorkerThread):  # type: ignore[misc]
    """A consumer thread that nothing waits for. Faust's own blocks shutdown while a broker is silent."""

    def __init__(self, service: Any) -> None:
        super().__init__(service)
        self.daemon = True

    def run(self) -> None:
        with contextlib.suppress(BaseException):  # it has crashed the app with the same error
            super().run()

    def stop(self) -> None:
        """Returns without joining the thread."""


class _ConsumerThread(driver.AIOKafkaConsumerThread):  # type: ignore[misc]
    """Reads the polls topic a whole fetch at a time, and can be disconnected at once."""

    Worker = _Thread

    def on_crash(self, *_: object) -> None:
        """Does nothing. Faust's own method prints a traceback into the log."""

    async def on_thread_stop(self) -> None:
        self.disconnect()

    def disconnect(self) -> None:
        if self._consumer is not None:
            drop_consumer(self._consumer)

    async def _fetch_records(self, consumer: Any, partitions: Any, **options: Any) -> Any:
        try:
            fetched = await super()._fetch_records(consumer, partitions, **options)
        except _UNREADABLE as error:
            logger.warning("poll_events_skipped", cause=f"a batch cannot be read: {error!r}")
            # A new app would meet the same batch, so it is skipped. The ledgers send their events again.
            await consumer.seek_to_end(*consumer.assignment())
            return {}
        return {partition: [_as_one_message(records)] for partition, records in fetched.items() if records}


def _as_one_message(records: list[Any]) -> Any:
    """Delivers a whole fetch as one message, with a line for each record.

    Faust needs several event-loop iterations for each message, which starves polls on a busy worker.
    """
    return dataclasses.replace(records[-1], value=b"\n".join(record.value or b"" for record in records))


class _Consumer(driver.Consumer):  # type: ignore[misc]
    def _new_consumer_thread(self) -> _ConsumerThread:
        return _ConsumerThread(self, loop=self.loop, beacon=self.beacon)

    async def _add_gap(self, *_: object) -> None:
        """Does nothing. Each message stands for a whole fetch, so skipped offsets are not gaps."""

    def _new_offset(self, partition: Any) -> int | None:
        acked = self._acked.pop(partition, None)
        self._acked_index.pop(partition, None)
        return max(acked) + 1 if acked else None

    async def on_stop(self) -> None:
        """Skips Faust's last offset commit, which may never be answered. A repeated event is harmless."""


class _NoTables(TableManager):  # type: ignore[misc]
    async def on_start(self) -> None:
        """Starts as Faust's own method does, but without its sleep of a second."""
        await self._update_channels()
        await self.recovery.start()


class App(faust.App):  # type: ignore[misc]
    """A Faust app with no producer, no tables and no web server, which stops without waiting for Kafka."""

    class BootStrategy(faust.App.BootStrategy):  # type: ignore[misc]
        enable_kafka_producer = False
        enable_web = False

    def __init__(self, name: str, **options: Any) -> None:
        super().__init__(name, TableManager=_NoTables, **options)

    def _new_transport(self) -> Any:
        transport = super()._new_transport()
        transport.Consumer = _Consumer
        return transport

    @property
    def failure(self) -> BaseException | None:
        """The error that has stopped the app. It includes group errors, which Faust never collects."""
        consumer = self._consumer and self._consumer._thread._consumer
        failure: BaseException | None = (consumer and pending_group_error(consumer)) or self.crash_reason
        return failure

    def disconnect(self) -> None:
        """Closes the consumer's connections for good, which ends its heartbeats at once."""
        if self._consumer is not None:
            thread = self._consumer._thread
            with contextlib.suppress(RuntimeError):  # the thread has ended
                thread.thread_loop.call_soon_threadsafe(thread.disconnect)
