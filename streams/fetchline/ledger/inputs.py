"""Reads a ledger's input partitions, one fetch ahead of its steps."""

import asyncio
from collections import deque
from collections.abc import Callable

from fetchline.core.state.positions import positions_in
from fetchline.core.state.rows import Progress
from fetchline.core.step import Gap, Input, Position, Received, TopicSeen
from fetchline.faults import FaultKind, Faults
from fetchline.kafka.errors import OutOfRange, RetriableError
from fetchline.ledger.log import InputTopic, Log, Reader
from fetchline.messages.topics import Names

MAX_RECORDS_PER_STEP = 500
MAX_BYTES_PER_STEP = 2 * 2**20
_FETCH_WAIT_S = 10
_RETRY_S = 0.25


class InputReader:
    """One input partition. It fetches again only when the ledger has taken most of the last fetch."""

    def __init__(
        self,
        reader: Reader,
        topic: str,
        partition: int,
        offset: int,
        wake: Callable[[], None],
        faults: Faults,
    ) -> None:
        self.topic, self.partition = topic, partition
        self.waiting: deque[Input] = deque()
        self._reader = reader
        self._offset = offset
        self._wake = wake
        self._faults, self._subject = faults, f"{topic} partition {partition}"
        self._end_at_start: int | None = None
        self._hungry = asyncio.Event()
        self._task = asyncio.create_task(self._run())
        self._task.add_done_callback(lambda _: wake())

    @property
    def caught_up(self) -> bool:
        """Whether all that the partition held when the feed began has been taken."""
        return self._end_at_start is not None and self._offset >= self._end_at_start and not self.waiting

    def take(self) -> list[Input]:
        if self._task.done():
            self._task.result()
        taken: list[Input] = []
        size = 0
        while self.waiting and len(taken) < MAX_RECORDS_PER_STEP and size < MAX_BYTES_PER_STEP:
            taken.append(item := self.waiting.popleft())
            if type(item) is Received:
                size += len(item.value or b"") + sum(len(value or b"") for _, value in item.headers)
        if not self.waiting or (len(self.waiting) < MAX_RECORDS_PER_STEP and size < MAX_BYTES_PER_STEP):
            self._hungry.set()
        return taken

    def close(self) -> None:
        self._task.cancel()
        self._reader.close()
        self._faults.clear(FaultKind.INPUT_UNREADABLE, self._subject)
        self._faults.clear(FaultKind.INPUT_BLOCKED, self._subject)

    async def _run(self) -> None:
        wait_s = _FETCH_WAIT_S
        while True:
            try:
                if self._end_at_start is None:
                    self._end_at_start = (await self._reader.bounds()).stable
                    self._wake()
                await self._fetch(wait_s)
            except RetriableError as error:
                self._faults.report(FaultKind.INPUT_UNREADABLE, self._subject, error)
                wait_s = 0  # so that the end of the fault shows at once
                await asyncio.sleep(_RETRY_S)
            else:
                self._faults.clear(FaultKind.INPUT_UNREADABLE, self._subject)
                wait_s = _FETCH_WAIT_S
            if self.waiting:
                self._hungry.clear()
                self._wake()
                await self._hungry.wait()

    async def _fetch(self, wait_s: float) -> None:
        topic, partition, offset = self.topic, self.partition, self._offset
        try:
            messages, self._offset = await self._reader.fetch(offset, wait_s)
        except OutOfRange:
            await self._skip_gap()
            return
        self.waiting += [
            Received(topic, partition, m.offset, m.sent_at, m.value, m.headers) for m in messages
        ]
        if self._offset > (messages[-1].offset + 1 if messages else offset):
            self.waiting.append(Position(topic, partition, self._offset))
        if self._offset == offset and self._reader.has_open_transaction:
            cause = f"records from offset {offset} on wait behind a transaction that a producer has left open"
            self._faults.report(FaultKind.INPUT_BLOCKED, self._subject, cause)
        else:
            self._faults.clear(FaultKind.INPUT_BLOCKED, self._subject)

    async def _skip_gap(self) -> None:
        """A position beyond the end is never reset: the leader may be stale, or Kafka has lost records."""
        start, _, end = await self._reader.bounds()
        if start <= self._offset:
            raise RetriableError(f"it was read up to offset {self._offset}, but now ends at {end}")
        self.waiting.append(Gap(self.topic, self.partition, self._offset, start))
        self._offset = start


class LedgerInputs:
    """Ledger p of N reads jobs partition p, the requests partitions q with q mod N = p, and all commands."""

    def __init__(
        self,
        log: Log,
        names: Names,
        partition: int,
        progress: Progress,
        wake: Callable[[], None],
        faults: Faults,
    ) -> None:
        self._log, self._names, self._partition = log, names, partition
        self._progress = progress
        self._wake, self._faults = wake, faults
        self._seen: dict[str, InputTopic] | None = None
        self._feeds: list[InputReader] = []

    @property
    def has_more(self) -> bool:
        return any(feed.waiting for feed in self._feeds)

    @property
    def knows_commands(self) -> bool:
        """No call starts before this, so that a pause sent while no worker ran still holds."""
        return all(feed.caught_up for feed in self._feeds if feed.topic == self._names.control)

    def take(self) -> list[Input]:
        """The next inputs. Those of the last call must have been applied to the progress."""
        if self._seen is not self._log.inputs:
            return self._follow(self._log.inputs)
        inputs: list[Input] = []
        for feed in self._feeds:
            taken = feed.take()
            # Markers come to the jobs topic all the time, and alone they are not worth a transaction.
            if feed.topic != self._names.jobs or any(type(item) is not Position for item in taken):
                inputs += taken
        return inputs

    def close(self) -> None:
        for feed in self._feeds:
            feed.close()
        self._feeds = []

    def _follow(self, topics: dict[str, InputTopic]) -> list[Input]:
        self.close()
        self._seen = topics
        names, ledgers = self._names, topics[self._names.jobs].partitions
        inputs: list[Input] = []
        for name in (names.control, names.jobs, names.requests):
            topic = topics[name]
            inputs.append(TopicSeen(name, topic.id, topic.adopted))
            positions = topic.starts | positions_in(self._progress, names.role(name), topic.id)
            for number in range(topic.partitions if topic.adopted else 0):
                if name == names.control or number % ledgers == self._partition:
                    reader, offset = self._log.reader(name, number), positions.get(number, 0)
                    self._feeds.append(InputReader(reader, name, number, offset, self._wake, self._faults))
        return inputs
