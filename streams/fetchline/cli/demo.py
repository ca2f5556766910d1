"""The `demo` command, which runs the failure drill, mirrors a site, and prints the results."""

import asyncio
import contextlib
import json
import os
import secrets
import sys
import tempfile
import time
from collections.abc import AsyncGenerator
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import urlsplit

import msgspec
from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from fetchline.cli.batch import hosting
from fetchline.cli.batch.follow import BatchRun
from fetchline.cli.batch.progress import STATE_STYLES, show_progress
from fetchline.cli.lists.rows import ListRow
from fetchline.cli.options import Config, Json
from fetchline.cli.screen import note
from fetchline.cli.wording import printable
from fetchline.client.reader import read, read_outcomes
from fetchline.client.session import Session
from fetchline.client.watches import write_watches
from fetchline.demo.drill import KEY_VARIABLE, Drill, DrillJob
from fetchline.demo.mirror import WATCH_NAME, MirrorChange, MirrorDemo
from fetchline.demo.providers import GenericMock
from fetchline.demo.sites import DOCS, DemoSites
from fetchline.messages.events import Event
from fetchline.messages.outcome import Outcome
from fetchline.messages.watch import PageRecord
from fetchline.monitoring.logs import configure_logging
from fetchline.settings import settings_from
from fetchline.settings.loading import merged, read_tables

# If it has not ended after this long, the demo fails instead of hanging.
_TIMEOUT_S = 120
_CHANGE_STYLES = {"new": "green", "changed": "cyan", "gone": "yellow"}


class _Results(NamedTuple):
    jobs: list[DrillJob]
    outcomes: list[Outcome]
    changes: list[MirrorChange]
    faults: list[str]


def demo(*, config: Config = None, as_json: Json = False) -> int:
    """Run a failure drill on a local Kafka and local sites that misbehave, and then mirror a site.

    With --config, it uses that file's broker, on topics of its own, and none of its other settings.
    """
    kafka = read_tables(config).get("kafka", {}) if config else {}
    settings_from({"kafka": kafka})
    configure_logging("error", stream=sys.stderr)
    console = Console(stderr=True, highlight=False)
    with tempfile.TemporaryDirectory(prefix="fetchline-demo-") as name, contextlib.ExitStack() as running:
        folder = Path(name)
        if "bootstrap" not in kafka:
            broker = running.enter_context(hosting.local_broker(folder / "kafka", console))
            kafka = {"bootstrap": broker.bootstrap}
        prefix = f"{kafka.get('topic_prefix', 'fetch')}.demo-{secrets.token_hex(3)}"
        tables = {
            "kafka": {**kafka, "topic_prefix": prefix, "partitions": 1},
            "worker": {"state_dir": str(folder / "state"), "listen": ""},
            "store": {"url": str(folder / "pages")},
        }
        results = hosting.run_until_interrupted(_run_demo(tables, folder, console))
    (_print_json if as_json else _print_table)(*results)
    for fault in results.faults:
        note(fault)
    return 1 if results.faults else 0


async def _run_demo(tables: dict[str, Any], folder: Path, console: Console) -> _Results:
    async with DemoSites() as sites, GenericMock() as provider, contextlib.AsyncExitStack() as stack:
        os.environ[KEY_VARIABLE] = provider.key
        drill, mirror = Drill(sites, provider), MirrorDemo(sites)
        settings = settings_from(merged(drill.settings_tables(), tables))
        session = await stack.enter_async_context(Session(settings))
        await session.find_public_topics()
        rows = [
            ListRow(job.id, {"id": job.id, "url": job.url, "provider": job.provider}) for job in drill.jobs
        ]
        batch, commentary = BatchRun(settings, rows, {}), _Commentary(console)
        console.print(f"Sending {len(rows)} requests to Kafka at {settings.kafka.bootstrap}.\n")

        async def drill_then_mirror() -> None:
            journal = folder / "journal.json"
            following = batch.follow(session, journal, commentary.on_outcome, commentary.on_event)
            await hosting.run_alongside(following, show_progress(batch.progress, console))
            await _watch_and_edit(session, mirror, commentary)

        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_TIMEOUT_S):
                await hosting.run_alongside(
                    drill_then_mirror(), hosting.host_worker(settings, batch.progress)
                )
        # Read the topics again, now that the worker has stopped, to catch any extra record.
        outcomes = [outcome async for outcome, _ in read_outcomes(session, follow=False) if not outcome.watch]
        records = [record async for record in _page_changes(session, follow=False)]
        changes, latest = [change for change, _ in records], {change.path: text for change, text in records}
        markdown = {path: text for path, text in latest.items() if text is not None}
        faults = [*drill.faults(outcomes, commentary.events), *mirror.faults(changes, markdown)]
        return _Results(drill.jobs, outcomes, changes, faults)


