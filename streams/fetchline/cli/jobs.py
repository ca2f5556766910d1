"""The `jobs` command, which lists jobs by state and filter."""

from itertools import islice
from typing import Annotated, Literal

from cyclopts import Parameter

from fetchline.cli.freshness import print_stalls
from fetchline.cli.options import Config, Flag, Json, parse_since
from fetchline.cli.query_options import Filters, Limit, Parent, Reason, parse_filters, row_limit, run_query
from fetchline.cli.screen import Cell, note, print_json, print_line, print_table
from fetchline.errors import UsageError
from fetchline.queries.answers import JobState, JobStatus
from fetchline.queries.job_wording import describe_when, summarize_job
from fetchline.queries.jobs import ALL_STATES, OPEN, list_jobs
from fetchline.queries.view import View
from fetchline.queries.wording import clipped, describe_open_transactions

_DEFAULT_ROWS = 40
_DEFAULT_STUCK_FOR = "5m"


def jobs(
    *,
    state: Annotated[list[Literal["open", JobState]] | None, Parameter(negative="")] = None,
    filters: Filters | None = None,
    reason: Reason = None,
    parent: Parent = None,
    url: str | None = None,
    stuck: Flag = False,
    stuck_for: str | None = None,
    limit: Limit = None,
    config: Config = None,
    as_json: Json = False,
) -> None:
    """List jobs, the newest first.

    Parameters
    ----------
    state
        Only those in this state; give it again for more. `open` is every state short of an outcome.
    url
        Only those that asked for this URL. Its fragment and tracking parameters make no difference.
    stuck
        Only open jobs that have been unread, due or in one call for 5 minutes.
    stuck_for
        The same, for another time, as 30s or 2h.
    """
    selection, max_rows = parse_filters(filters), row_limit(limit, _DEFAULT_ROWS, as_json=as_json)
    states = [each for name in state or ALL_STATES for each in (OPEN if name == "open" else [name])]
    try:
        idle_since = parse_since(stuck_for or _DEFAULT_STUCK_FOR) if stuck or stuck_for else None
    except UsageError:
        raise UsageError(f"--stuck-for {stuck_for!r}: give a time, as 30s, 5m or 2h") from None
    if reason and idle_since is not None:
        raise UsageError("--reason selects jobs that have ended, and stuck jobs are open; give only one")

    def show(view: View) -> None:
        idle_s = None if idle_since is None else view.now - idle_since
        found = list_jobs(view, selection, states, reason=reason, idle_s=idle_s, parent=parent, url=url)
        if as_json:
            for status in islice(found, max_rows):
                print_json(status)
            for sentence in describe_open_transactions(view.freshness()):
                note(sentence)
            return
        if rows := [_row(status) for status in islice(found, max_rows)]:
            print_table(("ID", "STATE", "TENANT", ">TRIES", "WHEN", "URL", "WHY"), rows)
        else:
            print_line("No job is stuck." if idle_since else "No job matches.")
        if max_rows and next(found, None):
            print_line(
                f"These are the newest {max_rows:,}; --limit shows more, and `fetchline report` counts them."
            )
        print_stalls(view.freshness())

    run_query(config, show, selection=selection)


def _row(status: JobStatus) -> tuple[Cell, ...]:
    when, url, why = describe_when(status), status.url or status.domain, summarize_job(status)
    return status.id, status.state, status.tenant, status.attempts, when, url, clipped(why, 120)
