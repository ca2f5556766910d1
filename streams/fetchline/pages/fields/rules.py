"""Applies a source's or a request's `expect` to a page."""

import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from typing import Any

import msgspec
from selectolax.lexbor import LexborHTMLParser, SelectolaxError

from fetchline.messages.reasons import Code
from fetchline.messages.request import Expect
from fetchline.pages.fields.selectors import split_selector
from fetchline.pages.fields.structured import REQUIRED, Fields
from fetchline.pages.identity import canonical_url, web_url
from fetchline.pages.task import PageRejection, PageTask
from fetchline.pages.words import quote, squeeze

MAX_FIELDS_BYTES = 64 * 1024


@dataclass(slots=True)
class Findings:
    """What a page holds of the things that rules ask about."""

    text: str = ""
    version: bytes = b""
    """What stands for the text in `text_sha256`, where the text itself is not stable."""
    also_searched: str = ""
    title: str | None = None
    canonical: str | None = None
    by_kind: dict[str, Fields] = field(default_factory=dict)
    by_selector: dict[str, Any] = field(default_factory=dict)


def needs_text(rules: Expect) -> bool:
    return bool(rules.contains or rules.not_contains or rules.min_text_chars)


def select(tree: LexborHTMLParser, selector: str) -> str | None:
    """The value of the first match that has one: the attribute asked for, else its text or its like."""
    css, attribute = split_selector(selector)
    try:
        nodes = tree.css(css)
    except SelectolaxError:  # a JSON path, which finds nothing in HTML
        return None
    for node in nodes:
        if attribute:
            value = node.attrs.get(attribute) or ""
        else:
            stated = (node.attrs.get(name) for name in ("content", "value", "datetime", "href", "src"))
            value = squeeze(node.text()) or next(filter(None, stated), "")
        if value.strip():
            return value.strip()
    return None


def apply_rules(task: PageTask, findings: Findings) -> tuple[Fields, PageRejection | None]:
    """The fields found, and the first rule broken: the source's before the request's."""
    fields: Fields = {}
    faults: list[PageRejection] = []
    for rules, is_own in ((task.source_rules, False), (task.request_rules, True)):
        if rules is not None:
            fields |= findings.by_kind.get(rules.kind or "", {})
            values = {name: findings.by_selector.get(selector) for name, selector in rules.fields.items()}
            fields |= {name: value for name, value in values.items() if _is_present(value)}
            broken = _broken(rules, task, findings, fields)
            faults += [
                PageRejection(code, detail, is_own)
                for code, detail in broken
                if is_own or code not in task.skipped_codes
            ]
    return _bounded(fields), next(iter(faults), None)


def type_fault(rules: Expect, media_type: str | None) -> str | None:
    if rules.content_type is None:
        return None
    actual = media_type or ""
    for wanted in rules.content_type.lower().split(","):
        wanted = wanted.partition(";")[0].strip()
        if fnmatchcase(actual, wanted) or wanted in actual.replace("+", "/").split("/"):
            return None
    return f"the type is {media_type or 'not given'}, not {rules.content_type[:100]}"


def _broken(rules: Expect, task: PageTask, findings: Findings, fields: Fields) -> Iterator[tuple[Code, str]]:
    if detail := type_fault(rules, task.media_type):
        yield Code.WRONG_TYPE, detail
    if rules.canonical and (detail := _canonical_fault(task, findings.canonical)):
        yield Code.WRONG_PAGE, detail
    if rules.contains or rules.not_contains:
        text = _comparable(f"{findings.title or ''}\n{findings.text}\n{findings.also_searched}")
        for unwanted in rules.not_contains:
            if _comparable(unwanted) in text:
                yield Code.WRONG_PAGE, f"the text contains {quote(unwanted)}"
        for wanted in rules.contains:
            if _comparable(wanted) not in text:
                yield Code.MISSING_FIELD, f"the text does not contain {quote(wanted)}"
    if rules.min_text_chars and (chars := len(squeeze(findings.text))) < rules.min_text_chars:
        yield Code.EMPTY, f"the text has {chars} characters, fewer than {rules.min_text_chars}"
    if rules.kind and (missing := [name for name in REQUIRED[rules.kind] if name not in fields]):
        yield Code.MISSING_FIELD, f"the {rules.kind} has no {', '.join(missing)}"
    for name, selector in rules.fields.items():
        if not _is_present(findings.by_selector.get(selector)):
            yield Code.MISSING_FIELD, f"the field {name} is missing: {quote(selector)} finds nothing"


def _canonical_fault(task: PageTask, declared: str | None) -> str | None:
    said = web_url(declared, task.final_url or task.requested_url)
    if said is None:
        return "the page does not say what its URL is"
    if task.requested_url is None:
        return "there is no URL to compare the page's own with"
    if _loosely(said) != _loosely(task.requested_url):
        return f"the page says that it is {said[:200]}"
    return None


def _loosely(href: str) -> tuple[str, str]:
    """The scheme, `www.` and a final slash make no other page."""
    address, _, query = canonical_url(href).partition("//")[2].removeprefix("www.").partition("?")
    return address.rstrip("/"), query


def _comparable(text: str) -> str:
    return squeeze(unicodedata.normalize("NFC", text.casefold()))


def _is_present(value: Any) -> bool:
    return bool(value.strip()) if isinstance(value, str) else value not in (None, [], {})


def _bounded(fields: Fields) -> Fields:
    """Cuts the largest values until all fit. A cut value is text, and ends in an ellipsis."""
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
    """JSON-LD can spell half of a surrogate pair."""
    return value.encode(errors="replace").decode() if isinstance(value, str) else value
