"""A parsed HTML page, and helpers for reading and pruning its tree."""

import re
from collections.abc import Iterable
from functools import cached_property

from selectolax.lexbor import LexborDocumentOptions, LexborHTMLParser, LexborNode

from fetchline.messages.identity import web_url
from fetchline.pages.class_index import ClassIndex
from fetchline.pages.words import clean_title, collapse_spaces

OUTER_LINKS = "a[href]:not(a[href] *)"
"""Selects links, but not those within another, whose text would be read once for each level."""

_WORD_BREAK = re.compile(r"(?<=[a-z])(?=[A-Z])")


class Document:
    """A page's tree, with its title and base URL. Whoever prunes the tree must be its last reader."""

    def __init__(self, utf8: bytes, url: str | None) -> None:
        self.tree = LexborHTMLParser(utf8, options=LexborDocumentOptions.WO_EVENTS)
        root = self.tree.body or self.tree.root
        assert root is not None
        self.body = root
        title = self.tree.css_first("title:not(svg *)")
        self.title = clean_title(title.text()) if title else None
        self.base_url = web_url(self.attribute("base[href]", "href"), url) or url

    def select(self, selector: str, root: LexborNode | None = None) -> list[LexborNode]:
        """The matches in the body or a part of it, each once. It is faster than `css` at testing classes."""
        return self._classes.css(root or self.body, selector)

    def select_below(self, root: LexborNode, selector: str) -> list[LexborNode]:
        """Like `select`, but without the root itself."""
        return _without_root(root, self.select(selector, root))

    @cached_property
    def _classes(self) -> ClassIndex:
        return ClassIndex(self.tree.root or self.body)

    def attribute(self, selector: str, name: str) -> str | None:
        """An attribute of the first element that matches, or None if it is absent or blank."""
        node = self.tree.css_first(selector)
        return ((node.attrs.get(name) or "").strip() or None) if node else None

    def meta(self, name: str) -> str | None:
        """The content of the <meta> with this name or property."""
        return self.attribute(f'meta[property="{name}" i], meta[name="{name}" i]', "content")

    def canonical_link(self) -> str | None:
        """The URL in the page's canonical <link>, as it is written."""
        return self.attribute('link[rel~="canonical" i]', "href")


def text_of(node: LexborNode) -> str:
    """A node's text. This is fast, but it puts a space at every tag, even inside a word."""
    return collapse_spaces(node.text(separator=" ", skip_empty=True))


def descendants(root: LexborNode, selector: str) -> list[LexborNode]:
    """The matches below a node. `css` alone would include the node itself."""
    return _without_root(root, root.css(selector))


def _without_root(root: LexborNode, matches: list[LexborNode]) -> list[LexborNode]:
    # `==` on nodes compares their markup, so identity needs `mem_id`.
    return [node for node in matches if node.mem_id != root.mem_id]


def link_chars(node: LexborNode) -> int:
    return sum(len(text_of(link)) for link in node.css(OUTER_LINKS))


def remove(nodes: Iterable[LexborNode]) -> None:
    # Nodes are unlinked and not freed, so it is safe to remove one whose ancestor was removed before it.
    for node in nodes:
        node.decompose(recursive=False)


def normalize_name(name: str) -> str:
    """A class or an id in lower case, with hyphens between the words of camel case."""
    name = name[:300]
    return name if name.islower() else _WORD_BREAK.sub("-", name).lower()
