"""Moves each crawl forward by a bounded amount of work in each step, and ends it."""

from collections.abc import Iterator
from itertools import islice

from msgspec import structs

from fetchline.core.calls import CallKind
from fetchline.core.crawls import children
from fetchline.core.crawls.frontier import MAX_ROWS_PER_STEP, Decisions, Frontier
from fetchline.core.jobs import endings, lifecycle
from fetchline.core.jobs.context import JobContext
from fetchline.core.jobs.guard import JobGuard
from fetchline.core.jobs.reports import MAX_BATCH_LINKS
from fetchline.core.state import queues
from fetchline.core.state.crawl_rows import CrawlPhase, CrawlState, Link, LinkBatch
from fetchline.core.state.job_rows import Job
from fetchline.core.state.watch_rows import WatchedPage
from fetchline.core.watches import revisits, rounds
from fetchline.messages.outcome import Reason
from fetchline.messages.reasons import Code
from fetchline.messages.stored import encode

# The other pages wait as small rows, so a child's deadline starts only when its turn is near.
MAX_OPEN_CHILDREN = 200
MAX_OPEN_SITEMAPS = 4
ROWS_PER_TURN = 200
CHILDREN_PER_TURN = 50
MAX_TURN_BYTES = 256 * 1024
MAX_TURNS_PER_STEP = 16
_BATCHES_DELETED_PER_TURN = 4


