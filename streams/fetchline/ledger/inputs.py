"""What arrives for a ledger's next step: records, read one fetch ahead, call results and poll events."""

import asyncio
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field

from fetchline.core.calls import Accepted, SitePages
from fetchline.core.state.positions import positions_in
from fetchline.core.state.progress import Progress
from fetchline.core.step import Finished, Gap, Input, Position, Received, TopicSeen
from fetchline.faults import FaultKind, Faults
from fetchline.kafka.errors import OutOfRange, RetriableError
from fetchline.ledger.log import InputTopic, Log, Reader
from fetchline.messages.topics import Names

MAX_RECORDS_PER_STEP = 500
MAX_BYTES_PER_STEP = 2 * 2**20
MAX_RESULT_BYTES_PER_STEP = 4 * 2**20
MAX_POLL_EVENTS_PER_STEP = 1000
_MAX_POLL_EVENTS = 20 * MAX_POLL_EVENTS_PER_STEP
# A reader that holds no more than this goes on fetching, so that the next step includes the newest records.
_FEW_RECORDS, _FEW_BYTES = 50, 64 * 1024
_FETCH_WAIT_S = 10
_RETRY_S = 0.25

PollEvent = tuple[str, int]
"""A job's name, and the token that its poll event carries."""


@dataclass
class InputReader:
    """Reads one input partition in a task of its own, and fetches again once most of a fetch is taken."""

    reader: Reader
    topic: str
    partition: int
    offset: int
    wake: Callable[[], None]
    faults: Faults

    def __post_init__(self) -> None:
        self.fetched: deque[Input] = deque()
        self._subject = f"{self.topic} partition {self.partition}"
        self._end_at_start: int | None = None
        self._wants_more = asyncio.Event()
        self._task = asyncio.create_task(self._run())
        self._task.add_done_callback(lambda _: self.wake())

    @property
    def caught_up(self) -> bool:
        """Whether the ledger has taken everything that the partition held when this reader began."""
        return self._end_at_start is not None and self.offset >= self._end_at_start and not self.fetched

    def take(self) -> list[Input]:
        """One step's worth of inputs. Raises the error that ended the reading task, if one did."""
        if self._task.done():
            self._task.result()
        taken: list[Input] = []
        size = 0
        while self.fetched and len(taken) < MAX_RECORDS_PER_STEP and size < MAX_BYTES_PER_STEP:
            taken.append(item := self.fetched.popleft())
            size += _size_of(item)
        if not self.fetched or (len(self.fetched) < MAX_RECORDS_PER_STEP and size < MAX_BYTES_PER_STEP):
            self._wants_more.set()
        return taken

    def close(self) -> None:
        self._task.cancel()
        self.reader.close()
        self.faults.clear(FaultKind.INPUT_UNREADABLE, self._subject)
        self.faults.clear(FaultKind.INPUT_BLOCKED, self._subject)

    async def _run(self) -> None:
        wait_s = _FETCH_WAIT_S
        while True:
            try:
                if self._end_at_start is None:
                    self._end_at_start = (await self.reader.bounds()).stable
                    self.wake()
                await self._fetch(wait_s)
            except RetriableError as error:
                self.faults.report(FaultKind.INPUT_UNREADABLE, self._subject, error)
                wait_s = 0  # so that the end of the fault shows at once
                await asyncio.sleep(_RETRY_S)
            else:
                self.faults.clear(FaultKind.INPUT_UNREADABLE, self._subject)
                wait_s = _FETCH_WAIT_S
            if self.fetched:
                self.wake()
            if len(self.fetched) > _FEW_RECORDS or sum(map(_size_of, self.fetched)) > _FEW_BYTES:
                self._wants_more.clear()
                await self._wants_more.wait()

    async def _fetch(self, wait_s: float) -> None:
        topic, partition, offset = self.topic, self.partition, self.offset
        try:
            messages, self.offset = await self.reader.fetch(offset, wait_s)
        except OutOfRange:
            await self._skip_gap()
            return
        self.fetched += [
            Received(topic, partition, m.offset, m.sent_at, m.value, m.headers, m.key) for m in messages
        ]
        if self.offset > (messages[-1].offset + 1 if messages else offset):
            self.fetched.append(Position(topic, partition, self.offset))
        if self.offset == offset and self.reader.has_open_transaction:
            cause = f"records from offset {offset} on wait behind a transaction that a producer has left open"
            self.faults.report(FaultKind.INPUT_BLOCKED, self._subject, cause)
        else:
            self.faults.clear(FaultKind.INPUT_BLOCKED, self._subject)

    async def _skip_gap(self) -> None:
        """Skips records that Kafka deleted before they were read.

        A position beyond the end is never reset, because the leader may only be stale.
        """
        start, _, end = await self.reader.bounds()
        if start <= self.offset:
            raise RetriableError(f"it was read up to offset {self.offset}, but now ends at {end}")
        self.fetched.append(Gap(self.topic, self.partition, self.offset, start))
        self.offset = start


