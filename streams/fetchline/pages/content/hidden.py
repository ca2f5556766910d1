"""Removes what a reader of the page cannot see.

Stored change hashes are of the text that is left, so a change to these rules makes pages look changed.
"""

import re

from selectolax.lexbor import LexborNode

from fetchline.pages.document import Document, descendants, normalize_name, remove, text_of

_INVISIBLE_TAGS = ["script", "style", "template", "svg", "title", "noframes", "noembed", "datalist"]
# React streams finished content in hidden elements named "S:n", and moves it into place by script.
_HIDDEN = (
    '[hidden]:not([id^="S:"], [hidden="until-found"]), dialog:not([open]), '
    '[style*="display:none" i], [style*="display: none" i]'
)
_FALLBACK_CHARS = 500
"""A <noscript> or a hidden element with more text than this may be the page itself."""
_OVERLAY_NAME = re.compile(
    r"(?<![a-z])(?<!has-)(?<!with-)(?<!no-)(?:(?:top|main|sub|site|page|mega|global)?(?:nav|menu|footer)|navbar"
    r"|navigation|sidebar|masthead|topbar|breadcrumbs?|modal|popup|offcanvas|drawer|copyright)(?![a-z])"
    r"|cookie|consent|gdpr|onetrust|didomi|usercentrics|(?<![a-z])(?:cmp|cmplz|cky|cc-window)(?![a-z])"
)


def drop_hidden(document: Document) -> None:
    """Removes scripts, styles, <noscript> notices and hidden elements."""
    body = document.body
    document.tree.strip_tags(_INVISIBLE_TAGS)
    for frame in body.css("iframe"):
        remove(list(frame.iter(include_text=True)))
    remove([node for node in body.css("noscript") if _is_notice(text_of(node))])
    if hidden := descendants(body, _HIDDEN):
        half = len(text_of(body)) // 2
        remove([node for node in hidden if not _is_the_page(node, half)])


def _is_notice(fallback: str) -> bool:
    chars = len(fallback)
    return chars <= _FALLBACK_CHARS or (
        chars <= 3 * _FALLBACK_CHARS and "javascript" in fallback[:100].lower()
    )


def _is_the_page(node: LexborNode, half_of_page: int) -> bool:
    """Whether a hidden element is the page's content, which a script will show."""
    chars = len(text_of(node))
    if chars <= _FALLBACK_CHARS or _OVERLAY_NAME.search(
        normalize_name(f"{node.attrs.get('class')} {node.id}")
    ):
        return False
    return chars > half_of_page or node.css_first("h1") is not None
