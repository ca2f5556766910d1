"""Removes the parts of a page that belong to the site."""

import re
from functools import lru_cache

from selectolax.lexbor import LexborNode

from fetchline.pages.document import link_chars, normalize_name, text_of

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


def drop_boilerplate(body: LexborNode) -> None:
    """Removes menus, sidebars, footers, dialogs and consent notices, where the markup names them."""
    total = len(text_of(body))
    pending = [(node, False) for node in body.iter() if node.is_element_node]
    while pending:
        node, in_content = pending.pop()
        tag = node.tag
        if tag in _NEVER_BOILERPLATE:
            continue
        attributes = node.attributes
        role = attributes.get("role")
        kinds = (_classify_name(attributes.get("class")), _classify_name(attributes.get("id")))
        if tag in ("main", "article") or role == "main":
            in_content = True
        elif "consent" in kinds and _is_consent_notice(node):
            node.decompose(recursive=False)
            continue
        elif in_content and tag == "header":
            pass
        elif (
            tag in _BOILERPLATE_TAGS or role in _BOILERPLATE_ROLES or "boilerplate" in kinds
        ) and _is_safe_to_drop(node, total):
            node.decompose(recursive=False)
            continue
        pending += [(child, in_content) for child in node.iter() if child.is_element_node]


def _is_consent_notice(node: LexborNode) -> bool:
    return node.css_first("h1, main, article") is None and node.css_first("button, input") is not None


@lru_cache(maxsize=2048)
def _classify_name(name: str | None) -> str | None:
    name = normalize_name(name or "")
    if _CONSENT_NAME.search(name):
        return "consent"
    return "boilerplate" if _BOILERPLATE_NAME.search(name) else None


def _is_safe_to_drop(node: LexborNode, page_chars: int) -> bool:
    """Whether an element with a boilerplate name can go. A wrapper of the whole page may have one too."""
    if node.css_first("h1, main, [role=main]"):
        return False
    chars = len(text_of(node))
    # An unclosed element contains the rest of the page, so even a <nav> may be too large to drop.
    if chars * 5 < page_chars * 2 or (node.tag in ("nav", "footer") and chars < 1500):
        return True
    return link_chars(node) * 2 > chars
