"""Puts the parts of a page that React streamed where its script would move them."""

from fetchline.pages.document import Document

_PLACEHOLDERS = ':is([id^="B:"], [id^="P:"])'
SEGMENTS = '[id^="S:"]'
"""React sends each finished part at the end of the page, in a hidden element named "S:n"."""


def keep_placeholders(document: Document) -> None:
    """Leaves an empty element beside each <template> that marks a part's place, as templates will go."""
    if not _has_segments(document):
        return
    for template in document.body.css(f"template{_PLACEHOLDERS}"):
        placeholder = document.tree.create_node("span")
        placeholder.attrs["id"] = template.id
        template.insert_before(placeholder, move=True)


def place_segments(document: Document) -> None:
    """Moves each part to its placeholder. That must come earlier, so no part can be moved into itself."""
    if not _has_segments(document):
        return
    placeholders = {}
    for node in document.body.css(f":is({_PLACEHOLDERS}, div{SEGMENTS})"):
        kind, _, number = (node.id or "").partition(":")
        if kind != "S":
            placeholders[number] = node
        elif placeholder := placeholders.pop(number, None):
            placeholder.insert_before(node, move=True)


def _has_segments(document: Document) -> bool:
    return any(child.tag == "div" and (child.id or "").startswith("S:") for child in document.body.iter())
