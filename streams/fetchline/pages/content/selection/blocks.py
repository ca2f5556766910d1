"""Measures every block element of a page in one walk, for the rules that choose the main content."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import lru_cache

from selectolax.lexbor import LexborNode

from fetchline.pages.content.constructs.marks import KIND
from fetchline.pages.content.selection.hints import NO_HINTS, Hint, hints_of, hints_of_name
from fetchline.pages.words import collapse_spaces, weighted_length

PROSE_CHARS = 60
"""A block's own text outside links is prose if it is at least this long."""
HEADINGS = frozenset({"h1", "h2", "h3", "h4", "h5", "h6"})
TEXT_TAGS = HEADINGS | {"p", "pre", "ul", "ol", "dl", "blockquote", "figure", "details"}
"""The elements that an author writes, as opposed to those that lay out a page."""

_INLINE_TAGS = frozenset({
    "a", "abbr", "b", "bdi", "big", "br", "cite", "code", "del", "em", "font", "i", "ins", "kbd", "label",
    "mark", "picture", "q", "s", "samp", "small", "source", "span", "strong", "sub", "sup", "time", "tt",
    "u", "var", "wbr", "-comment",
})  # fmt: skip
_WITHOUT_TEXT = frozenset({"img", "input", "select", "textarea", "button"})
"""Pictures and form fields, which are counted but not read."""
_MAX_NAME_CHARS = 300
_WITHOUT_DIGITS = str.maketrans("", "", "0123456789")


@dataclass(slots=True, eq=False)
class Block:
    """A block element that is not empty. Its counts include its descendants, except any that were dropped."""

    node: LexborNode
    tag: str
    parent: "Block | None" = None
    position: int = 0
    """The block's place in document order."""
    end: int = 0
    """The position of its last descendant."""
    children: list["Block"] = field(default_factory=list)
    classes: str = ""
    hints: frozenset[Hint] = NO_HINTS
    own_chars: int = 0
    """The length of the text that is in no child block."""
    own_prose: int = 0
    chars: int = 0
    link_chars: int = 0
    prose: int = 0
    links: int = 0
    images: int = 0
    paragraphs: int = 0
    """The number of <p> elements, however short, that are not mostly links."""
    headings: int = 0
    linked_headings: int = 0
    bylines: int = 0
    """The number of signs of who wrote something or when: <time>, <cite>, and blocks named for an author."""
    fields: int = 0
    """The number of buttons and form fields."""
    protected: int = 0
    """The number of code blocks, formulas, admonitions and footnotes."""
    is_dropped: bool = False

    @property
    def link_density(self) -> float:
        return self.link_chars / self.chars if self.chars else 0

    @property
    def weight(self) -> float:
        """How much content the block seems to have. Prose counts in full, and other text for less."""
        return self.prose + (self.chars - self.link_chars - self.prose) / 4 + self.link_chars / 8

    @property
    def kind(self) -> tuple[str, str]:
        """What the items of one list have in common: the tag, and the first class without its digits."""
        return self.tag, _first_class(self.classes[:_MAX_NAME_CHARS])

    def contains(self, other: "Block | None") -> bool:
        return other is not None and self.position <= other.position <= self.end

    def outermost(self, test: Callable[["Block"], bool], skips: Callable[["Block"], bool]) -> list["Block"]:
        """The outermost blocks below this one that pass a test, without looking at or in those it skips."""
        found = []
        pending = self.children[::-1]
        while pending:
            block = pending.pop()
            if skips(block):
                continue
            if test(block):
                found.append(block)
            elif block.children:
                pending += block.children[::-1]
        return found

    def descendants(self) -> list["Block"]:
        """The blocks below this one, in document order."""
        found = []
        pending = self.children[::-1]
        while pending:
            found.append(block := pending.pop())
            pending += block.children[::-1]
        return found

    def add(self, other: "Block") -> None:
        self.chars += other.chars
        self.link_chars += other.link_chars
        self.prose += other.prose
        self.links += other.links
        self.images += other.images
        self.paragraphs += other.paragraphs
        self.headings += other.headings
        self.linked_headings += other.linked_headings
        self.bylines += other.bylines
        self.fields += other.fields
        self.protected += other.protected

    def subtract(self, other: "Block") -> None:
        self.chars -= other.chars
        self.link_chars -= other.link_chars
        self.prose -= other.prose
        self.links -= other.links
        self.images -= other.images
        self.paragraphs -= other.paragraphs
        self.headings -= other.headings
        self.linked_headings -= other.linked_headings
        self.bylines -= other.bylines
        self.fields -= other.fields
        self.protected -= other.protected


@contextmanager
def measured(body: LexborNode) -> Iterator[list[Block]]:
    """Gives the body and the blocks in it, in document order."""
    marked = {node.mem_id for node in body.css(f"[{KIND}]")}
    body.strip_tags(["option"])
    blocks = _walk(body, marked)
    yield blocks
    # Reference cycles would keep the whole parsed page in memory until the next full collection.
    for block in blocks:
        block.parent = None


