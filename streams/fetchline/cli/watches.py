"""The `watches` command, which shows each watch's rounds and what they found."""

from fetchline.cli.freshness import print_stalls
from fetchline.cli.options import Config, Json
from fetchline.cli.query_options import Limit, row_limit, run_query
from fetchline.cli.screen import Cell, note, print_fields, print_json, print_line, print_table
from fetchline.errors import FetchlineError
from fetchline.queries.answers import WatchStatus
from fetchline.queries.names import suggest_name
from fetchline.queries.view import View
from fetchline.queries.watch_wording import (
    FINDINGS,
    STATE_MEANINGS,
    format_due,
    format_interval,
    notes_on,
    watch_fields,
)
from fetchline.queries.watches import list_watches, sum_up_list
from fetchline.queries.wording import clipped, format_relative

_DEFAULT_ROWS = 40
_HEADINGS = (
    *("WATCH", "STATE", ">EVERY", ">PAGES", "LAST ROUND"),
    *(f">{finding.upper()}" for finding in FINDINGS),
    *("NEXT ROUND", "NOTE"),
)


def watches(
    name: str | None = None, /, *, limit: Limit = None, config: Config = None, as_json: Json = False
) -> None:
    """Show each watch's last and next round, and its new, changed, unchanged, gone and failed pages.

    Parameters
    ----------
    name
        Only this watch, in detail, or each watch of this list. Otherwise a list takes one line.
    """
    max_rows = row_limit(limit, _DEFAULT_ROWS, as_json=as_json)

    def show(view: View) -> None:
        found = list(list_watches(view, name, limit=max_rows and max_rows + 1))
        if problem := view.watches_topic_problem:
            note(f"{problem}, so workers may have watches off; `fetchline topics --check` says what to do")
        if name is not None and not found:
            hint = suggest_name(view, "watch", name) or "; `fetchline watches` shows all"
            raise FetchlineError(f"there is no watch or list named {name!r}{hint}")
        if as_json:
            for status in found[:max_rows]:
                print_json(status)
            return
        if not found:
            print_line("There are no watches. `fetchline watch` declares one.")
        elif [status.name for status in found] == [name]:
            print_line(f"{name}: {found[0].state} ({STATE_MEANINGS[found[0].state]})")
            print_fields(watch_fields(found[0]))
        else:
            total = None if name is None else sum_up_list(view, name)
            print_table(_HEADINGS, map(_row, filter(None, (*found[:max_rows], total))))
        if max_rows and len(found) > max_rows:
            print_line(f"These are the first {max_rows:,}, with any in trouble on top; --limit shows more.")
        if found:
            print_stalls(view.freshness())

    run_query(config, show, reads=("watches",))


def _row(status: WatchStatus) -> tuple[Cell, ...]:
    last = status.last_round
    return (
        f"{status.name} ({sum(status.members.values()):,})" if status.members else status.name,
        status.state,
        format_interval(status.every_s),
        status.pages,
        status.last_ended_at and format_relative(status.last_ended_at),
        *(getattr(last, finding, None) for finding in FINDINGS),
        status.next_at and format_due(status.next_at),
        clipped("; ".join(notes_on(status)), 200),
    )
