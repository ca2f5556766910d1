"""The rows that describe jobs: open jobs, markers that catch repeats, and the last versions of pages."""

from typing import Any

from msgspec import Struct, field, structs

from fetchline.core.calls import CallKind, Validators
from fetchline.core.jobs.states import State
from fetchline.core.state import queues
from fetchline.core.state.budget_rows import budget_row_name
from fetchline.core.state.queues import Entry, Route, timed
from fetchline.core.state.row import Expiring, Row
from fetchline.messages.identity import page_url
from fetchline.messages.outcome import CrawlCounts, Failure, Origin, Page
from fetchline.messages.records import Headers
from fetchline.messages.request import Request

JobKey = tuple[str, Origin]
"""Identifies one job. The origin distinguishes it from a later job of the same name, such as its redrive."""


class Version(Expiring, kw_only=True):
    """The last accepted version of a page, for one tenant."""

    kind = "version"
    domain: str | None = None
    """None in a row of the first release."""
    url_digest: str
    """A digest of the URL after redirects, which is the URL that the validators belong to."""
    sha256: str | None = None
    text_sha256: str | None = None
    title: str | None = None
    content_type: str | None = None
    validators: Validators | None = None
    rules_digest: str | None = None
    """A digest of the formats and rules that the page was read under. None in a row of the first release."""
    tenant_meta_digest: str | None = None
    """In a watch, a digest of the `tenant` and the `meta` that the page's record has."""
    format_digests: dict[str, str] = {}
    field_digests: dict[str, str] = {}
    fields: dict[str, Any] = {}
    """The values of the fields that are short enough to keep."""
    was_shell: bool = False
    """The page needed `render_with`, and has not moved, so its next job may skip the direct fetch."""


class ParentCrawl(Struct, frozen=True, omit_defaults=True, gc=False):
    """A child job's place in its crawl."""

    crawl: str
    """The name of the crawl's row."""
    domain: str
    """The seed's domain, whose partition has that row."""
    id: str
    depth: int = 0
    is_seed: bool = False
    is_sitemap: bool = False


class Round(Struct, frozen=True, gc=False):
    """One round of a watch. The time tells it from a round of an earlier watch with the same name."""

    watch: str
    number: int
    requested_at: float


class Hold(Struct, omit_defaults=True, gc=False):
    """A job's wait for a provider that the settings no longer have."""

    since: float
    due_at: float | None = None
    """The time that the job was waiting for, if any."""


class Charge(Struct, omit_defaults=True, gc=False):
    """What one submit counts as in its provider's budget, in millionths of the provider's unit."""

    job_cost: int
    reserved: int = 0
    spent: int = 0
    day: int | None = None
    """The day on which the submit was answered. Its cost belongs to that day."""