def _size_of(item: Input) -> int:
    if type(item) is not Received:
        return 0
    return len(item.value or b"") + sum(len(value or b"") for _, value in item.headers)


@dataclass
class LedgerInputs:
    """One ledger's inputs: its partition of jobs, its share of the requests, and all commands and watches."""

    log: Log
    names: Names
    partition: int
    progress: Progress
    wake: Callable[[], None]
    faults: Faults
    _seen: dict[str, InputTopic] | None = None
    _readers: list[InputReader] = field(default_factory=list)

    @property
    def has_more(self) -> bool:
        return any(reader.fetched for reader in self._readers)

    @property
    def has_read_commands(self) -> bool:
        """Whether it has read the commands that were waiting. Calls wait for that, so a pause holds."""
        return all(reader.caught_up for reader in self._readers if reader.topic == self.names.control)

    def take(self) -> list[Input]:
        """The next inputs. The engine must have applied those that the last call returned."""
        if self._seen is not self.log.inputs:
            return self._open_readers(self.log.inputs)
        inputs: list[Input] = []
        for reader in self._readers:
            taken = reader.take()
            # Transaction markers reach the jobs topic all the time, and alone they are not worth a commit.
            if reader.topic != self.names.jobs or any(type(item) is not Position for item in taken):
                inputs += taken
        return inputs

    def close(self) -> None:
        for reader in self._readers:
            reader.close()
        self._readers = []

    def _open_readers(self, topics: dict[str, InputTopic]) -> list[Input]:
        """Starts to read the topics as they are now, and returns their ids for the core to check."""
        self.close()
        self._seen = topics
        names, ledgers = self.names, topics[self.names.jobs].partitions
        inputs: list[Input] = []
        for name in (names.control, names.watches, names.jobs, names.requests):
            if (topic := topics.get(name)) is None:
                continue
            inputs.append(TopicSeen(name, topic.id, topic.adopted, topic.recreated))
            positions = topic.starts | positions_in(self.progress, names.role(name), topic.id)
            share = topic.share_of(self.partition, ledgers)
            for number in range(topic.partitions) if name in (names.control, names.watches) else share:
                reader, offset = self.log.reader(name, number), positions.get(number, 0)
                self._readers.append(InputReader(reader, name, number, offset, self.wake, self.faults))
        return inputs


class Mailbox:
    """Holds results and poll events. It hands out one step's worth, and takes it back if the commit fails."""

    def __init__(self, wake_ledger: Callable[[], None]) -> None:
        self._wake_ledger = wake_ledger
        self.results: deque[Finished] = deque()
        self._poll_events: dict[str, int] = {}

    def __bool__(self) -> bool:
        return bool(self.results or self._poll_events)

    def add_result(self, finished: Finished) -> None:
        self.results.append(finished)
        self._wake_ledger()

    def add_poll_event(self, job: str, token: int) -> None:
        """Keeps an event, or drops it if there is no room. The core then resends it, or goes without."""
        if len(self._poll_events) < _MAX_POLL_EVENTS:
            self._poll_events[job] = token
        self._wake_ledger()

    def take(self) -> tuple[list[Finished], list[PollEvent]]:
        results: list[Finished] = []
        size = 0
        while self.results and size < MAX_RESULT_BYTES_PER_STEP:
            results.append(finished := self.results.popleft())
            result = finished.result
            pages = [page.result for page in result.pages] if isinstance(result, SitePages) else [result]
            size += sum(page.size for page in pages if isinstance(page, Accepted))
        events = list(self._poll_events.items())
        self._poll_events = dict(events[MAX_POLL_EVENTS_PER_STEP:])
        return results, events[:MAX_POLL_EVENTS_PER_STEP]

    def put_back(self, results: list[Finished], events: list[PollEvent]) -> None:
        self.results.extendleft(reversed(results))
        self._poll_events = dict(events) | self._poll_events
