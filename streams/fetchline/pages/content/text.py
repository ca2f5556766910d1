"""Extracts a page's visible text and its links."""

import re

from selectolax.lexbor import LexborNode

from fetchline.pages.document import Document
from fetchline.pages.identity import MAX_URL_CHARS, web_url

BLOCKS = frozenset({
    "address", "article", "aside", "blockquote", "br", "button", "caption", "dd", "details", "div", "dl",
    "dt", "fieldset", "figcaption", "figure", "footer", "form", "h1", "h2", "h3", "h4", "h5", "h6",
    "header", "hr", "legend", "li", "main", "nav", "noscript", "ol", "option", "p", "section", "summary",
    "table", "tr", "ul",
})  # fmt: skip
_SPACE = re.compile(r"[^\S\0]+")
_CELL_GAP = re.compile(r" ?\0[ \0]*")


def visible_text(root: LexborNode) -> str:
    """The text under a node, with a line for each block and a tab between cells. <pre> keeps its spacing."""
    lines: list[str] = []
    pieces: list[str] = []

    def end_line() -> None:
        if line := _SPACE.sub(" ", "".join(pieces)).strip(" \0"):
            lines.append(_CELL_GAP.sub("\t", line))
        pieces.clear()

    # None marks the end of a block. NUL marks the start of a cell, since parsed text never holds one.
    pending: list[LexborNode | None] = [root]
    while pending:
        node = pending.pop()
        tag = node.tag if node else None
        if node is not None and tag == "-text":
            pieces.append(node.text_content or "")
            continue
        if pieces and (node is None or tag in BLOCKS or tag == "pre"):
            end_line()
        if node is None:
            continue
        if tag == "pre":
            lines += filter(None, [node.text().strip("\n").rstrip()])
            continue
        if tag in BLOCKS:
            pending.append(None)
        elif tag in ("td", "th"):
            pieces.append("\0")
        pending += reversed(list(node.iter(include_text=True)))
    end_line()
    return "\n".join(lines)


def links_of(document: Document) -> list[str]:
    """Each http or https URL that the page links to, once, in order, without its fragment."""
    hrefs = dict.fromkeys(node.attrs.get("href") or "" for node in document.tree.css("a[href], area[href]"))
    urls = (web_url(href, document.base_url) for href in hrefs if href and not href.startswith("#"))
    return list(dict.fromkeys(url.partition("#")[0] for url in urls if url and len(url) <= MAX_URL_CHARS))
