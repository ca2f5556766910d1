"""Notices when Kafka stops answering, and when a topic goes missing, grows or is recreated."""

import asyncio
import time

import structlog

from fetchline.faults import Faults
from fetchline.kafka.errors import RetriableError
from fetchline.ledger.kafka_log import KafkaLog
from fetchline.worker.partitions import Partitions

_CHECK_EVERY_S = 3
_OUTAGE_AFTER_S = 10
_RECREATED = "it was deleted and created again; `fetchline topics --adopt` reads the new topic from its start"

logger = structlog.get_logger()


class TopicMonitor:
    """Describes the deployment's topics every few seconds, which also keeps their leaders up to date."""

    def __init__(self, log: KafkaLog, partitions: Partitions, faults: Faults) -> None:
        self._log, self._partitions, self._faults = log, partitions, faults
        self._answered_at = time.monotonic()
        self._error: str | None = None
        self._was_adopted = True

    @property
    def outage(self) -> str | None:
        """Says why no work can be done, if Kafka does not answer or a topic is missing."""
        if time.monotonic() - self._answered_at > _OUTAGE_AFTER_S:
            return f"Kafka does not answer: {self._error}" if self._error else "Kafka does not answer"
        return f"the topic {min(self._log.missing)} does not exist" if self._log.missing else None

    async def run(self) -> None:
        """Runs until it is cancelled. Raises FetchlineError if an internal topic is recreated or grows."""
        while True:
            await asyncio.sleep(_CHECK_EVERY_S)
            await self._check()

    async def _check(self) -> None:
        """Logs each outage and each change of a topic once."""
        log, requests = self._log, self._log.names.requests
        was_missing = log.missing
        try:
            inputs_changed = await log.refresh_topics()
        except RetriableError as error:
            if self._error is None:
                logger.warning("kafka_unreachable", cause=str(error))
            self._error, self._faults.muted = str(error), True
            return
        if self._error is not None:
            logger.info("kafka_reachable", after_s=round(time.monotonic() - self._answered_at))
        self._answered_at, self._error, self._faults.muted = time.monotonic(), None, False
        for topic in sorted(log.missing - was_missing):
            logger.error("topic_missing", topic=topic, detail="work that needs it waits until it is back")
        for topic in sorted(was_missing - log.missing):
            logger.info("topic_back", topic=topic)
        if self._was_adopted and not log.inputs[requests].adopted:
            logger.error("intake_stopped", topic=requests, detail=_RECREATED)
        self._was_adopted = log.inputs[requests].adopted
        if inputs_changed:
            logger.info("input_topics_changed")
            for ledger in self._partitions.ledgers.values():
                ledger.wake()
