"""The outcomes and the changes of watched pages that a caller asks for, with or without a consumer group."""

from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing
from typing import TypeVar, Unpack

import msgspec

from fetchline.client.group_reader import read_in_group
from fetchline.client.reader import TopicRecord, decode_record, read_selected, select_outcomes
from fetchline.client.session import Session
from fetchline.client.values import Outcome, OutcomeFilter, PageChange, public_outcome, resolve_refs, value_of
from fetchline.messages.watch import URL_HEADER, PageRecord, is_named_by

T = TypeVar("T")

_page_records = msgspec.json.Decoder(PageRecord)


async def stream_outcomes(
    session: Session, group: str | None, *, follow: bool, resolve: bool, **matching: Unpack[OutcomeFilter]
) -> AsyncGenerator[Outcome, None]:
    topics, select, since = select_outcomes(session.names, **matching)
    async with aclosing(_read(session, group, topics, select, follow, since)) as outcomes:
        async for outcome, _ in outcomes:
            yield await public_outcome(outcome, session.settings, resolve=resolve)


async def stream_pages(
    session: Session, group: str | None, watch: str | None, *, follow: bool, resolve: bool
) -> AsyncGenerator[PageChange, None]:
    def select(record: TopicRecord) -> PageChange | None:
        name = record.key.decode(errors="replace").rpartition("/")[0]
        return _page_change(record) if watch is None or is_named_by(name, watch) else None

    await session.find_topics(session.names.pages, create=True)
    async with aclosing(_read(session, group, [session.names.pages], select, follow, 0)) as changes:
        async for change in changes:
            if resolve and change.page:
                await resolve_refs(change.page, session.settings)
            yield change


def _read(
    session: Session,
    group: str | None,
    topics: list[str],
    select: Callable[[TopicRecord], T | None],
    follow: bool,
    since: float,
) -> AsyncGenerator[T, None]:
    if group is None:
        return read_selected(session, topics, select, follow=follow, since=since)
    return read_in_group(session, group, topics, select, follow=follow, since=since)


def _page_change(record: TopicRecord) -> PageChange:
    key = record.key.decode(errors="replace")
    if record.is_tombstone:
        url = dict(record.headers).get(URL_HEADER)
        watch = key.rpartition("/")[0]
        return PageChange(key=key, watch=watch, change="gone", url=url.decode() if url else None)
    value = decode_record(_page_records, record, "a page")
    return PageChange(
        key=key,
        watch=value.watch,
        change=value.change,
        url=value.url,
        tenant=value.tenant,
        meta=value_of(value.meta),
        page=value.page,
    )
