"""Turns a parsed HTML page into its text and the formats that were asked for."""

from dataclasses import dataclass, field
from typing import Any

from selectolax.lexbor import LexborNode

from fetchline.messages.request import Format
from fetchline.pages.content.clean_html import clean_html
from fetchline.pages.content.hidden import drop_hidden
from fetchline.pages.content.main_content import main_content
from fetchline.pages.content.markdown import markdown
from fetchline.pages.content.text import links_of, visible_text
from fetchline.pages.document import Document, link_chars, remove
from fetchline.pages.task import PageRejection, PageTask
from fetchline.pages.words import weighted_length

MIN_ARTICLE_CHARS = 100


@dataclass(slots=True)
class Converted:
    """What was made from a page. Only the parts that were asked for are filled in."""

    formats: dict[Format, Any] = field(default_factory=dict)
    text: str = ""
    article_body: str | None = None
    rejection: PageRejection | None = None


def convert_page(document: Document, task: PageTask, *, wants_text: bool, wants_article: bool) -> Converted:
    """Makes the task's formats. It prunes the tree, so nothing else may read the document afterwards."""
    converted = Converted()
    formats = converted.formats
    if "links" in task.formats:
        formats["links"] = links_of(document)
    drop_hidden(document)
    if wants_text or "text" in task.formats:
        converted.text = visible_text(document.body)
        if "text" in task.formats:
            formats["text"] = converted.text
    wants_main = "markdown" in task.formats or "clean_html" in task.formats
    if wants_main or wants_article:
        nodes = main_content(document, task.extract)
        if isinstance(nodes, PageRejection):
            converted.rejection = nodes
            return converted
        if wants_main:
            cleaned = clean_html(nodes, document.base_url)
            if "clean_html" in task.formats:
                formats["clean_html"] = cleaned
            if "markdown" in task.formats:
                formats["markdown"] = markdown(cleaned)
        if wants_article:
            converted.article_body = _article_body(nodes[-1])
    return converted


def _article_body(content: LexborNode) -> str | None:
    """The `body` field, if the main content has enough text outside links."""
    remove(content.css("h1"))
    body = visible_text(content)
    is_prose = weighted_length(body) - link_chars(content) >= MIN_ARTICLE_CHARS
    return body if is_prose else None
