"""fetchline jobs"""

from itertools import islice
from typing import Annotated, Literal

from cyclopts import Parameter

from fetchline.cli.options import Config, Json
from fetchline.cli.output.lines import note
from fetchline.cli.query_options import (
    Filters,
    Flag,
    Limit,
    Reason,
    ask,
    check_reason,
    rows_wanted,
    selection_of,
)
from fetchline.cli.screen import (
    Cell,
    ago,
    clipped,
    open_transactions,
    place,
    say,
    say_json,
    say_stalls,
    say_table,
)
from fetchline.cli.since import parse_since
from fetchline.errors import UsageError
from fetchline.queries.answers import JobState, JobStatus
from fetchline.queries.jobs import ALL_STATES, OPEN, list_jobs
from fetchline.queries.view import View

_USUAL_ROWS = 40
_USUAL_IDLE = "5m"


def jobs(
    *,
    state: Annotated[list[Literal["open", JobState]] | None, Parameter(negative="")] = None,
    filters: Filters | None = None,
    reason: Reason = None,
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
    stuck
        Only open jobs that have been unread, due or in one call for 5 minutes.
    stuck_for
        The same, for another time, as 30s or 2h.
    """
    selection, wanted = selection_of(filters), rows_wanted(limit, _USUAL_ROWS, as_json=as_json)
    check_reason(reason)
    states = [each for name in state or ALL_STATES for each in (OPEN if name == "open" else [name])]
    try:
        idle_since = parse_since(stuck_for or _USUAL_IDLE) if stuck or stuck_for else None
    except UsageError:
        raise UsageError(f"--stuck-for {stuck_for!r}: give a time, as 30s, 5m or 2h") from None

    def show(view: View) -> None:
        idle_s = None if idle_since is None else view.now - idle_since
        found = list_jobs(view, selection, states, reason=reason, idle_s=idle_s)
        if as_json:
            for story in islice(found, wanted):
                say_json(story)
            for sentence in open_transactions(view.freshness()):
                note(sentence)
            return
        if rows := [_row(story) for story in islice(found, wanted)]:
            say_table(("ID", "STATE", "TENANT", ">TRIES", "WHEN", "URL", "WHY"), rows)
        else:
            say("No job is stuck." if idle_since else "No job matches.")
        if wanted and next(found, None):
            say(f"These are the newest {wanted:,}; --limit shows more, and `fetchline report` counts them.")
        say_stalls(view.freshness())

    ask(config, show)


def _row(story: JobStatus) -> tuple[Cell, ...]:
    moment = story.finished_at or story.next_at or story.waiting_since or story.sent_at
    if story.waiting_for:
        why = f"waits for {story.waiting_for}" + (
            f", after {story.history[-1].code}" if story.history else ""
        )
    elif story.repeat_of:
        why = f"repeats {place(story.repeat_of)}"
    else:
        why = story.reason or ""
    url = story.url or story.domain
    return story.id, story.state, story.tenant, story.attempts, moment and ago(moment), url, clipped(why, 120)
