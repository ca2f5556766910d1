"""Takes in the reports of crawls' children and of watches' rounds, and publishes their outcomes."""

from collections.abc import Iterator

from fetchline.core.crawls import pages
from fetchline.core.crawls.crawler import Crawler
from fetchline.core.jobs.context import JobContext
from fetchline.core.jobs.guard import JobGuard
from fetchline.core.jobs.outcomes import publish_outcome
from fetchline.core.state.crawl_rows import CrawlState
from fetchline.core.state.handoffs import JobReport
from fetchline.core.state.watch_rows import WatchedPage, WatchState, watch_row_name
from fetchline.core.watches import mirror, revisits, rounds


def take_reports(context: JobContext, crawler: Crawler) -> Iterator[None]:
    """Applies the reports that the step has gathered, and yields after each.

    A fault is that of the job that reports. The next engine rejects it, and its crawl or watch goes on.
    """
    while context.reports:
        report = context.reports.popleft()
        with JobGuard(report.job):
            if parent := report.job.parent:
                crawl = context.table.require(CrawlState, parent.crawl)
                pages.take_report(crawler.frontier_of(crawl), report, parent)
                context.table.put(crawl)
            else:
                _take_round(context, report)
        yield


def _take_round(context: JobContext, report: JobReport) -> None:
    """Publishes the outcome of a round's own job, and ends the round."""
    job, outcome = report.job, report.outcome
    assert job.round is not None
    if job.request.crawl is None and (watch := rounds.watch_of(context, job)):
        _record_single_page(context, watch, report)
    publish_outcome(context, outcome, job.headers, job.request)
    watch = context.table.get(WatchState, watch_row_name(job.round.watch))
    if watch and watch.job == job.name:
        reason = outcome.reason
        rounds.end_round(context, watch, f"{reason.code}: {reason.detail}" if reason else None)


def _record_single_page(context: JobContext, watch: WatchState, report: JobReport) -> None:
    """Applies a round's fetch to a watch of one page.

    The page is known by the URL that permanent redirects lead to, so that a temporary one is no change.
    """
    job = report.job
    last = context.table.get(WatchedPage, watch.page) if watch.page else None
    url = job.page_url(href) if (href := job.moved_to or job.href) else None
    if last and report.outcome.reason:
        url = last.url
    elif last and url != last.url and report.is_last_version:
        mirror.ask_for_whole_page(context, watch, last.url)
        return
    page = mirror.record(context, watch, url, report)
    if page and last and page is not last:
        mirror.note_gone(context, watch, last.url)
    if page:
        watch.page = revisits.page_name(watch, url)
