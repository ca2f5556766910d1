"""The `job` command, which shows one job in detail."""

from fetchline.cli.options import Config, Json
from fetchline.cli.query_options import run_query
from fetchline.cli.screen import print_fields, print_json, print_line, print_stalls, print_unreadable_records
from fetchline.cli.wording import (
    counted,
    describe_open_transactions,
    format_author,
    format_moment,
    format_position,
)
from fetchline.errors import FetchlineError
from fetchline.queries.answers import Freshness, JobStatus
from fetchline.queries.jobs import OPEN, find_job

_STATE_MEANINGS = {
    "not_read": "it was submitted, and no worker has read it yet",
    "pending": "still processing",
    "leased": "still processing",
    "polling": "still processing, at its provider",
    "retry_pending": "still processing, after a failed attempt",
    "accepted": "it got its page",
    "rejected": "it failed for good; asking again will not help until something is changed",
    "failed_terminal": "it failed for good, because a budget ran out; `fetchline redrive` sends it again",
    "repeat": "it repeats an earlier request, and has no outcome of its own",
    "ending": "a worker's transaction that is still open hides what became of it",
    "expired": "it has ended, and Kafka no longer has its outcome",
    "missing": "a worker has read it, but it has no job and no outcome, which should never happen",
}


def job(job_id: str, /, *, tenant: str | None = None, config: Config = None, as_json: Json = False) -> None:
    """Show one job: its state, what was tried, and what comes next.

    Parameters
    ----------
    job_id
        The request's id. One that had none is known by its partition and offset, as 3-1207.
    tenant
        Only this tenant's job of that id.
    """
    statuses, freshness = run_query(config, lambda view: (find_job(view, job_id, tenant), view.freshness()))
    if not statuses:
        if as_json:
            state = "undetermined" if freshness.has_unseen_requests else "unknown"
            print_json({"id": job_id, "state": state, "sight": freshness})
        raise FetchlineError(
            ". ".join([_not_found(job_id, tenant, freshness), *describe_open_transactions(freshness)])
        )
    if as_json:
        for status in statuses:
            print_json(status)
        return
    for number, status in enumerate(statuses):
        if number:
            print_line()
        _print_job(status)
    if any(status.state in OPEN for status in statuses):
        print_stalls(freshness)
    if any(status.state == "missing" for status in statuses):
        print_unreadable_records(freshness)


def _not_found(job_id: str, tenant: str | None, freshness: Freshness) -> str:
    """Says that no request has the id, and how far back Kafka's requests and outcomes go."""
    of_tenant = "" if tenant is None else f" of tenant {tenant!r}"
    if freshness.has_unseen_requests:
        return f"cannot tell yet whether a request{of_tenant} has the id {job_id!r}"
    if freshness.oldest_request is None:
        known = (
            "Kafka holds no readable requests" if freshness.open_transactions else "Kafka holds no requests"
        )
    else:
        known = f"requests are known back to {format_moment(freshness.oldest_request)}"
        if freshness.complete_from:
            known += f", and all outcomes back to {format_moment(freshness.complete_from)}"
    return f"unknown job: no request{of_tenant} has the id {job_id!r}; {known}"


def _print_job(status: JobStatus) -> None:
    print_line(f"{status.id}: {status.state} ({_STATE_MEANINGS[status.state]})")
    sent = [format_moment(status.sent_at), format_position(status.origin)]
    attempts_text = str(status.attempts) + (f", and {counted(status.polls, 'poll')}" if status.polls else "")
    waiting = status.waiting_for and f"for {status.waiting_for}"
    redrive = status.redrive
    print_fields(
        [
            ("url", status.url),
            ("tenant", status.tenant),
            ("batch", status.batch),
            ("source", status.source),
            ("page of", status.parent_id),
            ("sent", ", ".join(filter(None, sent))),
            ("redriven", format_author(redrive.by, redrive.note) if redrive else None),
            ("repeats", format_position(status.repeat_of)),
            ("provider", status.provider),
            ("its job id", status.provider_job_id),
            ("attempts", attempts_text if status.provider and not status.parent_id else None),
            *(("", f"{failure.at[:19]}Z  {failure.code}: {failure.detail}") for failure in status.history),
            ("waiting", waiting),
            ("since", format_moment(status.waiting_since)),
            ("next", format_moment(status.next_at)),
            ("deadline", format_moment(status.deadline)),
            ("ended", format_moment(status.finished_at)),
            ("reason", f"{status.reason}: {status.detail}") if status.reason else ("page", status.detail),
            ("outcome", format_position(status.outcome_at)),
        ]
    )
