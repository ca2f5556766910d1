"""Sends poll events, outside any transaction. One that is lost is sent again by its ledger."""

import asyncio
import contextlib

from aiokafka import AIOKafkaProducer
from aiokafka.errors import KafkaError

from fetchline.core.rows import encode
from fetchline.ledger.kafka.cluster import REQUEST_TIMEOUT_S, Cluster
from fetchline.ledger.kafka.writer import drop_producer
from fetchline.messages.due import Due

_MAX_WAITING = 20_000
_RETRY_S = 0.5


class Signals:
    def __init__(self, cluster: Cluster, topic: str) -> None:
        self._cluster, self._topic = cluster, topic
        self._waiting: list[tuple[int, Due]] = []
        self._woken = asyncio.Event()

    def send(self, partition: int, due: list[Due]) -> None:
        if len(self._waiting) < _MAX_WAITING:
            self._waiting += [(partition, event) for event in due]
            self._woken.set()

    async def run(self) -> None:
        while True:
            producer = AIOKafkaProducer(
                **self._cluster.options,
                request_timeout_ms=REQUEST_TIMEOUT_S * 1000,
                max_batch_size=256 * 1024,
                compression_type="zstd",
            )
            try:
                # aiokafka asserts that a partition exists.
                with contextlib.suppress(KafkaError, OSError, AssertionError):
                    await producer.start()
                    while True:
                        await self._send_waiting(producer)
            finally:
                await drop_producer(producer)
            await asyncio.sleep(_RETRY_S)

    async def _send_waiting(self, producer: AIOKafkaProducer) -> None:
        await self._woken.wait()
        self._woken.clear()
        waiting, self._waiting = self._waiting, []
        async with asyncio.timeout(REQUEST_TIMEOUT_S):
            sends = [
                await producer.send(self._topic, encode(event), event.domain.encode(), partition)
                for partition, event in waiting
            ]
            await asyncio.gather(*sends)
