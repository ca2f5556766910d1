"""fetchline job"""

from fetchline.cli.options import Config, Json
from fetchline.cli.output.lines import counted
from fetchline.cli.query_options import ask
from fetchline.cli.screen import (
    open_transactions,
    place,
    say,
    say_facts,
    say_if_unreadable,
    say_json,
    say_stalls,
    signed,
    when,
)
from fetchline.errors import FetchlineError
from fetchline.queries.answers import Freshness, JobStatus
from fetchline.queries.jobs import OPEN, find_job

_MEANINGS = {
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
    """Tell one job's story: where it stands, what was tried, and what comes next.

    Parameters
    ----------
    job_id
        The request's id. One that had none is known by its partition and offset, as 3-1207.
    tenant
        Only this tenant's job of that id.
    """
    stories, sight = ask(config, lambda view: (find_job(view, job_id, tenant), view.freshness()))
    if not stories:
        if as_json:
            state = "undetermined" if sight.has_unseen_requests else "unknown"
            say_json({"id": job_id, "state": state, "sight": sight})
        raise FetchlineError(". ".join([_not_found(job_id, tenant, sight), *open_transactions(sight)]))
    for number, story in enumerate(stories):
        if as_json:
            say_json(story)
            continue
        if number:
            say()
        _tell(story)
    if not as_json and any(story.state in OPEN for story in stories):
        say_stalls(sight)
    if not as_json and any(story.state == "missing" for story in stories):
        say_if_unreadable(sight)


def _not_found(job_id: str, tenant: str | None, sight: Freshness) -> str:
    of_tenant = "" if tenant is None else f" of tenant {tenant!r}"
    if sight.has_unseen_requests:
        return f"cannot tell yet whether a request{of_tenant} has the id {job_id!r}"
    return f"unknown job: no request{of_tenant} has the id {job_id!r}; {_reach(sight)}"


def _reach(sight: Freshness) -> str:
    if sight.oldest_request is None:
        return "Kafka holds no readable requests" if sight.open_transactions else "Kafka holds no requests"
    reach = f"requests are known back to {when(sight.oldest_request)}"
    return f"{reach}, and all outcomes back to {when(sight.complete_from)}" if sight.complete_from else reach


def _tell(story: JobStatus) -> None:
    say(f"{story.id}: {story.state} ({_MEANINGS[story.state]})")
    sent = [when(story.sent_at), place(story.origin)]
    effort = str(story.attempts) + (f", and {counted(story.polls, 'poll')}" if story.polls else "")
    waiting = story.waiting_for and f"for {story.waiting_for}"
    redrive = story.redrive
    say_facts(
        [
            ("url", story.url),
            ("tenant", story.tenant),
            ("batch", story.batch),
            ("source", story.source),
            ("page of", story.parent_id),
            ("sent", ", ".join(filter(None, sent))),
            ("redriven", signed(redrive.by, redrive.note) if redrive else None),
            ("repeats", place(story.repeat_of)),
            ("provider", story.provider),
            ("its job id", story.provider_job_id),
            ("attempts", effort if story.provider and not story.parent_id else None),
            *(("", f"{failure.at[:19]}Z  {failure.code}: {failure.detail}") for failure in story.history),
            ("waiting", waiting),
            ("since", when(story.waiting_since)),
            ("next", when(story.next_at)),
            ("deadline", when(story.deadline)),
            ("ended", when(story.finished_at)),
            ("reason", f"{story.reason}: {story.detail}") if story.reason else ("page", story.detail),
            ("outcome", place(story.outcome_at)),
        ]
    )
