"""Lays a product page out as text, and records what the markup says of each piece of it."""

import re
from bisect import bisect_right
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice, pairwise

from selectolax.lexbor import LexborNode

from fetchline.pages.document import Document
from fetchline.pages.fields.marks import Mark, marks_of
from fetchline.pages.fields.prices import CURRENCY
from fetchline.pages.fields.variants import PageAddress
from fetchline.pages.words import collapse_spaces

MAX_NODES = 100_000
MAX_CHARS = 300_000
MAX_CHARS_BEFORE_HEADING = 2000
MAX_CHARS_AFTER_HEADING = 30_000
ID_ATTRIBUTES = ("data-product-code", "data-sku", "data-product-sku", "data-product-id", "data-productid")

_ID_HOLDER_ATTRIBUTES = {"name", *ID_ATTRIBUTES}
_MAX_TEASER_CHARS = 500
_FILE_LINK = re.compile(r"(?i)\.(?:jpe?g|png|webp|gif|pdf)\b")
_SKIPPED_TAGS = {
    "script", "style", "template", "svg", "noscript", "iframe", "textarea", "head", "-comment",
    "picture", "video", "link",
}  # fmt: skip
_INLINE_TAGS = {
    "span", "a", "b", "strong", "i", "em", "u", "small", "big", "sup", "sub", "font", "bdi", "abbr", "data",
    "del", "s", "strike", "ins", "mark", "meta", "img",
}  # fmt: skip
_OTHER_HEADINGS = 'h2, h3, [itemprop="name"], [class*="product" i]:is([class*="title" i], [class*="name" i])'
_PRODUCT_HEADING = re.compile(r"(?i)(?:product|item)[_-]*(?:title|name)")
_WORD = re.compile(r"[\u3040-\u30ff\u3400-\u9fff]|[^\W_]+")
_CENTS = re.compile(rf"\d\d ?{CURRENCY}?[ *]*")
_WHOLE_UNITS = re.compile(r"(?<![\d.,])\d+(?:([.,])\d{3})*([.,]?)\s?$")


@dataclass(slots=True)
class Box:
    """An element, with the marks that it has or inherits and its extent in the page's text."""

    node: LexborNode
    parent: "Box | None"
    marks: int
    start: int
    level: int
    """How deep the innermost element is that holds both this one and the heading."""
    holds_heading: bool
    end: int = 2 * MAX_CHARS
    link: "Box | None" = None
    """The first link in it that is on a picture or a heading."""


