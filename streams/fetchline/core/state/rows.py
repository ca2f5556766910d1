"""The rows of a partition's table. Their JSON is the changelog's format, so a field's name is for good."""

from typing import Any, ClassVar, TypeVar

import msgspec
from msgspec import Struct, field

from fetchline.core.calls import CallKind, Validators
from fetchline.core.domains.breaker import Breaker
from fetchline.core.domains.pace import Pace, RetryBudget
from fetchline.core.domains.yields import Yields
from fetchline.core.jobs.states import State
from fetchline.core.state import queues
from fetchline.core.state.queues import Entry, Route, timed
from fetchline.messages.command import Command
from fetchline.messages.events import AlertKind
from fetchline.messages.outcome import CrawlCounts, Failure, Origin, Page
from fetchline.messages.reasons import Code
from fetchline.messages.records import Headers
from fetchline.messages.request import Request
from fetchline.messages.stored import Stored, UnknownFormat, decode_stored

JobKey = tuple[str, Origin]
"""Tells a job from a later one of the same name, such as its redrive."""
Scope = dict[str, bool]
"""A set of domains, as patterns of a source's `domains`. False marks an exception to a wildcard."""


class Row(Stored, kw_only=True):
    kind: ClassVar[str]
    name: str

    def entries(self) -> tuple[Entry, ...]:
        """Where the row stands in the queues."""
        return ()


class Expiring(Row, kw_only=True):
    expires_at: float | None = None

    def entries(self) -> tuple[Entry, ...]:
        if self.expires_at is None:
            return ()
        return ((queues.STALE, timed(self.expires_at, f"{self.kind}/{self.name}")),)


class Version(Expiring, kw_only=True):
    """The last accepted version of a page, for one tenant."""

    kind = "version"
    url_digest: str
    """Of the last hop, which is the one that the validators are for."""
    sha256: str | None = None
    text_sha256: str | None = None
    title: str | None = None
    content_type: str | None = None
    validators: Validators | None = None


class Hold(Struct, omit_defaults=True, gc=False):
    """A job's wait for a provider that the settings no longer have."""

    since: float
    due_at: float | None = None
    """The time that the job was waiting for, if any."""


class Job(Row, kw_only=True):
    """A request without an outcome yet. Its name is what makes two requests repeats of each other."""

    kind = "job"
    request: Request
    id: str
    origin: Origin
    requests_topic_hash: int = field(default=0, name="topic_mark")
    headers: Headers = ()
    domain: str
    href: str | None = None
    provider: str
    sent_at: float
    created_at: float
    deadline: float
    state: State = State.PENDING

    # Waiting. A job has a time to wait for, or is ready, or is leased, or is held.
    due_at: float | None = None
    poll_events_sent: int = field(default=0, name="signals")
    """How often its poll event has been sent."""
    ready_at: float | None = None
    route: Route | None = None
    has_breaker_wait_limit: bool = field(default=False, name="impatient")
    elapsed_check_at: float | None = field(default=None, name="elapses_at")
    requested_wait_until: float | None = field(default=None, name="asked_until")
    """The end of the wait that the site or provider asked for; 0 for no wait, and None if unknown."""
    hold: Hold | None = None

    # The lease.
    token: int = 0
    call: CallKind | None = None
    leased_at: float = 0
    lost_leases: int = 0
    probing: bool = False
    probing_own_domain: bool = field(default=False, name="probes_home")
    """It was its own domain's probe when a redirect took it to another."""

    # Attempts.
    attempts: int = 0
    in_attempt: bool = False
    started_at: float | None = None
    paused_time_s: float = field(default=0, name="excused_s")
    outage_counted_until: float = field(default=0, name="excused_until")
    """Up to when `paused_time_s` covers the time behind the account's breaker."""
    domain_clock_mark_s: float = field(default=0, name="held_mark_s")
    history: tuple[Failure, ...] = ()
    last_page: Page | None = None
    counted_by_breaker: bool = field(default=False, name="counted")
    counted_by_hop_breaker: bool = field(default=False, name="counted_on_hop")
    version: Version | None = None

    # Redirects.
    hop_url: str | None = None
    hop_domain: str | None = None
    redirect_chain: tuple[str, ...] = field(default=(), name="trail")
    cookies: tuple[str, ...] = ()
    redirect_time_s: float = field(default=0, name="spent_s")

    # The provider's side.
    at_provider: bool = False
    provider_job_id: str | None = None
    key_generation: int = 0
    submit_in_doubt: bool = False
    """An earlier submit may have been paid for, so another may go only while that is safe or allowed."""
    captured: dict[str, Any] = {}
    submitted_at: float = 0
    last_pending_poll_at: float = field(default=0, name="pending_at")
    polls: int = 0
    polls_of_submit: int = 0
    poll_failed: bool = False
    cost: float | None = None
    earlier_cost: float = 0
    crawl: CrawlCounts | None = None

    @property
    def key(self) -> JobKey:
        return self.name, self.origin

    @property
    def current_domain(self) -> str:
        """The domain whose pace and breaker it obeys now."""
        return self.hop_domain or self.domain

    @property
    def url(self) -> str | None:
        return self.hop_url or self.href

    def requested_wait_end(self, due_at: float) -> float:
        """`requested_wait_until`, or a safe guess: a Retry-After holds the domain or adds paused time."""
        if self.requested_wait_until is not None:
            return self.requested_wait_until
        return due_at if self.paused_time_s else 0

    def entries(self) -> tuple[Entry, ...]:
        name = self.name
        entries = [
            (queues.EXPIRING, timed(self.elapsed_check_at or self.deadline, name)),
            (queues.AGE, timed(self.created_at, name)),
        ]
        if self.call is not None:
            entries.append((queues.LEASED, name.encode()))
        elif self.due_at is not None:
            entries.append((queues.DUE, timed(self.due_at, name)))
        elif self.ready_at is not None and self.route is None:
            entries.append((queues.polls(self.provider), timed(self.ready_at, name)))
        elif self.ready_at is not None and self.route is not None:
            lane = queues.lane_name(self.current_domain, self.route, self.request.tenant)
            place = queues.PLACE.pack(10 - self.request.priority, self.created_at, self.origin.offset)
            entries.append((queues.ready(lane), place + name.encode()))
            if self.has_breaker_wait_limit:
                entries.append(
                    (queues.impatient(self.current_domain, self.route.render), timed(self.ready_at, name))
                )
        return tuple(entries)


