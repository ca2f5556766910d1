"""Reads the pages of a site job that has ended, in one bounded batch for each poll."""

import base64
import hashlib
from typing import Any

import msgspec

from fetchline.core.calls import Failed, Response, Running, SitePage, SitePages
from fetchline.fetchers.providers.context import CallContext, CallEnded
from fetchline.fetchers.providers.description import RUNNING, SiteSection, first_rule
from fetchline.fetchers.providers.replies import as_count, as_web_url, select
from fetchline.fetchers.providers.results import cursor_after, next_page, read_item
from fetchline.fetchers.providers.selectors import Scope
from fetchline.fetchers.providers.templates import as_text
from fetchline.messages.outcome import CrawlCounts
from fetchline.messages.reasons import ACCOUNT_REFUSALS, Code

PROGRESS_KEY = "$site"
"""The key of a site job's progress among the captured values."""

_BATCH_PAGES = 50
_BATCH_BYTES = 8 * 2**20
_TRIES_PER_PAGE = 3
# Paging stops after this many lists in a row that bring no new page.
_MAX_EMPTY_LISTS = 50
_TRANSIENT_FAILURES = frozenset({Code.UNAVAILABLE, Code.BAD_REPLY})
_ACCOUNT_FAILURES = ACCOUNT_REFUSALS | {Code.PROVIDER_RATE_LIMITED}


class SiteJobProgress(msgspec.Struct, omit_defaults=True):
    """How far the reading of a site job has got. It is stored with the job between polls."""

    counts: CrawlCounts
    failure: tuple[Code, str] | None = None
    """The job's own failure. It is reported last, because the pages are paid for."""
    cursor: Any = None
    listed: int = 0
    """The number of items before the cursor."""
    skip: int = 0
    """The number of items after the cursor that are already handled."""
    page_failures: int = msgspec.field(default=0, name="tries")
    """How often reading the next page has failed."""
    empty_lists: int = msgspec.field(default=0, name="barren")
    """How many lists in a row brought no new page."""
    true_duplicates: int = 0
    """The duplicates up to the last list with a new page. Later ones may be a stuck list's own repeats."""
    seen_hashes: str = msgspec.field(default="", name="seen")
    """The hashes of the pages' URLs, each after a space: 90 KB for 10,000 pages."""
    pages: int = 0
    finished: bool = False


def start_reading(context: CallContext, site: SiteSection, scope: Scope, failure: Failed | None) -> None:
    """Records that the provider's job has ended, so that later polls read its pages."""
    reported = {
        name: as_count(select(selector, scope))
        for name, selector in msgspec.structs.asdict(site.counts).items()
    }
    progress = SiteJobProgress(
        msgspec.convert(reported, CrawlCounts), (failure.code, failure.detail) if failure else None
    )
    context.captured[PROGRESS_KEY] = msgspec.to_builtins(progress)


async def read_pages(context: CallContext, site: SiteSection) -> SitePages | Running | Failed:
    """Reads the next batch of pages, and saves the progress among the captured values."""
    progress = msgspec.convert(context.captured[PROGRESS_KEY], SiteJobProgress)
    pages: list[SitePage] = []
    try:
        while not (pages or progress.finished):
            await _read_batch(context, site, progress, pages)
    except CallEnded as ended:
        context.cache_reads()
        if not pages:
            context.captured[PROGRESS_KEY] = msgspec.to_builtins(progress)
            return _without_second_crawl(ended.result, progress)
    if progress.finished and not progress.pages and not progress.failure:
        return context.failed(Code.JOB_FAILED, "the site job ended without a page")
    if progress.finished and progress.failure and not pages:
        return Failed(*progress.failure, provider_job_id=context.job_id, cost=context.cost)
    context.captured[PROGRESS_KEY] = msgspec.to_builtins(progress)
    done = progress.finished and not progress.failure
    return SitePages(
        pages=pages, captured=context.captured, done=done, counts=progress.counts, cost=context.cost
    )


def _without_second_crawl(result: Running | Failed, progress: SiteJobProgress) -> Running | Failed:
    """Reports a lost job as unfinished once pages are read, since a resubmit would repeat their outcomes."""
    if isinstance(result, Failed) and result.code is Code.JOB_LOST and progress.pages:
        result.code = Code.UNFINISHED
        result.detail += f", after {progress.pages} pages"
    return result


