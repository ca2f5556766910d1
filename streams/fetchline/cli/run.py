"""The `run` command, which fetches a list and starts a broker and a worker if it needs them."""

import contextlib
import hashlib
import itertools
import json
import shutil
import sys
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, TextIO, cast

from cyclopts import Parameter, validators
from rich.console import Console
from rich.file_proxy import FileProxy
from rich.text import Text

from fetchline.cli.batch import hosting
from fetchline.cli.batch.follow import BatchRun, OnOutcome
from fetchline.cli.batch.progress import STATE_STYLES, show_progress
from fetchline.cli.lists.options import ListOptions, Out, Sources
from fetchline.cli.lists.reading import read_lists
from fetchline.cli.lists.rows import ListRow
from fetchline.cli.mistyped import note_similar_prefix, note_unknown_providers, require_provider
from fetchline.cli.options import Config, Flag, Json
from fetchline.cli.output.files import OutFile, check_out, one_line
from fetchline.cli.output.streams import OutputError
from fetchline.cli.screen import note
from fetchline.cli.wording import outcome_line, printable
from fetchline.client.session import Session
from fetchline.errors import FetchlineError, UsageError
from fetchline.local.broker import LocalBroker
from fetchline.local.folders import lock_folder
from fetchline.messages.events import Event
from fetchline.messages.outcome import Outcome
from fetchline.messages.reasons import Code
from fetchline.monitoring.logs import configure_logging
from fetchline.queries.wording import counted
from fetchline.settings import Settings, settings_from
from fetchline.settings.loading import merged, read_tables

WORK_FOLDER = Path(".fetchline")
KEPT_FOLDER = WORK_FOLDER / "kept"
# The link-local ranges are left out, because cloud metadata services hand out credentials there.
PRIVATE_RANGES = ("127.0.0.0/8", "::1/128", "10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16")

# A person is waiting for a run, so a job waits a minute for an open breaker, not until its deadline.
_RUN_DEFAULTS = {"defaults": {"breaker_cooloff_s": 15, "max_breaker_wait_s": 60}, "worker": {"listen": ""}}
_LOCAL_DEFAULTS = {"kafka": {"partitions": 1, "session_timeout_s": 6}}
_MAX_SITEMAPS_NAMED = 5
# What to do about a folder that an older Kafka wrote.
_UPGRADE_RUN = "let this run end, or start it again with --fresh"
_UPGRADE_KEPT_DATA = "let this run end, and then use a new --dir, where change tracking starts again"


