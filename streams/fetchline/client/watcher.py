"""Waits for the outcomes of live fetches.

It reads only the partitions that the awaited keys fall in, and decodes only records with those keys.
"""

import asyncio
import contextlib
import time
import uuid
from collections import Counter, defaultdict
from collections.abc import Awaitable, Callable, Iterator
from typing import Self

from fetchline.client.lookup import find_first, partition_of
from fetchline.client.reader import Record, event_in, outcome_in, read_partition
from fetchline.client.session import Partition, Session
from fetchline.errors import FetchlineError
from fetchline.messages.events import Event
from fetchline.messages.outcome import Origin, Outcome, outcome_key

# How long a partition is still read after its last fetch, which spares the next one a round trip.
_LINGER_S = 2

Inbox = asyncio.Queue[Record | Event | Exception]


class Watcher:
    """An async context manager. All fetches that wait on a partition share one reader of it."""

    def __init__(self, session: Session) -> None:
        self._session, self._names = session, session.names
        self._accepted = session.partitions(self._names.accepted)
        self._home = partition_of(uuid.uuid4().bytes, self._accepted)
        self._inboxes: dict[bytes, list[Inbox]] = defaultdict(list)
        self._waiting_on: Counter[Partition] = Counter()
        self._readers: dict[Partition, asyncio.Task[None]] = {}
        self._starting = asyncio.Lock()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        self._fail_all(FetchlineError("the client was closed while a fetch waited"))
        for reader in self._readers.values():
            reader.cancel()
        await asyncio.gather(*self._readers.values(), return_exceptions=True)

    def new_id(self, tenant: str) -> str:
        """A random id whose outcome lands in this client's one partition, however many it awaits."""
        while True:
            job_id = uuid.uuid4().hex
            key = outcome_key(tenant, job_id).encode()
            if partition_of(key, self._accepted) == self._home:
                return job_id

    async def outcome_of(
        self, key: bytes, send: Callable[[], Awaitable[Origin]], may_repeat: bool
    ) -> Outcome:
        """Starts to listen, sends the request, and waits for its outcome, or that of the job it repeats."""
        topics = (self._names.accepted, self._names.rejected)
        partitions = [partition_of(key, self._session.partitions(topic)) for topic in topics]
        partitions += self._session.partitions(self._names.events) if may_repeat else []
        with self._inbox(key, partitions) as inbox:
            await self._listen(partitions)
            wanted = await send()
            # The first job's outcome may be read before the event that says this request repeats it.
            seen: dict[Origin, Outcome] = {}
            while wanted not in seen:
                item = await inbox.get()
                if isinstance(item, Exception):
                    raise item
                if not isinstance(item, Event):
                    outcome = outcome_in(item)
                    seen |= {outcome.origin: outcome} if outcome.parent_id is None else {}
                elif item.origin == wanted and item.first:
                    wanted = item.first.origin
                    if item.first.outcome and wanted not in seen:
                        return await find_first(self._session, item.first)
            return seen[wanted]

    @contextlib.contextmanager
    def _inbox(self, key: bytes, partitions: list[Partition]) -> Iterator[Inbox]:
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

    async def _listen(self, partitions: list[Partition]) -> None:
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
                if self._waiting_on[partition]:
                    needed_at = time.monotonic()
                elif time.monotonic() - needed_at > _LINGER_S:
                    break
        except Exception as error:
            self._fail_all(error)
        finally:
            del self._readers[partition]
            await runs.aclose()

    def _deliver(self, record: Record) -> None:
        if record.topic != self._names.events:
            self._post(record.key, record)
        elif b'"duplicate"' in record.value and (event := event_in(record)) and event.type == "duplicate":
            self._post(outcome_key(event.tenant or "", event.id or "").encode(), event)

    def _post(self, key: bytes, item: Record | Event) -> None:
        for inbox in self._inboxes.get(key, ()):
            inbox.put_nowait(item)

    def _fail_all(self, error: Exception) -> None:
        for inboxes in self._inboxes.values():
            for inbox in inboxes:
                inbox.put_nowait(error)
