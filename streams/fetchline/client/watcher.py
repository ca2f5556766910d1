"""Waits for the outcomes of live fetches, all over one consumer.

It reads only the partitions that the awaited keys fall in, and decodes only records with those keys.
"""

import asyncio
import contextlib
import time
import uuid
from collections import Counter, defaultdict
from collections.abc import Awaitable, Callable, Iterator
from typing import Self

from aiokafka import ConsumerRecord, TopicPartition

from fetchline.client.cluster import Partitions
from fetchline.client.lookup import find_first, partition_of
from fetchline.client.reader import Reader, event_in, outcome_in
from fetchline.errors import FetchlineError
from fetchline.messages.events import Event
from fetchline.messages.outcome import Origin, Outcome, outcome_key
from fetchline.settings import Settings

# How long a partition is still read after its last fetch, which spares the next one a round trip.
_LINGER_S = 2

Inbox = asyncio.Queue[ConsumerRecord | Event | FetchlineError]


class Watcher:
    def __init__(self, settings: Settings, partitions: Partitions) -> None:
        names = self._names = settings.names
        self._partitions = partitions
        topics = (names.accepted, names.rejected, names.events)
        self._live = Reader(settings, partitions, topics)
        # Questions go over a second connection, where they do not queue behind a waiting fetch.
        self._past = Reader(settings, partitions, topics)
        self._home = partition_of(uuid.uuid4().bytes, partitions[names.accepted])
        self._inboxes: dict[bytes, list[Inbox]] = defaultdict(list)
        self._waiting_on: Counter[TopicPartition] = Counter()
        self._last_needed: dict[TopicPartition, float] = {}
        """Has exactly the partitions that are being read."""
        self._resuming = asyncio.Lock()

    async def __aenter__(self) -> Self:
        async with contextlib.AsyncExitStack() as stack:
            await stack.enter_async_context(self._live)
            await stack.enter_async_context(self._past)
            pump = asyncio.create_task(self._pump())
            stack.push_async_callback(asyncio.wait, [pump])
            stack.callback(pump.cancel)
            self._cleanup = stack.pop_all()
        return self

    async def __aexit__(self, *_: object) -> None:
        self._fail_all(FetchlineError("the client was closed while a fetch waited"))
        await self._cleanup.aclose()

    def new_id(self, tenant: str) -> str:
        """A random id whose outcome lands in this client's one partition, however many it awaits."""
        while True:
            job_id = uuid.uuid4().hex
            key = outcome_key(tenant, job_id).encode()
            if partition_of(key, self._partitions[self._names.accepted]) == self._home:
                return job_id

    async def outcome_of(
        self, key: bytes, send: Callable[[], Awaitable[Origin]], may_repeat: bool
    ) -> Outcome:
        """Starts to listen, sends the request, and waits for its outcome, or that of the job it repeats."""
        topics = (self._names.accepted, self._names.rejected)
        partitions = [partition_of(key, self._partitions[topic]) for topic in topics]
        partitions += self._partitions[self._names.events] if may_repeat else []
        with self._inbox(key, partitions) as inbox:
            await self._resume(partitions)
            wanted = await send()
            # The first job's outcome may be read before the event that says this request repeats it.
            seen: dict[Origin, Outcome] = {}
            while wanted not in seen:
                item = await inbox.get()
                if isinstance(item, FetchlineError):
                    raise item
                if not isinstance(item, Event):
                    outcome = outcome_in(item)
                    seen |= {outcome.origin: outcome} if outcome.parent_id is None else {}
                elif item.origin == wanted and item.first:
                    wanted = item.first.origin
                    if item.first.outcome and wanted not in seen:
                        return await find_first(self._past, self._partitions, item.first)
            return seen[wanted]

    @contextlib.contextmanager
    def _inbox(self, key: bytes, partitions: list[TopicPartition]) -> Iterator[Inbox]:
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

    async def _resume(self, partitions: list[TopicPartition]) -> None:
        async with self._resuming:
            if paused := [partition for partition in partitions if partition not in self._last_needed]:
                self._live.resume(await self._past.ends(paused))
            self._last_needed |= dict.fromkeys(partitions, time.monotonic())

    async def _pump(self) -> None:
        while True:
            try:
                for record in await self._live.poll():
                    self._deliver(record)
            except FetchlineError as error:
                self._fail_all(error)
                await asyncio.sleep(0.5)
            self._pause_unneeded()

    def _deliver(self, record: ConsumerRecord) -> None:
        key, item = record.key, record
        if record.topic == self._names.events:
            item = event_in(record) if b'"duplicate"' in (record.value or b"") else None
            if item is None or item.type != "duplicate":
                return
            key = outcome_key(item.tenant or "", item.id or "").encode()
        for inbox in self._inboxes.get(key, ()):
            inbox.put_nowait(item)

    def _pause_unneeded(self) -> None:
        now = time.monotonic()
        for partition, last_needed in list(self._last_needed.items()):
            if self._waiting_on[partition]:
                self._last_needed[partition] = now
            elif now - last_needed > _LINGER_S:
                self._live.pause([partition])
                del self._last_needed[partition]

    def _fail_all(self, error: FetchlineError) -> None:
        for inboxes in self._inboxes.values():
            for inbox in inboxes:
                inbox.put_nowait(error)
