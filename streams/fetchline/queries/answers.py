"""The results of queries. `--json` prints each as it is, and none holds a password."""

from typing import Literal

from msgspec import Struct

from fetchline.core.jobs.causes import Cause
from fetchline.messages.events import AlertKind, BreakerState
from fetchline.messages.outcome import Failure, Origin
from fetchline.messages.times import Time

JobState = Literal[
    "not_read",
    "pending",
    "leased",
    "polling",
    "retry_pending",
    "crawling",
    "accepted",
    "rejected",
    "failed_terminal",
    "repeat",
    "ending",
    "expired",
    "missing",
]
"""Beyond the contract's states: `not_read` by any worker yet; a `repeat` of another job; `ending`, behind a
transaction that is still open; ended, but the outcome has `expired`; or `missing`, which is a fault."""
WatchStage = Literal["running", "idle", "purging", "not_read", "refused", "stopped"]
"""A list is in the first of these that any of its watches is in."""


class OpenTransaction(Struct):
    """A producer's open transaction on an input topic. No worker can read its partition from `offset` on."""

    topic: str
    partition: int
    offset: int
    waiting: int
    """The records behind it, not counting those of transactions that are still open."""
    fully_read: bool
    """False if there were too many to read, so that more are waiting than are counted or listed."""


class Freshness(Struct, kw_only=True):
    """How recent and how complete the data behind an answer is."""

    at: Time
    workers: int | None
    """None if Kafka does not say. A worker that was killed counts until its session times out."""
    oldest_request: Time | None
    complete_from: Time | None
    """Outcomes before this may have expired. None if none has."""
    open_transactions: list[OpenTransaction] = []
    has_unseen_requests: bool = False
    """Some requests behind an open transaction were not read, so the answer may leave them out."""
    unreadable_records: int = 0
    """Records on the outcome and events topics that were skipped, because they are not in a known format."""
    last_unreadable: str | None = None
    """The place of the last of them, and what is wrong with it."""
    settings: dict[str, list[int]] = {}
    """The digests of the workers' settings, each with the partitions that last ran under it."""


class Redrive(Struct, kw_only=True):
    """Who redrove a request, and why. It travels as a header of the request, and so of its outcome."""

    at: Time
    by: str
    note: str | None = None
    of: Origin


class CrawlProgress(Struct, kw_only=True):
    """How far a crawl has come, or how it ended."""

    pages: int
    """The pages that have an outcome."""
    accepted: int
    rejected: int
    duplicates: int
    truncated: bool
    skipped: dict[str, int]
    """The links that were left out, by cause."""

    # While it runs.
    open: int = 0
    waiting: int = 0
    """The pages that it has found, and that are not jobs yet."""
    phase: str | None = None
    """`seed`, `sitemaps`, `known_pages`, `pages` or `stopping`."""
    answered_at: Time | None = None
    """When its site last answered, or else when it started."""


class JobStatus(Struct, kw_only=True):
    """One request: its state, its attempts, and what it waits for or how it ended."""

    id: str
    state: JobState
    tenant: str
    batch: str | None
    source: str | None
    domain: str | None
    url: str | None
    origin: Origin | None
    parent_id: str | None = None
    is_sitemap: bool = False
    """It reads a sitemap for its crawl, and will get no outcome."""
    watch: str | None = None
    round: int | None = None
    crawl: CrawlProgress | None = None
    provider: str | None = None
    provider_job_id: str | None = None
    attempts: int = 0
    polls: int = 0
    history: list[Failure] = []
    sent_at: Time | None = None
    redrive: Redrive | None = None

    # While it is open.
    waiting_for: str | None = None
    cause: Cause | None = None
    """The same as a code, once a worker has read the request."""
    waiting_since: Time | None = None
    next_at: Time | None = None
    deadline: Time | None = None

    # Once it has ended.
    finished_at: Time | None = None
    reason: str | None = None
    detail: str | None = None
    """The reason's detail, or an accepted page's title."""
    outcome_at: Origin | None = None
    repeat_of: Origin | None = None
    recovered: bool = False
    """It was not accepted, but a redrive of it was."""


class RoundSummary(Struct, gc=False):
    """What a watch's round found, in pages."""

    new: int = 0
    changed: int = 0
    unchanged: int = 0
    gone: int = 0
    failed: int = 0
    skipped: int = 0
    """The pages that were not due, under `max_every_s`."""


