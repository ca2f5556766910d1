"""The `sample` command, which shows a random sample of outcomes."""

from random import Random
from typing import Annotated

import msgspec
from cyclopts import Parameter, validators

from fetchline.cli.options import Config, Json
from fetchline.cli.query_options import (
    Filters,
    Parent,
    Reason,
    note_unknown_names,
    open_queries,
    parse_filters,
)
from fetchline.cli.screen import print_fields, print_json, print_line
from fetchline.messages.outcome import OutcomeState
from fetchline.queries.answers import JobState, JobStatus
from fetchline.queries.jobs import NOT_ACCEPTED
from fetchline.queries.sample import Sample, pick_sample, with_pages
from fetchline.queries.view import View
from fetchline.queries.wording import clipped, format_moment


async def sample(
    *,
    count: Annotated[
        int, Parameter(name=("--count", "-n"), validator=validators.Number(gte=1, lte=10_000))
    ] = 5,
    state: OutcomeState | None = None,
    filters: Filters | None = None,
    reason: Reason = None,
    parent: Parent = None,
    seed: int | None = None,
    config: Config = None,
    as_json: Json = False,
) -> None:
    """Show some accepted and some rejected pages, spread over domains and reasons, to review after a change.

    Parameters
    ----------
    count
        This many of each.
    state
        Only pages in this state.
    seed
        The same seed picks the same pages from the same outcomes.
    """
    selection, rng = parse_filters(filters), Random(seed)
    kinds: list[list[JobState]] = [[state]] if state else [["accepted"], list(NOT_ACCEPTED)]

    def choose(view: View) -> list[JobStatus]:
        note_unknown_names(view, selection)
        return [
            status
            for states in kinds
            for status in pick_sample(view, selection, states, reason, count, rng, parent)
        ]

    async with open_queries(config) as queries:
        samples = await with_pages(queries, await queries.ask(choose))
    for each in samples:
        (print_json if as_json else _show)(each)
    if not samples and not as_json:
        print_line("No outcome matches.")


def _show(sample: Sample) -> None:
    status, page = sample.job, sample.page
    print_line(f"{status.state}  {status.url or status.domain or ''}")
    facts = [
        ("job", f"{status.id}, of {status.tenant}, ended {format_moment(status.finished_at)}"),
        ("watch", status.watch and f"{status.watch}, round {status.round}"),
        ("reason", status.reason and f"{status.reason}: {status.detail}"),
    ]
    if page:
        response = (str(page.status or ""), page.content_type, f"{page.bytes:,} bytes")
        facts += [
            ("final url", page.final_url if page.final_url != status.url else None),
            ("response", ", ".join(filter(None, response))),
            ("title", page.title and clipped(page.title, 200)),
            ("fields", clipped(msgspec.json.encode(page.fields).decode(), 400) if page.fields else None),
            (
                "text",
                sample.excerpt or ("none, since the page is unchanged" if page.changed is False else None),
            ),
            *page.refs.items(),
        ]
    print_fields(facts)
    print_line()
