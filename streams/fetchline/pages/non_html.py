"""Reads what is not HTML: JSON, XML, text, binary bodies and a provider's own renderings."""

import re
from html import escape, unescape
from typing import Any

import msgspec

from fetchline.messages.reasons import Code
from fetchline.pages.fields.rules import Findings, needs_text, select
from fetchline.pages.fields.selectors import value_at
from fetchline.pages.fields.structured import Fields, article_from, product_from
from fetchline.pages.identity import web_url
from fetchline.pages.task import PageRejection, PageResult, PageTask
from fetchline.pages.untyped_json import parse_json
from fetchline.pages.verdict.judge import judge
from fetchline.pages.verdict.outline import outline_of_text
from fetchline.pages.words import clean_title
from fetchline.pages.xml_tree import parse_xml

MAX_JSON_DEPTH = 100
"""Deeper data would break the programs that read the outcome."""

_NOT_BLANK = re.compile(rb"\S")
_URL = re.compile(r"""https?://[^\s<>"'`\\)\]]{1,2000}""")


def read_other(task: PageTask, findings: Findings) -> PageResult:
    findings.canonical = task.canonical_link
    reading = PageResult()
    if task.kind != "binary" and not _NOT_BLANK.search(task.utf8) and Code.EMPTY not in task.skipped_codes:
        reading.rejection = PageRejection(Code.EMPTY, "the body is empty")
    wants_fields = any(rules.fields or rules.kind for rules in task.rules)
    if not (
        task.formats
        or task.hash_text
        or task.is_page_rendering
        or wants_fields
        or any(map(needs_text, task.rules))
    ):
        return reading
    text = findings.text = task.utf8.decode()
    if task.is_page_rendering:
        outline = outline_of_text(text)
        findings.title = clean_title(outline.h1[0]) if outline.h1 else None
        findings.by_kind["article"] = _present({"title": findings.title, "body": text.strip()})
        reading.rejection = reading.rejection or judge(outline, task)
    source = task.data or (task.utf8 if task.kind == "json" else None)
    try:
        if source is not None:
            _find_in_json(_parse_shallow_json(source), task, findings)
        elif task.kind == "xml" and any(rules.fields for rules in task.rules):
            _find_in_xml(text, task, findings)
    except ValueError as error:
        if wants_fields or "data" in task.formats:
            is_own = not (task.source_rules and (task.source_rules.fields or task.source_rules.kind))
            detail = f"the body is not valid {'XML' if source is None else 'JSON'}: {error}"
            return PageResult(rejection=PageRejection(Code.UNDECODABLE, detail, is_own))
    reading.content = {name: _format(name, text, task) for name in task.formats}
    return reading


def _parse_shallow_json(source: bytes) -> Any:
    data = parse_json(source)
    level = [data]
    for _ in range(MAX_JSON_DEPTH):
        holders = (value for value in level if isinstance(value, dict | list))
        level = [item for value in holders for item in (value.values() if isinstance(value, dict) else value)]
        if not level:
            return data
    raise ValueError("it is nested too deeply")


def _find_in_json(data: Any, task: PageTask, findings: Findings) -> None:
    if task.kind == "json":
        # Spacing, escapes and key order must not change the hash. Stored hashes depend on how msgspec
        # writes floats, and orjson writes some differently.
        findings.version = msgspec.json.encode(data, order="sorted")
        if "\\" in findings.text:  # so that `contains` finds what is written with escapes
            findings.also_searched = findings.version.decode()
    for rules in task.rules:
        findings.by_selector |= {path: value_at(data, path) for path in rules.fields.values()}
        if rules.kind and isinstance(data, dict):
            read = article_from if rules.kind == "article" else product_from
            findings.by_kind[rules.kind] = findings.by_kind.get(rules.kind, {}) | _present(read(data))


def _find_in_xml(text: str, task: PageTask, findings: Findings) -> None:
    if text.strip():
        tree = parse_xml(text)
        for rules in task.rules:
            findings.by_selector |= {selector: select(tree, selector) for selector in rules.fields.values()}


def _format(name: str, text: str, task: PageTask) -> Any:
    if name == "data":
        return msgspec.Raw(msgspec.json.format(task.utf8, indent=-1))
    if name == "links":
        found = _URL.findall(text.replace("\\/", "/"))
        urls = (web_url((unescape(url) if task.kind == "xml" else url).rstrip(".,;")) for url in found)
        return list(dict.fromkeys(url.partition("#")[0] for url in urls if url))
    return f"<pre>{escape(text, quote=False)}</pre>" if name == "clean_html" else text


def _present(fields: Fields) -> Fields:
    return {name: value for name, value in fields.items() if value}
