"""Finds and writes the transaction markers that a broker with KAFKA-20734 skips.

In Kafka 4.3 and 4.4.0, the coordinator skips the marker for a partition that has no leader at that moment, as
during a broker's shutdown. The transaction then stays open on that partition. It holds up every reader, and
the producer's next marker there decides it: an abort erases a commit that was acknowledged, and a commit
publishes records that were aborted.

The remedy is to check that a transaction is closed on every partition before the next one begins, and to
close it with an empty transaction where it is not.
"""

import asyncio
import time
from collections.abc import Collection
from typing import NamedTuple

from aiokafka.client import CoordinationType

from fetchline.kafka.cluster import Cluster
from fetchline.kafka.errors import RetriableError, check, kafka_errors
from fetchline.kafka.producer import Producer
from fetchline.kafka.protocol import producers_request, transaction_request
from fetchline.kafka.records import Partition, SkippedMarker

# Brokers do not tell their release, but 4.3 is the first that takes version 5 of DescribeLogDirs.
_DESCRIBE_LOG_DIRS, _FIRST_AFFECTED_VERSION = 35, 5
_TRANSACTIONAL_ID_NOT_FOUND = 105
# Markers usually land within a few milliseconds of the commit.
_FIRST_WAIT_S, _LONGEST_WAIT_S = 0.001, 0.25
_SUSPICIOUS_AFTER_S = 0.25


class _OpenTransaction(NamedTuple):
    partition: Partition
    producer_id: int
    first_offset: int


def may_skip_markers(cluster: Cluster) -> bool:
    """Whether any broker is of release 4.3 or later."""
    return any(
        versions.get(_DESCRIBE_LOG_DIRS, (0, 0))[1] >= _FIRST_AFFECTED_VERSION
        for versions in cluster.brokers.api_versions.values()
    )


class MarkerRepair:
    """Keeps one transactional id's transactions from staying open. It outlives the id's producers.

    Its methods raise RetriableError, or wait for an absent leader for ever. The caller sets the time limit.
    """

    def __init__(self, cluster: Cluster, transactional_id: str) -> None:
        self._cluster, self.transactional_id = cluster, transactional_id
        self.repaired: list[SkippedMarker] = []
        self._committed: set[_OpenTransaction] = set()
        """Transactions that were found open although the coordinator had committed them."""

    async def before_fencing(self, producer: Producer, topics: Collection[str]) -> None:
        """Notes which open transactions were committed, because fencing makes the coordinator forget that."""
        await self._cluster.refresh(*topics, max_age_s=0)
        # In this order: a transaction that begins between the two questions is then not taken as committed.
        found = await self._open_transactions(producer, self._cluster.partitions(*topics))
        if await self._coordinator_state() in ("PrepareCommit", "CompleteCommit"):
            self._committed = found

    async def after_fencing(self, producer: Producer, topics: Collection[str]) -> None:
        """Closes whatever earlier producers left open. What is not known to be committed is aborted."""
        found = await self._left_open_by(producer, self._cluster.partitions(*topics))
        for commit, transactions in ((True, found & self._committed), (False, found - self._committed)):
            if transactions:
                await self._close(producer, transactions, commit=commit)
                await self.confirm(producer, [each.partition for each in transactions], commit=commit)

    async def confirm(
        self, producer: Producer, partitions: Collection[Partition], *, commit: bool = True
    ) -> None:
        """Returns once the transaction that has just ended is closed on these partitions."""
        suspicious_at, wait_s = time.monotonic() + _SUSPICIOUS_AFTER_S, _FIRST_WAIT_S
        while partitions:
            await asyncio.sleep(wait_s)
            wait_s = min(2 * wait_s, _LONGEST_WAIT_S)
            # Once the coordinator is done, a missing marker was skipped, and is not just late.
            is_done = time.monotonic() > suspicious_at and await self._is_done(producer, partitions)
            found = await self._left_open_by(producer, partitions)
            partitions = [transaction.partition for transaction in found]
            if found and is_done:
                await self._close(producer, found, commit=commit)

    async def _close(self, producer: Producer, transactions: set[_OpenTransaction], *, commit: bool) -> None:
        await producer.write_markers([transaction.partition for transaction in transactions], commit=commit)
        markers = [SkippedMarker(*partition, offset, commit) for partition, _, offset in sorted(transactions)]
        self.repaired += [marker for marker in markers if marker not in self.repaired]

    async def _is_done(self, producer: Producer, partitions: Collection[Partition]) -> bool:
        try:
            state = await self._coordinator_state()
            await self._find_leaders(partitions)
        except RetriableError as error:
            producer.note_error(error)
            return False
        return state in ("CompleteCommit", "CompleteAbort")

    async def _coordinator_state(self) -> str | None:
        name = self.transactional_id
        with kafka_errors("describe its transaction"):
            request = transaction_request(name)
            reply = await self._cluster.ask_coordinator(name, request, CoordinationType.TRANSACTION)
            error_code, _, state, *_ = reply.transactions[0]
            if error_code == _TRANSACTIONAL_ID_NOT_FOUND:
                return None
            check(error_code, name)
        return str(state)

    async def _left_open_by(
        self, producer: Producer, partitions: Collection[Partition]
    ) -> set[_OpenTransaction]:
        found = await self._open_transactions(producer, partitions)
        return {transaction for transaction in found if transaction.producer_id == producer.producer_id}

    async def _open_transactions(
        self, producer: Producer, partitions: Collection[Partition]
    ) -> set[_OpenTransaction]:
        """The open transactions of all producers. It waits for as long as a partition has no leader."""
        answers, failed = None, False
        while answers is None:
            try:
                if failed:
                    await asyncio.sleep(_LONGEST_WAIT_S)
                    await self._find_leaders(partitions)
                with kafka_errors("look for open transactions"):
                    answers = await self._cluster.ask_leaders(partitions, producers_request)
            except RetriableError as error:
                producer.note_error(error)
                failed = True
        return {
            _OpenTransaction(partition, producer_id, first_offset)
            for partition, (_, producers, _) in answers.items()
            for producer_id, *_, first_offset, _ in producers
            if first_offset >= 0
        }

    async def _find_leaders(self, partitions: Collection[Partition]) -> None:
        await self._cluster.refresh(*{partition.topic for partition in partitions}, max_age_s=0)
