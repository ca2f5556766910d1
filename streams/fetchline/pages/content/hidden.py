"""Removes what a reader of the page cannot see, even after one click.

Stored change hashes are of the text that is left, so a change to these rules makes pages look changed.
`verdict/pruning.py` has its own copy of some of them, which can be tuned without changing any hash.
"""

from selectolax.lexbor import LexborNode

from fetchline.pages.content.constructs.marks import outermost
from fetchline.pages.content.selection.ancestors import AncestorCounter
from fetchline.pages.content.selection.panels import (
    MAX_NESTING,
    find_panels,
    is_named_as_overlay,
    write_label,
)
from fetchline.pages.content.selection.streaming import SEGMENTS, keep_placeholders
from fetchline.pages.document import Document, remove, text_of

_INVISIBLE = "script, style, template, svg, title, noframes, noembed, datalist"
_HIDDEN = (
    f'[hidden]:not({SEGMENTS}, [hidden="until-found"]), dialog:not([open]), '
    '[style*="display:" i]:is([style*="display:none" i], [style*="display: none" i])'
)
_FALLBACK_CHARS = 500
"""A <noscript> or a hidden element with more text than this may be the page itself."""


def drop_hidden(document: Document) -> None:
    """Removes scripts, styles, <noscript> notices and hidden elements, and opens tabs and accordions."""
    body = document.body
    keep_placeholders(document)
    remove(document.tree.css(_INVISIBLE))
    for frame in body.css("iframe"):
        remove(list(frame.iter(include_text=True)))
    remove([node for node in outermost(body.css("noscript")) if _is_notice(text_of(node))])
    hidden = document.select_below(body, _HIDDEN)
    panels = find_panels(document, hidden)
    unseen = _never_shown(body, hidden, {panel.node.mem_id for panel in panels})
    remove(unseen)
    removed = AncestorCounter.among(unseen)
    for panel in panels:
        if panel.label and not removed.encloses(panel.label) and not removed.encloses(panel.node):
            write_label(document, panel, panel.label)


def _never_shown(body: LexborNode, hidden: list[LexborNode], panel_ids: set[int]) -> list[LexborNode]:
    """The hidden elements that are neither panels nor the page itself."""
    nesting = AncestorCounter.among(hidden)
    sizes = [
        (node, len(text_of(node)) if nesting.count(node) <= MAX_NESTING else 0)
        for node in hidden
        if node.mem_id not in panel_ids
    ]
    page_chars = len(text_of(body)) if any(chars > _FALLBACK_CHARS for _, chars in sizes) else 0
    return [node for node, chars in sizes if not _is_the_page(node, chars, page_chars)]


def _is_notice(fallback: str) -> bool:
    limit = 3 * _FALLBACK_CHARS if "javascript" in fallback[:100].lower() else _FALLBACK_CHARS
    return len(fallback) <= limit


def _is_the_page(node: LexborNode, chars: int, page_chars: int) -> bool:
    """Whether a hidden element is the page's content, which a script will show."""
    if chars <= _FALLBACK_CHARS or is_named_as_overlay(node):
        return False
    return chars > page_chars // 2 or node.css_first("h1") is not None
