"""Sends poll events, outside any transaction. One that is lost is sent again by its ledger."""

import asyncio

from fetchline.errors import FetchlineError
from fetchline.faults import FaultKind, Faults
from fetchline.kafka.cluster import Cluster
from fetchline.kafka.errors import LogError
from fetchline.kafka.producer import Producer, drop_producer
from fetchline.kafka.timeouts import REQUEST_TIMEOUT_S
from fetchline.messages.due import Due
from fetchline.messages.stored import encode

_MAX_WAITING = 20_000
_RETRY_S = 0.5


class Signals:
    def __init__(self, cluster: Cluster, topic: str, faults: Faults) -> None:
        self._cluster, self._topic, self._faults = cluster, topic, faults
        self._waiting: list[tuple[int, Due]] = []
        self._woken = asyncio.Event()

    def send(self, partition: int, due: list[Due]) -> None:
        if len(self._waiting) < _MAX_WAITING:
            self._waiting += [(partition, event) for event in due]
            self._woken.set()

    async def run(self) -> None:
        while True:
            producer = Producer(
                self._cluster, [self._topic], max_batch_size=256 * 1024, compression_type="zstd"
            )
            try:
                with producer.errors(f"write to {self._topic}"):
                    await producer.start()
                while True:
                    await self._woken.wait()
                    await self._send_waiting(producer)
                    self._faults.clear(FaultKind.POLL_EVENTS_UNSENT, self._topic)
            except (LogError, FetchlineError) as error:
                self._faults.report(FaultKind.POLL_EVENTS_UNSENT, self._topic, error)
                self._woken.set()
            finally:
                await drop_producer(producer)
            await asyncio.sleep(_RETRY_S)

    async def _send_waiting(self, producer: Producer) -> None:
        self._woken.clear()
        waiting, self._waiting = self._waiting, []
        producer.follow_cluster()
        try:
            with producer.errors(f"write to {self._topic}"):
                async with asyncio.timeout(REQUEST_TIMEOUT_S):
                    sends = [
                        await producer.send(self._topic, encode(event), event.domain.encode(), partition)
                        for partition, event in waiting
                    ]
                    await asyncio.gather(*sends)
        except (LogError, FetchlineError):
            # One event for each partition is kept, so that only a real success ends the fault.
            self._waiting += dict(waiting).items()
            raise