async def _read_batch(
    context: CallContext, site: SiteSection, progress: SiteJobProgress, pages: list[SitePage]
) -> None:
    """Requests one list of pages, and appends its new pages to `pages` until the batch is full."""
    assert context.call.request.crawl is not None
    max_pages = context.call.request.crawl.max_pages
    context.drop_json_reads()  # no poll returns to an earlier list
    scope = await next_page(context, site.pages, site.pages.request, progress.cursor, progress.listed)
    items = site.pages.items(scope)
    if not isinstance(items, list):
        raise context.unusable("the reply has no list of pages")
    cursor = cursor_after(context, site.pages, scope | {"count": progress.listed + len(items)})
    size = 0
    for item in items[progress.skip :]:
        if len(pages) >= _BATCH_PAGES or size >= _BATCH_BYTES:
            return
        page = await _read_page(context, site, progress, scope | {"item": item}, max_pages)
        progress.skip += 1
        if page is not None:
            pages.append(page)
            size += _size(page.result)
    progress.empty_lists = 0 if pages else progress.empty_lists + 1
    if pages:
        progress.true_duplicates = progress.counts.duplicates
    is_stuck = cursor is not None and (cursor == progress.cursor or progress.empty_lists >= _MAX_EMPTY_LISTS)
    if is_stuck and (shortfall := _shortfall(progress, max_pages)):
        cause = f"the list of pages stops advancing after {shortfall}"
        progress.failure = progress.failure or (
            Code.UNFINISHED,
            context.failed(Code.UNFINISHED, cause).detail,
        )
    progress.finished = (
        cursor is None
        or is_stuck
        or (progress.pages >= max_pages and not _duplicates_may_follow(progress, len(items)))
    )
    progress.cursor, progress.listed, progress.skip = cursor, progress.listed + len(items), 0


def _shortfall(progress: SiteJobProgress, max_pages: int) -> str | None:
    """Says how many of the job's pages are read, or returns None if no page can be missing."""
    counts = progress.counts
    if progress.pages >= max_pages:
        return None
    if counts.completed is not None:
        reported = counts.completed + (counts.failed or 0)
    elif counts.total is not None:
        reported = counts.total - (counts.pending or 0)
    else:
        return f"{progress.pages} pages, and the provider does not say how many there are"
    is_complete = progress.pages + progress.true_duplicates >= reported
    return None if is_complete else f"{progress.pages} of the job's {reported}"


def _duplicates_may_follow(progress: SiteJobProgress, listed_now: int) -> bool:
    """Whether to read on past `max_pages`, to count duplicates and so match the provider's totals.

    That is worthwhile if every item so far is accounted for, and the provider reports more.
    """
    counts, listed = progress.counts, progress.listed + listed_now
    return progress.pages + counts.duplicates == listed < (counts.completed or 0) + (counts.failed or 0)


async def _read_page(
    context: CallContext, site: SiteSection, progress: SiteJobProgress, scope: Scope, max_pages: int
) -> SitePage | None:
    """Reads one listed page. Returns None if it is a duplicate, is unfinished or is past `max_pages`."""
    rule = first_rule(context.description.result.rules, "read", scope)
    if rule is not None and rule.then == RUNNING:
        return None
    url = as_web_url(site.pages.url(scope))
    url_hash = _url_hash(url.partition("#")[0] if url else as_text(scope["item"]))
    if url_hash in progress.seen_hashes:
        progress.counts.duplicates += 1
        return None
    if progress.pages >= max_pages:
        return None
    result: Response | Failed
    try:
        result = await read_item(context, scope, url)
    except CallEnded as ended:
        if isinstance(ended.result, Running) or ended.result.code in _ACCOUNT_FAILURES:
            raise
        if ended.result.code in _TRANSIENT_FAILURES and progress.page_failures + 1 < _TRIES_PER_PAGE:
            progress.page_failures += 1
            raise CallEnded(context.running(ended.result.retry_after_s)) from None
        result = ended.result
    context.drop_reads()
    # The site job's outcome carries the cost.
    result.cost = None
    progress.seen_hashes += url_hash
    progress.pages += 1
    progress.page_failures = 0
    return SitePage(url, result)


def _url_hash(text: str) -> str:
    return " " + base64.b64encode(hashlib.blake2b(text.encode(), digest_size=6).digest()).decode()


def _size(result: object) -> int:
    parts = (result.body, *result.supplied.values()) if isinstance(result, Response) else ()
    return sum(len(part) for part in parts if isinstance(part, str | bytes))
