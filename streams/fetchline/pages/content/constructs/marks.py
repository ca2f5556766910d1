"""Marks on the elements of a page that say what they are, whatever markup the page used.

A marked element keeps its tag and its other attributes, so that a user's selectors still find it.
"""

from collections.abc import Iterator
from itertools import islice
from typing import Literal

from selectolax.lexbor import LexborNode

KIND = "data-fetchline-kind"
VALUE = "data-fetchline-value"

Kind = Literal[
    "admonition",
    "admonition-title",
    "code",
    "decoration",
    "display-formula",
    "footnote",
    "formula",
    "signature",
]


def mark(node: LexborNode, kind: Kind, value: str = "") -> None:
    """Marks an element. The value is an admonition's label or a formula's TeX."""
    node.attrs[KIND] = kind
    node.attrs[VALUE] = value


def class_of(node: LexborNode | None) -> str:
    """An element's `class`, cut to a length that is cheap to search. Empty for any other node."""
    return (node.attrs.get("class") or "")[:300] if node is not None and node.is_element_node else ""


def outermost(nodes: list[LexborNode]) -> Iterator[LexborNode]:
    """Yields the nodes, given in document order, that are not inside another of them."""
    inside: set[int] = set()
    for node in nodes:
        if node.mem_id not in inside:
            inside = {each.mem_id for each in node.traverse()}
            yield node


def short_text(node: LexborNode, max_nodes: int = 40) -> str | None:
    """A small element's text, or None if it has more nodes than this. Its cost does not grow with nesting."""
    is_large = next(islice(node.traverse(include_text=True), max_nodes, None), None) is not None
    return None if is_large else node.text().strip()


def neighbour(node: LexborNode, side: Literal["prev", "next"]) -> LexborNode | None:
    """The element beside this one, if only white space or a comment lies between them."""
    for _ in range(4):
        sibling = node.prev if side == "prev" else node.next
        if sibling is None or sibling.is_element_node:
            return sibling
        if sibling.is_text_node and not sibling.is_empty_text_node:
            break
        node = sibling
    return None