class Marker(Expiring, kw_only=True):
    """Stands in for a job that was accepted, or is running on another partition, to catch its repeats."""

    kind = "marker"
    origin: Origin
    accepted_at: float | None = None


class Lane(Row, kw_only=True):
    """A tenant's place in the line for a domain. It exists while the tenant has ready jobs there."""

    kind = "lane"
    domain: str
    route: Route
    tenant: str
    turn: float

    def entries(self) -> tuple[Entry, ...]:
        return ((queues.lanes(self.domain, self.route), timed(self.turn, self.name)),)


class Domain(Expiring, kw_only=True):
    kind = "domain"
    source: str | None = None
    """The source that matches it; "" if none does, and None if that is unknown."""
    jobs: int = 0
    in_flight: int = 0
    reading_robots: bool = False
    crawl_delay_s: float = 0
    crawl_delay_agent: str | None = None
    """The name that robots.txt asks the delay of."""
    pace: Pace = field(default_factory=Pace)
    budget: RetryBudget = field(default_factory=RetryBudget)
    breaker: Breaker = field(default_factory=Breaker)
    yields: Yields = field(default_factory=Yields)

    routes: tuple[Route, ...] = ()
    offers: tuple[tuple[str, str, int], ...] = ()
    """Provider, tenant and rank of the jobs that could start now."""
    turn: float = 0
    wake_at: float | None = None

    # A clock that runs while a breaker, a pause or Retry-After holds the domain.
    blocked_time_s: float = field(default=0, name="held_s")
    blocked_time_at: float = field(default=0, name="held_at")
    blocked: bool = False

    def entries(self) -> tuple[Entry, ...]:
        name = self.name.encode()
        entries = [
            (queues.offers(provider, tenant), queues.RANKED.pack(rank, self.turn) + name)
            for provider, tenant, rank in self.offers
        ]
        if self.wake_at is not None:
            entries.append((queues.WAKING, timed(self.wake_at, self.name)))
        return (*entries, *super().entries())


class Robots(Expiring, kw_only=True):
    """An origin's robots.txt, cut down to what applies to us."""

    kind = "robots"
    rules: str = ""
    agent: str | None = None
    """The name that the rules were chosen for."""


class Pause(Row, kw_only=True):
    kind = "pause"
    command: Command
    at: float
    scope: Scope | None = None
    """For a source, every domain that it has had during the pause. None if they are not recorded."""


class StoredCommand(Expiring, kw_only=True):
    """A command that is being applied row by row. A cancel stays on, for requests not read yet."""

    kind = "order"
    command: Command
    origin: Origin
    sent_at: float
    requests_topic_hash: int | None = field(default=None, name="topic_mark")
    """Of the requests topic that `before_offsets` is about, if that is known."""
    cursor: str | None = ""
    count: int = 0
    scope: Scope | None = None
    """For the cancel of a source, its domains at that time. None if they are not recorded."""


class Sweep(Struct, omit_defaults=True, gc=False):
    """How far the rows have been brought in line with new settings."""

    kind: str
    after: str | None = None


class Progress(Row, kw_only=True):
    """The last record of every transaction."""

    kind = "progress"
    name: str = ""
    positions: dict[str, dict[int, int]] = {}
    """By the topic's name without its prefix, then partition."""
    topic_ids: dict[str, str] = {}
    former: dict[str, dict[int, int]] = {}
    """The positions in topics that have been replaced, by id."""
    replaced_at: float = 0
    """When the requests topic was last found replaced."""
    refusing: bool = False
    """It has been replaced, and not adopted."""
    rows: int = 0
    """How many other rows there are, so that a replay that missed a tombstone can tell."""
    states: dict[State, int] = {}
    provider_jobs: dict[str, int] = {}
    alerts: dict[AlertKind, int] = {}
    """How many domains each is firing for."""
    account_alerts: dict[str, Code] = {}
    """The `provider_account` alerts that this partition has raised and not cleared, by provider."""
    held_jobs: dict[str, dict[State, int]] = {}
    """The jobs that wait for a missing provider, by provider and state."""
    settings: str = ""
    """A digest of the settings that the rows follow, or will when `sweep` has ended."""
    sweep: Sweep | None = None


R = TypeVar("R", bound=Row)

_DECODERS: dict[str, msgspec.json.Decoder[Any]] = {
    kind.kind: msgspec.json.Decoder(kind)
    for kind in (Job, Marker, Lane, Domain, Version, Robots, Pause, StoredCommand, Progress)
}


def decode_row(key: str, value: bytes) -> Row:
    decoder = _DECODERS.get(key.partition("/")[0])
    if decoder is None:
        raise UnknownFormat(f"the state has a record of an unknown kind, {key[:80]!r}; upgrade fetchline")
    row: Row = decode_stored(decoder, value)
    return row
