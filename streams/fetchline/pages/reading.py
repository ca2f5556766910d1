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
from fetchline.pages.fields.rules import Extracted, apply_rules, needs_text, select
from fetchline.pages.fields.selectors import value_at
from fetchline.pages.fields.structured import article_fields, product_fields
from fetchline.pages.non_html import read_non_html
from fetchline.pages.task import PageResult, PageTask
from fetchline.pages.untyped_json import parse_json
from fetchline.pages.verdict import http_evidence
from fetchline.pages.verdict.fast_check import fast_check
from fetchline.pages.verdict.features import add_content_features, add_visible_features, markup_features
from fetchline.pages.verdict.judge import judge
from fetchline.pages.words import collapse_spaces, weighted_length

# Parsing can be quadratic in tags and in attributes. Within these limits it takes only milliseconds.
CHEAP_HTML_BYTES = 6 * 1024
CHEAP_HTML_TAGS = 120
CHEAP_NON_HTML_BYTES = 128 * 1024

MIN_ARTICLE_CHARS = 100


def read_if_cheap(task: PageTask) -> PageResult | None:
    """Reads a page if that is sure to be quick enough for the event loop.

    Returns None otherwise. The page must then go to a helper process, which has a time limit.
    """
    rules = task.rules
    if any(each.fields for each in rules):
        return None
    needs_content = (
        task.formats or task.hash_text or any(needs_text(r) or r.kind or r.canonical for r in rules)
    )
    if task.kind != "html":
        is_cheap = (
            not (needs_content or task.is_page_rendering)
            or len(task.utf8) + len(task.data or b"") <= CHEAP_NON_HTML_BYTES
        )
        return read_page(task) if is_cheap else None
    if not needs_content:
        title = _run_fast_check(task)
        if task.is_clearly_good:
            return PageResult(title=title, rejection=apply_rules(task, Extracted())[1] if rules else None)
    is_small = len(task.utf8) <= CHEAP_HTML_BYTES and task.utf8.count(b"<") <= CHEAP_HTML_TAGS
    return read_page(task) if is_small and "markdown" not in task.formats else None


def read_page(task: PageTask) -> PageResult:
    """Reads a page in full. Hostile markup or a costly selector can make this take very long."""
    extracted = Extracted()
    result = _read_html(task, extracted) if task.kind == "html" else read_non_html(task, extracted)
    result.title = extracted.title
    if task.source_rules or task.request_rules:
        result.fields, rule_failure = apply_rules(task, extracted)
        # A script shell is accepted if its metadata holds the whole article or product that was wanted.
        has_wanted_fields = rule_failure is None and any(rules.kind for rules in task.rules)
        if has_wanted_fields and result.rejection and result.rejection.code in (Code.JS_SHELL, Code.EMPTY):
            result.rejection = None
        result.rejection = result.rejection or rule_failure
    if result.rejection:
        result.content = {}
    elif task.hash_text and task.kind != "binary":
        text = extracted.canonical_json or collapse_spaces(extracted.text)
        version = msgspec.json.encode([extracted.title, text, result.fields], order="sorted")
        result.text_sha256 = hashlib.sha256(version).hexdigest()
    return result


def _run_fast_check(task: PageTask) -> str | None:
    """Sets `task.is_clearly_good`, and returns the page's title."""
    check = fast_check(task.utf8)
    task.is_clearly_good = check.is_clearly_good and http_evidence.is_unsuspicious(task)
    return check.title


def _read_html(task: PageTask, extracted: Extracted) -> PageResult:
    rules = task.rules
    result = PageResult()
    document = Document(task.utf8, task.final_url)
    # The fast check applies here too, so that the verdict does not depend on which formats were requested.
    if task.is_clearly_good is None:
        _run_fast_check(task)
    features = None if task.is_clearly_good else markup_features(document, task.utf8)
    _extract_from_markup(document, task, extracted)
    if "links" in task.formats:
        result.content["links"] = links_of(document)

    document.drop_invisible()
    if features:
        add_visible_features(features, document)
    if task.hash_text or "text" in task.formats or any(map(needs_text, rules)):
        extracted.text = visible_text(document.body)
        if "text" in task.formats:
            result.content["text"] = extracted.text

    article = extracted.fields_by_kind.get("article")
    wants_body = article is not None and "body" not in article
    wants_main = "markdown" in task.formats or "clean_html" in task.formats
    if features or wants_main or wants_body:
        document.drop_boilerplate()
    if features:
        add_content_features(features, document)
        result.rejection = judge(features, task)
    if wants_main or wants_body:
        nodes = main_content(document)
        if wants_main:
            cleaned = clean_html(nodes, document.base_url)
            if "clean_html" in task.formats:
                result.content["clean_html"] = cleaned
            if "markdown" in task.formats:
                result.content["markdown"] = markdown(cleaned)
        if article is not None and wants_body:
            article |= _article_body(nodes[-1])
    return result


def _extract_from_markup(document: Document, task: PageTask, extracted: Extracted) -> None:
    extracted.title = document.title
    for rules in task.rules:
        for selector in rules.fields.values():
            value = select(document.tree, selector)
            if value is None and task.data is not None:
                value = value_at(parse_json(task.data), selector)
            extracted.values_by_selector[selector] = value
        if rules.kind:
            read = article_fields if rules.kind == "article" else product_fields
            extracted.fields_by_kind[rules.kind] = read(document)
        if rules.canonical:
            link = document.attribute('link[rel~="canonical" i]', "href")
            extracted.canonical = link or document.meta("og:url") or task.canonical_link


def _article_body(content: LexborNode) -> dict[str, str]:
    """The `body` field, if the main content has enough text outside links."""
    remove(content.css("h1"))
    body = visible_text(content)
    is_prose = weighted_length(body) - link_chars(content) >= MIN_ARTICLE_CHARS
    return {"body": body} if is_prose else {}
