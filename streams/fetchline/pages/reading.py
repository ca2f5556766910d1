"""Reads a page: the verdict, the fields and the formats, from its bytes."""

import hashlib

import msgspec
from msgspec.structs import replace

from fetchline.messages.reasons import Code
from fetchline.pages.body import read_mislabelled_text
from fetchline.pages.content.chunks import chunks
from fetchline.pages.content.conversion import convert_page
from fetchline.pages.discovery import links_to_follow, read_sitemap
from fetchline.pages.document import Document
from fetchline.pages.documents.result import UnreadableDocument
from fetchline.pages.fields.rules import Extracted, apply_rules, extract_kind, needs_text, select
from fetchline.pages.fields.selectors import value_at
from fetchline.pages.non_html import read_non_html
from fetchline.pages.task import PageRejection, PageResult, PageTask
from fetchline.pages.untyped_json import parse_json
from fetchline.pages.verdict import http_evidence
from fetchline.pages.verdict.fast_check import fast_check
from fetchline.pages.verdict.judge import judge_page
from fetchline.pages.words import collapse_spaces

# Parsing can be quadratic in tags and in attributes. Within these limits it takes only milliseconds.
CHEAP_HTML_BYTES = 6 * 1024
CHEAP_HTML_TAGS = 120
CHEAP_NON_HTML_BYTES = 128 * 1024
MAX_UNREAD_PAGES_LISTED = 1000


def read_if_cheap(task: PageTask) -> PageResult | None:
    """Reads a page if that is sure to be quick enough for the event loop.

    Returns None otherwise. The page must then go to a helper process, which has a time limit.
    """
    rules = task.rules
    if task.is_sitemap or task.extract.selectors or any(each.fields for each in rules):
        return None
    if (
        task.markdown_to_chunk is not None
        or "chunks" in task.formats
        or (task.kind == "binary" and task.utf8)
    ):
        return None
    needs_content = (
        task.formats
        or task.hash_text
        or task.finds_links
        or any(needs_text(r) or r.kind or r.canonical for r in rules)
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
    return read_page(task) if is_small else None


def read_page(task: PageTask) -> PageResult:
    """Reads a page in full. Hostile markup or a costly selector can make this take very long."""
    if task.is_sitemap:
        return read_sitemap(task)
    result = _read_file(task) if task.kind == "binary" and (task.utf8 or task.formats) else _read(task)
    if task.markdown_to_chunk is not None and not result.rejection:
        result.content["chunks"] = chunks(task.markdown_to_chunk, task.chunk_chars)
    return result


def _read_file(task: PageTask) -> PageResult:
    """Reads a binary body: converts a document to HTML, and reads that as a page that is all content."""
    # The libraries take 30 MB of memory, and only the helper processes that meet a document need them.
    from fetchline.pages.documents.conversion import convert_document

    if text := read_mislabelled_text(task.utf8, task.media_type):
        return _read(replace(task, kind=text.kind, utf8=text.utf8))
    try:
        allows_unread_pages = Code.UNSUPPORTED in task.skipped_codes
        document = convert_document(task.utf8, task.media_type, allows_unread_pages=allows_unread_pages)
    except UnreadableDocument as error:
        return _read_without_text(task, PageRejection(error.code, error.detail))
    extract = replace(task.extract, main="body")
    html = document.html.encode()
    result = _read(
        replace(task, kind="html", utf8=html, extract=extract, is_clearly_good=True, finds_links=False)
    )
    if document.unread_pages:
        result.fields["unread_pages"] = document.unread_pages[:MAX_UNREAD_PAGES_LISTED]
        # The text would not show a change on those pages, so the bytes are compared.
        result.text_sha256 = None
    return result


def _read_without_text(task: PageTask, cause: PageRejection) -> PageResult:
    """The result for a body that gave no text. It is accepted if no format and no rule needed any."""
    result = _read(replace(task, utf8=b"", formats=()))
    is_wrong_type = result.rejection is not None and result.rejection.code is Code.WRONG_TYPE
    if (task.formats or result.rejection) and not is_wrong_type:
        result.rejection = cause
    return result


def _read(task: PageTask) -> PageResult:
    extracted = Extracted()
    if task.kind == "html":
        result, verdict = _read_html(task, extracted)
    else:
        result = read_non_html(task, extracted)
        verdict, result.rejection = result.rejection, None
    result.title = extracted.title
    if task.source_rules or task.request_rules:
        result.fields, rule_failure = apply_rules(task, extracted)
        # A script shell is accepted if its metadata holds the whole article or product that was wanted.
        has_wanted_fields = rule_failure is None and any(rules.kind for rules in task.rules)
        if has_wanted_fields and verdict and verdict.code in (Code.JS_SHELL, Code.EMPTY):
            verdict = http_evidence.check_home_redirect(task)
        result.rejection = result.rejection or rule_failure
    if verdict:
        result.rejection, result.found = verdict, None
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


def _read_html(task: PageTask, extracted: Extracted) -> tuple[PageResult, PageRejection | None]:
    """Returns the result as if the page were good, and the verdict's rejection if it is not."""
    result, verdict = PageResult(), None
    document = Document(task.utf8, task.final_url)
    _extract_from_markup(document, task, extracted)
    result.found = links_to_follow(document, task) if task.finds_links else None
    article = extracted.fields_by_kind.get("article")
    wants_body = article is not None and "body" not in article
    wants_text = task.hash_text or any(map(needs_text, task.rules))
    converts = bool(task.formats or wants_text or wants_body)
    # The fast check applies here too, so that the verdict does not depend on which formats were requested.
    if task.is_clearly_good is None:
        _run_fast_check(task)
    if not task.is_clearly_good:
        # The verdict and the conversion each prune the tree in their own way.
        verdict = judge_page(Document(task.utf8, task.final_url) if converts else document, task)
    if converts:
        converted = convert_page(document, task, wants_text=wants_text, wants_article=wants_body)
        result.content, extracted.text = converted.formats, converted.text
        result.rejection = converted.rejection
        if article is not None and converted.article_body:
            article["body"] = converted.article_body
    return result, verdict


def _extract_from_markup(document: Document, task: PageTask, extracted: Extracted) -> None:
    extracted.title = document.title
    for rules in task.rules:
        for selector in rules.fields.values():
            value = select(document.tree, selector)
            if value is None and task.data is not None:
                value = value_at(parse_json(task.data), selector)
            extracted.values_by_selector[selector] = value
        if rules.kind:
            extract_kind(rules.kind, document, task, extracted)
        if rules.canonical:
            link = document.canonical_link()
            extracted.canonical = link or document.meta("og:url") or task.canonical_link
