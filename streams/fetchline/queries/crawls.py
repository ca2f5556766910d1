"""Says how far the running crawls have come, and which jobs are a crawl's pages."""

import msgspec

from fetchline.core.state.crawl_rows import CrawlPhase, CrawlState
from fetchline.messages.outcome import CrawlCounts
from fetchline.messages.times import format_time
from fetchline.queries.answers import CrawlProgress
from fetchline.queries.cache.tables import OutcomeDetails
from fetchline.queries.cache.watches import WatchDetails
from fetchline.queries.view import View

# An SQL condition on a job or an answer: it is a page of the crawl or site job whose id is `:parent`.
# '0' is the character after '/', so the range holds the ids that start with the parent's id and a slash.
HAS_PARENT = """(page != '' AND id > :parent || '/' AND id < :parent || '0'
                 AND NOT instr(substr(id, length(:parent) + 2), '/'))"""
_FEW_PAGES = 20_000


def best_index(view: View, table: str, parent: str | None) -> str:
    """The quickest index of the table: by id for the pages of a small crawl, and otherwise by time."""
    query = f"SELECT 1 FROM {table} WHERE id > ?1 || '/' AND id < ?1 || '0' LIMIT 1 OFFSET {_FEW_PAGES}"
    has_few_pages = parent is not None and not view.cache.one(query, parent)
    return f"{table}_by_id" if has_few_pages else f"{table}_by_time"


def progress_of(counts: CrawlCounts) -> CrawlProgress:
    return msgspec.convert(counts, CrawlProgress, from_attributes=True)


def running_progress(view: View, job: str, watch: str | None) -> CrawlProgress | None:
    """The progress of the crawl whose parent job has this name. None if there is no such crawl."""
    stored = view.cache.one("SELECT value FROM crawls WHERE job = ?", job)
    if stored is None:
        return None
    crawl = msgspec.msgpack.decode(stored, type=CrawlState)
    progress = progress_of(crawl.counts)
    progress.phase = "stopping" if crawl.stop_reason else crawl.phase.value
    progress.answered_at = format_time(crawl.progress_at) if crawl.progress_at <= view.now else None
    # Pages and sitemaps are never open at the same time.
    progress.open = 0 if crawl.phase is CrawlPhase.SITEMAPS else crawl.open_children
    progress.waiting = max(crawl.admitted - progress.pages - progress.open - _not_due(view, job, watch), 0)
    return progress


def crawl_named_in(view: View, page_id: str, tenant: str | None) -> str | None:
    """For an id such as `docs/7`, the id `docs`, if that is a crawl's."""
    crawl_id, _, number = page_id.rpartition("/")
    if not number.isdecimal():
        return None
    matches = "JOIN scopes USING (scope) WHERE id = ?1 AND tenant = coalesce(?2, tenant)"
    is_running = view.cache.one(f"SELECT 1 FROM jobs {matches} AND state = 'crawling'", crawl_id, tenant)
    ended = view.db.execute(f"SELECT details FROM answers {matches}", (crawl_id, tenant))
    has_ended = (msgspec.msgpack.decode(details, type=OutcomeDetails).crawl for (details,) in ended)
    return crawl_id if is_running or any(has_ended) else None


def _not_due(view: View, job: str, watch: str | None) -> int:
    """The pages that a watch's round has admitted and passed over, under `max_every_s`."""
    stored = view.cache.one("SELECT details FROM watches WHERE name = ? AND job = ?", watch, job)
    this_round = msgspec.msgpack.decode(stored, type=WatchDetails).this_round if stored else None
    return this_round.skipped if this_round else 0
