"""The `redrive` command, which sends rejected and failed requests again."""

import contextlib
import time
from collections import Counter
from typing import Annotated, Literal

from cyclopts import Parameter, validators

from fetchline.cli import screen
from fetchline.cli.options import Config, Flag, Json
from fetchline.cli.query_options import (
    By,
    Filters,
    Note,
    Parent,
    Reason,
    note_unknown_names,
    open_queries,
    operator_name,
    parse_filters,
)
from fetchline.cli.screen import print_json, print_line, print_table
from fetchline.errors import UsageError
from fetchline.messages.reasons import Code
from fetchline.messages.times import format_time
from fetchline.queries.answers import JobState
from fetchline.queries.jobs import NOT_ACCEPTED
from fetchline.queries.redrive import RedriveOptions, RedrivePlan, Resent, Skip, make_plan, resend
from fetchline.queries.view import View, require_text
from fetchline.queries.wording import counted, format_author

_ROWS_SHOWN = 10
_MAX_NOTE_CHARS = 1024
_SKIP_REASONS: dict[Skip, str] = {
    "sent_again": "sent again since",
    "with_crawl": "of a crawl that is sent again whole, or has been since",
    "redriven": "rejected again after a redrive; --again sends them once more",
    "unreadable": "with a request that was unreadable",
    "expired": "with an outcome that Kafka no longer has",
}


async def redrive(
    *ids: str,
    filters: Filters | None = None,
    state: Literal["rejected", "failed_terminal"] | None = None,
    reason: Reason = None,
    parent: Parent = None,
    everything: Annotated[Flag, Parameter(name="--all")] = False,
    again: Flag = False,
    limit: Annotated[int | None, Parameter(validator=validators.Number(gte=1))] = None,
    deadline_s: Annotated[float | None, Parameter(validator=validators.Number(gt=0, lte=1e9))] = None,
    dry_run: Flag = False,
    by: By = None,
    note: Note = None,
    config: Config = None,
    as_json: Json = False,
) -> None:
    """Send rejected and failed requests again, with a fresh deadline. Running it twice does no harm.

    Parameters
    ----------
    ids
        Only these jobs.
    state
        Only those that ended in this state.
    everything
        With no filter, all of them.
    again
        Also those that were redriven before, and rejected again.
    limit
        Only this many, the oldest first.
    deadline_s
        Their new deadline, in seconds. Default: the request's own `deadline_s`, else the policy's.
    dry_run
        Show what would be sent, and send nothing.
    """
    selection = parse_filters(filters)
    options = RedriveOptions(format_time(time.time()), operator_name(by), note, deadline_s)
    for name, text in (("--by", options.by), ("--note", note or ""), *(("an id", each) for each in ids)):
        require_text(text, name)
        if len(text) > _MAX_NOTE_CHARS:
            raise UsageError(f"{name} has more than {_MAX_NOTE_CHARS} characters")
    if not (everything or dry_run or ids or state or reason or parent or selection.names or selection.since):
        raise UsageError("say what to redrive: ids, a filter such as --batch or --reason, or --all")
    states: list[JobState] = [state] if state else list(NOT_ACCEPTED)
    summary = _Summary()

    def choose(view: View) -> tuple[RedrivePlan, int | None]:
        note_unknown_names(view, selection)
        plan = make_plan(
            view, selection, states, reason=reason, ids=ids, parent=parent, again=again, limit=limit
        )
        return plan, view.workers

    async with open_queries(config) as queries:
        plan, workers = await queries.ask(choose)
        requests = resend(queries, plan, options, dry_run=dry_run, warn=screen.note)
        async with contextlib.aclosing(requests):
            async for resent in requests:
                summary.add(resent)
                if as_json:
                    with contextlib.suppress(BrokenPipeError):  # `| head` must not cut the redrive short
                        print_json(resent)
    if not as_json:
        summary.show(options, dry_run=dry_run)
    print_message = screen.note if as_json else print_line
    if summary.of_watches:
        print_message(
            f"{summary.of_watches:,} came from watches. A redrive makes ordinary jobs of them, which do not"
            f" reach {queries.settings.names.pages}; each watch tries again by itself in its next round."
        )
    for skip, count in (+plan.skipped).items():
        print_message(f"Left out: {count:,} {_SKIP_REASONS[skip]}.")
    if workers == 0 and summary.first and not dry_run:
        print_message("No worker is running; they wait in Kafka until one starts.")


class _Summary:
    """Counts the requests that are sent again, and keeps the first few to show."""

    def __init__(self) -> None:
        self.first: list[Resent] = []
        self.of_watches = 0
        self._reasons: Counter[str] = Counter()
        self._polled = 0

    def add(self, resent: Resent) -> None:
        self._reasons[resent.reason] += 1
        self._polled += resent.provider_job_id is not None
        self.of_watches += resent.watch is not None
        if len(self.first) < _ROWS_SHOWN:
            self.first.append(resent)

    def show(self, options: RedriveOptions, *, dry_run: bool) -> None:
        if not (count := self._reasons.total()):
            print_line("Nothing to redrive.")
            return
        print_table(
            ("ID", "TENANT", "REASON", "URL"), [(r.id, r.tenant, r.reason, r.url) for r in self.first]
        )
        if count > _ROWS_SHOWN:
            print_line(f"and {count - _ROWS_SHOWN:,} more; --json lists them all")
        print_line()
        reasons = ", ".join(f"{number:,} {code}" for code, number in self._reasons.most_common())
        print_line(f"{'Would send' if dry_run else 'Sent'} {counted(count, 'request')} again: {reasons}.")
        if self._polled:
            print_line(
                f"{self._polled:,} will poll the job that the provider has, instead of paying for another."
            )
        if unknown := self._reasons[Code.SUBMIT_UNKNOWN]:
            print_line(
                f"{unknown:,} may be paid for twice, because the provider may have taken the first submit."
            )
        recorded = f"Recorded {format_author(options.by, options.note)}"
        print_line("This was a dry run: nothing was sent." if dry_run else recorded)
