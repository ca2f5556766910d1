"""The `run` command, which fetches a list and starts a broker and a worker if it needs them."""

import contextlib
import json
import shutil
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter, validators
from rich.console import Console
from rich.text import Text

from fetchline.cli.batch import hosting
from fetchline.cli.batch.follow import BatchRun, OnOutcome
from fetchline.cli.batch.plan import RunPlan, plan_run, with_flags
from fetchline.cli.batch.progress import STATE_STYLES, show_progress
from fetchline.cli.lists import read_lists
from fetchline.cli.lists.options import ListOptions, Out, Sources
from fetchline.cli.options import Config, Flag, Json
from fetchline.cli.output.files import OutFile, check_out, one_line
from fetchline.cli.output.lines import counted, note, outcome_line, printable
from fetchline.client.session import Session
from fetchline.errors import FetchlineError, UsageError
from fetchline.local.broker import LocalBroker
from fetchline.local.folders import lock_folder
from fetchline.messages.events import Event
from fetchline.messages.outcome import Outcome
from fetchline.messages.reasons import Code
from fetchline.monitoring.logs import configure_logging
from fetchline.settings.loading import read_tables


def run(
    *sources: Sources,
    out: Out = None,
    options: ListOptions | None = None,
    allow_private: Flag = False,
    rate: Annotated[float | None, Parameter(validator=validators.Number(gte=0))] = None,
    fresh: Flag = False,
    keep: Annotated[Path | None, Parameter(name="--dir")] = None,
    no_worker: Flag = False,
    config: Config = None,
    as_json: Json = False,
) -> None:
    """Fetch a list of URLs, with nothing else running. If it is interrupted, the same command resumes.

    Parameters
    ----------
    out
        Where the outcomes go: JSON Lines, or a sheet if it ends in .csv or .tsv. Default: standard output.
    allow_private
        Also fetch from this machine and from private networks.
    rate
        Requests a second to each domain; 0 for no limit. Default: `defaults.rate_per_s`, which is 2.
    fresh
        Start again instead of resuming.
    keep
        Keep the local broker's topics and the worker's state in this folder, from one run to the next.
    no_worker
        With `kafka.bootstrap` set: leave all fetching to the deployment's workers, even if none is running.
    """
    options = options or ListOptions()
    out = None if out == Path("-") else out
    defaults = options.defaults()
    tables = with_flags(read_tables(config), allow_private=allow_private, rate=rate)
    rows = read_lists(sources, url_column=options.url_column, note=note)
    plan = plan_run(tables, rows, defaults, out, keep)
    if no_worker and plan.is_local:
        raise UsageError("--no-worker needs `kafka.bootstrap`: the local broker has no other worker")
    if out:
        check_out(out, list(sources))
    configure_logging("error", stream=sys.stderr)
    console = Console(stderr=True, highlight=False)
    started = time.monotonic()
    with lock_folder(plan.run_folder), contextlib.ExitStack() as running:
        if fresh:
            _delete_run_state(plan)
        try:
            broker = None
            if plan.is_local:
                broker = running.enter_context(hosting.local_broker(plan.data_folder / "kafka", console))
                _warn_of_old_kafka(broker, plan)
            batch = BatchRun(plan.settings(broker.bootstrap if broker else None), rows, defaults)
            with _outcome_writer(out, as_json, console) as write:
                hosting.run_until_interrupted(_run_to_end(batch, plan, broker, no_worker, write, console))
        except KeyboardInterrupt:
            note("interrupted; the same command resumes where this one stopped")
            raise
        running.close()
        shutil.rmtree(plan.run_folder)
    _summarise(batch, out, time.monotonic() - started, as_json, allow_private)


