"""Matches outcomes to the rows that asked for them."""

from collections.abc import AsyncGenerator, Callable, Set
from contextlib import aclosing
from typing import NamedTuple

from fetchline.cli.batch.journal import Journal
from fetchline.client.lookup import find_first
from fetchline.client.reader import TopicRecord, decode_event, decode_outcome, read
from fetchline.client.session import Session
from fetchline.messages.events import Event, FirstJob, OutcomePointer
from fetchline.messages.outcome import Origin, Outcome


class Answer(NamedTuple):
    row: int
    outcome: Outcome
    value: bytes | None
    """The record as it stands in Kafka; None if the row was a repeat, and the outcome is the first job's."""


class Collector:
    def __init__(self, session: Session, rows: dict[Origin, int], own_ids: Set[str]) -> None:
        """`own_ids` are the ids that may repeat another job's."""
        self._session = session
        self._own_ids = own_ids
        self._waiting = dict(rows)
        self._repeats: dict[Origin, list[int]] = {}
        self._ended: dict[Origin, OutcomePointer] = {}

    async def answers(
        self, journal: Journal, on_event: Callable[[Event], None]
    ) -> AsyncGenerator[Answer, None]:
        """An answer for every row, after one for each page if it is a site job."""
        names = self._session.names
        starts = journal.starts(self._session.partitions(names.accepted, names.rejected, names.events))
        async with aclosing(read(self._session, starts, follow=True)) as records:
            while self._waiting or self._repeats:
                record = await anext(records)
                if record.topic != names.events:
                    for answer in self._match(record):
                        yield answer
                elif event := decode_event(record):
                    on_event(event)
                    if repeated := await self._follow_repeat(event):
                        yield repeated

    def _match(self, record: TopicRecord) -> list[Answer]:
        outcome = decode_outcome(record)
        origin = outcome.origin
        if outcome.parent_id is not None:
            return [Answer(self._waiting[origin], outcome, record.value)] if origin in self._waiting else []
        if outcome.id in self._own_ids:
            self._ended[origin] = OutcomePointer(record.topic, record.key.decode(), outcome.finished_at)
        own = [Answer(self._waiting.pop(origin), outcome, record.value)] if origin in self._waiting else []
        return own + [Answer(row, outcome, None) for row in self._repeats.pop(origin, ())]

    async def _follow_repeat(self, event: Event) -> Answer | None:
        if event.type != "duplicate" or event.first is None or event.origin not in self._waiting:
            return None
        row, origin = self._waiting.pop(event.origin), event.first.origin
        # The topics are read side by side, so a job that the event calls running may have gone by.
        pointer = event.first.outcome or self._ended.get(origin)
        if pointer is None:
            self._repeats.setdefault(origin, []).append(row)
            return None
        first = FirstJob(origin, event.first.state, pointer)
        return Answer(row, await find_first(self._session, first), None)
