"""Takes in the report of a crawl's child: publishes its outcome, and admits the links that it found."""

from typing import NamedTuple

from fetchline.core.calls import FoundLinks
from fetchline.core.context import Context
from fetchline.core.crawls.frontier import Frontier
from fetchline.core.domains import robots
from fetchline.core.jobs.outcomes import publish_outcome
from fetchline.core.jobs.reports import batches_of
from fetchline.core.state.crawl_rows import CrawlPhase
from fetchline.core.state.domain_rows import Robots
from fetchline.core.state.handoffs import Ending, JobMessage, JobReport
from fetchline.core.state.job_rows import Job, ParentCrawl, Version
from fetchline.core.state.watch_rows import WatchState
from fetchline.core.watches import mirror, revisits
from fetchline.messages.reasons import Code
from fetchline.messages.urls import host_of, origin_of

_ABSENT = (Code.NOT_FOUND, Code.SOFT_404, Code.FORBIDDEN, Code.UNAUTHORIZED, Code.ROBOTS)


class _PageUrls(NamedTuple):
    """The canonical URLs of one fetch. Without redirects they are all the same."""

    requested: str
    final: str
    kept_as: str | None
    """The URL under which a watch keeps the page. None if the page has left the crawl."""
    has_moved: bool
    """The first redirect was a permanent one."""
    is_final_in_crawl: bool


def take_report(frontier: Frontier, report: JobReport, parent: ParentCrawl) -> None:
    """Applies a child's ending to its crawl. The caller saves the crawl's row."""
    context, crawl = frontier.context, frontier.crawl
    crawl.open_children -= 1
    crawl.work_at = crawl.work_at or context.next_turn()
    if report.outcome.page:
        crawl.progress_at = context.now
    found = report.found or FoundLinks()
    if parent.is_seed:
        _begin(frontier, report, seed_is_sitemap=found.is_sitemap)
    if parent.is_sitemap or found.is_sitemap:
        _take_sitemap(frontier, report, found)
    else:
        found = _take_page(frontier, report, parent) or FoundLinks()
    frontier.skip("nofollow", found.nofollow)
    for batch in batches_of(report.job, parent, found, "here"):
        if frontier.can_admit(batch) and not frontier.is_step_full:
            frontier.admit_batch(batch)
        else:
            context.table.put(batch)


def _begin(frontier: Frontier, report: JobReport, *, seed_is_sitemap: bool) -> None:
    """Takes the scope from the seed, and looks for the site's sitemaps."""
    context, crawl, watch = frontier.context, frontier.crawl, frontier.watch
    frontier.mark_seen(crawl.scope_url)
    crawl.scope_url = _scope_url(frontier, report)
    crawl.phase = CrawlPhase.KNOWN_PAGES if watch else CrawlPhase.SITEMAPS
    crawl.seed_is_sitemap = seed_is_sitemap
    if watch:
        # A feed that fails for a round is still a feed, and must not bring in the site's sitemaps.
        crawl.seed_is_sitemap |= watch.seed_is_sitemap and report.outcome.reason is not None
        watch.scope_url, watch.seed_is_sitemap = crawl.scope_url, crawl.seed_is_sitemap
        context.table.put(watch)
    if seed_is_sitemap:
        crawl.admitted -= 1
    if crawl.seed_is_sitemap:
        return
    is_unreachable = report.outcome.page is None and report.outcome.reason is not None
    is_disallowed = report.outcome.reason is not None and report.outcome.reason.code is Code.ROBOTS
    if frontier.options.sitemap == "skip" or (is_unreachable and not is_disallowed):
        return
    origin = origin_of(crawl.scope_url)
    known = context.table.get(Robots, origin)
    if known and known.agent == robots.agent_of(context.settings.policy_of(host_of(origin))):
        for url in known.sitemaps or [f"{origin}/sitemap.xml"]:
            frontier.admit_sitemap(url)
    else:
        frontier.admit_sitemap(f"{origin}/robots.txt")


def _scope_url(frontier: Frontier, report: JobReport) -> str:
    """The seed's final URL, unless the redirect that led there is not to be trusted."""
    seed, watch, page = frontier.crawl.scope_url, frontier.watch, report.outcome.page
    final = page.canonical_url if page and report.found else None
    earlier = watch.scope_url if watch else None
    # A temporary redirect, as in a bad deploy, does not move a watch.
    if final is None or (earlier and final != _own_url(report)):
        return earlier or seed
    policy = frontier.context.settings.policy_of(host_of(final))
    # Another site must not be able to choose the URLs that a source's credentials are used on.
    has_credentials = bool(policy.headers or policy.headers_env)
    is_other_source = policy is not frontier.context.policy_of(frontier.job)
    return seed if has_credentials and is_other_source else final


