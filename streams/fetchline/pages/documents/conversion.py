"""Chooses the converter for a binary body, and decides whether its result may stand for the document."""

import re
from html import escape, unescape

from fetchline.messages.reasons import Code
from fetchline.pages.body import is_pdf
from fetchline.pages.documents.office import convert_office_file
from fetchline.pages.documents.pdf import convert_pdf
from fetchline.pages.documents.result import ConvertedDocument, UnreadableDocument
from fetchline.pages.words import clean_title

MAX_UNREAD_SHARE = 0.1
"""The share of its pages that an accepted PDF may have as pictures, such as a cover."""

_TAG = re.compile(r"<[^>]*+>")
_HAS_TEXT = re.compile(r">\s*+[^<\s]")
_FIRST_HEADING = re.compile(r"<h[1-6]>(.*?)</h", re.DOTALL)
_FIRST_TEXT = re.compile(r"<(p|th|li|pre)\b[^>]*+>(?!</)(.*?)(?:</\1>|<br>|\n)", re.DOTALL)
# What programs write as the title when the author has given none.
_NO_TITLE = re.compile(
    r"untitled\b.{0,12}|(?:powerpoint )?presentation|(?:word )?document|slide 1|microsoft \w+ - .*"
    r"|.*\.(?:docx?|xlsx?|pptx?|pdf|html?|dvi|tex|indd|odt|rtf)",
    re.IGNORECASE,
)
_TITLE_SEARCH_CHARS = 5000
_MAX_LINE_TITLE_CHARS = 120
_MAX_PAGES_NAMED = 10


def convert_document(data: bytes, media_type: str | None, *, allows_unread_pages: bool) -> ConvertedDocument:
    """Converts a body to a whole HTML page. Raises UnreadableDocument with the cause if it cannot."""
    if not data:
        raise UnreadableDocument(Code.EMPTY, "the body is empty")
    document = convert_pdf(data) if is_pdf(data) else convert_office_file(data)
    if document is None:
        raise _not_a_document(media_type or "application/octet-stream")
    unread, count = document.unread_pages, document.page_count
    if unread and len(unread) == count:
        raise UnreadableDocument(Code.UNSUPPORTED, "the PDF is scanned, or has no text that can be extracted")
    if len(unread) > count * MAX_UNREAD_SHARE and not allows_unread_pages:
        numbers = ", ".join(map(str, unread[:_MAX_PAGES_NAMED])) + ", …" * (len(unread) > _MAX_PAGES_NAMED)
        detail = (
            f"the PDF is partly scanned: no text can be extracted from {len(unread)} of its {count} pages"
        )
        raise UnreadableDocument(Code.UNSUPPORTED, f"{detail} ({numbers})")
    if not _HAS_TEXT.search(document.html):
        raise UnreadableDocument(
            Code.UNSUPPORTED, "the document has no text: it is blank, or holds only pictures"
        )
    title = _choose_title(document)
    html = f"<!doctype html><title>{escape(title or '')}</title><body>{document.html}"
    return document._replace(html=html)


def _not_a_document(media_type: str) -> UnreadableDocument:
    if re.search(r"pdf|msword|ms-excel|ms-powerpoint|officedocument|opendocument", media_type):
        return UnreadableDocument(
            Code.UNDECODABLE, f"the body is damaged, or is not the {media_type} that it is sent as"
        )
    return UnreadableDocument(Code.UNSUPPORTED, f"no text can be made from a body of type {media_type}")


def _choose_title(document: ConvertedDocument) -> str | None:
    """The title in the metadata, or else a heading near the start, or else the first line."""
    title = clean_title(document.title or "")
    if title and not _NO_TITLE.fullmatch(title):
        return title
    start = document.html[:_TITLE_SEARCH_CHARS]
    candidates = [*_FIRST_HEADING.findall(start), *(text for _, text in _FIRST_TEXT.findall(start))]
    lines = (clean_title(unescape(_TAG.sub("", html))[:_MAX_LINE_TITLE_CHARS]) for html in candidates)
    return next((line for line in lines if line and not line.startswith("[Page ")), None)
