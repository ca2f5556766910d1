"""Reads bodies that are not HTML: JSON, XML, plain text, binary, and a provider's Markdown or text."""

import re
from html import escape, unescape
from typing import Any

import msgspec

from fetchline.messages.identity import web_url
from fetchline.messages.reasons import Code
from fetchline.pages.content.chunks import chunks
from fetchline.pages.fields.rules import Extracted, needs_text, select
from fetchline.pages.fields.selectors import value_at
from fetchline.pages.fields.structured import Fields, article_from, product_from
from fetchline.pages.task import PageRejection, PageResult, PageTask
from fetchline.pages.untyped_json import parse_json
from fetchline.pages.verdict.features import text_features
from fetchline.pages.verdict.judge import judge
from fetchline.pages.words import clean_title

MAX_JSON_DEPTH = 100
"""Deeper data would break the programs that read the outcome."""

_NOT_BLANK = re.compile(rb"\S")
_URL = re.compile(r"""https?://[^\s<>"'`\\)\]]{1,2000}""")


def read_non_html(task: PageTask, extracted: Extracted) -> PageResult:
    """Checks the body, makes its formats, and fills `extracted` with what the rules need."""
    extracted.canonical = task.canonical_link
    result = PageResult()
    if task.kind != "binary" and not _NOT_BLANK.search(task.utf8) and Code.EMPTY not in task.skipped_codes:
        result.rejection = PageRejection(Code.EMPTY, "the body is empty")
    wants_fields = any(rules.fields or rules.kind for rules in task.rules)
    if not (
        task.formats
        or task.hash_text
        or task.is_page_rendering
        or wants_fields
        or any(map(needs_text, task.rules))
    ):
        return result
    text = extracted.text = task.utf8.decode()
    if task.is_page_rendering:
        features = text_features(text)
        extracted.title = clean_title(features.h1[0]) if features.h1 else None
        extracted.fields_by_kind["article"] = _without_blanks(
            {"title": extracted.title, "body": text.strip()}
        )
        result.rejection = result.rejection or judge(features, task)
    source = task.data or (task.utf8 if task.kind == "json" else None)
    try:
        if source is not None:
            _extract_from_json(_parse_shallow_json(source), task, extracted)
        elif task.kind == "xml" and any(rules.fields for rules in task.rules):
            _extract_from_xml(text, task, extracted)
    except ValueError as error:
        if wants_fields or "data" in task.formats:
            own_rule = not (task.source_rules and (task.source_rules.fields or task.source_rules.kind))
            detail = f"the body is not valid {'XML' if source is None else 'JSON'}: {error}"
            return PageResult(rejection=PageRejection(Code.UNDECODABLE, detail, own_rule))
    result.content = {name: _make_format(name, text, task) for name in task.formats}
    return result


def _parse_shallow_json(source: bytes) -> Any:
    """Parses JSON. Raises ValueError if it is invalid, or deeper than `MAX_JSON_DEPTH`."""
    data = parse_json(source)
    level = [data]
    for _ in range(MAX_JSON_DEPTH):
        containers = (value for value in level if isinstance(value, dict | list))
        level = [
            item for value in containers for item in (value.values() if isinstance(value, dict) else value)
        ]
        if not level:
            return data
    raise ValueError("it is nested too deeply")


def _extract_from_json(data: Any, task: PageTask, extracted: Extracted) -> None:
    if task.kind == "json":
        # Spacing, escapes and key order must not change the hash. Stored hashes depend on how msgspec
        # writes floats, and orjson writes some differently.
        extracted.canonical_json = msgspec.json.encode(data, order="sorted")
        if "\\" in extracted.text:
            extracted.unescaped_json = extracted.canonical_json.decode()
    for rules in task.rules:
        extracted.values_by_selector |= {path: value_at(data, path) for path in rules.fields.values()}
        if rules.kind and isinstance(data, dict):
            if rules.kind == "article":
                fields = article_from(data)
            else:
                fields, extracted.price_refusal = product_from(data, task)
            extracted.fields_by_kind.setdefault(rules.kind, {}).update(_without_blanks(fields))


def _extract_from_xml(text: str, task: PageTask, extracted: Extracted) -> None:
    # lxml takes 5 MB of memory, and most processes never meet XML.
    from fetchline.pages.xml_tree import parse_xml

    if text.strip():
        tree = parse_xml(text)
        for rules in task.rules:
            for selector in rules.fields.values():
                extracted.values_by_selector[selector] = select(tree, selector)


def _make_format(name: str, text: str, task: PageTask) -> Any:
    if name == "data":
        return msgspec.Raw(msgspec.json.format(task.utf8, indent=-1))
    if name == "links":
        found = _URL.findall(text.replace("\\/", "/"))
        urls = (web_url((unescape(url) if task.kind == "xml" else url).rstrip(".,;")) for url in found)
        return list(dict.fromkeys(url.partition("#")[0] for url in urls if url))
    if name == "chunks":
        return chunks(text, task.chunk_chars)
    return f"<pre>{escape(text, quote=False)}</pre>" if name == "clean_html" else text


def _without_blanks(fields: Fields) -> Fields:
    return {name: value for name, value in fields.items() if value}
