"""A page's one parse, cut down in stages: as sent, as seen, and without the site's furniture."""

import re
from collections.abc import Iterable
from functools import lru_cache

from selectolax.lexbor import LexborDocumentOptions, LexborHTMLParser, LexborNode

from fetchline.pages.identity import web_url
from fetchline.pages.verdict.signals import fold, vocabulary
from fetchline.pages.words import clean_title, demands_scripts, squeeze

_UNSEEN_TAGS = ["script", "style", "template", "svg", "title", "noframes", "noembed", "datalist"]
# React streams finished content in hidden elements named "S:n", and moves it into place by script.
_HIDDEN = (
    '[hidden]:not([id^="S:"], [hidden="until-found"]), dialog:not([open]), '
    '[style*="display:none" i], [style*="display: none" i]'
)
_FALLBACK_CHARS = 500
"""A <noscript> or a hidden element with more text than this may be the page itself."""

_FURNITURE_TAGS = {"nav", "footer", "aside", "header", "dialog"}
_NEVER_FURNITURE = {"p", "a", "pre", "span", "img", "h1", "h2", "h3", "select", "button", "label", "figure"}
_FURNITURE_ROLES = {
    "navigation",
    "banner",
    "contentinfo",
    "complementary",
    "search",
    "dialog",
    "alertdialog",
    "menu",
}
_FURNITURE_NAME = re.compile(
    r"(?<![a-z])(?<!has-)(?<!with-)(?<!no-)(?:(?:top|main|sub|site|page|mega|global)?(?:nav|menu|footer)|navbar"
    r"|navigation|sidebar|masthead|topbar|breadcrumbs?|modal|popup|offcanvas|drawer|copyright)(?![a-z])|^(?:site-?)?header$"
)
_BANNER_NAME = re.compile(
    r"cookie|consent|gdpr|onetrust|didomi|usercentrics|(?<![a-z])(?:cmp|cmplz|cky|cc-window)(?![a-z])"
)
_WORD_BREAK = re.compile(r"(?<=[a-z])(?=[A-Z])")


class Document:
    """Each stage destroys what the one before it could read, so callers go in order."""

    def __init__(self, utf8: bytes, url: str | None) -> None:
        self.tree = LexborHTMLParser(utf8, options=LexborDocumentOptions.WO_EVENTS)
        root = self.tree.body or self.tree.root
        assert root is not None
        self.body = root
        title = self.tree.css_first("title:not(svg *)")
        self.title = clean_title(title.text()) if title else None
        self.base_url = web_url(self.attribute("base[href]", "href"), url) or url
        self.noscript = ""
        """What the page tells a browser without scripts. Set by `drop_unseen`."""
        self.banner = ""
        """The text of its consent notices. Set by `drop_furniture`."""

    def attribute(self, selector: str, name: str) -> str | None:
        node = self.tree.css_first(selector)
        return ((node.attrs.get(name) or "").strip() or None) if node else None

    def meta(self, name: str) -> str | None:
        return self.attribute(f'meta[property="{name}" i], meta[name="{name}" i]', "content")

    def drop_unseen(self) -> None:
        self.tree.strip_tags(_UNSEEN_TAGS)
        for frame in self.body.css("iframe"):
            remove(list(frame.iter(include_text=True)))
        notices = [(node, text) for node in self.tree.css("noscript") if _is_notice(text := text_of(node))]
        self.noscript = " ".join(text for _, text in notices)
        remove(node for node, _ in notices)
        hidden = within(self.body, _HIDDEN)
        if hidden:
            half = len(text_of(self.body)) // 2
            remove([node for node in hidden if not _is_revealed_later(node, half)])

    def drop_furniture(self) -> None:
        """Removes menus, sidebars, footers, dialogs and consent notices, where the markup names them."""
        total = len(text_of(self.body))
        pending = [(node, False) for node in self.body.iter() if node.is_element_node]
        while pending:
            node, in_content = pending.pop()
            tag = node.tag
            if tag in _NEVER_FURNITURE:
                continue
            attributes = node.attributes
            role = attributes.get("role")
            kinds = (_kind_named(attributes.get("class")), _kind_named(attributes.get("id")))
            if tag in ("main", "article") or role == "main":
                in_content = True
            elif "banner" in kinds and self._take_banner(node):
                continue
            elif in_content and tag == "header":
                pass
            elif (tag in _FURNITURE_TAGS or role in _FURNITURE_ROLES or "furniture" in kinds) and _can_go(
                node, total
            ):
                node.decompose(recursive=False)
                continue
            pending += [(child, in_content) for child in node.iter() if child.is_element_node]

    def _take_banner(self, node: LexborNode) -> bool:
        text = text_of(node)
        if not vocabulary("consent_words").search(fold(text[:1000])) or node.css_first("h1, main, article"):
            return False
        if node.css_first("a, button, input") is None:
            return False
        self.banner += f"{text[:1000]} "
        node.decompose(recursive=False)
        return True


def text_of(node: LexborNode) -> str:
    """A node's words. Quick, but it puts a space at every tag."""
    return squeeze(node.text(separator=" "))


def within(root: LexborNode, selector: str) -> list[LexborNode]:
    """The matches below a node. `css` includes the node itself, and `==` on nodes compares their markup."""
    return [node for node in root.css(selector) if node.mem_id != root.mem_id]


def link_chars(node: LexborNode) -> int:
    return sum(len(text_of(link)) for link in node.css("a[href]"))


def remove(nodes: Iterable[LexborNode]) -> None:
    # Only unlinked, so a node whose ancestor went before it is still safe to touch.
    for node in nodes:
        node.decompose(recursive=False)


def name_words(name: str) -> str:
    """A class or an id in lower case, with hyphens between the words of camel case."""
    name = name[:300]
    return name if name.islower() else _WORD_BREAK.sub("-", name).lower()


@lru_cache(maxsize=2048)
def _kind_named(name: str | None) -> str | None:
    name = name_words(name or "")
    if _BANNER_NAME.search(name):
        return "banner"
    return "furniture" if _FURNITURE_NAME.search(name) else None


def _is_notice(fallback: str) -> bool:
    chars = len(fallback)
    return chars <= _FALLBACK_CHARS or (chars <= 3 * _FALLBACK_CHARS and demands_scripts(fallback[:100]))


def _is_revealed_later(node: LexborNode, half_of_page: int) -> bool:
    chars = len(text_of(node))
    if chars <= _FALLBACK_CHARS or _kind_named(f"{node.attrs.get('class')} {node.id}"):
        return False
    return chars > half_of_page or node.css_first("h1") is not None


def _can_go(node: LexborNode, page_chars: int) -> bool:
    """Wrappers of a whole page have such names too."""
    if node.css_first("h1, main, [role=main]"):
        return False
    chars = len(text_of(node))
    # An element that is never closed swallows the page, so even a <nav> may be too large to go.
    if chars * 5 < page_chars * 2 or (node.tag in ("nav", "footer") and chars < 1500):
        return True
    return link_chars(node) * 2 > chars
