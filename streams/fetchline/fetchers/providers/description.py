"""The shape of a provider description. docs/provider-descriptions.md explains each key."""

import re
from collections.abc import Iterable
from typing import Any, Literal

from msgspec import field

from fetchline.fetchers.providers.selectors import PathTemplate, Scope, Selector, Template
from fetchline.messages.reasons import Code
from fetchline.messages.request import Format
from fetchline.messages.validation_errors import nearest
from fetchline.settings.section import Count, PositiveCount, PositiveSeconds, Rate, Section

Phase = Literal["submit", "poll", "read", "cancel"]

RUNNING = "running"
DONE = "done"
_VERDICTS = (RUNNING, DONE, *Code)


def _check_header_names(*names: str) -> None:
    for name in names:
        if not re.fullmatch(r"[\w.-]+", name, re.ASCII):
            raise ValueError(f"{name!r} is not a header name")


class Option(Section, frozen=True):
    """A key of `options` in the settings. Without a default it is required, as text."""

    help: str
    default: str | bool | int | float | None = None
    choices: tuple[str, ...] = ()


class Auth(Section, frozen=True):
    type: Literal["bearer", "basic", "header", "query", "body", "adapter", "none"]
    name: str = ""
    optional: bool = False

    def __post_init__(self) -> None:
        if bool(self.name) != (self.type in ("header", "query", "body")):
            raise ValueError("`name` goes with the types header, query and body, and only with them")
        if self.type == "header":
            _check_header_names(self.name)


class Refusal(Section, frozen=True):
    when: Selector
    because: str


class Takes(Section, frozen=True):
    url: Literal["required", "optional", "no"] = "required"
    params: Literal["merged", "templated", "no"] = "no"
    render: bool = False
    refuse: tuple[Refusal, ...] = ()


class Route(Section, frozen=True, kw_only=True):
    method: Literal["GET", "POST", "PUT", "PATCH", "DELETE"] = "GET"
    path: PathTemplate
    query: dict[str, Template] = {}
    headers: dict[str, Template] = {}
    body: Template | None = None
    auth: bool = True

    def __post_init__(self) -> None:
        _check_header_names(*self.headers)


class Rule(Section, frozen=True, kw_only=True):
    """Applies if every condition that it has holds."""

    on: tuple[Phase, ...] = ()
    status: tuple[int, ...] = ()
    state: tuple[str, ...] = ()
    when: Selector | None = None
    then: str
    detail: Template | None = None

    def __post_init__(self) -> None:
        if self.then not in _VERDICTS:
            raise ValueError(
                f"`then` is running, done or a reason code, not {self.then!r}; "
                f"the nearest is '{nearest(self.then, _VERDICTS)}'"
            )


def first_rule(rules: Iterable[Rule], phase: Phase, scope: Scope) -> Rule | None:
    for rule in rules:
        if (
            (not rule.on or phase in rule.on)
            and (not rule.status or scope["status"] in rule.status)
            and (not rule.state or scope.get("state") in rule.state)
            and (rule.when is None or rule.when.holds(scope))
        ):
            return rule
    return None


class Envelope(Section, frozen=True):
    failed: Selector
    status: Selector


class Replies(Section, frozen=True):
    """What holds for every reply."""

    message: Selector | None = None
    envelope: Envelope | None = None
    wait_s: Selector | None = None
    wait_ms: Selector | None = None
    rules: tuple[Rule, ...] = ()


class Job(Section, frozen=True, kw_only=True):
    """How to read the reply to a submit or a poll."""

    id: Selector
    state: Selector
    rules: tuple[Rule, ...]
    unknown_state: Literal["running", "provider.job_failed", "provider.bad_reply"] = "running"
    capture: dict[str, Selector] = {}
    cost: Selector | None = None


