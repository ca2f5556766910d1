"""Reads a page: the verdict, the fields and the formats, from at most one parse."""

import hashlib

import msgspec
from selectolax.lexbor import LexborNode

from fetchline.messages.reasons import Code
from fetchline.pages.content.clean_html import clean_html
from fetchline.pages.content.main_content import main_content
from fetchline.pages.content.markdown import markdown
from fetchline.pages.content.text import links_of, visible_text
from fetchline.pages.document import Document, link_chars, remove
from fetchline.pages.fields.rules import Findings, apply_rules, needs_text, select
from fetchline.pages.fields.selectors import value_at
from fetchline.pages.fields.structured import article_fields, product_fields
from fetchline.pages.non_html import read_other
from fetchline.pages.task import PageResult, PageTask
from fetchline.pages.untyped_json import parse_json
from fetchline.pages.verdict import route
from fetchline.pages.verdict.fast_check import fast_check
from fetchline.pages.verdict.judge import judge
from fetchline.pages.verdict.outline import add_as_seen, add_own_part, outline_as_sent
from fetchline.pages.words import squeeze, weight

# The parser's worst cases are quadratic in tags and in attributes. Within these they take milliseconds.
SMALL_BYTES = 6 * 1024
SMALL_TAGS = 120
PLAIN_BYTES = 128 * 1024

MIN_ARTICLE_CHARS = 100


def read_if_cheap(task: PageTask) -> PageResult | None:
    """None where the work has no small bound, and so must be done where it can be stopped."""
    rules = task.rules
    if any(each.fields for each in rules):
        return None
    needs_content = (
        task.formats or task.hash_text or any(needs_text(r) or r.kind or r.canonical for r in rules)
    )
    if task.kind != "html":
        is_cheap = (
            not (needs_content or task.is_page_rendering)
            or len(task.utf8) + len(task.data or b"") <= PLAIN_BYTES
        )
        return read_page(task) if is_cheap else None
    if not needs_content:
        title = _glance_at(task)
        if task.is_clearly_good:
            return PageResult(title=title, rejection=apply_rules(task, Findings())[1] if rules else None)
    is_small = len(task.utf8) <= SMALL_BYTES and task.utf8.count(b"<") <= SMALL_TAGS
    return read_page(task) if is_small and "markdown" not in task.formats else None


def read_page(task: PageTask) -> PageResult:
    findings = Findings()
    reading = _read_html(task, findings) if task.kind == "html" else read_other(task, findings)
    reading.title = findings.title
    if task.source_rules or task.request_rules:
        reading.fields, broken = apply_rules(task, findings)
        # A shell that carries all of the article or product that was wanted has done its job.
        is_enough = broken is None and any(rules.kind for rules in task.rules)
        if is_enough and reading.rejection and reading.rejection.code in (Code.JS_SHELL, Code.EMPTY):
            reading.rejection = None
        reading.rejection = reading.rejection or broken
    if reading.rejection:
        reading.content = {}
    elif task.hash_text and task.kind != "binary":
        said = findings.version or squeeze(findings.text)
        version = msgspec.json.encode([findings.title, said, reading.fields], order="sorted")
        reading.text_sha256 = hashlib.sha256(version).hexdigest()
    return reading


def _glance_at(task: PageTask) -> str | None:
    """Sets `is_clear`, and returns the title."""
    look = fast_check(task.utf8)
    task.is_clearly_good = look.is_clearly_good and route.is_plain(task)
    return look.title


def _read_html(task: PageTask, findings: Findings) -> PageResult:
    rules = task.rules
    reading = PageResult()
    document = Document(task.utf8, task.final_url)
    # The same shortcut as in `read_if_cheap`, so that a verdict does not depend on the formats asked for.
    if task.is_clearly_good is None:
        _glance_at(task)
    outline = None if task.is_clearly_good else outline_as_sent(document, task.utf8)
    _find_in_markup(document, task, findings)
    if "links" in task.formats:
        reading.content["links"] = links_of(document)

    document.drop_unseen()
    if outline:
        add_as_seen(outline, document)
    if task.hash_text or "text" in task.formats or any(map(needs_text, rules)):
        findings.text = visible_text(document.body)
        if "text" in task.formats:
            reading.content["text"] = findings.text

    article = findings.by_kind.get("article")
    wants_body = article is not None and "body" not in article
    wants_main = "markdown" in task.formats or "clean_html" in task.formats
    if outline or wants_main or wants_body:
        document.drop_furniture()
    if outline:
        add_own_part(outline, document)
        reading.rejection = judge(outline, task)
    if wants_main or wants_body:
        nodes = main_content(document)
        if wants_main:
            cleaned = clean_html(nodes, document.base_url)
            if "clean_html" in task.formats:
                reading.content["clean_html"] = cleaned
            if "markdown" in task.formats:
                reading.content["markdown"] = markdown(cleaned)
        if article is not None and wants_body:
            article |= _article_body(nodes[-1])
    return reading


def _find_in_markup(document: Document, task: PageTask, findings: Findings) -> None:
    findings.title = document.title
    for rules in task.rules:
        for selector in rules.fields.values():
            value = select(document.tree, selector)
            if value is None and task.data is not None:
                value = value_at(parse_json(task.data), selector)
            findings.by_selector[selector] = value
        if rules.kind:
            read = article_fields if rules.kind == "article" else product_fields
            findings.by_kind[rules.kind] = read(document)
        if rules.canonical:
            link = document.attribute('link[rel~="canonical" i]', "href")
            findings.canonical = link or document.meta("og:url") or task.canonical_link


def _article_body(content: LexborNode) -> dict[str, str]:
    remove(content.css("h1"))
    body = visible_text(content)
    is_prose = weight(body) - link_chars(content) >= MIN_ARTICLE_CHARS
    return {"body": body} if is_prose else {}
