"""Turns a parsed HTML page into its text and the formats that were asked for."""

from dataclasses import dataclass, field
from typing import Any

from selectolax.lexbor import LexborNode

from fetchline.messages.request import Format
from fetchline.pages.content.chunks import chunks
from fetchline.pages.content.clean_html import clean_html
from fetchline.pages.content.constructs.code_blocks import mark_code
from fetchline.pages.content.constructs.formulas import mark_formulas
from fetchline.pages.content.constructs.images import read_icons, reveal_images
from fetchline.pages.content.constructs.notes import mark_notes
from fetchline.pages.content.constructs.numbers import drop_duplicate_numbers
from fetchline.pages.content.formatted_reader import read_blocks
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
    wants_main = any(name in task.formats for name in ("markdown", "clean_html", "chunks"))
    if not (wants_main or wants_article or wants_text or "text" in task.formats):
        return converted
    _normalize_markup(document)
    drop_hidden(document)
    if wants_text or "text" in task.formats:
        converted.text = visible_text(document, document.body)
        if "text" in task.formats:
            formats["text"] = converted.text
    if wants_main or wants_article:
        nodes = main_content(document, task.extract)
        if isinstance(nodes, PageRejection):
            converted.rejection = nodes
            return converted
        if wants_main:
            formats |= _main_formats(document, nodes, task)
        if wants_article:
            converted.article_body = _article_body(document, nodes if task.extract.main else nodes[-1:])
    return converted


def _normalize_markup(document: Document) -> None:
    """Marks code, formulas and notes, and saves what is only in scripts or hidden elements."""
    mark_formulas(document)
    mark_code(document)
    mark_notes(document)
    read_icons(document)
    reveal_images(document.body)
    drop_duplicate_numbers(document)


def _main_formats(document: Document, nodes: list[LexborNode], task: PageTask) -> dict[Format, Any]:
    blocks = read_blocks(document, nodes, task.extract)
    formats: dict[Format, Any] = {}
    if "clean_html" in task.formats:
        formats["clean_html"] = clean_html(blocks)
    if "markdown" in task.formats or "chunks" in task.formats:
        text = markdown(blocks)
        if "markdown" in task.formats:
            formats["markdown"] = text
        if "chunks" in task.formats:
            formats["chunks"] = chunks(text, task.chunk_chars)
    return formats


def _article_body(document: Document, nodes: list[LexborNode]) -> str | None:
    """The `body` field, if the main content has enough text outside links."""
    parts = [node for node in nodes if node.tag != "h1"]
    remove([heading for part in parts for heading in part.css("h1")])
    body = "\n".join(filter(None, (visible_text(document, part) for part in parts)))
    is_prose = weighted_length(body) - sum(map(link_chars, parts)) >= MIN_ARTICLE_CHARS
    return body if is_prose else None
