"""Admits the URLs that a crawl finds: each once, within the scope and the limits, and breadth first."""

from dataclasses import dataclass

from fetchline.core.context import Context
from fetchline.core.crawls import scope
from fetchline.core.state import queues
from fetchline.core.state.crawl_rows import CrawlPhase, CrawlState, Link, LinkBatch
from fetchline.core.state.job_rows import Job
from fetchline.core.state.queues import digest
from fetchline.core.state.watch_rows import WatchedPage, WatchState
from fetchline.core.watches import revisits
from fetchline.messages.outcome import SkipCause
from fetchline.messages.request import Crawl

MAX_SITEMAPS = 1000
MAX_ROWS_PER_STEP = 1000
"""Beyond this many, a step stores the links that it finds as batches, and gives no crawl another turn."""
_MAX_REMEMBERED_URLS = 10_000
_MAX_REMEMBERED_URL_CHARS = 300

Decisions = dict[tuple[str, str], SkipCause | None]
"""By crawl and URL: why it is always skipped, or None if it has been seen. Most links repeat often."""


@dataclass(slots=True)
class Frontier:
    """One crawl's seen URLs and its queue, for the length of one step. The caller saves the crawl's row."""

    context: Context
    crawl: CrawlState
    job: Job
    watch: WatchState | None
    decisions: Decisions

    @property
    def options(self) -> Crawl:
        assert self.job.request.crawl is not None
        return self.job.request.crawl

    @property
    def is_full(self) -> bool:
        return self.crawl.admitted >= self.options.max_pages

    @property
    def needs_lastmods(self) -> bool:
        return bool(self.watch and self.watch.definition and self.watch.definition.max_every_s)

    @property
    def is_step_full(self) -> bool:
        return self.context.crawl_rows >= MAX_ROWS_PER_STEP

    def first(self, *, is_sitemap: bool) -> Link | None:
        """The next page, or the next sitemap, that waits for a child job."""
        item = self.context.index.first(queues.frontier(self.crawl.name, is_sitemap))
        return self.context.table.require(Link, queues.name_of(item, queues.LINK_ORDER)) if item else None

    def first_batch(self) -> LinkBatch | None:
        item = self.context.index.first(queues.link_batches(self.crawl.name))
        return (
            self.context.table.require(LinkBatch, queues.name_of(item, queues.LINK_ORDER)) if item else None
        )

    def link(self, url: str) -> Link | None:
        self.context.crawl_rows += 1
        return self.context.table.get(Link, self._name(url))

    def why_skipped(self, url: str, depth: int) -> SkipCause | None:
        """Why the scope or the patterns leave out a URL that was found at this depth, or None."""
        whole_site = self.crawl.seed_is_sitemap and depth == 0
        return scope.why_skipped(url, self.options, self.crawl.scope_url, whole_site=whole_site)

    def mark_seen(self, url: str, *, is_alias: bool = False) -> None:
        """Records a URL without queueing it."""
        self.context.table.put(Link(name=self._name(url), domain=self.crawl.domain, is_alias=is_alias))

    def take(self, link: Link) -> str:
        """Takes a link out of the queue, and returns its URL. It stays seen."""
        assert link.url is not None
        self.context.table.put(Link(name=link.name, domain=link.domain))
        return link.url

    def skip(self, cause: SkipCause, count: int = 1) -> None:
        counts = self.crawl.counts
        if count:
            counts.skipped[cause] = counts.skipped.get(cause, 0) + count
            counts.truncated |= cause == "limit"

    def can_admit(self, batch: LinkBatch) -> bool:
        """Whether the crawl has reached the phase in which it admits these links.

        All links wait until a watch's known pages are queued. Those of sitemaps, which have depth 0, come
        next, and those of pages come last.
        """
        phase = self.crawl.phase
        return phase is CrawlPhase.PAGES or (phase is CrawlPhase.SITEMAPS and batch.depth == 0)

    def admit_batch(self, batch: LinkBatch) -> None:
        if batch.depth and self.options.sitemap == "only":
            return
        for url in batch.sitemaps:
            self.admit_sitemap(url)
        if len(self.decisions) > _MAX_REMEMBERED_URLS:
            self.decisions.clear()
        for url, lastmod in zip(batch.urls, batch.lastmods, strict=False):
            if lastmod and self.needs_lastmods and self.watch:
                self.context.crawl_rows += 1
                revisits.note_lastmod(self.context, self.watch, url, lastmod)
        for url in batch.urls:
            key = self.crawl.name, url
            if key not in self.decisions:
                self._decide(url, batch.depth)
            elif cause := self.decisions[key]:
                self.skip(cause)

    def admit_sitemap(self, url: str) -> None:
        """Queues a sitemap, unless it is on another site. A site must not choose what we ask of others."""
        self.context.crawl_rows += 1
        if self.context.table.get(Link, self._name(url, is_sitemap=True)):
            return
        if not scope.is_same_site(url, self.crawl.scope_url):
            self.skip("scope")
        elif self.crawl.sitemaps >= MAX_SITEMAPS:
            self.skip("limit")
        else:
            self.crawl.sitemaps += 1
            self._queue(url, 0, is_sitemap=True)

    def admit_known(self, page: WatchedPage) -> None:
        """Queues a page of an earlier round. It may have left the scope, as when the site has moved."""
        url = page.url
        if url and self.link(url) is None and scope.matches_patterns(url, self.options):
            if self.is_full:
                self.skip("limit")
            else:
                self.crawl.admitted += 1
                self._queue(url, page.depth)

    def _decide(self, url: str, depth: int) -> None:
        """Handles a URL that is not remembered. A limit is not remembered either, since it may be lifted."""
        max_depth = self.options.max_depth
        if link := self.link(url):
            self._remember(url, None)
            if link.url and depth < link.depth:
                link.depth = depth
                self.context.table.put(link)
        elif cause := self.why_skipped(url, depth):
            self._remember(url, cause)
            self.skip(cause)
        elif max_depth is not None and depth > max_depth:
            self.skip("depth")
        elif self.is_full:
            self.skip("limit")
        else:
            self._remember(url, None)
            self.crawl.admitted += 1
            self._queue(url, depth)

    def _remember(self, url: str, cause: SkipCause | None) -> None:
        if len(url) <= _MAX_REMEMBERED_URL_CHARS:
            self.decisions[self.crawl.name, url] = cause

    def _queue(self, url: str, depth: int, *, is_sitemap: bool = False) -> None:
        crawl = self.crawl
        crawl.links_added += 1
        name = self._name(url, is_sitemap=is_sitemap)
        self.context.table.put(
            Link(
                name=name,
                domain=crawl.domain,
                url=url,
                is_sitemap=is_sitemap,
                depth=depth,
                order=crawl.links_added,
            )
        )

    def _name(self, url: str, *, is_sitemap: bool = False) -> str:
        return f"{self.crawl.name}/{digest(url, is_sitemap)}"
