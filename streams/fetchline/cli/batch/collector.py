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


class RowOutcome(NamedTuple):
    """An outcome, with the index of the list row that it belongs to."""

    row: int
    outcome: Outcome
    value: bytes | None
    """The outcome's JSON as it is in Kafka, or None if the row repeats another job and shares its outcome."""


class Collector:
    """Reads the outcome and events topics until every row of a run has its outcome."""

    def __init__(self, session: Session, rows: dict[Origin, int], repeatable_ids: Set[str]) -> None:
        """`rows` maps each request's origin to its row. `repeatable_ids` may be shared by several jobs."""
        self._session = session
        self._repeatable_ids = repeatable_ids
        self._waiting = dict(rows)
        """The row of each request that has had neither an outcome nor a `duplicate` event."""
        self._repeats: dict[Origin, list[int]] = {}
        """The rows that repeat a job that is still running, by that job's origin."""
        self._ended: dict[Origin, OutcomePointer] = {}

    async def outcomes(
        self, journal: Journal, on_event: Callable[[Event], None]
    ) -> AsyncGenerator[RowOutcome, None]:
        """Yields each row's outcome. For a site job, it first yields the outcome of each page."""
        names = self._session.names
        starts = journal.starts(self._session.partitions(names.accepted, names.rejected, names.events))
        async with aclosing(read(self._session, starts, follow=True)) as records:
            while self._waiting or self._repeats:
                record = await anext(records)
                if record.topic != names.events:
                    for found in self._match_outcome(record):
                        yield found
                elif event := decode_event(record):
                    on_event(event)
                    if repeated := await self._follow_repeat(event):
                        yield repeated

    def _match_outcome(self, record: TopicRecord) -> list[RowOutcome]:
        outcome = decode_outcome(record)
        origin = outcome.origin
        own = [RowOutcome(self._waiting[origin], outcome, record.value)] if origin in self._waiting else []
        if outcome.parent_id is not None:  # one page of a site job, which goes on
            return own
        if outcome.id in self._repeatable_ids:
            self._ended[origin] = OutcomePointer(record.topic, record.key.decode(), outcome.finished_at)
        self._waiting.pop(origin, None)
        return own + [RowOutcome(row, outcome, None) for row in self._repeats.pop(origin, ())]

    async def _follow_repeat(self, event: Event) -> RowOutcome | None:
        """For a `duplicate` event, returns the first job's outcome, or notes that the row waits for it."""
        if event.type != "duplicate" or event.first is None or event.origin not in self._waiting:
            return None
        row, origin = self._waiting.pop(event.origin), event.first.origin
        # The topics are read in parallel, so we may already have seen the outcome of a "running" job.
        pointer = event.first.outcome or self._ended.get(origin)
        if pointer is None:
            self._repeats.setdefault(origin, []).append(row)
            return None
        first = FirstJob(origin, event.first.state, pointer)
        return RowOutcome(row, await find_first(self._session, first), None)
