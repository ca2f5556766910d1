"""Sends the ending of a crawl's child, or of a watch's round, to the partition that publishes its outcome.

That partition has the crawl's or the watch's rows. It is nearly always this one, and then the outcome, the
links and the page are part of the transaction that ends the job.
"""

from collections.abc import Iterator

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


def batches_of(job: Job, parent: ParentCrawl, found: FoundLinks, label: str) -> Iterator[LinkBatch]:
    """Splits the links that a child found into rows of a bounded size."""

    def new_batch(number: int) -> LinkBatch:
        return LinkBatch(
            name=f"{parent.crawl}/{job.name}-{label}-{number:05}",
            domain=parent.domain,
            depth=0 if found.is_sitemap else parent.depth + 1,
            is_from_seed_sitemap=found.is_sitemap and parent.is_seed,
        )

    number, chars, batch = 0, 0, new_batch(0)
    for place, url in enumerate((*found.sitemaps, *found.urls)):
        if chars > MAX_BATCH_CHARS or len(batch.urls) + len(batch.sitemaps) == MAX_BATCH_LINKS:
            yield batch
            number, chars, batch = number + 1, 0, new_batch(number + 1)
        (batch.sitemaps if place < len(found.sitemaps) else batch.urls).append(url)
        if url in found.lastmods:
            batch.lastmods[url] = found.lastmods[url]
        chars += len(url)
    if chars:
        yield batch


def _fitted(context: Context, report: JobReport) -> JobReport:
    """The report, or a rejection without the page's content if it is too large for the jobs topic."""
    size, room = len(encode(report)), context.shared.record_limit(context.names.jobs) - _ENVELOPE_BYTES
    outcome = report.outcome
    if size > room and outcome.page:
        detail = f"the page has {size} bytes, and {context.names.jobs} has room for {room}"
        outcome.state, outcome.reason = "rejected", Reason.of(Code.OUTCOME_TOO_LARGE, detail)
        outcome.page = structs.replace(outcome.page, content={})
    return report
