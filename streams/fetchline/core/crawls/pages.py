"""Takes in the report of a crawl's child: publishes its outcome, and admits the links that it found."""

from fetchline.core.calls import FoundLinks
from fetchline.core.crawls import scope
from fetchline.core.crawls.frontier import Frontier
from fetchline.core.domains import robots
from fetchline.core.jobs.outcomes import publish_outcome
from fetchline.core.jobs.reports import batches_of
from fetchline.core.jobs.versions import NOT_MODIFIED
from fetchline.core.state.crawl_rows import CrawlPhase
from fetchline.core.state.domain_rows import Robots
from fetchline.core.state.handoffs import JobReport
from fetchline.core.state.job_rows import ParentCrawl
from fetchline.core.watches import mirror, revisits
from fetchline.messages.identity import page_url
from fetchline.messages.reasons import Code
from fetchline.messages.urls import host_of, origin_of

_ABSENT = (Code.NOT_FOUND, Code.SOFT_404, Code.FORBIDDEN, Code.UNAUTHORIZED, Code.ROBOTS)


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
        if crawl.phase is CrawlPhase.PAGES or batch.depth == 0:
            frontier.admit_batch(batch)
        else:
            context.table.put(batch)


def _begin(frontier: Frontier, report: JobReport, *, seed_is_sitemap: bool) -> None:
    """Takes the scope from the seed, and looks for the site's sitemaps."""
    context, crawl, watch = frontier.context, frontier.crawl, frontier.watch
    frontier.mark_seen(crawl.scope_url)
    crawl.scope_url = _scope_url(frontier, report)
    crawl.phase = CrawlPhase.SITEMAPS
    if watch:
        watch.scope_url = crawl.scope_url
        context.table.put(watch)
        crawl.room_for_new = max(frontier.options.max_pages - watch.pages, 0)
    if seed_is_sitemap:
        crawl.admitted -= 1
        return
    frontier.count_new_page(crawl.scope_url)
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
    """A sitemap gets no outcome. It is no fault if the site has none in the usual place."""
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
    requested = page_url(job.href or "", rendered=job.request.render)
    final = (outcome.page and outcome.page.canonical_url) or requested
    is_in_crawl = final in (requested, crawl.scope_url) or not scope.why_skipped(
        final, frontier.options, crawl.scope_url
    )
    has_moved = outcome.reason is None and _own_url(report) != requested
    if watch and has_moved:
        mirror.note_gone(context, watch, requested)
    if outcome.reason is None and final != requested and is_in_crawl:
        if (link := frontier.link(final)) and not link.is_alias and not parent.is_seed:
            frontier.mark_seen(requested, is_alias=True)
            counts.duplicates += 1
            crawl.admitted -= 1
            return None
        frontier.mark_seen(final)
    found = report.found if is_in_crawl and frontier.options.sitemap != "only" else None
    # A page that is served from elsewhere for now, as by a CDN, keeps its own URL. The seed must not be.
    if watch and (is_in_crawl or not (has_moved or (parent.is_seed and outcome.reason is None))):
        url = final if is_in_crawl and outcome.reason is None else requested
        page = mirror.record(context, watch, url, report, parent.depth)
        if page and outcome.page and outcome.page.status == NOT_MODIFIED:
            found = revisits.stored_links(context, page) if found else None
        elif page and outcome.reason is None:
            revisits.store_links(context, page, found)
    counts.pages += 1
    if publish_outcome(context, outcome, job.headers, job.request):
        counts.accepted += 1
    else:
        counts.rejected += 1
        crawl.first_failure = crawl.first_failure or outcome.reason
    return found


def _own_url(report: JobReport) -> str:
    """Where the page is after its permanent redirects alone."""
    job = report.job
    return page_url(job.moved_to or job.href or "", rendered=job.request.render)