async def _watch_and_edit(session: Session, mirror: MirrorDemo, commentary: "_Commentary") -> None:
    """Watches the manual, edits it once it is mirrored, and returns when the edits are mirrored too."""
    commentary.announce(f"fetchline watch {WATCH_NAME} {mirror.url} --crawl --every 1s --formats markdown")
    await write_watches(session, {WATCH_NAME: mirror.watch_fields})
    async with contextlib.aclosing(_page_changes(session, follow=True)) as records:
        for _ in mirror.FIRST_CHANGES:
            commentary.on_page(*await anext(records))
        mirror.edit_site()
        commentary.announce(f"On the site, {mirror.EDITS}.")
        for _ in mirror.LATER_CHANGES:
            commentary.on_page(*await anext(records))


async def _page_changes(
    session: Session, *, follow: bool
) -> AsyncGenerator[tuple[MirrorChange, str | None], None]:
    """Each record of the pages topic, with the page's Markdown, which a tombstone lacks."""
    await session.find_topics(session.names.pages)
    starts, paths = dict.fromkeys(session.partitions(session.names.pages), 0), dict[bytes, str]()
    async with contextlib.aclosing(read(session, starts, follow=follow, tombstones=True)) as records:
        async for record in records:
            if record.is_tombstone:
                yield MirrorChange(paths[record.key], "gone"), None
                continue
            value = msgspec.json.decode(record.value, type=PageRecord)
            paths[record.key] = path = urlsplit(value.url or "").path
            yield MirrorChange(path, value.change), value.page.content["markdown"]


class _Commentary:
    """Prints outcomes, events and mirrored pages as they arrive, and keeps the events for the checks."""

    def __init__(self, console: Console) -> None:
        self.events: list[Event] = []
        self._console = console
        self._started = time.monotonic()

    def on_outcome(self, _: int, outcome: Outcome, __: bytes) -> None:
        why = f": {outcome.reason.code}" if outcome.reason else ""
        self._print(outcome.domain, f"{outcome.id} is {outcome.state}{why}", STATE_STYLES[outcome.state])

    def on_event(self, event: Event) -> None:
        self.events.append(event)
        messages = {
            "submitted": f"{event.id} is submitted to the provider as {event.provider_job_id}",
            "deferred": f"{event.id} waits: {event.reason}",
            "breaker_opened": "the breaker opens, and the site gets no more requests",
            "breaker_probing": "the breaker lets one probe through",
            "breaker_closed": "the breaker closes",
        }
        if event.type in messages:
            self._print(
                event.domain, messages[event.type], "cyan" if event.type.startswith("breaker") else ""
            )

    def on_page(self, change: MirrorChange, markdown: str | None) -> None:
        what = "a tombstone" if markdown is None else repr(markdown.split("\n\n")[1])
        self._print(DOCS, f"{change.path} is {change.change}: {what}", _CHANGE_STYLES[change.change])

    def announce(self, step: str) -> None:
        self._console.print(Text(f"\n{step}\n"), soft_wrap=True)

    def _print(self, domain: str | None, what: str, style: str) -> None:
        when = f"{time.monotonic() - self._started:5.1f} s  {domain or '':<13}"
        self._console.print(Text.assemble((when, "dim"), (printable(what), style)))


def _paired(jobs: list[DrillJob], outcomes: list[Outcome]) -> list[tuple[DrillJob, Outcome]]:
    return [(job, outcome) for job in jobs for outcome in outcomes if outcome.id == job.id]


def _print_table(
    jobs: list[DrillJob], outcomes: list[Outcome], changes: list[MirrorChange], faults: list[str]
) -> None:
    table = Table(
        "Job", "Situation", "Outcome", "Reason", "Tries", "Polls", box=box.SIMPLE_HEAD, pad_edge=False
    )
    for job, outcome in _paired(jobs, outcomes):
        state = Text(
            outcome.state, STATE_STYLES[outcome.state] if job.ended_as_expected(outcome) else "reverse red"
        )
        code = outcome.reason.code if outcome.reason else ""
        table.add_row(job.id, job.situation, state, code, str(outcome.attempts), str(outcome.polls or ""))
    table.collapse_padding = True
    console = Console(highlight=False)
    console.print(table)
    states = " + ".join(f"{sum(o.state == state for o in outcomes)} {state}" for state in STATE_STYLES)
    console.print(f"{len(jobs)} sent, {len(outcomes)} ended: {states}.")
    kinds = " + ".join(f"{sum(each.change == kind for each in changes)} {kind}" for kind in _CHANGE_STYLES)
    console.print(f"{len(changes)} records on the pages topic: {kinds}.")
    if faults:
        console.print("[red]The demo failed.[/]")
        return
    console.print("[green]The drill passed:[/] every request has exactly one outcome, and the right one.")
    console.print("[green]The mirror is exact:[/] one record for each change, and none for the footer.")


def _print_json(
    jobs: list[DrillJob], outcomes: list[Outcome], changes: list[MirrorChange], faults: list[str]
) -> None:
    for job, outcome in _paired(jobs, outcomes):
        ending = {"state": outcome.state, "code": outcome.reason and outcome.reason.code}
        counts = {"attempts": outcome.attempts, "polls": outcome.polls}
        print(json.dumps({"id": job.id, **ending, **counts, "right": job.ended_as_expected(outcome)}))
    mirrored = [change._asdict() for change in changes]
    print(json.dumps({"sent": len(jobs), "ended": len(outcomes), "mirrored": mirrored, "faults": faults}))
