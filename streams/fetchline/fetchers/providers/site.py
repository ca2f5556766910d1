"""Reads the pages of a site job that has ended, a bounded batch for each poll."""

import base64
import hashlib
from typing import Any

import msgspec

from fetchline.core.calls import Failed, Response, Running, SitePage, SitePages
from fetchline.fetchers.providers.description import RUNNING, Site, first_rule
from fetchline.fetchers.providers.exchange import Exchange, Stop
from fetchline.fetchers.providers.replies import as_count, select
from fetchline.fetchers.providers.results import read_item, web_url
from fetchline.fetchers.providers.selectors import Scope, as_text
from fetchline.messages.outcome import CrawlCounts
from fetchline.messages.reasons import ACCOUNT_REFUSALS, Code

PROGRESS = "$site"
"""The key of a site job's progress among the captured values."""

_BATCH_PAGES = 50
_BATCH_BYTES = 8 * 2**20
_TRIES_PER_PAGE = 3
# Lists that bring no new page are allowed, but not for ever.
_MAX_BARREN_LISTS = 50
_PASSING = frozenset({Code.UNAVAILABLE, Code.BAD_REPLY})
_ACCOUNT_TROUBLE = ACCOUNT_REFUSALS | {Code.PROVIDER_RATE_LIMITED}


class Progress(msgspec.Struct, omit_defaults=True):
    counts: CrawlCounts
    failure: tuple[Code, str] | None = None
    """How the job itself ended, if badly. Its pages are paid for, so they are read first."""
    cursor: Any = None
    listed: int = 0
    """The items before the cursor."""
    skip: int = 0
    """The items after the cursor that are dealt with."""
    tries: int = 0
    barren: int = 0
    seen: str = ""
    """The hashes of the pages' URLs, each after a space: 90 KB for 10,000 pages."""
    pages: int = 0
    finished: bool = False


def begin(exchange: Exchange, site: Site, scope: Scope, failure: Failed | None) -> None:
    """The job has ended; from now on its polls read pages."""
    told = {
        name: as_count(select(selector, scope))
        for name, selector in msgspec.structs.asdict(site.counts).items()
    }
    progress = Progress(
        msgspec.convert(told, CrawlCounts), (failure.code, failure.detail) if failure else None
    )
    exchange.captured[PROGRESS] = msgspec.to_builtins(progress)


async def read_pages(exchange: Exchange, site: Site) -> SitePages | Running | Failed:
    progress = msgspec.convert(exchange.captured[PROGRESS], Progress)
    pages: list[SitePage] = []
    try:
        while not (pages or progress.finished):
            await _read_batch(exchange, site, progress, pages)
    except Stop as stop:
        exchange.remember_reads()
        if not pages:
            exchange.captured[PROGRESS] = msgspec.to_builtins(progress)
            return _without_second_crawl(stop.result, progress)
    if progress.finished and not progress.pages and not progress.failure:
        return exchange.failed(Code.JOB_FAILED, "the site job ended without a page")
    if progress.finished and progress.failure and not pages:
        return Failed(*progress.failure, provider_job_id=exchange.job_id, cost=exchange.cost)
    exchange.captured[PROGRESS] = msgspec.to_builtins(progress)
    done = progress.finished and not progress.failure
    return SitePages(
        pages=pages, captured=exchange.captured, done=done, counts=progress.counts, cost=exchange.cost
    )


def _without_second_crawl(result: Running | Failed, progress: Progress) -> Running | Failed:
    """A lost job is submitted again, which would repeat the outcomes of the pages already read."""
    if isinstance(result, Failed) and result.code is Code.JOB_LOST and progress.pages:
        result.code = Code.UNFINISHED
        result.detail += f", after {progress.pages} pages"
    return result


async def _read_batch(exchange: Exchange, site: Site, progress: Progress, pages: list[SitePage]) -> None:
    assert exchange.call.request.crawl is not None
    max_pages = exchange.call.request.crawl.max_pages
    scope = await exchange.next_page(site.pages, site.pages.request, progress.cursor, progress.listed)
    items = site.pages.items(scope)
    if not isinstance(items, list):
        raise exchange.stop(Code.BAD_REPLY, "the reply has no list of pages")
    cursor = exchange.cursor_after(site.pages, scope | {"count": progress.listed + len(items)})
    size = 0
    for item in items[progress.skip :]:
        if len(pages) >= _BATCH_PAGES or size >= _BATCH_BYTES:
            return
        page = await _read_page(
            exchange, site, progress, scope | {"item": item}, room=progress.pages < max_pages
        )
        progress.skip += 1
        if page is not None:
            pages.append(page)
            size += _size(page.result)
    progress.barren = 0 if pages else progress.barren + 1
    progress.finished = (
        cursor is None
        or cursor == progress.cursor
        or progress.barren >= _MAX_BARREN_LISTS
        or (progress.pages >= max_pages and not _duplicates_may_follow(progress, len(items)))
    )
    progress.cursor, progress.listed, progress.skip = cursor, progress.listed + len(items), 0


def _duplicates_may_follow(progress: Progress, listed_now: int) -> bool:
    """Whether the list is worth reading on, to reconcile: all so far is accounted for, and more is told."""
    counts, listed = progress.counts, progress.listed + listed_now
    return progress.pages + counts.duplicates == listed < (counts.completed or 0) + (counts.failed or 0)


async def _read_page(
    exchange: Exchange, site: Site, progress: Progress, scope: Scope, *, room: bool
) -> SitePage | None:
    """None for a duplicate, a page that the provider never finished, or one beyond the bound."""
    rule = first_rule(exchange.description.result.rules, "read", scope)
    if rule is not None and rule.then == RUNNING:
        return None
    url = web_url(site.pages.url(scope))
    mark = _mark(url.partition("#")[0] if url else as_text(scope["item"]))
    if mark in progress.seen:
        progress.counts.duplicates += 1
        return None
    if not room:
        return None
    result: Response | Failed
    try:
        result = await read_item(exchange, scope, url)
    except Stop as stop:
        if isinstance(stop.result, Running) or stop.result.code in _ACCOUNT_TROUBLE:
            raise
        if stop.result.code in _PASSING and progress.tries + 1 < _TRIES_PER_PAGE:
            progress.tries += 1
            raise Stop(exchange.running(stop.result.retry_after_s)) from None
        result = stop.result
    exchange.forget_reads()
    # The site job's outcome carries the cost.
    result.cost = None
    progress.seen += mark
    progress.pages += 1
    progress.tries = 0
    return SitePage(url, result)


def _mark(text: str) -> str:
    return " " + base64.b64encode(hashlib.blake2b(text.encode(), digest_size=6).digest()).decode()


def _size(result: object) -> int:
    if not isinstance(result, Response):
        return 0
    return len(result.body) + sum(
        len(value) for value in result.supplied.values() if isinstance(value, str | bytes)
    )
