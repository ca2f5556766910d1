"""The query behind each of the dashboard's API routes."""

from collections.abc import Callable
from functools import partial
from itertools import islice

from fetchline.errors import UsageError
from fetchline.messages.times import parse_time
from fetchline.messages.urls import mask_password
from fetchline.monitoring.dashboard_figures import SPANS, Figures, Span
from fetchline.monitoring.dashboard_lists import MOST_LISTED, Json, Listing, Lists
from fetchline.queries import activity
from fetchline.queries.alerts import open_breakers
from fetchline.queries.answers import JobState, JobStatus, WatchStatus
from fetchline.queries.budgets import first_tenants, list_budgets
from fetchline.queries.crawls import crawl_named_in
from fetchline.queries.domains import history, list_domains, list_pauses
from fetchline.queries.job_wording import (
    Fields,
    describe_missing_page,
    describe_unknown_job,
    job_fields,
    state_meaning,
)
from fetchline.queries.jobs import (
    MAX_JOBS_WITH_ONE_ID,
    NOT_ACCEPTED,
    OPEN,
    find_job,
    list_jobs,
    running_crawls,
)
from fetchline.queries.report import reconcile
from fetchline.queries.search import search
from fetchline.queries.shell import command_line
from fetchline.queries.status_wording import describe_stalls
from fetchline.queries.troubles import troubles_of_watch
from fetchline.queries.view import Selection, View
from fetchline.queries.watch_wording import STATE_MEANINGS, watch_fields
from fetchline.queries.watches import list_watches, sum_up_list
from fetchline.queries.wording import counted

_JOBS_IN_DETAIL = 3
_OVERVIEW_ROWS, _OVERVIEW_TROUBLES, _OVERVIEW_TENANTS = 12, 50, 5


def query_for(route: str, params: dict[str, str]) -> Callable[[View], Json]:
    """The query that answers a request to a route. Raises UsageError for wrong parameters."""
    if (span := SPANS.get(params.get("span", "1h"))) is None:
        raise UsageError(f"the span is one of {', '.join(SPANS)}")
    lists = Lists(params.get("more"))
    tenant, domain, reason = (params.get(name) or None for name in ("tenant", "domain", "reason"))
    if reason and "." not in reason:
        raise UsageError("give a whole reason code, such as http.forbidden")

    def required(name: str, what: str) -> str:
        if not params.get(name, "").strip():
            raise UsageError(f"give {what}")
        return params[name]

    def figures(view: View) -> Json:
        return Figures(view, span, lists, tenant=tenant, domain=domain, reason=reason).gather()

    query: Callable[[View], Json]
    match route:
        case "job":
            query = partial(_job, required("id", "a job's id"), tenant, lists)
        case "watch":
            query = partial(_watch, required("name", "a watch's name"), lists)
        case "search":
            query = partial(_search, required("q", "something to search for"), lists)
        case "figures":
            query = figures
        case _:
            query = partial(_overview, span)
    return partial(_with_common_fields, query)


def _with_common_fields(query: Callable[[View], Json], view: View) -> Json:
    freshness = view.freshness()
    return {
        "prefix": view.settings.names.prefix,
        "sight": freshness,
        "workers": None if view.workers is None else counted(view.workers, "worker"),
        "stalls": describe_stalls(freshness),
        **query(view),
    }


def _job(job_id: str, tenant: str | None, lists: Lists, view: View) -> Json:
    jobs, crawl_id = find_job(view, job_id, tenant), crawl_named_in(view, job_id, tenant)
    message = None
    if not jobs and crawl_id:
        message = describe_missing_page(job_id, crawl_id)
    elif not jobs:
        message = describe_unknown_job(job_id, tenant, view.freshness(), is_url=False)
    details = _details(jobs, lists, command_line("job", job_id, tenant=tenant))
    return {"jobs": jobs, "crawl_id": crawl_id, "details": details, "message": message}


def _search(typed: str, lists: Lists, view: View) -> Json:
    found, text = search(view, typed), typed.strip()
    message = None
    if not found.jobs and not found.names:
        if crawl_id := crawl_named_in(view, text, None):
            message = describe_missing_page(text, crawl_id)
        else:
            unknown = describe_unknown_job(text, None, view.freshness(), is_url=True)
            message = f"No domain, tenant or watch has this name. {unknown[0].upper()}{unknown[1:]}."
    by_id = bool(found.jobs) and found.jobs[0].id in (text, typed)
    command = command_line("job", text) if by_id else command_line("jobs", url=mask_password(text), limit="0")
    return {
        "details": _details(found.jobs, lists, command),
        "names": found.names or found.near,
        "only_match": found.names[0] if len(found.names) == 1 and not found.jobs else None,
        "message": message,
    }


