"""The input and the result of reading one page. Both can be pickled for a helper process."""

from typing import Any

from msgspec import Struct

from fetchline.core.calls import FoundLinks
from fetchline.messages.reasons import Code
from fetchline.messages.request import DEFAULT_CHUNK_CHARS, Expect, Extract, Format
from fetchline.pages.body import Kind


class PageTask(Struct, kw_only=True, gc=False):
    """A decoded page, with the rules to apply to it and the formats to make from it."""

    kind: Kind
    utf8: bytes
    """The body's text. For a binary body, its own bytes if it must be converted, and otherwise nothing."""
    media_type: str | None = None
    final_url: str | None = None
    """The URL at which the redirects ended."""
    requested_url: str | None = None
    redirect_urls: tuple[str, ...] = ()
    headers: dict[str, str] = {}
    """The response headers that some signal looks at."""
    canonical_link: str | None = None
    """The canonical URL in the Link header."""
    is_page_rendering: bool = False
    """Whether the text is a provider's Markdown or text of a page, which is judged as a page is."""
    data: bytes | None = None
    """Structured data from a provider, as JSON."""
    markdown_to_chunk: str | None = None
    """A provider's own Markdown, if the `chunks` are to be made from it and not from the body."""
    skipped_codes: frozenset[Code] = frozenset()
    """The checks that the source has switched off with `skip_checks`."""
    source_rules: Expect | None = None
    request_rules: Expect | None = None
    formats: tuple[Format, ...] = ()
    """The formats to make from the page."""
    extract: Extract = Extract()
    """The source's options, with the request's laid over them."""
    hash_text: bool = False
    """Whether to compute `text_sha256`."""
    finds_links: bool = False
    """Whether to find the links that a crawl may follow."""
    is_sitemap: bool = False
    """Whether to read the body as a crawl's sitemap, and not as a page."""
    is_rendered: bool = False
    robots_header: str | None = None
    is_clearly_good: bool | None = None
    """Whether the page passed the fast check. None until that check has run."""

    @property
    def rules(self) -> list[Expect]:
        return [rules for rules in (self.source_rules, self.request_rules) if rules is not None]

    @property
    def chunk_chars(self) -> int:
        return self.extract.chunk_chars or DEFAULT_CHUNK_CHARS


class PageRejection(Struct, frozen=True, gc=False):
    """The reason why a page is not accepted."""

    code: Code
    detail: str
    own_rule: bool = False
    """Whether the request's own rule failed, which does not count against the site's breaker."""


class PageResult(Struct, kw_only=True, gc=False):
    """What reading a page produced. The page is accepted if `rejection` is None."""

    title: str | None = None
    rejection: PageRejection | None = None
    fields: dict[str, Any] = {}
    content: dict[Format, Any] = {}
    """The formats that were made from the page."""
    text_sha256: str | None = None
    found: FoundLinks | None = None
    """The links that a crawl may follow. There are none if the verdict stopped the page."""