@dataclass(frozen=True)
class RunPlan:
    """The settings tables and the folders of one run. `is_local` means that it starts its own broker."""

    tables: dict[str, Any]
    is_local: bool
    run_folder: Path
    """Named by a hash of the command, so that the same command resumes. It is removed when the run ends."""
    data_folder: Path
    """Holds the local broker's data and the worker's state. It is `run_folder` unless the data is kept."""

    @property
    def journal(self) -> Path:
        return self.run_folder / "journal.json"

    def settings(self, local_bootstrap: str | None = None) -> Settings:
        state = {"worker": {"state_dir": str(self.data_folder / "state")}}
        if local_bootstrap is None:
            return settings_from(merged(state, self.tables))
        # A configured `state_dir` is overridden here, because it holds the state of another broker's topics.
        return settings_from(merged(self.tables, {**state, "kafka": {"bootstrap": local_bootstrap}}))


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
) -> int:
    """Fetch a list or crawl a site, with nothing else running. If interrupted, the same command resumes.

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
    tables = _with_flags(read_tables(config), allow_private=allow_private, rate=rate)
    rows = read_lists(sources, url_column=options.url_column)
    plan = _plan_run(tables, rows, defaults, out, keep)
    if no_worker and plan.is_local:
        raise UsageError("--no-worker needs `kafka.bootstrap`: the local broker has no other worker")
    note_unknown_providers(plan.settings(), rows, defaults)
    if out:
        check_out(out, list(sources))
    console = Console(stderr=True, highlight=False)
    # The live display would erase a line that did not go through its console.
    log = cast(TextIO, FileProxy(console, sys.stderr)) if console.is_terminal else sys.stderr
    configure_logging("warning", stream=log)
    started = time.monotonic()
    with lock_folder(plan.run_folder), contextlib.ExitStack() as running:
        if fresh:
            _delete_run_state(plan)
        try:
            broker = None
            if plan.is_local:
                broker = running.enter_context(hosting.local_broker(plan.data_folder / "kafka", console))
                is_kept = plan.data_folder != plan.run_folder
                if warning := broker.version_warning(_UPGRADE_KEPT_DATA if is_kept else _UPGRADE_RUN):
                    note(warning)
            batch = BatchRun(plan.settings(broker.bootstrap if broker else None), rows, defaults)
            with _outcome_writer(out, as_json, console) as write:
                hosting.run_until_interrupted(_run_to_end(batch, plan, broker, no_worker, write, console))
        except KeyboardInterrupt:
            note("interrupted; the same command resumes where this one stopped")
            raise
        except OutputError as error:
            error.add_note("the same command resumes the run")
            raise
        running.close()
        shutil.rmtree(plan.run_folder)
    _summarise(batch, out, time.monotonic() - started, as_json, allow_private)
    return 1 if options.crawl and batch.progress.crawls.failed else 0


def _with_flags(tables: dict[str, Any], *, allow_private: bool, rate: float | None) -> dict[str, Any]:
    """The settings tables with --allow-private and --rate applied."""
    allowed = settings_from(tables).network.allow_private
    if allow_private:
        tables = merged(tables, {"network": {"allow_private": [*allowed, *PRIVATE_RANGES]}})
    return tables if rate is None else merged(tables, {"defaults": {"rate_per_s": rate}})


def _plan_run(
    tables: dict[str, Any], rows: list[ListRow], defaults: dict[str, Any], out: Path | None, keep: Path | None
) -> RunPlan:
    """Plans a run. A local run that tracks changes keeps its data, since the next run compares with it."""
    is_local = "bootstrap" not in tables.get("kafka", {})
    tables = merged(merged(_RUN_DEFAULTS, _LOCAL_DEFAULTS if is_local else {}), tables)
    settings = settings_from(tables)
    if is_local:
        _check_local(settings, defaults)
    policies = (settings.defaults, *settings.sources.values())
    tracks = any(policy.track_changes for policy in policies) or any(
        key in defaults or any(row.get(key) for row in rows) for key in ("track_changes", "compare")
    )
    if keep is None and is_local and tracks:
        keep = KEPT_FOLDER

    kafka = settings.kafka
    command = (kafka.bootstrap, kafka.topic_prefix, is_local, settings.network.allow_private, out)
    digest = hashlib.sha256(repr(command).encode())
    for row in rows:
        digest.update(row.encoded(defaults) + b"\n")
    run_folder = (keep or WORK_FOLDER) / "runs" / digest.hexdigest()[:16]
    return RunPlan(tables, is_local, run_folder, keep or run_folder)


def _check_local(settings: Settings, defaults: dict[str, Any]) -> None:
    if settings.kafka.security_protocol != "PLAINTEXT":
        raise UsageError("settings: `kafka.security_protocol` is set, but `kafka.bootstrap` is not")
    require_provider(settings, defaults)


def _delete_run_state(plan: RunPlan) -> None:
    """Deletes what an interrupted run left behind, for --fresh."""
    plan.journal.unlink(missing_ok=True)
    for name in ("kafka", "state"):
        folder = plan.run_folder / name
        try:
            if folder.exists():
                shutil.rmtree(folder)
        except OSError as error:
            raise FetchlineError(f"--fresh cannot remove {folder}: {error.strerror or error}") from None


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
    failed_sitemaps = itertools.count()

    async def provide_worker() -> None:
        # If a killed start of this run had its own worker, that worker is still in the group for a while.
        # The marker file keeps us from mistaking it for a deployment's worker.
        if no_worker or not (broker or had_worker.exists() or await session.count_workers() == 0):
            note(f"the workers on {settings.kafka.bootstrap} do the fetching, with their own settings")
            await hosting.wait_until_no_worker(session, progress, report_only=no_worker)
        elif not (broker or had_worker.exists()):
            await note_similar_prefix(session)
        had_worker.touch()
        await hosting.host_worker(settings, progress)

    def note_event(event: Event) -> None:
        """Shows the alerts that stall jobs until the user acts, and the first few sitemaps that failed."""
        if event.status == "firing" and event.alert in ("provider_account", "egress_failing", "budget"):
            note(f"{event.domain or 'jobs wait'}: {event.detail}")
        is_our_sitemap = event.type == "sitemap_failed" and event.batch == batch.name
        if is_our_sitemap and next(failed_sitemaps) < _MAX_SITEMAPS_NAMED:
            note(str(event.detail))

    async with Session(settings) as session:
        await session.find_public_topics()
        await hosting.run_alongside(
            batch.follow(session, plan.journal, write, note_event),
            provide_worker(),
            show_progress(progress, console),
            *([hosting.watch_broker(broker)] if broker else []),
        )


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
        summary: dict[str, Any] = {"batch": batch.name, "urls": progress.total, **states}
        summary["reasons"] = progress.reasons
        if progress.page_limits:
            summary["pages"] = {
                **{state: progress.page_states[state] for state in STATE_STYLES},
                "reasons": progress.page_reasons,
                "truncated": progress.crawls.truncated > 0,
                "skipped": progress.crawls.skipped,
            }
        print(json.dumps(summary))
    else:
        urls = counted(progress.page_states.total(), "page" if progress.page_limits else "URL")
        saved = f" Saved to {out}." if out else ""
        print(
            printable(f"{urls} in {elapsed_s:.0f} s: {progress.describe_counts()}.{saved}"), file=sys.stderr
        )
        for code, count in progress.page_reasons.most_common():
            print(f"{count:>7,}  {code}", file=sys.stderr)
    for sentence in progress.crawls.notes():
        note(sentence)
    if refused := progress.page_reasons[Code.ADDRESS]:
        way = "list their range in `network.allow_private`" if allow_private else "add --allow-private"
        note(f"{counted(refused, 'URL')} led to a private address; to fetch from there, {way}")
