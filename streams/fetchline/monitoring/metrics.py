"""Prometheus metrics. A job costs a few dict updates; the exposition is built only for a scrape.

No label holds a domain, a tenant or anything else from a request: their values come from the settings and
from closed lists, so the number of series does not depend on the traffic.
"""

import math
import time
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterable, Mapping
from datetime import datetime
from importlib.metadata import version
from itertools import accumulate, product
from typing import NamedTuple, get_args

from prometheus_client import PROCESS_COLLECTOR, Metric, generate_latest

from fetchline.core.calls import Call, CallKind, Failed, Result
from fetchline.core.jobs.states import State
from fetchline.core.step import Batch
from fetchline.faults import FaultKind, Faults
from fetchline.messages.events import AlertKind, EventType
from fetchline.messages.outcome import Outcome, OutcomeState
from fetchline.messages.reasons import Code
from fetchline.messages.request import DIRECT
from fetchline.monitoring.observer import Observer
from fetchline.monitoring.status import Status
from fetchline.settings import Settings

NO_SOURCE = "(other)"
_OPEN_STATES = (State.PENDING, State.LEASED, State.POLLING, State.RETRY_PENDING)
_DOMAIN_ALERTS: tuple[AlertKind, ...] = ("breaker_open", "yield_dropped", "reason_surged")
_COMMIT_BUCKETS_S = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10)
_CALL_BUCKETS_S = (0.025, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60)
_JOB_BUCKETS_S = (0.1, 0.25, 1, 2.5, 10, 30, 60, 300, 900, 3600, 21_600, 86_400)
_VERSION = version("fetchline")

Labels = tuple[str, ...]


class Histogram:
    def __init__(self, bounds: tuple[float, ...]) -> None:
        self.bounds = (*bounds, math.inf)
        self.counts = [0] * len(self.bounds)
        self.sum = 0.0

    def add(self, seconds: float) -> None:
        seconds = max(seconds, 0)  # the clock can be set back
        self.counts[bisect_left(self.bounds, seconds)] += 1
        self.sum += seconds


class Metrics(Observer):
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        # Series start at zero, or `increase` would miss the first of each.
        self._webhook_posts = _zeros(("delivered", "retried", "dropped"))
        self._outcomes = _zeros((*settings.sources, NO_SOURCE), get_args(OutcomeState))
        self._rejections = _zeros(Code)
        self._events = _zeros(get_args(EventType))
        self._alerts = _zeros(get_args(AlertKind), ("firing", "cleared"))
        self._failed_calls: Counter[Labels] = Counter()
        self._retries = _zeros((*settings.sources, NO_SOURCE))
        self._interruptions = 0
        self._page_bytes = 0
        calls = [
            *product([DIRECT], (CallKind.FETCH, CallKind.ROBOTS)),
            *product(settings.providers, (CallKind.SUBMIT, CallKind.POLL)),
        ]
        self._call_s: dict[Labels, Histogram] = {labels: Histogram(_CALL_BUCKETS_S) for labels in calls}
        self._commit_s = Histogram(_COMMIT_BUCKETS_S)
        self._job_s = Histogram(_JOB_BUCKETS_S)

    def on_commit(self, partition: int, batch: Batch, took_s: float) -> None:
        self._commit_s.add(took_s)
        for outcome in batch.outcomes:
            self._count(outcome)
        for event in batch.events:
            self._events[event.type,] += 1
            if event.alert and event.status:
                self._alerts[event.alert, event.status] += 1

    def on_ledger_error(self, partition: int, error: Exception) -> None:
        self._interruptions += 1

    def on_call_finished(self, call: Call, result: Result, took_s: float) -> None:
        # A stored job can name a provider that the settings no longer have.
        if (histogram := self._call_s.get((call.provider, call.kind))) is None:
            return
        histogram.add(took_s)
        if type(result) is Failed:
            self._failed_calls[call.provider, result.code] += 1
        if call.attempt > 1 and call.kind in (CallKind.FETCH, CallKind.SUBMIT) and not call.trail:
            self._retries[self._label(self._settings.source_of(call.domain)),] += 1

    def count_webhook_post(self, result: str) -> None:
        self._webhook_posts[result,] += 1

    def families(self, status: Status) -> list[Metric]:
        return [
            *self._totals(),
            *self._gauges(status),
            *_fault_metrics(status.faults),
            *PROCESS_COLLECTOR.collect(),
        ]

    def _count(self, outcome: Outcome) -> None:
        self._outcomes[self._label(outcome.source), outcome.state] += 1
        if outcome.reason:
            self._rejections[outcome.reason.code,] += 1
        elif outcome.page:
            self._page_bytes += outcome.page.bytes
        took = datetime.fromisoformat(outcome.finished_at) - datetime.fromisoformat(outcome.created_at)
        self._job_s.add(took.total_seconds())

    def _label(self, source: str | None) -> str:
        return source if source in self._settings.sources else NO_SOURCE

    def _totals(self) -> list[Metric]:
        return [
            _family("outcomes_total", "Outcomes committed.", self._outcomes, "source", "state"),
            _family("rejections_total", "Outcomes that were not accepted.", self._rejections, "reason"),
            _family("accepted_bytes_total", "Body bytes of accepted pages.", self._page_bytes),
            _family("retries_total", "Attempts after a job's first.", self._retries, "source"),
            _family("call_failures_total", "Calls that failed.", self._failed_calls, "provider", "reason"),
            _family("events_total", "Events committed.", self._events, "type"),
            _family("alerts_total", "Alerts committed.", self._alerts, "alert", "status"),
            _family("webhook_posts_total", "Alerts posted to the webhook.", self._webhook_posts, "result"),
            _family("interruptions_total", "Commits and takeovers that failed.", self._interruptions),
            _histogram(
                "call_seconds", "A call, with the judging of its page.", self._call_s, "provider", "kind"
            ),
            _histogram("commit_seconds", "A step, from its start to its commit.", {(): self._commit_s}),
            _histogram("job_seconds", "A job, from intake to outcome.", {(): self._job_s}),
        ]

    def _gauges(self, status: Status) -> list[Metric]:
        settings, backlogs, now = self._settings, status.backlogs.values(), time.time()
        jobs: dict[Labels, int] = {
            (s,): sum(b.states.get(s, 0) - b.held.get(s, 0) for b in backlogs) for s in _OPEN_STATES
        }
        jobs["held",] = sum(sum(b.held.values()) for b in backlogs)
        firing: dict[Labels, int] = {(a,): sum(b.alerts.get(a, 0) for b in backlogs) for a in _DOMAIN_ALERTS}
        accounts: dict[Labels, int] = {(name,): name in status.open_accounts for name in settings.providers}
        age_s = now - min([now, *(b.oldest_created_at for b in backlogs if b.oldest_created_at)])
        return [
            _family("info", "Always 1.", {(_VERSION, settings.names.prefix): 1}, "version", "prefix"),
            readiness_metric(status.not_ready_reason is None),
            _family("partitions", "Partitions that the deployment has.", status.partitions),
            _family("partitions_served", "Partitions that this worker serves.", len(backlogs)),
            _family("backlog_jobs", "Jobs without an outcome, on the partitions served.", jobs, "state"),
            _family("backlog_age_seconds", "The time since the oldest of them was taken in.", age_s),
            _family("troubled_domains", "Domains with this alert firing.", firing, "alert"),
            _family("provider_breaker_open", "1 while the account's breaker is open.", accounts, "provider"),
            _family("calls_in_flight", "Calls leased and not ended.", status.in_flight),
            _family("calls_limit", "worker.concurrency.", settings.worker.concurrency),
        ]


