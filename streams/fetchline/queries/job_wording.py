"""Puts a job into words, for `fetchline job`, `fetchline jobs` and the dashboard."""

from fetchline.messages.urls import mask_password
from fetchline.queries.answers import CrawlProgress, Freshness, JobStatus
from fetchline.queries.wording import counted, format_author, format_moment, format_position, format_relative

Fields = list[tuple[str, str | None]]
"""Labels and their values. One with no value is not shown, and a value with no label continues the last."""

_STATE_MEANINGS = {
    "not_read": "it was submitted, and no worker has read it yet",
    "pending": "still processing",
    "leased": "still processing",
    "polling": "still processing, at its provider",
    "retry_pending": "still processing, after a failed attempt",
    "crawling": "still processing; its outcome comes after those of its pages",
    "accepted": "it got its page",
    "rejected": "it failed for good; asking again will not help until something is changed",
    "failed_terminal": "it failed for good, because it reached a limit; `fetchline redrive` sends it again",
    "repeat": "it repeats an earlier request, and has no outcome of its own",
    "ending": "a worker's transaction that is still open hides what became of it",
    "expired": "it has ended, and Kafka no longer has its outcome",
    "missing": "a worker has read it, but it has no job and no outcome, which should never happen",
}
_RECOVERED = "accepted after a redrive"
_PHASES = {
    "seed": "fetching its seed",
    "sitemaps": "reading sitemaps",
    "known_pages": "listing the pages of earlier rounds",
    "stopping": "stopping, so those that wait get no outcome",
}


def state_meaning(status: JobStatus) -> str:
    meaning = _STATE_MEANINGS[status.state]
    return (status.detail or meaning) if status.crawl and status.state == "accepted" else meaning


def job_fields(status: JobStatus) -> Fields:
    """Everything that is known of a job."""
    sent = [format_moment(status.sent_at), format_position(status.origin)]
    attempts_text = str(status.attempts) + (f", and {counted(status.polls, 'poll')}" if status.polls else "")
    waiting = status.waiting_for and f"for {status.waiting_for}"
    redrive = status.redrive
    # Neither a site job's pages nor a crawl's parent make calls of their own.
    has_attempts = status.attempts or status.polls or not (status.parent_id or status.crawl)
    return [
        ("url", status.url),
        ("tenant", status.tenant),
        ("batch", status.batch),
        ("source", status.source),
        ("sitemap of" if status.is_sitemap else "page of", status.parent_id),
        ("watch", status.watch and f"{status.watch}, round {status.round}"),
        ("sent", ", ".join(filter(None, sent))),
        ("redriven", format_author(redrive.by, redrive.note) if redrive else None),
        ("repeats", format_position(status.repeat_of)),
        ("provider", status.provider),
        ("its job id", status.provider_job_id),
        ("attempts", attempts_text if status.provider and has_attempts else None),
        *(("", f"{failure.at[:19]}Z  {failure.code}: {failure.detail}") for failure in status.history),
        *crawl_fields(status.crawl),
        ("waiting", None if status.crawl else waiting),
        ("last page" if status.crawl else "since", format_moment(status.waiting_since)),
        ("next", format_moment(status.next_at)),
        ("deadline", format_moment(status.deadline)),
        ("ended", format_moment(status.finished_at)),
        ("reason", status.reason and f"{status.reason}: {status.detail}"),
        ("recovered", _RECOVERED if status.recovered else None),
        ("page", None if status.reason or status.crawl else status.detail),
        ("outcome", format_position(status.outcome_at)),
    ]


def summarize_job(status: JobStatus) -> str:
    """What a job waits for or why it was not accepted, in a few words."""
    if (crawl := status.crawl) and crawl.phase:
        return describe_progress(crawl)
    if status.waiting_for:
        after = f", after {status.history[-1].code}" if status.history else ""
        return f"waits for {status.waiting_for}{after}"
    if status.repeat_of:
        return f"repeats {format_position(status.repeat_of)}"
    if status.recovered:
        return f"{status.reason} ({_RECOVERED})"
    return status.reason or (status.detail if status.crawl else None) or ""


def describe_when(status: JobStatus) -> str | None:
    """When a job ended or goes on, or else since when it has waited."""
    moment = status.finished_at or status.next_at or status.waiting_since or status.sent_at
    return moment and format_relative(moment)


def describe_progress(crawl: CrawlProgress) -> str:
    """A running crawl's pages in a few words."""
    words = f"{counted(crawl.pages, 'page')} done, {crawl.open:,} open, {crawl.waiting:,} waiting"
    return f"{words} ({_PHASES[crawl.phase]})" if crawl.phase in _PHASES else words


def crawl_fields(crawl: CrawlProgress | None) -> Fields:
    """The lines that describe a crawl."""
    if crawl is None:
        return []
    duplicates = (
        f"; {counted(crawl.duplicates, 'redirect')} to a page seen before" if crawl.duplicates else ""
    )
    by_cause = ", ".join(f"{count:,} {cause}" for cause, count in sorted(crawl.skipped.items()))
    return [
        ("progress", describe_progress(crawl) if crawl.phase else None),
        ("pages", f"{crawl.accepted:,} accepted, {crawl.rejected:,} not{duplicates}"),
        ("skipped", by_cause and f"{counted(sum(crawl.skipped.values()), 'link')}: {by_cause}"),
        ("truncated", "a limit, a cancel or the deadline left pages unfetched" if crawl.truncated else None),
    ]


def describe_missing_page(job_id: str, crawl_id: str) -> str:
    return (
        f"unknown job: the crawl {crawl_id!r} has no page {job_id!r}. A page has no id while it waits, and a"
        " sitemap, or a redirect to a page seen before, takes an id but gets no outcome"
    )


def describe_unknown_job(job_id: str, tenant: str | None, freshness: Freshness, *, is_url: bool) -> str:
    """Says that no request has the id, and how far back Kafka's requests and outcomes go."""
    of_tenant = "" if tenant is None else f" of tenant {tenant!r}"
    wanted = f"the id or URL {mask_password(job_id)!r}" if is_url else f"the id {job_id!r}"
    if freshness.has_unseen_requests:
        return f"cannot tell yet whether a request{of_tenant} has {wanted}"
    if freshness.oldest_request is None:
        known = (
            "Kafka holds no readable requests" if freshness.open_transactions else "Kafka holds no requests"
        )
    else:
        known = f"requests are known back to {format_moment(freshness.oldest_request)}"
        if freshness.complete_from:
            known += f", and all outcomes back to {format_moment(freshness.complete_from)}"
    return f"unknown job: no request{of_tenant} has {wanted}; {known}"
