"""A record on the requests topic."""

from typing import Annotated, Any, Literal, Self

from msgspec import Meta, Raw, Struct, structs

MAX_REQUEST_BYTES = 64 * 1024
DEFAULT_TENANT = "default"
DIRECT = "direct"
DEFAULT_CHUNK_CHARS = 2000
NO_META = Raw(b"null")

Format = Literal[
    "html", "clean_html", "markdown", "chunks", "text", "links", "raw", "screenshot", "pdf", "data"
]
Compare = Literal["text", "content", "fields"]
Name = Annotated[str, Meta(min_length=1, max_length=1024)]


class Expect(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """Rules that a page must meet to be accepted."""

    kind: Literal["article", "product"] | None = None
    content_type: str | None = None
    contains: tuple[str, ...] = ()
    not_contains: tuple[str, ...] = ()
    min_text_chars: Annotated[int, Meta(ge=0, le=2**31)] = 0
    canonical: bool = False
    fields: dict[str, str] = {}


class Extract(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """Shapes the formats `markdown`, `clean_html` and `chunks`. None means that a key is not set."""

    main: str | None = None
    """A CSS selector for the main content, in place of fetchline's own choice."""
    exclude: tuple[str, ...] | None = None
    """CSS selectors for elements to leave out."""
    links: Literal["inline", "text"] | None = None
    images: bool | None = None
    chunk_chars: Annotated[int, Meta(ge=100, le=1_000_000)] | None = None

    @property
    def selectors(self) -> tuple[str, ...]:
        return (*(self.exclude or ()), *(() if self.main is None else (self.main,)))

    def updated(self, other: Self | None) -> Self:
        """These options, with each key that the other sets in place of their own."""
        keys = structs.asdict(other) if other else {}
        return structs.replace(self, **{key: value for key, value in keys.items() if value is not None})


class Crawl(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """The bounds of a crawl, whether fetchline follows the links or a provider does, as a site job."""

    max_pages: Annotated[int, Meta(ge=1, le=1_000_000)] = 100
    max_depth: Annotated[int, Meta(ge=0, le=100)] | None = None
    include: tuple[str, ...] = ()
    exclude: tuple[str, ...] = ()
    scope: Literal["path", "host", "site"] = "path"
    sitemap: Literal["include", "skip", "only"] = "include"


class Request(Struct, omit_defaults=True, forbid_unknown_fields=True, gc=False):
    """One page to fetch, or a crawl. A null field is an absent one."""

    url: str | None = None
    id: Name | int | None = None
    tenant: Name = DEFAULT_TENANT
    batch: Name | None = None
    provider: Name | None = None
    render: bool = False
    formats: tuple[Format, ...] | None = None
    expect: Expect | None = None
    extract: Extract | None = None
    track_changes: bool | None = None
    compare: Compare | None = None
    priority: Annotated[int, Meta(ge=-10, le=10)] = 0
    not_before: str | None = None
    deadline: str | None = None
    deadline_s: Annotated[float, Meta(gt=0, le=1e9)] | None = None
    crawl: Crawl | None = None
    params: dict[str, Any] | list[Any] | None = None
    provider_job_id: Name | None = None
    # The caller's own data. It is never decoded, so it comes back untouched and cannot fail to encode.
    meta: Raw = NO_META


def job_id_of(given_id: object, partition: int, offset: int) -> str:
    """Returns a request's id. A request that gives none is known by its place in the requests topic."""
    return f"{partition}-{offset}" if given_id is None else str(given_id)