def _fault_metrics(faults: Faults) -> list[Metric]:
    failures: dict[Labels, int] = {(kind,): faults.failures[kind] for kind in FaultKind}
    lasting = _zeros(FaultKind)
    lasting.update((fault.kind,) for fault in faults.lasting)
    return [
        _family("fault_errors_total", "Errors that the worker met and retried.", failures, "kind"),
        _family("lasting_faults", "Operations that have kept failing for 10 s or more.", lasting, "kind"),
    ]


class _Scrape(NamedTuple):
    families: list[Metric]

    def collect(self) -> list[Metric]:
        return self.families


def exposition(families: list[Metric]) -> bytes:
    return generate_latest(_Scrape(families))


def restarts_metric(times: int) -> Metric:
    return _family("restarts_total", "Times that the supervisor restarted the process.", times)


def readiness_metric(ready: bool) -> Metric:
    return _family("ready", "1 if the worker serves all that it was assigned.", ready)


def _family(name: str, about: str, values: Mapping[Labels, float] | float, *labels: str) -> Metric:
    """A counter if its name ends in _total, else a gauge."""
    stem = name.removesuffix("_total")
    metric = Metric(f"fetchline_{stem}", about, "gauge" if stem == name else "counter")
    for key, value in (values if isinstance(values, Mapping) else {(): values}).items():
        metric.add_sample(f"fetchline_{name}", _named(labels, key), float(value))
    return metric


def _histogram(name: str, about: str, histograms: Mapping[Labels, Histogram], *labels: str) -> Metric:
    metric = Metric(f"fetchline_{name}", about, "histogram")
    for key, histogram in histograms.items():
        named = _named(labels, key)
        for bound, count in zip(histogram.bounds, accumulate(histogram.counts), strict=True):
            edge = "+Inf" if bound == math.inf else str(float(bound))
            metric.add_sample(f"{metric.name}_bucket", named | {"le": edge}, count)
        metric.add_sample(f"{metric.name}_count", named, sum(histogram.counts))
        metric.add_sample(f"{metric.name}_sum", named, histogram.sum)
    return metric


def _named(labels: Labels, values: Labels) -> dict[str, str]:
    return dict(zip(labels, map(str, values), strict=True))


def _zeros(*choices: Iterable[str]) -> Counter[Labels]:
    return Counter(dict.fromkeys(product(*choices), 0))
