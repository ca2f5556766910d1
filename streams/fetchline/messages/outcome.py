"""A record on the accepted or the rejected topic."""

from typing import Any, Literal, Self

from msgspec import Raw, Struct, field

from fetchline.messages.reasons import Code
from fetchline.messages.times import Time

OutcomeState = Literal["accepted", "rejected", "failed_terminal"]
Budget = Literal["attempts", "elapsed", "deadline", "polls", "breaker_wait"]
SkipCause = Literal["scope", "pattern", "depth", "nofollow", "file_type", "limit", "sitemap_failed"]


class Origin(Struct, frozen=True, gc=False):
    """Where the request stands in Kafka."""

    topic: str
    partition: int
    offset: int


class Failure(Struct, frozen=True, gc=False):
    """A failed attempt or poll."""

    at: Time
    code: Code
    detail: str


class Reason(Struct, frozen=True, gc=False):
    """Why a request was not accepted."""

    code: Code
    boundary: str
    owner: str
    detail: str
    exhausted: Budget | None = None
    cause: Code | None = None

    @classmethod
    def of(cls, code: Code, detail: str, exhausted: Budget | None = None, cause: Code | None = None) -> Self:
        return cls(code, code.boundary, code.owner, detail, exhausted, cause)


class FieldChange(Struct, frozen=True, gc=False):
    """A field's last value and its new one. A value that is absent, or too long to remember, is null."""

    before: Any = field(name="from")
    after: Any = field(name="to")


class Page(Struct, kw_only=True, gc=False):
    """What the site answered. Each format is in `content` or, as a URL, in `refs`."""

    final_url: str | None
    canonical_url: str | None
    status: int | None
    content_type: str | None = None
    title: str | None = None
    fetched_at: Time
    record_key: str
    sha256: str | None = None
    text_sha256: str | None = None
    bytes: int = 0
    changed: bool | None = None
    changes: dict[str, FieldChange] = {}
    cached: bool | None = None
    """Whether a provider said that it answered from its cache."""
    fields: dict[str, Any] = {}
    content: dict[str, Any] = {}
    refs: dict[str, str] = {}


class CrawlCounts(Struct, kw_only=True, gc=False):
    """A crawl's pages as we judged them and, for a site job, as the provider counted them."""

    pages: int = 0
    accepted: int = 0
    rejected: int = 0
    duplicates: int = 0
    total: int | None = None
    completed: int | None = None
    failed: int | None = None
    pending: int | None = None
    reconciled: bool = False
    truncated: bool = False
    """A limit left links unfetched."""
    skipped: dict[SkipCause, int] = {}
    """The links that were left out, counted once for each page that has them."""


class Outcome(Struct, kw_only=True, omit_defaults=True, gc=False):
    """The one answer to a request."""

    v: Literal[1]
    id: str
    state: OutcomeState
    tenant: str
    batch: str | None
    source: str | None
    domain: str | None
    url: str | None
    provider: str | None
    provider_job_id: str | None
    attempts: int
    polls: int
    history: list[Failure]
    created_at: Time
    finished_at: Time
    origin: Origin
    meta: Raw
    parent_id: str | None = None
    watch: str | None = None
    round: int | None = None
    cost: float | None = None
    page: Page | None = None
    crawl: CrawlCounts | None = None
    reason: Reason | None = None
    request: Raw = Raw()


def outcome_key(tenant: str, job_id: str) -> str:
    """The Kafka key of a job's outcome."""
    return f"{tenant}/{job_id}"