class Listing(Section, frozen=True, kw_only=True):
    """A list that may take several calls."""

    items: Selector
    next_cursor: Selector | None = None
    next_url: Selector | None = None

    def __post_init__(self) -> None:
        if self.next_cursor and self.next_url:
            raise ValueError("give `next_cursor` or `next_url`, not both")


class Records(Listing, frozen=True, kw_only=True):
    max_calls: PositiveCount = 100


class Missing(Section, frozen=True):
    """Where to ask why a finished job has no result."""

    request: Route
    rules: tuple[Rule, ...] = ()


class Files(Section, frozen=True):
    names: Selector
    request: Route


class Result(Section, frozen=True):
    request: Route | None = None
    item: Selector | None = None
    records: Records | None = None
    missing: Missing | None = None
    rules: tuple[Rule, ...] = ()
    status: Selector | None = None
    url: Selector | None = None
    headers: Selector | None = None
    cached: Selector | None = None
    truncated: Selector | None = None
    reference: Route | None = None
    files: Files | None = None

    def __post_init__(self) -> None:
        if (self.item is None) == (self.records is None):
            raise ValueError("give either `item` or `records`")
        if self.records and self.records.next_cursor and not self.request:
            raise ValueError("`records.next_cursor` needs a `request` that sends the cursor")


class Content(Section, frozen=True):
    """Where a format is: inline, or else behind a reference."""

    ask: str | None = None
    inline: Selector | None = None
    ref: Selector | None = None
    encoding: Literal["text", "base64", "json"] = "text"

    def __post_init__(self) -> None:
        if self.inline is None and self.ref is None:
            raise ValueError("give `inline`, `ref` or both")


class Counts(Section, frozen=True):
    total: Selector | None = None
    completed: Selector | None = None
    failed: Selector | None = None
    pending: Selector | None = None


class Pages(Listing, frozen=True, kw_only=True):
    request: Route
    url: Selector


class Site(Section, frozen=True):
    submit: Route
    poll: Route
    rules: tuple[Rule, ...]
    pages: Pages
    counts: Counts = field(default_factory=Counts)
    cancel: Route | None = None


class Idempotency(Section, frozen=True):
    header: str
    format: Literal["uuid", "hex"] = "uuid"
    replays: bool = False

    def __post_init__(self) -> None:
        _check_header_names(self.header)


class Timing(Section, frozen=True):
    first_poll_s: PositiveSeconds | None = None
    poll_cap_s: PositiveSeconds | None = None
    max_polls: PositiveCount | None = None
    max_elapsed_s: PositiveSeconds | None = None
    results_kept_s: PositiveSeconds | None = None


class Limits(Section, frozen=True):
    submits_per_min: Rate = 0
    polls_per_min: Rate = 0
    reads_per_min: Rate = 0
    max_jobs: Count = 0


class Description(Section, frozen=True, kw_only=True):
    title: str
    base_url: str | None = None
    verified: bool = False
    options: dict[str, Option] = {}
    auth: Auth
    takes: Takes = field(default_factory=Takes)
    submit: Route
    poll: Route
    cancel: Route | None = None
    idempotency: Idempotency | None = None
    replies: Replies = field(default_factory=Replies)
    job: Job
    result: Result
    formats: dict[Format, Content]
    site: Site | None = None
    timing: Timing = field(default_factory=Timing)
    limits: Limits = field(default_factory=Limits)

    def __post_init__(self) -> None:
        if not self.formats.keys() & {"html", "raw", "data", "markdown"}:
            raise ValueError("`formats` needs html, raw, data or markdown, to be judged as the page")
        for name, content in self.formats.items():
            if content.ref and not self.result.reference:
                raise ValueError(f"`formats.{name}.ref` needs `result.reference`, the call that reads it")
        if not any(rule.then == DONE for rule in self.job.rules):
            raise ValueError("`job.rules` has no rule whose `then` is done")


class Variant(Section, frozen=True):
    """Keys that are laid over the description when the options say so."""

    when: Selector
    set: dict[str, Any]
