"""Sends a list and follows it to its last outcome."""

from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec

from fetchline.cli.batch.collector import Answer, Collector
from fetchline.cli.batch.hosting import beside
from fetchline.cli.batch.journal import open_journal, send_once
from fetchline.cli.batch.progress import RunProgress
from fetchline.cli.batch.stalls import until_readable, watch_requests
from fetchline.cli.lists import ListRow
from fetchline.cli.lists.options import record_of
from fetchline.cli.output.lines import note
from fetchline.client.session import Session
from fetchline.messages.events import Event
from fetchline.messages.outcome import Outcome
from fetchline.messages.urls import parse_url
from fetchline.settings import Settings

OnOutcome = Callable[[int, Outcome, bytes], None]
"""Takes the row's index, the outcome, and the outcome as JSON."""


@dataclass
class BatchRun:
    settings: Settings
    rows: list[ListRow]
    defaults: dict[str, Any]
    """Request fields for the rows that do not set them."""

    def __post_init__(self) -> None:
        self.tally = RunProgress(self.settings, [_domain_of(row) for row in self.rows])
        self.name: str | None = None

    async def follow(
        self, session: Session, journal_file: Path, on_outcome: OnOutcome, on_event: Callable[[Event], None]
    ) -> None:
        """On a second start with the same journal, the rows that have ended are reported again."""
        journal, resumed = await open_journal(journal_file, session)
        self.name = self.defaults.get("batch", journal.name)
        if resumed:
            note(f"resuming {journal.name}; --fresh would start again")
            # A request that an open transaction hides would be taken for unsent, and sent again.
            await until_readable(session, self.tally)

        def record_at(row: int) -> bytes:
            return record_of(self.rows[row], {"id": str(row + 1), "batch": journal.name, **self.defaults})

        def hear(event: Event) -> None:
            self.tally.hear(event)
            on_event(event)

        origins = await send_once(journal, len(self.rows), record_at, session)
        collector = Collector(session, origins, self._repeatable_ids())
        collecting = self._collect(collector.answers(journal, hear), on_outcome)
        await beside(collecting, watch_requests(session, list(origins), self.tally))

    async def _collect(self, answers: AsyncGenerator[Answer, None], on_outcome: OnOutcome) -> None:
        async with aclosing(answers):
            async for answer in answers:
                outcome, value = self._for_row(answer)
                on_outcome(answer.row, outcome, value)
                if outcome.parent_id is None:
                    self.tally.end(answer.row, outcome)

    def _repeatable_ids(self) -> set[str]:
        """In a batch of its own, a row's number repeats nothing."""
        return {
            str(number if row.get("id") is None else row.get("id"))
            for number, row in enumerate(self.rows, 1)
            if row.get("id") is not None or row.get("batch") or "batch" in self.defaults
        }

    def _for_row(self, answer: Answer) -> tuple[Outcome, bytes]:
        """A repeat gets the first job's outcome, with its own row's `meta`."""
        if answer.value is not None:
            return answer.outcome, answer.value
        fields = self.rows[answer.row].fields
        meta = msgspec.json.encode(fields.get("meta") if isinstance(fields, dict) else None)
        outcome = msgspec.structs.replace(answer.outcome, meta=msgspec.Raw(meta))
        return outcome, msgspec.json.encode(outcome)


def _domain_of(row: ListRow) -> str | None:
    url = row.get("url")
    try:
        return parse_url(url).domain if isinstance(url, str) else None
    except ValueError:
        return None
