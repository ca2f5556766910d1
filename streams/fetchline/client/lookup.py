"""Searches the outcome topics for outcomes that have been written already."""

from collections.abc import AsyncGenerator
from contextlib import aclosing
from datetime import datetime
from functools import partial

from fetchline.client.reader import decode_outcome, read
from fetchline.client.session import Session
from fetchline.errors import FetchlineError
from fetchline.kafka.retry import retry
from fetchline.messages.events import FirstJob
from fetchline.messages.outcome import Outcome, OutcomeState
from fetchline.messages.times import parse_time

# `finished_at` is rounded, and the record's timestamp may be cut off.
_ROUNDING_S = 0.002


async def find_first(session: Session, first: FirstJob) -> Outcome:
    """The outcome that a `duplicate` event points at."""
    assert first.outcome is not None
    key = first.outcome.key.encode()
    # Every partition is read, because the key had another one if the topic has grown since.
    await session.refresh(first.outcome.topic)
    partitions = session.partitions(first.outcome.topic)
    starts = await session.offsets_at(partitions, parse_time(first.outcome.finished_at) - _ROUNDING_S)
    async with aclosing(read(session, starts)) as records:
        async for record in records:
            outcome = decode_outcome(record) if record.key == key else None
            if outcome and outcome.origin == first.origin and outcome.parent_id is None:
                return outcome
    raise FetchlineError(
        f"{first.outcome.key!r} repeats a job whose outcome Kafka no longer has; give it a new id or batch"
    )


async def read_outcomes(
    session: Session,
    *,
    follow: bool,
    tenant: str | None = None,
    batch: str | None = None,
    state: OutcomeState | None = None,
    since: datetime | None = None,
) -> AsyncGenerator[tuple[Outcome, bytes], None]:
    """Each matching outcome, with its record's value."""
    names = session.names
    both = [names.accepted, names.rejected]
    topics = both if state is None else [names.accepted if state == "accepted" else names.rejected]
    key_start = b"" if tenant is None else f"{tenant}/".encode()
    await retry(session.cluster, partial(session.cluster.describe, *topics))
    starts = await session.offsets_at(session.partitions(*topics), since.timestamp() if since else 0)
    async with aclosing(read(session, starts, follow=follow)) as records:
        async for record in records:
            if not record.key.startswith(key_start):
                continue
            outcome = decode_outcome(record)
            pairs = ((tenant, outcome.tenant), (batch, outcome.batch), (state, outcome.state))
            if all(wanted in (None, actual) for wanted, actual in pairs):
                yield outcome, record.value
