"""Sends a list of requests, and follows it until the last one has its outcome."""

from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec

from fetchline.cli.batch.collector import Collector, RowOutcome
from fetchline.cli.batch.hosting import run_alongside
from fetchline.cli.batch.journal import open_journal, send_unsent_rows
from fetchline.cli.batch.progress import RunProgress
from fetchline.cli.batch.stalls import wait_until_readable, watch_requests
from fetchline.cli.lists import ListRow
from fetchline.cli.lists.options import encode_row
from fetchline.cli.output.lines import note
from fetchline.client.session import Session
from fetchline.messages.events import Event
from fetchline.messages.outcome import Outcome
from fetchline.messages.urls import parse_url
from fetchline.settings import Settings

OnOutcome = Callable[[int, Outcome, bytes], None]
"""A callback that takes the row's index, the outcome, and the outcome as JSON."""


@dataclass
class BatchRun:
    """One run over a list: its rows, its batch name and its progress."""

    settings: Settings
    rows: list[ListRow]
    defaults: dict[str, Any]
    """Request fields for the rows that do not set them."""

    def __post_init__(self) -> None:
        self.progress = RunProgress(self.settings, [_domain_of(row) for row in self.rows])
        self.name: str | None = None

    async def follow(
        self, session: Session, journal_file: Path, on_outcome: OnOutcome, on_event: Callable[[Event], None]
    ) -> None:
        """Sends the rows, and calls `on_outcome` for each outcome until all have ended.

        If the journal exists, the run resumes: it sends only unsent rows, and reports every outcome again.
        """
        journal, resumed = await open_journal(journal_file, session)
        self.name = self.defaults.get("batch", journal.name)
        if resumed:
            note(f"resuming {journal.name}; --fresh would start again")
            # A request hidden behind an open transaction would look unsent, and would be sent twice.
            await wait_until_readable(session, self.progress)

        def record_at(row: int) -> bytes:
            return encode_row(self.rows[row], {"id": str(row + 1), "batch": journal.name, **self.defaults})

        def handle_event(event: Event) -> None:
            self.progress.record_event(event)
            on_event(event)

        origins = await send_unsent_rows(journal, len(self.rows), record_at, session)
        collector = Collector(session, origins, self._repeatable_ids())
        collecting = self._collect(collector.outcomes(journal, handle_event), on_outcome)
        await run_alongside(collecting, watch_requests(session, list(origins), self.progress))

    async def _collect(self, row_outcomes: AsyncGenerator[RowOutcome, None], on_outcome: OnOutcome) -> None:
        async with aclosing(row_outcomes):
            async for found in row_outcomes:
                outcome, value = self._outcome_for_row(found)
                on_outcome(found.row, outcome, value)
                if outcome.parent_id is None:
                    self.progress.record_outcome(found.row, outcome)

    def _repeatable_ids(self) -> set[str]:
        """The ids that can repeat another job's. A default id, the row number, is unique in a new batch."""
        return {
            str(number if row.get("id") is None else row.get("id"))
            for number, row in enumerate(self.rows, 1)
            if row.get("id") is not None or row.get("batch") or "batch" in self.defaults
        }

    def _outcome_for_row(self, found: RowOutcome) -> tuple[Outcome, bytes]:
        """The outcome and its JSON. A repeat gets the first job's outcome, with its own row's `meta`."""
        if found.value is not None:
            return found.outcome, found.value
        fields = self.rows[found.row].fields
        meta = msgspec.json.encode(fields.get("meta") if isinstance(fields, dict) else None)
        outcome = msgspec.structs.replace(found.outcome, meta=msgspec.Raw(meta))
        return outcome, msgspec.json.encode(outcome)


def _domain_of(row: ListRow) -> str | None:
    url = row.get("url")
    try:
        return parse_url(url).domain if isinstance(url, str) else None
    except ValueError:
        return None
