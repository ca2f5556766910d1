"""The schema of a provider description. docs/provider-descriptions.md explains each key."""

import re
from collections.abc import Iterable
from typing import Any, Literal

from msgspec import field

from fetchline.fetchers.providers.selectors import RequestCondition, Scope, Selector
from fetchline.fetchers.providers.templates import PathTemplate, Template
from fetchline.messages.near_matches import suggestion
from fetchline.messages.reasons import Code
from fetchline.messages.request import Format
from fetchline.settings.section import Count, PositiveCount, PositiveSeconds, Rate, Seconds, Section

Phase = Literal["submit", "poll", "read", "cancel"]

RUNNING = "running"
DONE = "done"
_THEN_VALUES = (RUNNING, DONE, *Code)

PAGE_FORMATS: tuple[Format, ...] = ("html", "raw", "data", "markdown")
"""The first of these that a result has is judged as the page."""


def _check_header_names(*names: str) -> None:
    for name in names:
        if not re.fullmatch(r"[\w.-]+", name, re.ASCII):
            raise ValueError(f"{name!r} is not a header name")


class OptionSpec(Section, frozen=True):
    """Declares a key of an account's `options`. An option without a default is a required string."""

    help: str
    default: str | bool | int | float | None = None
    choices: tuple[str, ...] = ()


class AuthSection(Section, frozen=True):
    """`auth`: where the API key goes in a request."""

    type: Literal["bearer", "basic", "header", "query", "body", "adapter", "none"]
    name: str = ""
    optional: bool = False

    def __post_init__(self) -> None:
        if bool(self.name) != (self.type in ("header", "query", "body")):
            raise ValueError("`name` goes with the types header, query and body, and only with them")
        if self.type == "header":
            _check_header_names(self.name)


class RefusalRule(Section, frozen=True):
    """An entry of `takes.refuse`: a kind of request that the provider cannot take, and the reason."""

    when: Selector
    because: str


class TakesSection(Section, frozen=True):
    """`takes`: which fields of a request the provider accepts."""

    url: Literal["required", "optional", "no"] = "required"
    params: Literal["merged", "templated", "no"] = "no"
    render: bool = False
    refuse: tuple[RefusalRule, ...] = ()


class ApiRoute(Section, frozen=True, kw_only=True):
    """The template of one HTTP request to the provider."""

    method: Literal["GET", "POST", "PUT", "PATCH", "DELETE"] = "GET"
    path: PathTemplate
    query: dict[str, Template] = {}
    headers: dict[str, Template] = {}
    body: Template | None = None
    auth: bool = True

    def __post_init__(self) -> None:
        _check_header_names(*self.headers)


class ReplyRule(Section, frozen=True, kw_only=True):
    """Says what a reply means. The rule applies if all of its conditions hold."""

    on: tuple[Phase, ...] = ()
    status: tuple[int, ...] = ()
    state: tuple[str, ...] = ()
    when: Selector | None = None
    then: str
    detail: Template | None = None
    retry: bool | None = None

    def __post_init__(self) -> None:
        if self.then not in _THEN_VALUES:
            raise ValueError(
                f"`then` is running, done or a reason code, not {self.then!r}"
                + suggestion(self.then, map(str, _THEN_VALUES))
            )


def first_rule(rules: Iterable[ReplyRule], phase: Phase, scope: Scope) -> ReplyRule | None:
    """Returns the first rule that applies to the reply in the scope."""
    for rule in rules:
        if (
            (not rule.on or phase in rule.on)
            and (not rule.status or scope["status"] in rule.status)
            and (not rule.state or scope.get("state") in rule.state)
            and (rule.when is None or rule.when.holds(scope))
        ):
            return rule
    return None


class ErrorEnvelope(Section, frozen=True):
    """`replies.envelope`: how to recognise an error that comes with a 2xx status."""

    failed: Selector
    status: Selector


class RepliesSection(Section, frozen=True):
    """`replies`: how to read errors and requested waits from any reply."""

    message: Selector | None = None
    envelope: ErrorEnvelope | None = None
    wait_s: Selector | None = None
    wait_ms: Selector | None = None
    rules: tuple[ReplyRule, ...] = ()


class JobSection(Section, frozen=True, kw_only=True):
    """`job`: how to read the job's id and state from the reply to a submit or a poll."""

    id: Selector
    state: Selector
    rules: tuple[ReplyRule, ...]
    unknown_state: Literal["running", "provider.job_failed", "provider.bad_reply"] = "running"
    capture: dict[str, Selector] = {}
    cost: Selector | None = None
    cost_settles_s: Seconds = 0
    ended_at: Selector | None = None


class PagedList(Section, frozen=True, kw_only=True):
    """A list that may take several requests to read."""

    items: Selector
    next_cursor: Selector | None = None
    next_url: Selector | None = None

    def __post_init__(self) -> None:
        if self.next_cursor and self.next_url:
            raise ValueError("give `next_cursor` or `next_url`, not both")