def _delete_run_state(plan: RunPlan) -> None:
    """Deletes what an interrupted run left behind, for --fresh."""
    (plan.run_folder / "journal.json").unlink(missing_ok=True)
    for name in ("kafka", "state"):
        folder = plan.run_folder / name
        try:
            if folder.exists():
                shutil.rmtree(folder)
        except OSError as error:
            raise FetchlineError(f"--fresh cannot remove {folder}: {error.strerror or error}") from None


def _warn_of_old_kafka(broker: LocalBroker, plan: RunPlan) -> None:
    if plan.data_folder == plan.run_folder:
        remedy = "let this run end, or start it again with --fresh"
    else:
        remedy = "let this run end, and then use a new --dir, where change tracking starts again"
    if warning := broker.version_warning(remedy):
        note(warning)


async def _run_to_end(
    batch: BatchRun,
    plan: RunPlan,
    broker: LocalBroker | None,
    no_worker: bool,
    write: OnOutcome,
    console: Console,
) -> None:
    """Follows the batch to its last outcome, with a worker in this process if no other is running."""
    settings, progress = batch.settings, batch.progress
    had_worker = plan.run_folder / "had-worker"

    async def provide_worker() -> None:
        # If a killed start of this run had its own worker, that worker is still in the group for a while.
        # The marker file keeps us from mistaking it for a deployment's worker.
        if no_worker or not (broker or had_worker.exists() or await session.count_workers() == 0):
            note(f"the workers on {settings.kafka.bootstrap} do the fetching, with their own settings")
            await hosting.wait_until_no_worker(session, progress, report_only=no_worker)
        had_worker.touch()
        await hosting.host_worker(settings, progress)

    async with Session(settings) as session:
        await session.find_public_topics()
        await hosting.run_alongside(
            batch.follow(session, plan.run_folder / "journal.json", write, _note_alert),
            provide_worker(),
            show_progress(progress, console),
            *([hosting.watch_broker(broker)] if broker else []),
        )


def _note_alert(event: Event) -> None:
    """Shows a provider account's alert, since it stalls all that provider's jobs until the user acts."""
    if event.type == "alert" and event.status == "firing" and event.alert == "provider_account":
        note(f"{event.domain}: {event.detail}")


@contextlib.contextmanager
def _outcome_writer(out: Path | None, as_json: bool, console: Console) -> Iterator[OnOutcome]:
    """Yields the callback that writes each outcome: to --out, to the terminal, or to a pipe."""

    def show(_: int, outcome: Outcome, __: bytes) -> None:
        line = Text(outcome_line(outcome))
        line.stylize(STATE_STYLES[outcome.state], 0, len(outcome.state))
        console.print(line, soft_wrap=True)

    def pipe(_: int, __: Outcome, value: bytes) -> None:
        sys.stdout.buffer.write(one_line(value))
        sys.stdout.buffer.flush()

    if out:
        with OutFile(out) as file:
            yield lambda row, _, value: file.add(row, value)
    elif sys.stdout.isatty() and console.is_terminal and not as_json:
        note("showing a line for each page; add --out FILE to keep the pages")
        yield show
    else:
        yield pipe


def _summarise(
    batch: BatchRun, out: Path | None, elapsed_s: float, as_json: bool, allow_private: bool
) -> None:
    progress = batch.progress
    if as_json and out:
        states = {state: progress.states[state] for state in STATE_STYLES}
        print(
            json.dumps({"batch": batch.name, "urls": progress.total, **states, "reasons": progress.reasons})
        )
    else:
        saved = f" Saved to {out}." if out else ""
        lines = [
            f"{counted(progress.total, 'URL')} in {elapsed_s:.0f} s: {progress.describe_counts()}.{saved}"
        ]
        lines += [f"{count:>7,}  {code}" for code, count in progress.reasons.most_common()]
        print(*map(printable, lines), sep="\n", file=sys.stderr)
    if refused := progress.reasons[Code.ADDRESS]:
        way = "list their range in `network.allow_private`" if allow_private else "add --allow-private"
        note(f"{counted(refused, 'URL')} led to a private address; to fetch from there, {way}")
