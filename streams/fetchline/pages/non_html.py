"""Reads what is not HTML: JSON, XML, text, binary bodies and a provider's own renderings."""

import re
from html import escape, unescape
from typing import Any

import msgspec

from fetchline.messages.reasons import Code
from fetchline.pages.document import Document
from fetchline.pages.fields.rules import Findings, needs_text, select
from fetchline.pages.fields.selectors import value_at
from fetchline.pages.fields.structured import Fields, article_from, product_from
from fetchline.pages.identity import web_url
from fetchline.pages.task import PageRejection, PageResult, PageTask
from fetchline.pages.verdict.judge import judge
from fetchline.pages.verdict.outline import outline_of_text
from fetchline.pages.words import clean_title

MAX_JSON_DEPTH = 100
"""Deeper data would break the programs that read the outcome."""

_NOT_BLANK = re.compile(rb"\S")
_URL = re.compile(r"""https?://[^\s<>"'`\\)\]]{1,2000}""")
_CDATA = re.compile(r"<!\[CDATA\[(.*?)(?:\]\]>|\Z)", re.DOTALL)
# HTML gives these names a meaning of their own, under which a feed's elements would lose their text.
_HTML_ONLY = re.compile(r"<(/?)(link|image|source|meta)(?=[\s/>])")
_HTML_ONLY_IN_SELECTOR = re.compile(r"(?<![\w.#=\"'\[@(-])(link|image|source|meta)(?![\w-])")
_SELF_CLOSED = re.compile(r"<([\w:.-]++)([^<>]*)/>")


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
    if source is not None:
        try:
            _find_in_json(_decode(source), task, findings)
        except ValueError as error:
            if wants_fields or "data" in task.formats:
                is_own = not (task.source_rules and (task.source_rules.fields or task.source_rules.kind))
                return PageResult(
                    rejection=PageRejection(Code.UNDECODABLE, f"the body is not valid JSON: {error}", is_own)
                )
    elif task.kind == "xml" and any(rules.fields for rules in task.rules):
        _find_in_xml(text, task, findings)
    reading.content = {name: _format(name, text, task) for name in task.formats}
    return reading


def _decode(source: bytes) -> Any:
    try:
        data = msgspec.json.decode(source)
    except RecursionError:
        raise ValueError("it is nested too deeply") from None
    level = [data]
    for _ in range(MAX_JSON_DEPTH):
        holders = (value for value in level if isinstance(value, dict | list))
        level = [item for value in holders for item in (value.values() if isinstance(value, dict) else value)]
        if not level:
            return data
    raise ValueError("it is nested too deeply")


def _find_in_json(data: Any, task: PageTask, findings: Findings) -> None:
    if task.kind == "json":
        # Spacing, escapes and the order of keys are not part of what JSON says.
        findings.version = msgspec.json.encode(data, order="sorted")
        if "\\" in findings.text:  # so that `contains` finds what is written with escapes
            findings.also_searched = findings.version.decode()
    for rules in task.rules:
        findings.by_selector |= {path: value_at(data, path) for path in rules.fields.values()}
        if rules.kind and isinstance(data, dict):
            read = article_from if rules.kind == "article" else product_from
            findings.by_kind[rules.kind] = findings.by_kind.get(rules.kind, {}) | _present(read(data))


def _find_in_xml(text: str, task: PageTask, findings: Findings) -> None:
    """By the HTML parser, which loads no entity and no outside file."""
    text = _HTML_ONLY.sub(r"<\1x-\2", _CDATA.sub(lambda section: escape(section[1]), text))
    document = Document(_SELF_CLOSED.sub(r"<\1\2></\1>", text).encode(), task.final_url)
    for rules in task.rules:
        for selector in rules.fields.values():
            findings.by_selector[selector] = select(document, _HTML_ONLY_IN_SELECTOR.sub(r"x-\1", selector))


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