class RecordsSection(PagedList, frozen=True, kw_only=True):
    """`result.records`: a result that is a paged list of records."""

    max_calls: PositiveCount = 100


class MissingSection(Section, frozen=True):
    """`result.missing`: where to ask why a finished job has no result."""

    request: ApiRoute
    rules: tuple[ReplyRule, ...] = ()


class FilesSection(Section, frozen=True):
    """`result.files`: the names of a job's files, and the route that downloads one."""

    names: Selector
    request: ApiRoute


class ResultSection(Section, frozen=True):
    """`result`: how to read the result of a finished job."""

    request: ApiRoute | None = None
    item: Selector | None = None
    records: RecordsSection | None = None
    missing: MissingSection | None = None
    rules: tuple[ReplyRule, ...] = ()
    status: Selector | None = None
    url: Selector | None = None
    headers: Selector | None = None
    cached: Selector | None = None
    truncated: Selector | None = None
    reference: ApiRoute | None = None
    files: FilesSection | None = None

    def __post_init__(self) -> None:
        if (self.item is None) == (self.records is None):
            raise ValueError("give either `item` or `records`")
        if self.records and self.records.next_cursor and not self.request:
            raise ValueError("`records.next_cursor` needs a `request` that sends the cursor")


class FormatSource(Section, frozen=True):
    """An entry of `formats`: where a result holds that format, inline or behind a reference."""

    ask: str | None = None
    inline: Selector | None = None
    ref: Selector | None = None
    encoding: Literal["text", "base64", "json"] = "text"

    def __post_init__(self) -> None:
        if self.inline is None and self.ref is None:
            raise ValueError("give `inline`, `ref` or both")


class SiteCountsSection(Section, frozen=True):
    """`site.counts`: where the provider reports a site job's page counts."""

    total: Selector | None = None
    completed: Selector | None = None
    failed: Selector | None = None
    pending: Selector | None = None


class SitePagesSection(PagedList, frozen=True, kw_only=True):
    """`site.pages`: how to list the pages of a site job."""

    request: ApiRoute
    url: Selector


class SiteSection(Section, frozen=True):
    """`site`: the routes and rules of a site job, in which the provider crawls many pages."""

    submit: ApiRoute
    poll: ApiRoute
    rules: tuple[ReplyRule, ...]
    pages: SitePagesSection
    counts: SiteCountsSection = field(default_factory=SiteCountsSection)
    cancel: ApiRoute | None = None


class IdempotencySection(Section, frozen=True):
    """`idempotency`: the header for a submit's idempotency key, and whether a repeat gets the same job."""

    header: str
    format: Literal["uuid", "hex"] = "uuid"
    replays: bool = False

    def __post_init__(self) -> None:
        _check_header_names(self.header)


class TimingSection(Section, frozen=True):
    """`timing`: the provider's defaults for polling, and how long it keeps results."""

    first_poll_s: PositiveSeconds | None = None
    poll_cap_s: PositiveSeconds | None = None
    max_polls: PositiveCount | None = None
    max_elapsed_s: PositiveSeconds | None = None
    results_kept_s: PositiveSeconds | None = None


class LimitsSection(Section, frozen=True):
    """`limits`: the provider's defaults for an account's limits. Zero means no limit."""

    submits_per_min: Rate = 0
    polls_per_min: Rate = 0
    reads_per_min: Rate = 0
    max_jobs: Count = 0
    max_429s_per_min: Rate = 0


class Description(Section, frozen=True, kw_only=True):
    """A whole description file: how to call one scraping API, and how to read its replies."""

    title: str
    base_url: str | None = None
    verified: bool = False
    options: dict[str, OptionSpec] = {}
    auth: AuthSection
    takes: TakesSection = field(default_factory=TakesSection)
    side_effects: RequestCondition | None = None
    submit: ApiRoute
    poll: ApiRoute
    cancel: ApiRoute | None = None
    idempotency: IdempotencySection | None = None
    replies: RepliesSection = field(default_factory=RepliesSection)
    job: JobSection
    result: ResultSection
    formats: dict[Format, FormatSource]
    site: SiteSection | None = None
    timing: TimingSection = field(default_factory=TimingSection)
    limits: LimitsSection = field(default_factory=LimitsSection)

    def __post_init__(self) -> None:
        if not any(name in self.formats for name in PAGE_FORMATS):
            raise ValueError("`formats` needs html, raw, data or markdown, to be judged as the page")
        for name, source in self.formats.items():
            if source.ref and not self.result.reference:
                raise ValueError(f"`formats.{name}.ref` needs `result.reference`, the call that reads it")
        if not any(rule.then == DONE for rule in self.job.rules):
            raise ValueError("`job.rules` has no rule whose `then` is done")


class Variant(Section, frozen=True):
    """Keys that are merged over the description if `when` holds for the account's options."""

    when: Selector
    set: dict[str, Any]
