"""Applies a source's or a request's `expect` to a page."""

import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from typing import Any

import msgspec
from selectolax.lexbor import LexborHTMLParser, SelectolaxError

from fetchline.messages.identity import canonical_url, web_url
from fetchline.messages.reasons import Code
from fetchline.messages.request import Expect
from fetchline.pages.document import Document
from fetchline.pages.fields.articles import article_fields
from fetchline.pages.fields.products import read_product
from fetchline.pages.fields.selectors import split_selector
from fetchline.pages.fields.structured import REQUIRED, Fields
from fetchline.pages.task import PageRejection, PageTask
from fetchline.pages.words import collapse_spaces, quote

MAX_FIELDS_BYTES = 64 * 1024


@dataclass(slots=True)
class Extracted:
    """The values taken from a page that the rules and `text_sha256` need."""

    text: str = ""
    canonical_json: bytes = b""
    """A JSON body with sorted keys and no spacing. It replaces `text` in `text_sha256`."""
    unescaped_json: str = ""
    """A JSON body without its escapes, which `contains` and `not_contains` search as well."""
    title: str | None = None
    canonical: str | None = None
    fields_by_kind: dict[str, Fields] = field(default_factory=dict)
    price_refusal: str | None = None
    """Why the product has no price, if the page has some that it would be wrong to return."""
    values_by_selector: dict[str, Any] = field(default_factory=dict)


def needs_text(rules: Expect) -> bool:
    """Whether the rules need the page's visible text."""
    return bool(rules.contains or rules.not_contains or rules.min_text_chars)


def extract_kind(kind: str, document: Document, task: PageTask, extracted: Extracted) -> None:
    """Reads the fields of an article or a product into `extracted`. The tree is not changed."""
    if kind in extracted.fields_by_kind:
        return
    if kind == "article":
        extracted.fields_by_kind[kind] = article_fields(document)
    else:
        extracted.fields_by_kind[kind], extracted.price_refusal = read_product(document, task)


def select(tree: LexborHTMLParser, selector: str) -> str | None:
    """The first value that a CSS selector finds.

    The value is the attribute that the selector names. Otherwise it is the element's text or, if it has none,
    an attribute such as `content` or `href`.
    """
    css, attribute = split_selector(selector)
    try:
        nodes = tree.css(css)
    except SelectolaxError:  # The selector is a JSON path, which finds nothing in markup.
        return None
    for node in nodes:
        if attribute:
            value = node.attrs.get(attribute) or ""
        else:
            fallbacks = (node.attrs.get(name) for name in ("content", "value", "datetime", "href", "src"))
            value = collapse_spaces(node.text()) or next(filter(None, fallbacks), "")
        if value.strip():
            return value.strip()
    return None


def apply_rules(task: PageTask, extracted: Extracted) -> tuple[Fields, PageRejection | None]:
    """Returns the page's fields and the first rule that fails. The source's rules are checked first."""
    fields: Fields = {}
    rejections: list[PageRejection] = []
    for rules, own_rule in ((task.source_rules, False), (task.request_rules, True)):
        if rules is not None:
            fields |= extracted.fields_by_kind.get(rules.kind or "", {})
            values = {
                name: extracted.values_by_selector.get(selector) for name, selector in rules.fields.items()
            }
            fields |= {name: value for name, value in values.items() if _is_present(value)}
            failures = _failures(rules, task, extracted, fields)
            rejections += [
                PageRejection(code, detail, own_rule)
                for code, detail in failures
                if own_rule or code not in task.skipped_codes
            ]
    return _truncate_fields(fields), next(iter(rejections), None)


def _content_type_error(rules: Expect, media_type: str | None) -> str | None:
    if rules.content_type is None:
        return None
    actual = media_type or ""
    for wanted in rules.content_type.lower().split(","):
        wanted = wanted.partition(";")[0].strip()
        if fnmatchcase(actual, wanted) or wanted in actual.replace("+", "/").split("/"):
            return None
    return f"the type is {media_type or 'not given'}, not {rules.content_type[:100]}"


def _failures(
    rules: Expect, task: PageTask, extracted: Extracted, fields: Fields
) -> Iterator[tuple[Code, str]]:
    """The code and the detail of each rule that fails."""
    if detail := _content_type_error(rules, task.media_type):
        yield Code.WRONG_TYPE, detail
    if rules.canonical and (detail := _canonical_error(task, extracted.canonical)):
        yield Code.WRONG_PAGE, detail
    if rules.contains or rules.not_contains:
        text = _comparable(f"{extracted.title or ''}\n{extracted.text}\n{extracted.unescaped_json}")
        for unwanted in rules.not_contains:
            if _comparable(unwanted) in text:
                yield Code.WRONG_PAGE, f"the text contains {quote(unwanted)}"
        for wanted in rules.contains:
            if _comparable(wanted) not in text:
                yield Code.MISSING_FIELD, f"the text does not contain {quote(wanted)}"
    if rules.min_text_chars and (chars := len(collapse_spaces(extracted.text))) < rules.min_text_chars:
        yield Code.EMPTY, f"the text has {chars} characters, fewer than {rules.min_text_chars}"
    if rules.kind and (missing := [name for name in REQUIRED[rules.kind] if name not in fields]):
        why = f": {extracted.price_refusal}" if extracted.price_refusal and "price" in missing else ""
        yield Code.MISSING_FIELD, f"the {rules.kind} has no {', '.join(missing)}{why}"
    for name, selector in rules.fields.items():
        if not _is_present(extracted.values_by_selector.get(selector)):
            yield Code.MISSING_FIELD, f"the field {name} is missing: {quote(selector)} finds nothing"


def _canonical_error(task: PageTask, declared: str | None) -> str | None:
    declared_url = web_url(declared, task.final_url or task.requested_url)
    if declared_url is None:
        return "the page does not say what its URL is"
    if task.requested_url is None:
        return "there is no URL to compare the page's own with"
    if _loose_url(declared_url) != _loose_url(task.requested_url):
        return f"the page says that it is {declared_url[:200]}"
    return None


def _loose_url(href: str) -> tuple[str, str]:
    """A URL's address and query, without the differences to ignore: the scheme, `www.` and a final slash."""
    address, _, query = canonical_url(href).partition("//")[2].removeprefix("www.").partition("?")
    return address.rstrip("/"), query


def _comparable(text: str) -> str:
    return collapse_spaces(unicodedata.normalize("NFC", text.casefold()))


def _is_present(value: Any) -> bool:
    return bool(value.strip()) if isinstance(value, str) else value not in (None, [], {})


def _truncate_fields(fields: Fields) -> Fields:
    """Truncates the largest values until all fit. A truncated value is a string that ends in an ellipsis."""
    room = MAX_FIELDS_BYTES
    fitted = {name: _encodable(value) for name, value in fields.items()}
    encoded = {name: msgspec.json.encode(value) for name, value in fitted.items()}
    for done, name in enumerate(sorted(fitted, key=lambda name: len(encoded[name]))):
        share = room // (len(fitted) - done)
        value = fitted[name]
        size = len(encoded[name])
        while size > share:
            text = value if isinstance(value, str) else encoded[name].decode()
            value = text[: len(text) * share // size - 4] + "…"
            size = len(msgspec.json.encode(value))
        fitted[name] = value
        room -= size
    return fitted


def _encodable(value: Any) -> Any:
    """Replaces lone surrogates, which JSON-LD can contain and UTF-8 cannot encode."""
    return value.encode(errors="replace").decode() if isinstance(value, str) else value
