"""Narrows a page to the element that holds its content, and keeps the text that stands beside it."""

from fetchline.pages.content.selection.blocks import HEADINGS, TEXT_TAGS, Block, drop
from fetchline.pages.content.selection.hints import Hint
from fetchline.pages.content.selection.layout import MIN_ARTICLE_PROSE, PageLayout

CORE_SHARE = 0.7
"""A child with this share of its parent's weight is its core. One that is marked as content needs half."""

_MIN_CORE_WEIGHT = 200
_MAX_LOOSE_CHARS = 100
_MAX_SEPARATOR_CHARS = 10


def narrow(layout: PageLayout) -> list[Block]:
    """The smallest block that holds the content, after any title and introduction that stand before it.

    It descends from the page to its core, to the core of that, and so on. At each step it judges every other
    child on its own, so a short section beside a long one stays.
    """
    lead: list[Block] = []
    unwanted: list[Block] = []
    root = block = layout.page
    while (core := _core_of(block, layout)) is not None:
        kept: list[Block] = []
        for child in block.children:
            if child is not core:
                (kept if _belongs(child, core, layout) else unwanted).append(child)
        needs_parent = core.tag in ("table", "tbody", "tr") or block.own_chars > _MAX_SEPARATOR_CHARS
        if root is block and all(child.position < core.position for child in kept) and not needs_parent:
            lead += kept
            root = core
        block = core
    drop(unwanted + [part for header in lead for part in _header_clutter(header, layout)])
    return [*lead, root]


def _core_of(block: Block, layout: PageLayout) -> Block | None:
    """The child that holds most of the block's content, unless the block is itself a run of text."""
    if block is not layout.main and block.contains(layout.main):
        return next((child for child in block.children if child.contains(layout.main)), None)
    if block.own_chars > _MAX_LOOSE_CHARS:
        return None
    # Only a table that lays out the page may lose a cell.
    if block.tag == "table" and not (block.headings or layout.holds_content(block)):
        return None
    core = next((child for child in block.children if _is_the_article(child, layout)), None)
    if core and core.prose > block.prose / 4:
        return core
    core = max(block.children, key=lambda child: child.weight, default=None)
    if core is None or core.tag in TEXT_TAGS or not (core.children or core.prose):
        return None
    is_body = Hint.ARTICLE_BODY in core.hints
    is_marked = layout.is_article and (
        is_body or (core.contains(layout.title) and core.prose > MIN_ARTICLE_PROSE)
    )
    if core.weight < max(block.weight * (0.5 if is_marked else CORE_SHARE), _MIN_CORE_WEIGHT):
        return None
    is_run_of_text = any(
        child.tag in TEXT_TAGS and (child.prose or child.tag in ("h2", "h3")) and child is not layout.title
        for child in block.children
    )
    return None if is_run_of_text and block.tag != "body" and not is_body else core


def _is_the_article(block: Block, layout: PageLayout) -> bool:
    is_titled = block.tag == "article" and block.contains(layout.title)
    return is_titled and layout.is_article and not layout.messages and block.prose > 0.75 * MIN_ARTICLE_PROSE


def _belongs(block: Block, core: Block, layout: PageLayout) -> bool:
    """Whether a block beside the core is content too."""
    if layout.holds_content(block):
        return True
    if core.contains(layout.main):
        return False
    if block.protected or (block.tag in TEXT_TAGS and (block.prose or block.paragraphs)):
        return True
    is_text = block.link_density < 0.25 and (block.prose > 0 or block.paragraphs > 0)
    is_marked = layout.main is not None and layout.main.contains(block)
    if not layout.follows_title(block):
        return is_marked and is_text and not (layout.is_article or layout.messages)
    if block.tag in HEADINGS or (not layout.messages and _is_plain_matter(block, core)):
        return True
    if (block.tag, block.classes) == (core.tag, core.classes) and (
        block.classes or block.tag in ("section", "tr", "td")
    ):
        return block.link_density < 0.5 or not layout.is_article
    is_before = block.position < core.position
    if layout.messages:
        return is_text and is_before
    is_section = is_text and block.headings > 0
    if not layout.is_article:
        if is_marked and block.chars > 0 and block.link_density < 0.25:
            return True
        if core.contains(layout.title):
            return is_section
        return is_text or (
            block.chars > _MAX_LOOSE_CHARS and (block.link_density < 0.5 or block.headings > 1)
        )
    # A news page surrounds its article with notices and biographies, which are text too.
    if core.contains(layout.title) or (Hint.ARTICLE_BODY in core.hints and not is_before):
        is_long = block.prose > MIN_ARTICLE_PROSE and not block.fields and core.tag != "article"
        return is_section and (is_long or (is_marked and block.headings > 1 and not block.images))
    return is_text


def _is_plain_matter(block: Block, core: Block) -> bool:
    """Whether the block is a list, a table or a leading picture, none of which has prose."""
    if block.link_density > 0.25 or block.fields:
        return False
    is_before = block.position < core.position
    if block.tag in TEXT_TAGS or (is_before and block.images and not block.links):
        return True
    if block.link_density >= 0.1:
        return False
    return (
        block.node.css_first(
            ":is(th, details, dl, td + td, li + li)" if is_before else ":is(th, details, dl, td + td)"
        )
        is not None
    )


def _header_clutter(header: Block, layout: PageLayout) -> list[Block]:
    """The labels and links that surround a title which stands apart from the text."""
    if not header.contains(layout.title) or not (
        layout.is_article or layout.messages or header.link_density > 0.3
    ):
        return []

    def is_clutter(block: Block) -> bool:
        is_subtitle = block.headings > 0 and layout.follows_title(block)
        if block.prose or block.paragraphs or block.protected or is_subtitle or layout.holds_content(block):
            return False
        return not (block.images or block.tag == "table") or not layout.follows_title(block)

    return header.outermost(
        is_clutter, skips=lambda block: block.tag in TEXT_TAGS and block.link_density < 0.5
    )
