"""The options and helpers that the query and control commands share."""

import asyncio
import getpass
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, TypeVar

from cyclopts import Parameter, validators

from fetchline.cli.options import parse_since
from fetchline.cli.screen import note
from fetchline.errors import UsageError
from fetchline.messages.near_matches import suggestion
from fetchline.messages.reasons import Code
from fetchline.messages.urls import parse_domain
from fetchline.queries.cache.snapshot import Subject
from fetchline.queries.names import describe_unknown_names
from fetchline.queries.queries import Queries
from fetchline.queries.view import Selection, View
from fetchline.settings import load_settings

T = TypeVar("T")


def _check_reason(_: type, reason: str | None) -> None:
    boundaries = [code.boundary for code in Code]
    known = [*map(str, Code), *boundaries]
    if reason is not None and reason not in known:
        hint = suggestion(reason, known) or f"{suggestion(reason, boundaries)}, or a code of one of them"
        raise UsageError(f"--reason {reason!r} is not a reason{hint}")


Limit = Annotated[
    int | None,
    Parameter(
        validator=validators.Number(gte=0), help="At most this many rows; 0 for all. With --json, all."
    ),
]
Reason = Annotated[
    str | None,
    Parameter(
        validator=_check_reason,
        help="Only this reason: a code, as http.forbidden, or a boundary, as content.",
    ),
]
Parent = Annotated[str | None, Parameter(help="Only the pages of the crawl that has this id.")]
By = Annotated[str | None, Parameter(help="Who does it, for the record. Default: your login name.")]
Note = Annotated[str | None, Parameter(name=("--note", "--why"), help="Why, for the record.")]


@Parameter(name="*")
@dataclass(kw_only=True)
class Filters:
    """The options that narrow a query to some of the jobs."""

    tenant: Annotated[str | None, Parameter(help="Only this tenant's.")] = None
    batch: Annotated[str | None, Parameter(help="Only this batch's.")] = None
    source: Annotated[str | None, Parameter(help="Only this source's.")] = None
    domain: Annotated[str | None, Parameter(help="Only this domain's.")] = None
    since: Annotated[
        str | None, Parameter(help="From this time on: an age, as 15m, or a time, as 2030-01-02T03:04:05Z.")
    ] = None


def parse_filters(filters: Filters | None) -> Selection:
    """Validates the filter options, and turns them into a query's selection."""
    filters = filters or Filters()
    try:
        domain = filters.domain and parse_domain(filters.domain)
    except ValueError as error:
        raise UsageError(f"the domain {filters.domain!r}: {error}") from None
    since = None if filters.since is None else parse_since(filters.since)
    return Selection(
        tenant=filters.tenant, batch=filters.batch, source=filters.source, domain=domain, since=since
    )


def row_limit(limit: int | None, default: int, *, as_json: bool) -> int | None:
    """The most rows to print, or None for all. Without --limit, --json prints them all."""
    if limit is None:
        return None if as_json else default
    return limit or None


def operator_name(by: str | None) -> str:
    """The name to record for an action: --by, or else the login name."""
    try:
        return getpass.getuser() if by is None else by
    except (KeyError, OSError):
        raise UsageError("this user has no login name; give --by NAME") from None


def open_queries(config: Path | None) -> Queries:
    return Queries(load_settings(config), notify=note)


def note_unknown_names(view: View, selection: Selection) -> None:
    """Warns of filters that may be mistyped. It is no error, since their jobs may be yet to come."""
    for warning in describe_unknown_names(view, selection.names):
        note(warning)


def run_query(
    config: Path | None,
    query: Callable[[View], T],
    *,
    patience_s: float = 1,
    reads: tuple[Subject, ...] = ("jobs",),
    selection: Selection | None = None,
) -> T:
    """Connects to Kafka, brings the query cache up to date, and runs one query on it.

    It warns of each name in `selection` that the deployment does not know.
    """

    def checked_query(view: View) -> T:
        note_unknown_names(view, selection or Selection())
        return query(view)

    async def run() -> T:
        async with open_queries(config) as queries:
            return await queries.ask(checked_query, patience_s=patience_s, reads=reads)

    return asyncio.run(run())
