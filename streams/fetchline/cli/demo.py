"""The `demo` command, which runs the failure drill and prints its results."""

import asyncio
import contextlib
import json
import os
import secrets
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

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
from fetchline.client.reader import read_outcomes
from fetchline.client.session import Session
from fetchline.demo.drill import KEY_VARIABLE, Drill, DrillJob
from fetchline.demo.providers import GenericMock
from fetchline.demo.sites import DemoSites
from fetchline.messages.events import Event
from fetchline.messages.outcome import Outcome
from fetchline.monitoring.logs import configure_logging
from fetchline.settings import settings_from
from fetchline.settings.loading import merged, read_tables

# If a job has not ended after this long, the drill fails instead of hanging.
_TIMEOUT_S = 120


def demo(*, config: Config = None, as_json: Json = False) -> int:
    """Run the failure drill, on a local Kafka and local sites that misbehave.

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
        jobs, outcomes, faults = hosting.run_until_interrupted(_drill(tables, folder, console))
    (_print_json if as_json else _print_table)(jobs, outcomes, faults)
    for fault in faults:
        note(fault)
    return 1 if faults else 0


async def _drill(
    tables: dict[str, Any], folder: Path, console: Console
) -> tuple[list[DrillJob], list[Outcome], list[str]]:
    async with DemoSites() as sites, GenericMock() as provider, contextlib.AsyncExitStack() as stack:
        os.environ[KEY_VARIABLE] = provider.key
        drill = Drill(sites, provider)
        settings = settings_from(merged(drill.settings_tables(), tables))
        session = await stack.enter_async_context(Session(settings))
        await session.find_public_topics()
        rows = [
            ListRow(job.id, {"id": job.id, "url": job.url, "provider": job.provider}) for job in drill.jobs
        ]
        batch, commentary = BatchRun(settings, rows, {}), _Commentary(console)
        console.print(f"Sending {len(rows)} requests to Kafka at {settings.kafka.bootstrap}.\n")
        following = batch.follow(session, folder / "journal.json", commentary.on_outcome, commentary.on_event)
        worker = hosting.host_worker(settings, batch.progress)
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_TIMEOUT_S):
                await hosting.run_alongside(following, worker, show_progress(batch.progress, console))
        # Read the topics again, now that the worker has stopped, to catch any second outcome for a job.
        outcomes = [outcome async for outcome, _ in read_outcomes(session, follow=False)]
        return drill.jobs, outcomes, list(drill.faults(outcomes, commentary.events))


class _Commentary:
    """Prints the drill's outcomes and events as they arrive, and keeps the events for its checks."""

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

    def _print(self, domain: str | None, what: str, style: str) -> None:
        when = f"{time.monotonic() - self._started:5.1f} s  {domain or '':<13}"
        self._console.print(Text.assemble((when, "dim"), (printable(what), style)))


def _paired(jobs: list[DrillJob], outcomes: list[Outcome]) -> list[tuple[DrillJob, Outcome]]:
    return [(job, outcome) for job in jobs for outcome in outcomes if outcome.id == job.id]


def _print_table(jobs: list[DrillJob], outcomes: list[Outcome], faults: list[str]) -> None:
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
    passed = "[green]The drill passed:[/] every request has exactly one outcome, and the right one."
    console.print("[red]The drill failed.[/]" if faults else passed)


def _print_json(jobs: list[DrillJob], outcomes: list[Outcome], faults: list[str]) -> None:
    for job, outcome in _paired(jobs, outcomes):
        ending = {"state": outcome.state, "code": outcome.reason and outcome.reason.code}
        counts = {"attempts": outcome.attempts, "polls": outcome.polls}
        print(json.dumps({"id": job.id, **ending, **counts, "right": job.ended_as_expected(outcome)}))
    print(json.dumps({"sent": len(jobs), "ended": len(outcomes), "faults": faults}))
