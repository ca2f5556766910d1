"""The rows of a crawl. They all live on the partition of the seed's domain, and are deleted when it ends."""

from enum import StrEnum, auto

from msgspec import field

from fetchline.core.state import queues
from fetchline.core.state.queues import Entry, timed
from fetchline.core.state.row import Row
from fetchline.messages.outcome import CrawlCounts, Reason


class CrawlPhase(StrEnum):
    """A crawl goes through these in order, and skips those that it does not need."""

    SEED = auto()
    KNOWN_PAGES = auto()
    """A watch's round adds the pages that it has. They come first, so that new ones cannot crowd them out."""
    SITEMAPS = auto()
    PAGES = auto()
    CLEANUP = auto()


class CrawlState(Row, kw_only=True):
    """How far a crawl has come. It is apart from the parent job, whose larger row then seldom changes."""

    kind = "crawl"
    domain: str
    job: str
    """The name of the parent job."""
    phase: CrawlPhase = CrawlPhase.SEED
    scope_url: str
    """The URL that the scope is taken from."""
    seed_is_sitemap: bool = False
    """The seed is a sitemap or a feed, whose entries may be anywhere on its site."""
    counts: CrawlCounts = field(default_factory=CrawlCounts)
    admitted: int = 0
    """The pages that count towards `max_pages`."""
    sitemaps: int = 0
    """The sitemaps that have been admitted."""
    links_added: int = 0
    children_started: int = 0
    open_children: int = 0
    depth: int = 0
    """The depth of the child that started last."""
    cursor: str | None = None
    """The last row that the phase has visited, if it goes through rows."""
    progress_at: float
    """When a site last answered one of its children."""
    work_at: float | None = None
    """Since when it has had something to do. None while it waits for its children."""
    first_failure: Reason | None = None
    """Why its first rejected page, usually the seed, was rejected."""
    stop_reason: Reason | None = None
    """Set when the parent is cancelled or runs out of time. It ends once its open children have."""

    def entries(self) -> tuple[Entry, ...]:
        return () if self.work_at is None else ((queues.CRAWLS, timed(self.work_at, self.name)),)


class Link(Row, kw_only=True):
    """A URL that a crawl has seen. Its name is the crawl's name, a slash and a digest of the URL."""

    kind = "link"
    domain: str
    url: str | None = None
    """Set only while it waits in the frontier."""
    is_sitemap: bool = False
    depth: int = 0
    order: int = 0
    is_alias: bool = False
    """It redirected to a page that had been seen, and so got no outcome of its own."""

    def entries(self) -> tuple[Entry, ...]:
        if self.url is None:
            return ()
        queue = queues.frontier(self.name.partition("/")[0], self.is_sitemap)
        return ((queue, queues.LINK_ORDER.pack(self.depth, self.order) + self.name.encode()),)


class LinkBatch(Row, kw_only=True):
    """Links that have been found and not yet admitted, because they are too many for one step."""

    kind = "links"
    domain: str
    depth: int
    urls: list[str] = []
    lastmods: list[float | None] = []
    """One for each URL, or none at all."""
    sitemaps: list[str] = []

    @property
    def crawl_name(self) -> str:
        return self.name.partition("/")[0]

    def entries(self) -> tuple[Entry, ...]:
        item = queues.LINK_ORDER.pack(self.depth, 0) + self.name.encode()
        return ((queues.link_batches(self.crawl_name), item),)
