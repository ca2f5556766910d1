"""The progress row of each child of a split partition: its input positions, its counters and its alerts."""

from collections.abc import Iterator
from copy import deepcopy
from typing import Any

from fetchline.core.state.budget_rows import Spend
from fetchline.core.state.domain_rows import Domain
from fetchline.core.state.job_rows import Job
from fetchline.core.state.progress import Progress
from fetchline.core.state.row import Row
from fetchline.core.state.splitting import Split
from fetchline.core.state.watch_rows import Mirror, WatchState
from fetchline.messages.events import AlertKind, Event
from fetchline.messages.times import format_time

# Each field of `Progress` is in one of these three groups.
INHERITED = (
    "name",
    "positions",
    "topic_ids",
    "former",
    "replaced_at",
    "refusing",
    "settings",
    "sweep",
    "counted_providers",
)
"""Every child gets the parent's value, without the positions in partitions that it does not read."""
KEPT_BY_PARENT = ("account_alerts", "agreement", "refusals", "worker_limits")
"""These record what the parent has published, and must clear."""
RECOUNTED = ("rows", "states", "watches", "provider_jobs", "held_jobs", "alerts", "rate_limited")
"""`count_row` makes these anew from each child's rows."""

# The one count in `Progress.alerts` that concerns the worker, and no row.
_WORKER_ALERT: AlertKind = "egress_failing"


def progress_without_rows(split: Split, child: int, parent: Progress, requests_id: str) -> Progress:
    """A child's progress before its rows are counted. `requests_id` is the id of today's requests topic."""
    fields = INHERITED + (KEPT_BY_PARENT if child == split.parent else ())
    progress = Progress(**{field: deepcopy(getattr(parent, field)) for field in fields})
    if child == split.parent and _WORKER_ALERT in parent.alerts:
        progress.alerts[_WORKER_ALERT] = parent.alerts[_WORKER_ALERT]
    # Every ledger reads all commands and watches, but only its own share of the requests and the jobs.
    shared_out = (progress.positions.get("requests"), progress.positions.get("jobs"))
    for offsets in filter(None, (*shared_out, progress.former.get(requests_id))):
        for number in [number for number in offsets if number % split.after != child]:
            del offsets[number]
    return progress


def count_row(progress: Progress, row: Row) -> None:
    """Adds a row to the counters, as the rules that made the row did."""
    progress.rows += 1
    if isinstance(row, Job):
        _add_one(progress.states, row.state)
        if row.at_provider:
            _add_one(progress.provider_jobs, row.provider)
        if row.hold:
            _add_one(progress.held_jobs.setdefault(row.provider, {}), row.state)
    elif isinstance(row, Domain):
        if row.breaker.state != "closed":
            _add_one(progress.alerts, "breaker_open")
        if row.yields.incident:
            _add_one(progress.alerts, row.yields.incident.alert)
        progress.rate_limited += row.is_rate_limited
    elif isinstance(row, WatchState):
        progress.watches += row.definition is not None
        if row.is_behind:
            _add_one(progress.alerts, "watch_behind")
    elif isinstance(row, Mirror) and row.is_held:
        _add_one(progress.alerts, "mass_removal")
    elif isinstance(row, Spend) and row.alert_percent:
        _add_one(progress.alerts, "budget")


def moved_alerts(split: Split, child: int, parent: Progress, progress: Progress) -> Iterator[Event]:
    """The events that move the alerts which name a partition to the children that now have their cause."""
    was_firing = _partition_alerts(parent) if child == split.parent else []
    firing = _partition_alerts(progress)
    for kind, provider in sorted({*was_firing} ^ {*firing}):
        is_firing = (kind, provider) in firing
        cause = f"the jobs that are held for the missing provider {provider}" if provider else "late watches"
        yield Event(
            v=1,
            type="alert",
            at=format_time(split.now),
            domain=f"provider:{provider}" if provider else None,
            alert=kind,
            status="firing" if is_firing else "cleared",
            detail=f"the partitions grew, and {cause} moved {'to' if is_firing else 'off'} this one",
            owner="operator",
            provider=provider or None,
            partition=child,
        )


def _partition_alerts(progress: Progress) -> list[tuple[AlertKind, str]]:
    """The alerts that fire once for a whole partition, each with its provider if it has one."""
    alerts: list[tuple[AlertKind, str]] = [("provider_missing", provider) for provider in progress.held_jobs]
    return [*alerts, ("watch_behind", "")] if progress.alerts.get("watch_behind") else alerts


def _add_one(counts: dict[Any, int], key: str) -> None:
    counts[key] = counts.get(key, 0) + 1
