"""The queries behind the dashboard's two API routes, `overview` and `job`."""

from collections.abc import Callable
from functools import partial

from fetchline.errors import UsageError
from fetchline.queries import activity
from fetchline.queries.domains import history, list_domains, list_pauses
from fetchline.queries.jobs import find_job
from fetchline.queries.report import reconcile
from fetchline.queries.view import Selection, View

# For each period: how far back it reaches, and how much time one bar of the chart covers.
_SPANS_S = {"5m": (300, 5), "1h": (3600, 60), "1d": (86_400, 1200)}
_ROWS = 12
_TROUBLED_ROWS = 50
_TENANTS = 5


def query_for(name: str, params: dict[str, str]) -> Callable[[View], object]:
    """The query that answers a request to a route. Raises UsageError for wrong parameters."""
    if name == "job":
        if not params.get("id"):
            raise UsageError("give a job's id")
        return partial(_job, params["id"])
    if (span := _SPANS_S.get(params.get("span", "1h"))) is None:
        raise UsageError(f"the span is one of {', '.join(_SPANS_S)}")
    return partial(_overview, *span)


def _job(job_id: str, view: View) -> dict[str, object]:
    return {"sight": view.freshness(), "jobs": find_job(view, job_id)}


def _overview(span_s: int, step_s: int, view: View) -> dict[str, object]:
    since, everything = (view.now - span_s) // step_s * step_s, Selection()
    return {
        "prefix": view.settings.names.prefix,
        "sight": view.freshness(),
        "step_s": step_s,
        "throughput": activity.throughput(view, since, step_s),
        "backlog": activity.backlog(view),
        "open_breakers": sum(progress.alerts.get("breaker_open", 0) for progress in view.progress),
        "troubled": list_domains(view, everything, troubled=True, limit=_TROUBLED_ROWS),
        "pauses": list_pauses(view, everything)[:_TROUBLED_ROWS],
        "yields": activity.yields(view, since, _ROWS),
        "reasons": activity.reasons(view, Selection(since=since)),
        "tenants": reconcile(view, Selection(since=since), "tenant").groups[:_TENANTS],
        "history": history(view, everything, _ROWS),
    }