class ProductLayout:
    """The text around a page's heading, with a line for each block, and the element of each piece of it.

    Menus, baskets and lists of other products are left out. The document's tree is not changed.
    """

    def __init__(self, document: Document, address: PageAddress, titles: list[str], max_chars: int) -> None:
        """Lays out no more than `max_chars` after the heading."""
        self.address = address
        self.heading = _find_heading(document, titles)
        self.heading_text = collapse_spaces(self.heading.text()) if self.heading else ""
        self.heading_at = 0
        self.heading_end = 0
        self.reaches_end = False
        """Whether the text goes on to the end of the page."""
        self.controls: list[Box] = []
        """The buttons, and the links and other elements that are named as a way to buy."""
        self.id_holders: list[Box] = []
        """The inputs, and the elements that have an attribute for an id or are named as one."""
        self._pieces: list[str] = ["\n"]
        self._starts: list[int] = [0]
        self._length = 1
        self._boxes = [Box(document.body, None, 0, 0, 0, True)]
        self._walk(self._boxes[0], max_chars)
        self.text = "".join(self._pieces)

    def box_at(self, position: int) -> Box:
        return self._boxes[bisect_right(self._starts, position) - 1]

    def text_of(self, box: Box) -> str:
        """The start of an element's text."""
        return collapse_spaces(self.text[box.start : min(box.end, box.start + 200)])

    def is_in_teaser(self, box: Box) -> bool:
        """Whether the element is in a small block whose picture or heading links to another page."""
        for _ in range(8):
            if box.parent is None or box.holds_heading or box.end - box.start > _MAX_TEASER_CHARS:
                break
            if box.link and self.address.is_this_page(box.link.node.attrs.get("href")) is False:
                return True
            box = box.parent
        return False

    def _walk(self, root: Box, max_chars: int) -> None:
        ancestors = {node.mem_id for node in _with_ancestors(self.heading)}
        start = _with_ancestors(self.heading and _start_before(self.heading, root.node))
        first_children = {parent.mem_id: child for child, parent in pairwise(start)}
        heading_id = self.heading.mem_id if self.heading else None
        box, node, limit = root, first_children.get(root.node.mem_id, root.node.child), MAX_CHARS
        for _ in range(MAX_NODES):
            if self._length > limit:
                break
            if node is None:
                if box.parent is None:
                    self.reaches_end = True
                    return
                self._close(box)
                if box.holds_heading and box.node.mem_id == heading_id:
                    self.heading_at, self.heading_end = box.start, box.end
                    limit = min(limit, box.end + max_chars)
                box, node = box.parent, box.node.next
            elif (tag := node.tag) == "-text":
                raw = node.text_content or ""
                # Most text nodes are only the indentation between blocks.
                if not (raw.isspace() and self._pieces[-1][-1] in " \n"):
                    self._add_text(raw, box)
                node = node.next
            elif tag in _SKIPPED_TAGS or tag is None:
                node = node.next
            elif inner := self._open(node, tag, box, (node_id := node.mem_id) in ancestors):
                box, node = inner, first_children.get(node_id) or node.child
            else:
                node = node.next
        if not self.heading_end:
            # The heading was not reached, so none of the text can be taken to be about the product.
            self._pieces, self.controls, self.id_holders = [], [], []

    def _open(self, node: LexborNode, tag: str, parent: Box, holds_heading: bool) -> Box | None:
        attributes = node.attributes
        # A name on a wrapper of the heading describes the whole page.
        own = 0 if holds_heading else marks_of(tag, attributes)
        if tag not in _INLINE_TAGS and self._pieces[-1] != "\n":
            self._add_break(parent)
        if own & Mark.ELSEWHERE or (tag == "footer" and parent.level < 2 and not holds_heading):
            return None
        box = Box(node, parent, parent.marks | own, self._length, parent.level + holds_heading, holds_heading)
        if own & Mark.ID or not _ID_HOLDER_ATTRIBUTES.isdisjoint(attributes):
            self.id_holders.append(box)
        if not own:
            return box
        if own & (Mark.BUTTON | Mark.BUY):
            self.controls.append(box)
        if own & Mark.LINK and not parent.link and _is_teaser_link(box):
            box.link = box
        if own & Mark.PRICE and node.child is None:
            # A script is to fill the element. A whole number may be in cents, so it is not taken.
            stated = attributes.get("data-price") or attributes.get("content") or ""
            if re.fullmatch(r"\d{1,9}\.\d\d?", stated):
                self._add_text(stated, box)
        return box

    def _close(self, box: Box) -> None:
        assert box.parent is not None
        box.end = self._length
        box.parent.link = box.parent.link or box.link
        if self._pieces[-1] != "\n" and box.node.tag not in _INLINE_TAGS:
            self._add_break(box.parent)

    def _add_break(self, box: Box) -> None:
        # Shops put a price's symbol, units and cents in blocks of their own.
        separator = " " if box.marks & Mark.PRICE else "\n"
        if self._pieces[-1][-1] not in ("\n", separator):
            self._append(separator, box)

    def _add_text(self, raw: str, box: Box) -> None:
        text = collapse_spaces(raw[:MAX_CHARS])
        last = self._pieces[-1][-1]
        if raw[:1].isspace() and last not in " \n":
            self._append(" ", box)
        if not text:
            return
        if text[0].isdigit():
            self._separate_number(text, box)
        self._append(text + " " * raw[-1].isspace(), box)

    def _separate_number(self, text: str, box: Box) -> None:
        """Keeps digits from running into the number before them, as the cents in `19<sup>99</sup>` would."""
        tail = "".join(piece[-20:] for piece in self._pieces[-4:])
        previous = self._boxes[-2 if self._pieces[-1] == " " else -1]
        is_same_price = not (previous.marks ^ box.marks) & (Mark.FORMER | Mark.SALE | Mark.HIDDEN)
        is_cents = _CENTS.fullmatch(text) and (box.marks & Mark.PRICE or box.node.tag in ("sup", "small"))
        if is_same_price and is_cents and (units := _WHOLE_UNITS.search(tail)):
            if tail[-1] == " ":
                self._pieces[-1] = self._pieces[-1][:-1]
                self._length -= 1
            if not units[2]:
                self._append("," if units[1] == "." else ".", box)
        elif tail.rstrip(" ")[-1:].isdigit():
            # A line break would hide the label before, and one space would pass for a thousands separator.
            self._append("  ", box)

    def _append(self, text: str, box: Box) -> None:
        self._pieces.append(text)
        self._starts.append(self._length)
        self._boxes.append(box)
        self._length += len(text)