def _take_sitemap(frontier: Frontier, report: JobReport, found: FoundLinks) -> None:
    """Applies the fetch of a sitemap, which gets no outcome. A missing /sitemap.xml is no fault."""
    url, reason = report.job.href or "", report.outcome.reason
    if url.endswith("/robots.txt"):
        if not found.sitemaps:
            frontier.admit_sitemap(f"{origin_of(url)}/sitemap.xml")
    elif reason and not frontier.crawl.stop_reason:
        if url == f"{origin_of(url)}/sitemap.xml" and reason.code in _ABSENT:
            return
        frontier.skip("sitemap_failed")
        detail = f"the sitemap {report.outcome.url} was not read: {reason.detail}"
        frontier.context.job_event("sitemap_failed", frontier.job, reason=reason.code, detail=detail)


def _take_page(frontier: Frontier, report: JobReport, parent: ParentCrawl) -> FoundLinks | None:
    """Publishes a page's outcome, unless it is a duplicate. Returns the links to follow, if any."""
    context, crawl, watch = frontier.context, frontier.crawl, frontier.watch
    job, outcome, counts = report.job, report.outcome, frontier.crawl.counts
    urls = _urls_of(frontier, report, parent)
    found = report.found if urls.is_final_in_crawl and frontier.options.sitemap != "only" else None
    if watch and report.is_last_version and urls.kept_as != urls.requested:
        # The version is of the page that was asked for. There is no content for the one that takes its place.
        mirror.ask_for_whole_page(context, watch, urls.requested)
        watch = found = None
    elif outcome.reason is None:
        if watch and urls.has_moved:
            mirror.note_gone(context, watch, urls.requested)
        if not _claim_redirect_targets(frontier, urls) and not parent.is_seed:
            frontier.mark_seen(urls.requested, is_alias=True)
            counts.duplicates += 1
            crawl.admitted -= 1
            return None
    if watch and urls.kept_as:
        found = _mirror_page(context, watch, urls.kept_as, report, parent.depth, found)
    counts.pages += 1
    if publish_outcome(context, outcome, job.headers, job.request):
        counts.accepted += 1
        if report.version and not job.round:
            _store_version(context, job, report.version)
    else:
        counts.rejected += 1
        crawl.first_failure = crawl.first_failure or outcome.reason
    return found


def _store_version(context: Context, job: Job, version: Version) -> None:
    """Stores the version of a page that has been delivered, on the partition of the page's own domain."""
    if context.owns(job.domain):
        context.table.put(version)
    else:
        # The child's first ending has already counted the page in its domain's yield.
        ending = Ending(job=job.name, domain=job.domain, origin=job.origin, version=version, is_page=False)
        context.send_to(job.domain, JobMessage(ending=ending))


def _urls_of(frontier: Frontier, report: JobReport, parent: ParentCrawl) -> _PageUrls:
    job, outcome = report.job, report.outcome
    requested = job.page_url(job.href or "")
    final = (outcome.page and outcome.page.canonical_url) or requested
    own = _own_url(report) if job.moved_to and final != requested else requested

    def is_in_crawl(url: str) -> bool:
        return url in (requested, frontier.crawl.scope_url) or not frontier.why_skipped(url, parent.depth)

    is_final_in_crawl = is_in_crawl(final)
    if outcome.reason:
        kept_as: str | None = requested
    elif is_final_in_crawl:
        kept_as = final
    else:
        # A page that is served from elsewhere for now, as by a CDN, keeps its own URL, unless it is the seed.
        kept_as = own if is_in_crawl(own) and not parent.is_seed else None
    return _PageUrls(requested, final, kept_as, own != requested, is_final_in_crawl)


def _claim_redirect_targets(frontier: Frontier, urls: _PageUrls) -> bool:
    """Marks as seen the URLs that a page's redirects led to. Returns False if the crawl has one already."""
    targets = [url for url in (urls.final, urls.kept_as) if url and url != urls.requested]
    if any((link := frontier.link(url)) and not link.is_alias for url in targets):
        return False
    for url in targets:
        frontier.mark_seen(url)
    return True


def _mirror_page(
    context: Context, watch: WatchState, url: str, report: JobReport, depth: int, found: FoundLinks | None
) -> FoundLinks | None:
    """Applies the fetch to the watch. Returns the links to follow: the stored ones, if it was not read."""
    page, outcome = mirror.record(context, watch, url, report, depth), report.outcome
    if page and report.is_last_version:
        return revisits.stored_links(context, page) if found else None
    if page and outcome.reason is None:
        revisits.store_links(context, page, found)
    return found


def _own_url(report: JobReport) -> str:
    """Where the page is after its permanent redirects alone."""
    job = report.job
    return job.page_url(job.moved_to or job.href or "")