def drop(unwanted: list[Block]) -> None:
    """Removes blocks, which must not be nested, from the tree and from the counts of their ancestors."""
    losses = {block: block for block in unwanted}
    for block in unwanted:
        block.is_dropped = True
        block.node.decompose(recursive=False)
        ancestor = block.parent
        while ancestor is not None and ancestor not in losses:
            losses[ancestor] = Block(ancestor.node, ancestor.tag)
            ancestor = ancestor.parent
    # Each ancestor passes its whole loss up once, so the time does not grow with the depth.
    for block in sorted(losses, key=lambda block: -block.position):
        if block.parent:
            losses[block.parent].add(losses[block])
        if not block.is_dropped:
            block.subtract(losses[block])
            block.children = [child for child in block.children if not child.is_dropped]


def _walk(body: LexborNode, marked: set[int]) -> list[Block]:
    """The body and the blocks in it that are not empty, in document order."""
    block = Block(body, "body")
    blocks = [block]
    position = 0
    is_in_link = False
    children: Iterator[LexborNode] = body.iter(include_text=True, skip_empty=True)
    # For each open element: its later siblings, the block around it, and whether it is in a link.
    stack: list[tuple[Iterator[LexborNode], Block, bool]] = []
    while True:
        for node in children:
            if (text := node.text_content) is not None:
                text = text.strip()
                if "  " in text:
                    text = collapse_spaces(text)
                chars = len(text) if text.isascii() else weighted_length(text)
                block.own_chars += chars
                if is_in_link:
                    block.link_chars += chars
                continue
            tag = node.tag or ""
            outer = children, block, is_in_link
            if tag in _INLINE_TAGS:
                if tag == "a" and _is_link(node, block):
                    block.links += 1
                    is_in_link = True
                elif tag in ("time", "cite"):
                    block.bylines += 1
            elif tag not in _WITHOUT_TEXT:
                position += 1
                block = Block(node, tag, block, position, position, [])
                blocks.append(block)
            elif tag == "img":
                block.images += 1
            else:
                block.fields += node.attributes.get("type") != "hidden"
            if marked and node.mem_id in marked:
                block.protected += 1
            if tag not in _WITHOUT_TEXT:
                stack.append(outer)
                children = node.iter(include_text=True, skip_empty=True)
                break
        else:
            if not stack:
                _sum_counts(block)
                return blocks
            children, parent, is_in_link = stack.pop()
            if parent is block:
                continue
            _sum_counts(block)
            if block.chars or block.images or block.fields or block.protected:
                _read_hints(block, marked)
                parent.children.append(block)
                parent.end = block.end
            else:
                blocks.pop()
            block = parent


@lru_cache(maxsize=4096)
def _first_class(classes: str) -> str:
    return classes.lstrip().partition(" ")[0].translate(_WITHOUT_DIGITS)


def _is_link(anchor: LexborNode, block: Block) -> bool:
    """Whether an <a> leads elsewhere. A heading's link to itself does not."""
    href = anchor.attrs.get("href")
    return href is not None and not (block.tag in HEADINGS and href.startswith("#"))


def _sum_counts(block: Block) -> None:
    """Completes the counts of a block, which so far has only those of what is in no child."""
    if chars := block.own_chars:
        block.chars = chars
        plain = chars - block.link_chars
        if block.tag in HEADINGS:
            block.headings = 1
            block.linked_headings = int(block.link_chars > plain)
        elif plain >= PROSE_CHARS or block.tag == "pre":
            block.prose = block.own_prose = plain
        if block.tag == "p" and plain > block.link_chars:
            block.paragraphs = 1
    for child in block.children:
        block.add(child)


def _read_hints(block: Block, marked: set[int]) -> None:
    attributes = block.node.attributes
    block.classes = attributes.get("class") or ""
    role = attributes.get("role")
    hints = hints_of(block.tag, block.classes[:_MAX_NAME_CHARS], role and role[:_MAX_NAME_CHARS])
    if attributes.get("itemprop") == "articleBody":
        hints |= {Hint.ARTICLE_BODY}
    if (
        (name := attributes.get("id"))
        and (named := hints_of_name(name[:_MAX_NAME_CHARS]))
        and not _is_section_id(block, name)
    ):
        hints |= named
    # Most blocks have no hints, and looking up a member of an enum is slow.
    if hints and Hint.AUTHOR in hints:
        block.bylines += 1
    if block.protected and block.node.mem_id in marked:
        hints = frozenset({Hint.PROTECTED})
    elif hints and Hint.PROTECTED in hints:
        block.protected += 1
    block.hints = hints


def _is_section_id(block: Block, name: str) -> bool:
    """Whether the id is a link target made from an author's words, which says nothing of the block."""
    if block.tag in HEADINGS or block.tag in ("p", "dt", "dd"):
        return True
    if not block.children or block.children[0].tag not in HEADINGS or block.linked_headings:
        return False
    heading, *rest = block.children
    if any(Hint.COMMENTS in child.hints or child.tag == "form" for child in rest):
        return False
    if any(child.tag in ("p", "pre", "dl") and child.link_density < 0.5 for child in rest):
        return True
    return not (heading.children or block.fields) and _letters(heading.node.text()) == _letters(name)


def _letters(text: str) -> str:
    return "".join(filter(str.isalpha, text)).lower()
