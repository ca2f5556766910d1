"""A parsed HTML page, from which invisible elements and then boilerplate are removed in place."""

import re
from collections.abc import Iterable
from functools import lru_cache

from selectolax.lexbor import LexborDocumentOptions, LexborHTMLParser, LexborNode

from fetchline.pages.identity import web_url
from fetchline.pages.verdict.signals import fold, vocabulary
from fetchline.pages.words import asks_for_javascript, clean_title, collapse_spaces

_INVISIBLE_TAGS = ["script", "style", "template", "svg", "title", "noframes", "noembed", "datalist"]
# React streams finished content in hidden elements named "S:n", and moves it into place by script.
_HIDDEN = (
    '[hidden]:not([id^="S:"], [hidden="until-found"]), dialog:not([open]), '
    '[style*="display:none" i], [style*="display: none" i]'
)
_FALLBACK_CHARS = 500
"""A <noscript> or a hidden element with more text than this may be the page itself."""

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
_WORD_BREAK = re.compile(r"(?<=[a-z])(?=[A-Z])")


class Document:
    """The one parse of a page, which the verdict, the fields and the formats share.

    Read the full markup first, then call `drop_invisible`, and then `drop_boilerplate`. Each removes nodes
    for good.
    """

    def __init__(self, utf8: bytes, url: str | None) -> None:
        self.tree = LexborHTMLParser(utf8, options=LexborDocumentOptions.WO_EVENTS)
        root = self.tree.body or self.tree.root
        assert root is not None
        self.body = root
        title = self.tree.css_first("title:not(svg *)")
        self.title = clean_title(title.text()) if title else None
        self.base_url = web_url(self.attribute("base[href]", "href"), url) or url
        self.noscript = ""
        """The text of the page's <noscript> notices. `drop_invisible` sets it."""
        self.consent_text = ""
        """The text of the page's consent notices. `drop_boilerplate` sets it."""

    def attribute(self, selector: str, name: str) -> str | None:
        """An attribute of the first element that matches, or None if it is absent or blank."""
        node = self.tree.css_first(selector)
        return ((node.attrs.get(name) or "").strip() or None) if node else None

    def meta(self, name: str) -> str | None:
        """The content of the <meta> with this name or property."""
        return self.attribute(f'meta[property="{name}" i], meta[name="{name}" i]', "content")

    def drop_invisible(self) -> None:
        """Removes what a visitor does not see: scripts, styles, <noscript> notices and hidden elements."""
        self.tree.strip_tags(_INVISIBLE_TAGS)
        for frame in self.body.css("iframe"):
            remove(list(frame.iter(include_text=True)))
        notices = [
            (node, text) for node in self.tree.css("noscript") if _is_noscript_notice(text := text_of(node))
        ]
        self.noscript = " ".join(text for _, text in notices)
        remove(node for node, _ in notices)
        hidden = descendants(self.body, _HIDDEN)
        if hidden:
            half = len(text_of(self.body)) // 2
            remove([node for node in hidden if not _is_revealed_later(node, half)])

    def drop_boilerplate(self) -> None:
        """Removes menus, sidebars, footers, dialogs and consent notices, where the markup names them."""
        total = len(text_of(self.body))
        pending = [(node, False) for node in self.body.iter() if node.is_element_node]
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
            elif "consent" in kinds and self._drop_consent_notice(node):
                continue
            elif in_content and tag == "header":
                pass
            elif (
                tag in _BOILERPLATE_TAGS or role in _BOILERPLATE_ROLES or "boilerplate" in kinds
            ) and _is_safe_to_drop(node, total):
                node.decompose(recursive=False)
                continue
            pending += [(child, in_content) for child in node.iter() if child.is_element_node]

    def _drop_consent_notice(self, node: LexborNode) -> bool:
        """Removes the node and records its text if it is a consent notice. Returns whether it was one."""
        text = text_of(node)
        if not vocabulary("consent_words").search(fold(text[:1000])) or node.css_first("h1, main, article"):
            return False
        if node.css_first("a, button, input") is None:
            return False
        self.consent_text += f"{text[:1000]} "
        node.decompose(recursive=False)
        return True


def text_of(node: LexborNode) -> str:
    """A node's text. This is fast, but it puts a space at every tag, even inside a word."""
    return collapse_spaces(node.text(separator=" "))


def descendants(root: LexborNode, selector: str) -> list[LexborNode]:
    """The matches below a node. `css` alone would include the node itself."""
    # `==` on nodes compares their markup, so identity needs `mem_id`.
    return [node for node in root.css(selector) if node.mem_id != root.mem_id]


def link_chars(node: LexborNode) -> int:
    return sum(len(text_of(link)) for link in node.css("a[href]"))


def remove(nodes: Iterable[LexborNode]) -> None:
    # Nodes are unlinked and not freed, so it is safe to remove one whose ancestor was removed before it.
    for node in nodes:
        node.decompose(recursive=False)


def normalize_name(name: str) -> str:
    """A class or an id in lower case, with hyphens between the words of camel case."""
    name = name[:300]
    return name if name.islower() else _WORD_BREAK.sub("-", name).lower()


@lru_cache(maxsize=2048)
def _classify_name(name: str | None) -> str | None:
    name = normalize_name(name or "")
    if _CONSENT_NAME.search(name):
        return "consent"
    return "boilerplate" if _BOILERPLATE_NAME.search(name) else None


def _is_noscript_notice(fallback: str) -> bool:
    chars = len(fallback)
    return chars <= _FALLBACK_CHARS or (chars <= 3 * _FALLBACK_CHARS and asks_for_javascript(fallback[:100]))


def _is_revealed_later(node: LexborNode, half_of_page: int) -> bool:
    """Whether a hidden element is the page's content, which a script will show."""
    chars = len(text_of(node))
    if chars <= _FALLBACK_CHARS or _classify_name(f"{node.attrs.get('class')} {node.id}"):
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
