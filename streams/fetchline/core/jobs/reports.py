"""Sends the ending of a crawl's child, or of a watch's round, to the partition that publishes its outcome.

That partition has the crawl's or the watch's rows. It is nearly always this one, and then the outcome, the
links and the page are part of the transaction that ends the job.
"""

from bisect import bisect_left
from collections.abc import Iterator
from itertools import accumulate

from msgspec import structs

from fetchline.core.calls import FoundLinks
from fetchline.core.context import Context
from fetchline.core.state.crawl_rows import LinkBatch
from fetchline.core.state.handoffs import JobMessage, JobReport
from fetchline.core.state.job_rows import Job, ParentCrawl
from fetchline.messages.outcome import Reason
from fetchline.messages.reasons import Code
from fetchline.messages.stored import encode

MAX_BATCH_LINKS = 500
MAX_BATCH_CHARS = 100_000
_ENVELOPE_BYTES = 1000


def send(context: Context, report: JobReport) -> None:
    job, found = report.job, report.found
    home = job.parent.domain if job.parent else job.domain
    if job.parent and found and len(batches := list(batches_of(job, job.parent, found, "ahead"))) > 1:
        # Too many links for one step go ahead of the report, and are admitted a batch at a time.
        report.found = FoundLinks(nofollow=found.nofollow, is_sitemap=found.is_sitemap, is_partial=True)
        for batch in batches:
            if context.owns(home):
                context.table.put(batch)
            else:
                context.send_to(home, JobMessage(links=batch))
    if context.owns(home):
        context.reports.append(report)
    else:
        context.send_to(home, JobMessage(report=_fitted(context, report)))


def reject(report: JobReport, code: Code, detail: str) -> None:
    """Turns the report's outcome into a rejection, without the page's content."""
    outcome = report.outcome
    outcome.state, outcome.reason = "rejected", Reason.of(code, detail)
    outcome.page = outcome.page and structs.replace(outcome.page, content={})


def batches_of(job: Job, parent: ParentCrawl, found: FoundLinks, label: str) -> Iterator[LinkBatch]:
    """Splits the links that a child found into rows of a bounded size."""
    depth = 0 if found.is_sitemap else parent.depth + 1
    prefix = f"{parent.crawl}/{job.name}-{label}"
    for part in _slices(found.sitemaps):
        name = f"{prefix}-s{part.start:06}"
        yield LinkBatch(name=name, domain=parent.domain, depth=depth, sitemaps=found.sitemaps[part])
    for part in _slices(found.urls):
        name, lastmods = f"{prefix}-u{part.start:06}", found.lastmods[part] if job.round else []
        yield LinkBatch(
            name=name, domain=parent.domain, depth=depth, urls=found.urls[part], lastmods=lastmods
        )


def _slices(urls: list[str]) -> Iterator[slice]:
    start = 0
    while chars := list(accumulate(map(len, urls[start : start + MAX_BATCH_LINKS]))):
        end = start + min(bisect_left(chars, MAX_BATCH_CHARS) + 1, len(chars))
        yield slice(start, end)
        start = end


def _fitted(context: Context, report: JobReport) -> JobReport:
    """The report, or a rejection without the page's content if it is too large for the jobs topic."""
    size, room = len(encode(report)), context.shared.record_limit(context.names.jobs) - _ENVELOPE_BYTES
    outcome = report.outcome
    if size > room and outcome.page:
        detail = f"the page has {size} bytes, and {context.names.jobs} has room for {room}"
        reject(report, Code.OUTCOME_TOO_LARGE, detail)
    return report
