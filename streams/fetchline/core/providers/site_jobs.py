"""Publishes the pages of a site job, which is a provider's crawl. Each page gets an outcome of its own."""

from msgspec import Raw, structs

from fetchline.core.calls import Accepted, Failed, SitePage, SitePages
from fetchline.core.context import Context
from fetchline.core.jobs.outcomes import outcome_of, publish_outcome
from fetchline.core.state.job_rows import Job
from fetchline.messages.outcome import CrawlCounts, Reason
from fetchline.messages.stored import encode
from fetchline.messages.urls import mask_password, parse_url


def publish_pages(context: Context, job: Job, result: SitePages) -> None:
    """Sends the pages' outcomes, and brings the job's counts up to date."""
    before = job.crawl or CrawlCounts()
    counts = structs.replace(
        result.counts, pages=before.pages, accepted=before.accepted, rejected=before.rejected
    )
    for page in result.pages:
        counts.pages += 1
        if _publish_page(context, job, page, f"{job.id}/{counts.pages}"):
            counts.accepted += 1
        else:
            counts.rejected += 1
    provider_total = None if counts.completed is None else counts.completed + (counts.failed or 0)
    counts.reconciled = (
        result.done and not counts.pending and counts.pages + counts.duplicates == provider_total
    )
    job.crawl = counts


def _publish_page(context: Context, job: Job, page: SitePage, page_id: str) -> bool:
    """Sends the outcome of one page, and returns whether it was accepted."""
    result = page.result
    assert isinstance(result, Accepted | Failed), "a page reached the core unjudged"
    reason = Reason.of(result.code, result.detail) if isinstance(result, Failed) else None
    request = structs.replace(job.request, id=page_id, url=page.url, crawl=None, provider_job_id=None)
    outcome = outcome_of(context, job, result.page, reason)
    outcome.id, outcome.parent_id = page_id, job.id
    outcome.url = page.url and mask_password(page.url)
    # The site job's own outcome carries what was spent, so that sums over outcomes are right.
    outcome.attempts, outcome.polls, outcome.history, outcome.cost, outcome.crawl = 0, 0, [], None, None
    try:
        outcome.domain = parse_url(page.url or "").domain
    except ValueError:
        outcome.domain = job.domain
    outcome.source = context.settings.source_of(outcome.domain)
    if reason:
        outcome.request = Raw(encode(request))
    return publish_outcome(context, outcome, job.headers, lambda: Raw(encode(request)))
