"""Waits for the outcomes of live fetches.

It reads only the partitions that the awaited keys fall in, and decodes only records with those keys.
"""

import asyncio
import contextlib
import time
import uuid
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import aclosing

from fetchline.client.reader import (
    TopicRecord,
    decode_event,
    decode_outcome,
    find_first,
    read,
    read_partition,
)
from fetchline.client.session import Session
from fetchline.errors import FetchlineError
from fetchline.kafka.producer import partition_for_key
from fetchline.kafka.records import Partition
from fetchline.kafka.sender import RecordToSend, Sender
from fetchline.messages.events import Event
from fetchline.messages.outcome import Origin, Outcome, outcome_key

# How long a partition is still read after its last fetch, which spares the next one a round trip.
_LINGER_S = 2
# Outcomes are stamped by the workers' clocks.
_CLOCK_SKEW_S = 30


class Inbox(asyncio.Queue[TopicRecord | Event | Exception]):
    """What has been read for one waiting fetch."""

    def __init__(self) -> None:
        super().__init__()
        self.opened_at = time.time()


class OutcomeWaiter:
    """Matches outcomes to waiting fetches, which share one reader for each partition."""

    def __init__(self, session: Session, sender: Sender) -> None:
        self._session, self._sender, self._names = session, sender, session.names
        self._topics = (self._names.accepted, self._names.rejected, self._names.events)
        self._home_key = uuid.uuid4().bytes
        self._sizes: dict[str, set[int]] = defaultdict(set)
        """Every partition count that each topic has had. A worker may not know of the newest yet."""
        self._inboxes: dict[bytes, list[Inbox]] = defaultdict(list)
        self._waiting_on: Counter[Partition] = Counter()
        self._readers: dict[Partition, asyncio.Task[None]] = {}
        self._searches: dict[asyncio.Task[None], set[Inbox]] = {}
        """Each reads every partition, for the fetches that were waiting when a topic grew."""
        self._starting = asyncio.Lock()
        self._note_sizes()

    async def aclose(self) -> None:
        self._fail_all(FetchlineError("the client was closed while a fetch waited"))
        tasks = [*self._readers.values(), *self._searches]
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    def new_id(self, tenant: str) -> str:
        """A random id that hashes to this client's chosen partition, so one reader serves all fetches."""
        count = len(self._session.partitions(self._names.accepted))
        home = partition_for_key(self._home_key, count)
        while True:
            job_id = uuid.uuid4().hex
            if partition_for_key(outcome_key(tenant, job_id).encode(), count) == home:
                return job_id

    async def send_and_wait(self, request: RecordToSend, key: bytes, may_repeat: bool) -> Outcome:
        """Starts to listen, sends the request, and waits for its outcome, or that of the job it repeats."""
        await self._session.refresh(*self._topics)
        partitions = self._partitions_for(key, may_repeat)
        with self._inbox(key, partitions) as inbox:
            await self._listen(partitions)
            (origin,) = await self._sender.send([request])
            return await self._await_outcome(inbox, origin)

    async def _await_outcome(self, inbox: Inbox, wanted: Origin) -> Outcome:
        # The first job's outcome may be read before the event that says this request repeats it.
        seen: dict[Origin, Outcome] = {}
        while wanted not in seen:
            item = await inbox.get()
            if isinstance(item, Exception):
                raise item
            if not isinstance(item, Event):
                outcome = decode_outcome(item)
                seen |= {outcome.origin: outcome} if outcome.parent_id is None else {}
            elif item.origin == wanted and item.first:
                wanted = item.first.origin
                if item.first.outcome and wanted not in seen:
                    return await find_first(self._session, wanted, item.first.outcome)
        return seen[wanted]

    def _note_sizes(self) -> None:
        """Records the topics' partition counts, and searches all partitions for waiting fetches if one grew.

        An awaited outcome may then be in another partition than the expected one, and be there already.
        """
        sizes = {topic: len(self._session.cluster.topics[topic].leaders) for topic in self._topics}
        if any(size not in self._sizes[topic] for topic, size in sizes.items()):
            for topic, size in sizes.items():
                self._sizes[topic].add(size)
            if waiting := {inbox for inboxes in self._inboxes.values() for inbox in inboxes}:
                since = min(inbox.opened_at for inbox in waiting) - _CLOCK_SKEW_S
                self._searches[asyncio.create_task(self._search(since))] = waiting

    def _partitions_for(self, key: bytes, may_repeat: bool) -> set[Partition]:
        """Where the key's outcome, or the event that calls it a repeat, may be written."""
        self._note_sizes()
        session, names = self._session, self._names
        outcomes = {
            Partition(topic, partition_for_key(key, size))
            for topic in (names.accepted, names.rejected)
            for size in self._sizes[topic]
        }
        return outcomes.union(session.partitions(names.events) if may_repeat else ())

    async def _search(self, since: float) -> None:
        session = self._session
        try:
            starts = await session.offsets_at(session.partitions(*self._topics), since)
            async with aclosing(read(session, starts, follow=True)) as records:
                async for record in records:
                    self._deliver(record)
        except Exception as error:
            self._fail_all(error)

    @contextlib.contextmanager
    def _inbox(self, key: bytes, partitions: set[Partition]) -> Iterator[Inbox]:
        inbox = Inbox()
        self._inboxes[key].append(inbox)
        self._waiting_on.update(partitions)
        try:
            yield inbox
        finally:
            self._waiting_on.subtract(partitions)
            self._inboxes[key].remove(inbox)
            if not self._inboxes[key]:
                del self._inboxes[key]
            for search, waiting in list(self._searches.items()):
                waiting.discard(inbox)
                if not waiting:
                    search.cancel()
                    del self._searches[search]

    async def _listen(self, partitions: set[Partition]) -> None:
        async with self._starting:
            if unread := [partition for partition in partitions if partition not in self._readers]:
                for partition, end in (await self._session.ends(unread)).items():
                    self._readers[partition] = asyncio.create_task(self._read(partition, end))

    async def _read(self, partition: Partition, start: int) -> None:
        needed_at = time.monotonic()
        runs = read_partition(self._session, partition, start)
        try:
            async for run in runs:
                for record in run:
                    self._deliver(record)
                self._note_sizes()  # reading keeps the topic's metadata fresh
                if self._waiting_on[partition]:
                    needed_at = time.monotonic()
                elif time.monotonic() - needed_at > _LINGER_S:
                    break
        except Exception as error:
            self._fail_all(error)
        finally:
            del self._readers[partition]
            await runs.aclose()

    def _deliver(self, record: TopicRecord) -> None:
        if record.topic != self._names.events:
            self._post(record.key, record)
        elif b'"duplicate"' in record.value and (event := decode_event(record)) and event.type == "duplicate":
            self._post(outcome_key(event.tenant or "", event.id or "").encode(), event)

    def _post(self, key: bytes, item: TopicRecord | Event) -> None:
        for inbox in self._inboxes.get(key, ()):
            inbox.put_nowait(item)

    def _fail_all(self, error: Exception) -> None:
        for inboxes in self._inboxes.values():
            for inbox in inboxes:
                inbox.put_nowait(error)
