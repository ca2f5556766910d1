"""The `results` command, which prints or saves outcomes."""

import sys
from contextlib import AsyncExitStack, aclosing
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter, validators

from fetchline.cli.lists.options import Out
from fetchline.cli.options import Config, Flag, Json, parse_since
from fetchline.cli.output.files import OutFile, check_out, one_line
from fetchline.cli.screen import note
from fetchline.cli.wording import counted, outcome_line
from fetchline.client.reader import read_outcomes
from fetchline.client.session import Session
from fetchline.messages.outcome import OutcomeState
from fetchline.settings import load_settings


async def results(
    *,
    tenant: str | None = None,
    batch: str | None = None,
    state: OutcomeState | None = None,
    since: str | None = None,
    follow: Annotated[Flag, Parameter(name=("--follow", "-f"))] = False,
    limit: Annotated[int | None, Parameter(validator=validators.Number(gte=1))] = None,
    out: Out = None,
    config: Config = None,
    as_json: Json = False,
) -> None:
    """Print the outcomes that Kafka has, from the oldest.

    Parameters
    ----------
    tenant
        Only this tenant's.
    batch
        Only this batch's.
    state
        Only those in this state.
    since
        Only those from this time on: an age, as 15m, or a time, as 2030-01-02T03:04:05Z.
    follow
        Keep waiting for new ones.
    limit
        Stop after this many. With --follow, wait for this many.
    out
        Write them to a file: JSON Lines, or a sheet if it ends in .csv or .tsv.
    """
    settings = load_settings(config)
    start = datetime.fromtimestamp(parse_since(since), UTC) if since else None
    out = None if out == Path("-") else out
    if out:
        check_out(out, [])
    count = 0
    async with AsyncExitStack() as stack:
        session = await stack.enter_async_context(Session(settings))
        await session.find_topics(settings.names.accepted, settings.names.rejected)
        file = stack.enter_context(OutFile(out)) if out else None
        found = read_outcomes(session, follow=follow, tenant=tenant, batch=batch, state=state, since=start)
        async for outcome, value in await stack.enter_async_context(aclosing(found)):
            if file:
                file.add(count, value)
            else:
                sys.stdout.buffer.write(one_line(value) if as_json else f"{outcome_line(outcome)}\n".encode())
                sys.stdout.buffer.flush()
            count += 1
            if count == limit:
                break
    if out or not count:
        note(f"{counted(count, 'outcome')} saved to {out}" if out else "no outcomes; --follow waits for them")
