"""Reduces a page's tree to its own visible content, which is what the verdict measures.

These rules are stricter than those that choose the content of a format: a block page may keep the site's
menus and dialogs, and their text must not hide it.
"""

import re
from functools import lru_cache

from selectolax.lexbor import LexborNode

from fetchline.pages.document import Document, descendants, link_chars, normalize_name, remove, text_of
from fetchline.pages.verdict.signals import fold, vocabulary
from fetchline.pages.words import asks_for_javascript

_INVISIBLE_TAGS = ["script", "style", "template", "svg", "title", "noframes", "noembed", "datalist"]
# React streams finished content in hidden elements named "S:n", and moves it into place by script.
_HIDDEN = (
    '[hidden]:not([id^="S:"], [hidden="until-found"]), dialog:not([open]), '
    '[style*="display:none" i], [style*="display: none" i]'
)
_FALLBACK_CHARS = 500
"""A <noscript> or a hidden element with more text than this may be the page itself."""
# Measuring an element reads all that it holds, so without these limits nesting would take quadratic time.
_MAX_MEASURED_FALLBACKS = 100
_MAX_MEASURED_ANCESTORS = 10

_BOILERPLATE_TAGS = {"nav", "footer", "aside", "header", "dialog"}
_NEVER_BOILERPLATE = {"p", "a", "pre", "span", "img", "h1", "h2", "h3", "select", "button", "label", "figure"}
_BOILERPLATE_ROLES = {
    "navigation",
    "banner",
    "contentinfo",
    "complementary",
    "search",
    "dialog",
    "alertdialog",
    "menu",
}
_BOILERPLATE_NAME = re.compile(
    r"(?<![a-z])(?<!has-)(?<!with-)(?<!no-)(?:(?:top|main|sub|site|page|mega|global)?(?:nav|menu|footer)|navbar"
    r"|navigation|sidebar|masthead|topbar|breadcrumbs?|modal|popup|offcanvas|drawer|copyright)(?![a-z])|^(?:site-?)?header$"
)
_CONSENT_NAME = re.compile(
    r"cookie|consent|gdpr|onetrust|didomi|usercentrics|(?<![a-z])(?:cmp|cmplz|cky|cc-window)(?![a-z])"
)


def drop_invisible(document: Document) -> str:
    """Removes what a visitor does not see, and returns the text of the <noscript> notices among it."""
    document.tree.strip_tags(_INVISIBLE_TAGS)
    for frame in document.body.css("iframe"):
        remove(list(frame.iter(include_text=True)))
    fallbacks = document.tree.css("noscript")[:_MAX_MEASURED_FALLBACKS]
    notices = [(node, text) for node in fallbacks if _is_noscript_notice(text := text_of(node))]
    remove(node for node, _ in notices)
    hidden = descendants(document.body, _HIDDEN)
    long = [
        (node, chars)
        for node in hidden[:_MAX_MEASURED_FALLBACKS]
        if (chars := len(text_of(node))) > _FALLBACK_CHARS
    ]
    half = len(text_of(document.body)) // 2 if long else 0
    revealed = {node.mem_id for node, chars in long if _is_revealed_later(node, chars, half)}
    remove(node for node in hidden[:_MAX_MEASURED_FALLBACKS] if node.mem_id not in revealed)
    remove(hidden[_MAX_MEASURED_FALLBACKS:])
    return " ".join(text for _, text in notices)


def drop_boilerplate(body: LexborNode, page_chars: int) -> str:
    """Removes menus, sidebars, footers, dialogs and consent notices. Returns the text of those notices."""
    consent_notices = []
    pending = [(node, False, 0) for node in body.iter() if node.is_element_node]
    while pending:
        node, in_content, measured = pending.pop()
        tag = node.tag
        if tag in _NEVER_BOILERPLATE or measured > _MAX_MEASURED_ANCESTORS:
            continue
        attributes = node.attributes
        role = attributes.get("role")
        kinds = (_classify_name(attributes.get("class")), _classify_name(attributes.get("id")))
        is_named = tag in _BOILERPLATE_TAGS or role in _BOILERPLATE_ROLES or "boilerplate" in kinds
        measured += is_named or "consent" in kinds
        if tag in ("main", "article") or role == "main":
            in_content = True
        elif "consent" in kinds and (notice := _consent_notice(node)):
            consent_notices.append(notice)
            remove([node])
            continue
        elif in_content and tag == "header":
            pass
        elif is_named and _is_safe_to_drop(node, page_chars):
            remove([node])
            continue
        pending += [(child, in_content, measured) for child in node.iter() if child.is_element_node]
    return " ".join(consent_notices)


def _consent_notice(node: LexborNode) -> str | None:
    """The start of the element's text, if it is a consent notice."""
    text = text_of(node)[:1000]
    if not vocabulary("consent_words").search(fold(text)) or node.css_first("h1, main, article"):
        return None
    return text if node.css_first("a, button, input") else None


@lru_cache(maxsize=2048)
def _classify_name(name: str | None) -> str | None:
    name = normalize_name(name or "")
    if _CONSENT_NAME.search(name):
        return "consent"
    return "boilerplate" if _BOILERPLATE_NAME.search(name) else None


def _is_noscript_notice(fallback: str) -> bool:
    chars = len(fallback)
    return chars <= _FALLBACK_CHARS or (chars <= 3 * _FALLBACK_CHARS and asks_for_javascript(fallback[:100]))


def _is_revealed_later(node: LexborNode, chars: int, half_of_page: int) -> bool:
    """Whether a long hidden element is the page's content, which a script will show."""
    if _classify_name(f"{node.attrs.get('class')} {node.id}"):
        return False
    return chars > half_of_page or node.css_first("h1") is not None


def _is_safe_to_drop(node: LexborNode, page_chars: int) -> bool:
    """Whether an element with a boilerplate name can go. A wrapper of the whole page may have one too."""
    if node.css_first("h1, main, [role=main]"):
        return False
    chars = len(text_of(node))
    # An unclosed element contains the rest of the page, so even a <nav> may be too large to drop.
    if chars * 5 < page_chars * 2 or (node.tag in ("nav", "footer") and chars < 1500):
        return True
    return link_chars(node) * 2 > chars