def _details(jobs: list[JobStatus], lists: Lists, command: str) -> Listing:
    def row(job: JobStatus) -> Json:
        return {"job": job, "meaning": state_meaning(job), "lines": _with_values(job_fields(job))}

    listing = lists.cut("details", jobs, command, row=row, rows=_JOBS_IN_DETAIL)
    listing.is_lower_bound = len(jobs) >= MAX_JOBS_WITH_ONE_ID
    return listing


def _watch(name: str, lists: Lists, view: View) -> Json:
    members = list(list_watches(view, name, limit=MOST_LISTED))
    is_single = [member.name for member in members] == [name]
    watch = members[0] if is_single else sum_up_list(view, name)
    if watch is None:
        return {"message": f"There is no watch or list named {name!r}."}
    size = sum((watch.members or {}).values())
    rounds = _rounds_of(view, watch)
    troubles = troubles_of_watch(view, watch)
    command = command_line("watches", name.removesuffix("/"), limit="0")
    return {
        "watch": watch,
        "meaning": STATE_MEANINGS[watch.state] if is_single else f"a list of {size:,}",
        "lines": _with_values(watch_fields(watch)),
        "domain": rounds[0].domain if rounds else None,
        "troubles": lists.cut("troubles", troubles, command, total=len(troubles)),
        "members": None if is_single else lists.watches(members, command),
        "examples": _examples_of(view, rounds, lists) if rounds else [],
    }


def _rounds_of(view: View, watch: WatchStatus) -> list[JobStatus]:
    """The jobs of a watch's last rounds, the newest first. They are found by URL, as they may have any id."""
    jobs = list_jobs(view, Selection(), url=watch.url) if watch.url else ()
    return list(islice((job for job in jobs if job.watch == watch.name and not job.parent_id), 2))


def _examples_of(view: View, rounds: list[JobStatus], lists: Lists) -> list[Listing]:
    """The rounds' own jobs and, for a crawl, its pages since the last round that ended began."""
    latest = rounds[0]
    listings = [lists.jobs("rounds", rounds, command_line("job", latest.id))]
    started_at = next((job for job in rounds if job.finished_at), latest).sent_at
    selection = Selection(tenant=latest.tenant, since=parse_time(started_at) if started_at else None)
    groups: dict[str, tuple[JobState, ...]] = {
        "failed": NOT_ACCEPTED,
        "open": OPEN,
        "accepted": ("accepted",),
    }
    command = command_line("jobs", parent=latest.id, since=started_at, limit="0")
    for name, states in groups.items() if latest.crawl else ():
        listings.append(lists.jobs(name, list_jobs(view, selection, states, parent=latest.id), command))
    return listings


def _with_values(fields: Fields) -> Fields:
    return [(label, value) for label, value in fields if value]


def _overview(span: Span, view: View) -> Json:
    """The deployment's figures as plain data, for programs. The page does not use this route."""
    since, everything = (view.now - span.length_s) // span.step_s * span.step_s, Selection()
    watches = list(list_watches(view, limit=_OVERVIEW_ROWS + 1))
    all_budgets = list_budgets(view)
    budgets = first_tenants(all_budgets, _OVERVIEW_TENANTS)
    return {
        "step_s": span.step_s,
        "throughput": activity.throughput(view, since, span.step_s),
        "backlog": activity.backlog(view),
        "open_breakers": sum(open_breakers(view)),
        "troubled": list_domains(view, everything, troubled=True, limit=_OVERVIEW_TROUBLES),
        "pauses": list_pauses(view, everything)[:_OVERVIEW_TROUBLES],
        "crawls": running_crawls(view, _OVERVIEW_ROWS),
        "watches": watches[:_OVERVIEW_ROWS],
        "more_watches": len(watches) > _OVERVIEW_ROWS,
        "budgets": budgets,
        "more_budgets": len(all_budgets) > len(budgets),
        "yields": activity.yields(view, since, _OVERVIEW_ROWS),
        "reasons": activity.reasons(view, Selection(since=since)),
        "tenants": reconcile(view, Selection(since=since), "tenant", limit=_OVERVIEW_TENANTS).groups,
        "history": history(view, everything, _OVERVIEW_ROWS),
    }