class Crawler:
    """Gives turns to the partition's crawls that have something to do."""

    def __init__(self, context: JobContext) -> None:
        self._context = context
        self._decisions: Decisions = {}

    def frontier_of(self, crawl: CrawlState) -> Frontier:
        context = self._context
        job = context.table.require(Job, crawl.job)
        return Frontier(context, crawl, job, rounds.watch_of(context, job), self._decisions)

    def take_turns(self) -> Iterator[None]:
        """Gives each of the next few crawls one turn, and yields after each."""
        context = self._context
        for item in context.index.head(queues.CRAWLS, MAX_TURNS_PER_STEP):
            crawl = context.table.require(CrawlState, queues.name_of(item))
            if crawl.phase is CrawlPhase.CLEANUP:
                self._clean_up(crawl)
            else:
                frontier = self.frontier_of(crawl)
                with JobGuard(frontier.job):
                    crawl.work_at = context.next_turn() if self._take_turn(frontier) else None
                    context.table.put(crawl)
            yield
            if context.crawl_rows >= MAX_ROWS_PER_STEP:
                return

    def _take_turn(self, frontier: Frontier) -> bool:
        """Returns whether the crawl has more to do at once."""
        crawl = frontier.crawl
        if crawl.stop_reason:
            self._end_children(frontier, crawl.stop_reason)
            return not crawl.open_children and self._finish(frontier)
        if crawl.phase is CrawlPhase.SEED:
            return False
        if self._admit_batches(frontier):
            if crawl.phase is CrawlPhase.PAGES:
                self._start_pages(frontier)
            return True
        if crawl.phase is CrawlPhase.SITEMAPS:
            return self._read_sitemaps(frontier)
        if crawl.phase is CrawlPhase.KNOWN_PAGES:
            self._add_known_pages(frontier)
            return True
        return self._start_pages(frontier) or (not crawl.open_children and self._finish(frontier))

    def _admit_batches(self, frontier: Frontier) -> bool:
        """Admits about one full batch's worth of the stored links. Returns whether there were any."""
        links = 0
        while links < MAX_BATCH_LINKS and (batch := frontier.first_batch()) and frontier.can_admit(batch):
            frontier.admit_batch(batch)
            self._context.table.delete(batch)
            links += len(batch.urls) + len(batch.sitemaps)
        return links > 0

    def _read_sitemaps(self, frontier: Frontier) -> bool:
        crawl = frontier.crawl
        is_needed = not frontier.is_full or frontier.needs_lastmods
        while is_needed and crawl.open_children < MAX_OPEN_SITEMAPS:
            if (link := frontier.first(is_sitemap=True)) is None:
                break
            children.start_child(self._context, crawl, frontier.job, frontier.take(link), 0, is_sitemap=True)
        if crawl.open_children:
            return False
        if frontier.first(is_sitemap=True):
            frontier.skip("limit")
        crawl.phase = CrawlPhase.PAGES
        return True

    def _add_known_pages(self, frontier: Frontier) -> None:
        crawl, watch, table = frontier.crawl, frontier.watch, self._context.table
        names = table.names_of(WatchedPage, watch.name, crawl.cursor, ROWS_PER_TURN) if watch else []
        for name in names:
            if page := table.get(WatchedPage, name):
                frontier.admit_known(page)
        crawl.cursor = names[-1] if len(names) == ROWS_PER_TURN else None
        if crawl.cursor is None:
            crawl.phase = CrawlPhase.SITEMAPS

    def _start_pages(self, frontier: Frontier) -> bool:
        """Starts children for the next pages. Returns whether it stopped only because its turn was over."""
        context, crawl, watch = self._context, frontier.crawl, frontier.watch
        # Each child holds a copy of the request, which may be large.
        room = min(CHILDREN_PER_TURN, max(MAX_TURN_BYTES // len(encode(frontier.job)), 1))
        for _ in range(ROWS_PER_TURN):
            link = frontier.first(is_sitemap=False)
            if link is None or crawl.open_children >= MAX_OPEN_CHILDREN or self._must_wait(frontier, link):
                return False
            context.crawl_rows += 2
            depth, url = link.depth, frontier.take(link)
            page = revisits.page_at(context, watch, url) if watch else None
            if watch and page and not revisits.is_due(watch, page, context.now):
                rounds.count(context, watch, "skipped")
                continue
            version = revisits.version_for_crawl(context, page) if page else None
            children.start_child(context, crawl, frontier.job, url, depth, version=version)
            if not (room := room - 1):
                break
        return True

    def _must_wait(self, frontier: Frontier, link: Link) -> bool:
        """With `max_depth`, one level ends before the next begins, so that a page gets its lowest depth."""
        crawl = frontier.crawl
        is_deeper = frontier.options.max_depth is not None and link.depth > crawl.depth
        return is_deeper and (crawl.open_children > 0 or frontier.first_batch() is not None)

    def _end_children(self, frontier: Frontier, reason: Reason) -> None:
        """Ends some of the children that are here, whose reports then give the crawl another turn.

        Those on other partitions, and those in the middle of a paid submit, end by themselves.
        """
        context, job = self._context, frontier.job
        items = context.index.head(queues.jobs_by_id(job.id), MAX_OPEN_CHILDREN + 1)
        jobs = (context.table.require(Job, item.decode()) for item in items)
        own = (each for each in jobs if each.parent and each.parent.crawl == job.crawl_name)
        for child in islice((each for each in own if each.call is not CallKind.SUBMIT), CHILDREN_PER_TURN):
            context.crawl_rows += 2
            with JobGuard(child):
                endings.reject(context, child, Code.CANCELLED, f"its crawl was stopped: {reason.detail}")

    def _finish(self, frontier: Frontier) -> bool:
        """Ends the parent job. A crawl without one accepted page fails as its first page did."""
        crawl, counts = frontier.crawl, frontier.crawl.counts
        reason = crawl.stop_reason or (None if counts.accepted else crawl.first_failure)
        counts.truncated |= frontier.first(is_sitemap=False) is not None
        counts = structs.replace(counts, reconciled=True)
        lifecycle.close_crawl(frontier.job)
        endings.end(self._context, frontier.job, None, reason, crawl_counts=counts)
        crawl.phase, crawl.cursor = CrawlPhase.CLEANUP, None
        return True

    def _clean_up(self, crawl: CrawlState) -> None:
        table = self._context.table
        links = table.names_of(Link, crawl.name, crawl.cursor, MAX_ROWS_PER_STEP)
        batches = table.names_of(LinkBatch, crawl.name, None, _BATCHES_DELETED_PER_TURN)
        for name in links:
            table.delete(table.require(Link, name))
        for name in batches:
            table.delete(table.require(LinkBatch, name))
        self._context.crawl_rows += len(links)
        if len(links) < MAX_ROWS_PER_STEP and len(batches) < _BATCHES_DELETED_PER_TURN:
            table.delete(crawl)
            self._decisions.clear()
        else:
            crawl.cursor, crawl.work_at = links[-1] if links else crawl.cursor, self._context.next_turn()
            table.put(crawl)