def similarity(name: str | None, other: str | None) -> float:
    """The share of the words of `name` that are in `other` as well."""
    words, others = (set(_WORD.findall((text or "")[:300].lower())) for text in (name, other))
    return len(words & others) / len(words) if words else 0


def _find_heading(document: Document, titles: list[str]) -> LexborNode | None:
    """The heading that best repeats the page's title. It need not be the first <h1>, or an <h1> at all."""

    def score(node: LexborNode) -> float:
        text = node.text(separator=" ")[:5000].strip()
        return max((similarity(text, title) * similarity(title, text) for title in titles), default=0)

    headings = document.tree.css("h1")[:20]
    if len(headings) > 1:
        # Some shops also use <h1> for the title of a menu, or for the sections of a description.
        named = [node for node in headings if _PRODUCT_HEADING.search(node.attrs.get("class") or "")]
        if len(named) == 1 and score(named[0]) > 0:
            return named[0]
        headings = [node for node in headings if all(each.tag != "nav" for each in _with_ancestors(node))]
    best = max(headings, key=score, default=None)
    if best is None or score(best) < 0.25:
        other = max(document.tree.css(_OTHER_HEADINGS)[:40], key=score, default=None)
        if other is not None and score(other) >= (0.5 if best else 0.25):
            return other
    return best


def _with_ancestors(node: LexborNode | None) -> Iterator[LexborNode]:
    while node is not None:
        yield node
        node = node.parent


def _start_before(heading: LexborNode, body: LexborNode) -> LexborNode:
    """The node at which the layout starts. Menus and consent dialogs further up can be most of a page."""
    node, chars = heading, 0
    for _ in range(MAX_NODES // 10):
        if chars >= MAX_CHARS_BEFORE_HEADING or node.mem_id == body.mem_id:
            break
        if (previous := node.prev) is None:
            node = node.parent or body
            continue
        node = previous
        while node.tag not in _SKIPPED_TAGS and (last := node.last_child) is not None:
            node = last
        if node.is_text_node:
            chars += len((node.text_content or "").strip())
    return node


def _is_teaser_link(box: Box) -> bool:
    """Whether a link is on a picture or a heading, as the link of a product in a list is."""
    is_in_heading = box.parent is not None and box.parent.node.tag in ("h2", "h3", "h4", "h5")
    inside = (node.tag for node in islice(box.node.traverse(), 12))
    is_on_picture_or_heading = is_in_heading or not {"img", "h2", "h3", "h4"}.isdisjoint(inside)
    return is_on_picture_or_heading and not _FILE_LINK.search((box.node.attrs.get("href") or "")[:2000])