class WatchStatus(Struct, kw_only=True):
    """One watch, or the sum of a list's watches. A list's name ends in a slash."""

    name: str
    state: WatchStage
    members: dict[WatchStage, int] | None = None
    """For a list, how many of its watches are in each state."""
    every_s: float | None
    """None if it has no definition in force, or if a list's watches differ in it."""
    pages: int
    """Its pages on the pages topic."""
    last_ended_at: Time | None
    last_round: RoundSummary | None
    last_failure: str | None
    next_at: Time | None
    held_removals: int = 0

    # These count watches, so for one watch each is 0 or 1.
    behind: int
    not_read: int
    """Its latest record on the watches topic is not in force yet."""
    refused: int
    """That record was refused. An earlier one may still be in force."""
    refusal: str | None

    # These are not set for a list.
    url: str | None = None
    is_crawl: bool = False
    max_every_s: float | None = None
    held_by: str | None = None
    """The name that `resume --watch` needs to let its removals through: its own, or its list's."""
    round: int | None = None
    """The number of the running round, or else of the last. It started at `started_at`."""
    started_at: Time | None = None
    this_round: RoundSummary | None = None
    crawl: CrawlProgress | None = None


class PauseStatus(Struct, kw_only=True):
    """A pause that is in force."""

    domain: str | None
    source: str | None
    provider: str | None
    tenant: str | None
    by: str | None
    note: str | None
    at: Time


class WaitingJobs(Struct, kw_only=True, gc=False):
    """Those of a domain's open jobs that wait for the same thing."""

    cause: Cause
    jobs: int
    waiting_for: str
    until: Time | None
    """The earliest end of their waits, if that is known."""


class AlertStatus(Struct, kw_only=True, gc=False):
    """An alert that is firing."""

    alert: AlertKind
    subject: str = ""
    """What it concerns, in words. The next five fields give the same as names."""
    domain: str | None = None
    source: str | None = None
    provider: str | None = None
    tenant: str | None = None
    watch: str | None = None
    reason: str | None = None
    owner: str | None = "operator"
    since: Time | None = None
    """None if Kafka or the cache no longer has the alert's event, and no row says."""
    detail: str


class DomainStatus(Struct, kw_only=True):
    """One domain's breaker, rate and backlog."""

    domain: str
    source: str
    breaker: BreakerState
    failures: int
    reason: str | None
    detail: str | None
    opened_at: Time | None
    probe_at: Time | None
    needs_review: bool
    resumed_by: str | None
    resumed_at: Time | None
    note: str | None
    paused: PauseStatus | None
    """A pause of its jobs. If that has a `provider` or a `tenant`, it holds only theirs."""
    held_until: Time | None
    """The end of a Retry-After."""
    rate_per_s: float
    """The rate that is allowed now, which a 429 may have lowered; 0 is no limit."""
    limit_per_s: float
    """The highest rate that the workers' settings and the Crawl-delay allow."""
    backlog: int
    in_flight: int
    """The requests that the domain has yet to answer."""
    max_in_flight: int = 0
    alerts: list[AlertKind] = []
    waiting: list[WaitingJobs] = []
    why: list[str] = []
    """Phrases that sum up its trouble, and what its jobs wait for."""


class HistoryEntry(Struct, kw_only=True):
    """A breaker's change, an alert, or an operator's action."""

    at: Time
    type: str
    """An event's type, `redriven`, or the type of a command that is not applied yet."""
    subject: str
    domain: str | None = None
    by: str | None = None
    note: str | None = None
    reason: str | None = None
    detail: str | None = None
    count: int | None = None
    applied: bool = True


class ThroughputPoint(Struct, kw_only=True):
    """The outcomes in one interval of time."""

    at: Time
    accepted: int = 0
    rejected: int = 0
    failed: int = 0


class OutcomeRate(Struct, kw_only=True):
    """The outcomes a second, as text, and the window that they are averaged over."""

    window_s: int
    text: str


class BacklogSummary(Struct, kw_only=True):
    """The requests that have no outcome yet."""

    not_read: int
    states: dict[str, int]
    """Jobs that workers have read, by state."""
    oldest_at: Time | None


class DomainYield(Struct, kw_only=True):
    """One domain's outcomes, and its commonest reason for a rejection."""

    domain: str
    accepted: int
    rejected: int
    failed: int
    top_reason: str | None


class ReasonCount(Struct, kw_only=True):
    """How many jobs ended with one reason code."""

    code: str
    owner: str
    count: int