class Job(Row, kw_only=True):
    """A request that has no outcome yet. Two requests are repeats of each other if their jobs' names match.

    Any module may read a field, but only the module named above it may assign it. That module has the named
    operations, such as `attempts.start_attempt`. `tests/core/test_field_owners.py` enforces the comments.
    """

    kind = "job"

    # Assigned in jobs/routing.py.
    request: Request
    id: str
    origin: Origin
    requests_topic_hash: int = field(default=0, name="topic_mark")
    """Identifies the requests topic that `origin` refers to, in case that topic is created again."""
    headers: Headers = ()
    domain: str
    href: str | None = None
    """The request's URL in its normalised form."""
    provider: str
    needs_browser: bool = False
    """The job began as a direct one, and has moved to the policy's `render_with`."""
    keeps_route: bool = False
    """A browser may come to render the page, so a route in its URL's fragment is part of its identity."""
    sent_at: float
    created_at: float
    not_before: float | None = None
    deadline: float
    parent: ParentCrawl | None = None
    round: Round | None = None

    # Assigned in jobs/lifecycle.py.
    state: State = State.PENDING
    crawl_name: str | None = None
    """For a crawl that fetchline runs itself, the name of its row, until the job is ready to end."""

    # Assigned in jobs/waiting.py.
    due_at: float | None = None
    """When the job's timer fires. After its poll event was sent, this is when to send that again."""
    poll_events_sent: int = field(default=0, name="signals")
    ready_at: float | None = None
    """When the job became due."""
    route: Route | None = None
    """Set only while the job is in a domain's ready queue."""
    has_breaker_wait_limit: bool = field(default=False, name="impatient")
    waits_for_slot: bool = False
    """The job's poll is due, but was set aside because its tenant had no free call slot."""
    waits_for_credit_since: float | None = None
    budget_renews_at: float = 0
    """The renewal that the job waits for, once its budget is known to be used up."""

    # Assigned in jobs/elapsed_budget.py.
    elapsed_check_at: float | None = field(default=None, name="elapses_at")
    """The earliest time at which `max_elapsed_s` could run out, if that is before the deadline."""

    # Assigned in jobs/waiting.py.
    requested_wait_until: float | None = field(default=None, name="asked_until")
    """The end of the wait that the site or provider asked for; 0 for no wait, and None if unknown."""
    hold: Hold | None = None
    token: int = 0
    """Identifies the current lease or timer. A result or a poll event with another token is stale."""

    # Assigned in jobs/lifecycle.py.
    call: CallKind | None = None
    leased_at: float = 0
    answered: bool = False
    """The call has its answer, which is being read or stored."""

    # Assigned in jobs/results.py.
    lost_leases: int = 0
    """How many times in a row a worker was lost during this job's call."""

    # Assigned in domains/breaker_transitions.py.
    probing: bool = False
    """The job is the probe of its current domain's breaker."""
    probing_own_domain: bool = field(default=False, name="probes_home")
    """The job was its own domain's probe when a redirect took it to another domain."""

    # Assigned in jobs/attempts.py.
    attempts: int = 0
    in_attempt: bool = False
    """An attempt has been counted and has not ended, so the job's next call belongs to it."""

    # Assigned in jobs/elapsed_budget.py.
    started_at: float | None = None
    paused_time_s: float = field(default=0, name="excused_s")
    """The time since `started_at` that does not count towards `max_elapsed_s`."""
    outage_counted_until: float = field(default=0, name="excused_until")
    """Up to when `paused_time_s` includes the time that the provider account's breaker was open."""
    tenant_paused_at: float | None = None
    """Set once the tenant is paused while the job is ready. No time counts until it leaves its queue."""
    domain_clock_mark_s: float = field(default=0, name="held_mark_s")
    """The current domain's `blocked_time_s` when this job began to follow that clock."""

    # Assigned in jobs/attempts.py.
    history: tuple[Failure, ...] = ()
    last_page: Page | None = None
    """The page of the last failure, without its content."""

    # Assigned in domains/breaker_transitions.py.
    counted_by_breaker: bool = field(default=False, name="counted")
    """The job's own domain has counted one of its failures. A breaker counts each job only once."""
    counted_by_hop_breaker: bool = field(default=False, name="counted_on_hop")

    # Assigned in jobs/versions.py.
    version: Version | None = None

    # Assigned in jobs/dispatch.py.
    hop_url: str | None = None
    hop_domain: str | None = None
    """Set only while a redirect has taken the job away from its own domain."""

    # Assigned in jobs/attempts.py.
    restarted: bool = False
    """This attempt has gone back to the job's own URL, after a wait between two redirects."""
    redirect_chain: tuple[str, ...] = field(default=(), name="trail")
    moved_to: str | None = None
    """In a watch, where the attempt's redirects lead for as long as they are permanent."""
    cookies: tuple[str, ...] = ()
    redirect_time_s: float = field(default=0, name="spent_s")

    # Assigned in providers/provider_jobs.py.
    at_provider: bool = False
    """The job counts towards the account's `max_jobs`."""
    provider_job_id: str | None = None
    key_generation: int = 0
    """Part of the idempotency key. It rises when the provider should start a new job."""
    submit_in_doubt: bool = False
    """An earlier submit may have been paid for, so another may go only while that is safe or allowed."""
    captured: dict[str, Any] = {}
    """The values from the provider's replies that later calls need, such as a cursor."""
    submitted_at: float = 0
    last_pending_poll_at: float = field(default=0, name="pending_at")
    polls: int = 0
    polls_of_submit: int = 0
    poll_failed: bool = False
    unusable_results: int = 0
    """How often the provider's job has been found finished, with a result that could not be read."""
    cost: float | None = None
    earlier_cost: float = 0
    """The cost of the job's earlier attempts."""
    crawl: CrawlCounts | None = None

    # Assigned in budgets/charges.py.
    charge: Charge | None = None

    @property
    def key(self) -> JobKey:
        return self.name, self.origin

    @property
    def waiting_since(self) -> float:
        """When the job could first start. Its age and its default deadline count from then."""
        return max(self.created_at, self.not_before or 0)

    @property
    def current_domain(self) -> str:
        """The domain whose pace and breaker the job obeys now."""
        return self.hop_domain or self.domain

    @property
    def request_to_send(self) -> Request:
        return structs.replace(self.request, render=True) if self.needs_browser else self.request

    def page_url(self, href: str) -> str:
        """The URL that a crawl or a watch knows this job's page by."""
        return page_url(href, rendered=self.request.render or self.keeps_route)

    @property
    def url(self) -> str | None:
        """The URL of the job's next request."""
        return self.hop_url or self.href

    @property
    def scheduled_at(self) -> float | None:
        """When the job's start, retry or poll is due. None if that time has already come."""
        return None if self.poll_events_sent else self.due_at

    def requested_wait_end(self, due_at: float) -> float:
        """`requested_wait_until`, or a safe guess for an older row that lacks it."""
        if self.requested_wait_until is not None:
            return self.requested_wait_until
        # A Retry-After either blocks the whole domain, or has added paused time to the job.
        return due_at if self.paused_time_s else 0

    def entries(self) -> tuple[Entry, ...]:
        name = self.name
        entries = [
            (queues.EXPIRING, timed(self.elapsed_check_at or self.deadline, name)),
            (queues.jobs_by_id(self.id), name.encode()),
        ]
        if self.state is not State.CRAWLING:  # a crawl may run for days, and its children show any stall
            entries.append((queues.AGE, timed(self.waiting_since, name)))
        if self.parent and (entry := (queues.jobs_by_id(self.parent.id), name.encode())) not in entries:
            entries.append(entry)
        if self.call is not None:
            entries.append((queues.LEASED, name.encode()))
        elif self.waits_for_credit_since is not None:
            credit = budget_row_name(self.provider, self.request.tenant)
            entries.append((queues.budget_waits(credit), self._item_by_priority()))
            entries.append((queues.budget_deferrals(credit), timed(self.budget_renews_at, name)))
        elif self.due_at is not None:
            entries.append((queues.DUE, timed(self.due_at, name)))
        elif self.ready_at is not None and self.route is None:
            tenant, provider = self.request.tenant, self.provider
            polls = queues.tenant_polls(provider, tenant) if self.waits_for_slot else queues.polls(provider)
            entries.append((polls, timed(self.ready_at, name)))
        elif self.ready_at is not None and self.route is not None:
            domain = self.current_domain
            lane = queues.lane_name(domain, self.route, self.request.tenant)
            entries.append((queues.ready(lane), self._item_by_priority()))
            if self.has_breaker_wait_limit:
                entries.append((queues.breaker_waits(domain, self.route.render), timed(self.ready_at, name)))
        return tuple(entries)

    def _item_by_priority(self) -> bytes:
        order = queues.JOB_ORDER.pack(10 - self.request.priority, self.created_at, self.origin.offset)
        return order + self.name.encode()


class Marker(Expiring, kw_only=True):
    """Catches the repeats of a job that was accepted, or that is running on another partition."""

    kind = "marker"
    domain: str | None = None
    """The job's own domain. None in a row of the first release."""
    origin: Origin
    accepted_at: float | None = None
