"""The question that is put about one page, and its answer. Both can cross to a helper process."""

from typing import Any

from msgspec import Struct

from fetchline.messages.reasons import Code
from fetchline.messages.request import Expect, Format
from fetchline.pages.body import Kind


class PageTask(Struct, kw_only=True, gc=False):
    kind: Kind
    utf8: bytes
    media_type: str | None = None
    final_url: str | None = None
    """Where the page was found."""
    requested_url: str | None = None
    redirect_urls: tuple[str, ...] = ()
    headers: dict[str, str] = {}
    """Only those that a signal names."""
    canonical_link: str | None = None
    """From the Link header."""
    is_page_rendering: bool = False
    """The text is a provider's rendering of a page, so it is judged as one."""
    data: bytes | None = None
    """Structured data from a provider, as JSON."""
    skipped_codes: frozenset[Code] = frozenset()
    source_rules: Expect | None = None
    request_rules: Expect | None = None
    formats: tuple[Format, ...] = ()
    """The formats to make from the page."""
    hash_text: bool = False
    is_clearly_good: bool | None = None
    """What a glance found, once there has been one."""

    @property
    def rules(self) -> list[Expect]:
        return [rules for rules in (self.source_rules, self.request_rules) if rules is not None]


class PageRejection(Struct, frozen=True, gc=False):
    code: Code
    detail: str
    own_rule: bool = False


class PageResult(Struct, kw_only=True, gc=False):
    title: str | None = None
    rejection: PageRejection | None = None
    fields: dict[str, Any] = {}
    content: dict[Format, Any] = {}
    text_sha256: str | None = None
