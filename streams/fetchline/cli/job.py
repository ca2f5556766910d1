"""The `job` command, which shows one job in detail."""

from typing import Annotated

from cyclopts import Parameter

from fetchline.cli.freshness import print_stalls, print_unreadable_records
from fetchline.cli.lists.addresses import is_address, strip_paste_marks
from fetchline.cli.options import Config, Json
from fetchline.cli.query_options import run_query
from fetchline.cli.screen import print_fields, print_json, print_line
from fetchline.errors import FetchlineError
from fetchline.messages.urls import mask_password
from fetchline.queries.answers import Freshness, JobStatus
from fetchline.queries.crawls import crawl_named_in
from fetchline.queries.job_wording import (
    describe_missing_page,
    describe_unknown_job,
    job_fields,
    state_meaning,
)
from fetchline.queries.jobs import OPEN, find_job, find_jobs_by_url
from fetchline.queries.view import Selection, View
from fetchline.queries.wording import describe_open_transactions

_JOBS_SHOWN_FOR_A_URL = 3


def job(
    job_id: Annotated[str, Parameter(name="ID-OR-URL")],
    /,
    *,
    tenant: str | None = None,
    config: Config = None,
    as_json: Json = False,
) -> None:
    """Show one job: its state, what was tried, and what comes next.

    Parameters
    ----------
    job_id
        The request's id. One that had none is known by its partition and offset, as 3-1207. A crawl's
        pages are ID/1, ID/2 and so on. A URL shows the newest jobs that asked for it.
    tenant
        Only this tenant's jobs.
    """

    def look_up(view: View) -> tuple[list[JobStatus], str | None, Freshness]:
        found = find_job(view, job_id, tenant)
        if not found and is_address(job_id):
            found = find_jobs_by_url(view, strip_paste_marks(job_id), tenant)
        return found, crawl_named_in(view, job_id, tenant), view.freshness()

    statuses, crawl_id, freshness = run_query(config, look_up, selection=Selection(tenant=tenant))
    if not statuses:
        if as_json:
            state = "undetermined" if freshness.has_unseen_requests else "unknown"
            print_json({"id": mask_password(job_id), "state": state, "sight": freshness})
        if crawl_id is None:
            message = describe_unknown_job(job_id, tenant, freshness, is_url=is_address(job_id))
        else:
            message = describe_missing_page(job_id, crawl_id)
        raise FetchlineError(". ".join([message, *describe_open_transactions(freshness)]))
    if as_json:
        for status in statuses:
            print_json(status)
        return
    shown = statuses if statuses[0].id == job_id else statuses[:_JOBS_SHOWN_FOR_A_URL]
    for number, status in enumerate(shown):
        if number:
            print_line()
        print_line(f"{status.id}: {status.state} ({state_meaning(status)})")
        print_fields(job_fields(status))
    if len(shown) < len(statuses):
        print_line(f"These are the newest {len(shown)} for this URL; `fetchline jobs --url URL` lists all.")
    if watch := next((status.watch for status in shown if status.watch), None):
        print_line(f"Only a watch's last rounds are shown. `fetchline watches {watch}` sums it up.")
    if any(status.state in OPEN for status in statuses):
        print_stalls(freshness)
    if any(status.state == "missing" for status in statuses):
        print_unreadable_records(freshness)
