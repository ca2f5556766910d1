"""Narrows a page to the element that holds its content, and keeps the text that stands beside it."""

from fetchline.pages.content.selection.blocks import HEADINGS, TEXT_TAGS, Block, drop
from fetchline.pages.content.selection.hints import Hint
from fetchline.pages.content.selection.layout import MIN_ARTICLE_PROSE, PageLayout

CORE_SHARE = 0.7
"""A child with this share of its parent's weight is its core. One that is marked as content needs half."""

_MIN_CORE_WEIGHT = 200
_MAX_LOOSE_CHARS = 100
_MIN_GALLERY_IMAGES = 6
_MAX_SEPARATOR_CHARS = 10
_DATA = ":is(th, details, dl, td + td)"
_DATA_OR_LIST = f":is({_DATA}, li + li)"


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
    drop(unwanted + [part for header in lead for part in _header_clutter(header, root, layout)])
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
        # Some pages close their <main> too early.
        return block.position > core.position and block.headings > 1 and _is_long_text(block, times=3)
    if block.protected or (block.tag in TEXT_TAGS and (block.prose or block.paragraphs)):
        return True
    if not layout.follows_title(block):
        is_introduction = _is_text(block) and layout.is_in_main(block) and not layout.has_one_subject
        return is_introduction or (_is_long_text(block) and (block.headings > 0 or _is_alike(block, core)))
    if block.tag in HEADINGS:
        return True
    if _is_alike(block, core):
        return block.link_density < 0.5 or not layout.is_article
    if layout.messages:
        return _is_text(block) and block.position < core.position
    if _is_non_prose_content(block, core):
        return True
    return (_belongs_to_article if layout.is_article else _belongs_to_other_page)(block, core, layout)


def _belongs_to_article(block: Block, core: Block, layout: PageLayout) -> bool:
    is_after_body = Hint.ARTICLE_BODY in core.hints and block.position > core.position
    if not (is_after_body or core.contains(layout.title)):
        return _is_text(block)
    # The core looks complete, and a news page surrounds it with notices and biographies, which are text too.
    if _is_long_text(block) and core.tag != "article":
        return block.headings > 0 or block.paragraphs > 2
    return _is_text(block) and layout.is_in_main(block) and block.headings > 1 and not block.images


def _belongs_to_other_page(block: Block, core: Block, layout: PageLayout) -> bool:
    if layout.is_in_main(block) and block.chars > 0 and block.link_density < 0.25:
        return True
    if block.images >= _MIN_GALLERY_IMAGES and block.chars > core.chars and not layout.is_product:
        return True
    if core.contains(layout.title):
        return _is_text(block) and (block.headings > 0 or _is_long_text(block))
    is_listing = block.chars > _MAX_LOOSE_CHARS and (block.link_density < 0.5 or block.headings > 1)
    return is_listing or _is_text(block)


def _is_alike(block: Block, core: Block) -> bool:
    is_named = bool(block.classes) or block.tag in ("section", "tr", "td")
    return is_named and (block.tag, block.classes) == (core.tag, core.classes)


def _is_text(block: Block) -> bool:
    return block.link_density < 0.25 and (block.prose > 0 or block.paragraphs > 0)


def _is_long_text(block: Block, times: int = 1) -> bool:
    return block.prose > times * MIN_ARTICLE_PROSE and block.link_density < 0.15 and not block.fields


def _is_non_prose_content(block: Block, core: Block) -> bool:
    """Whether the block is content without prose: a list, a table, or a heading or picture that leads in."""
    if block.link_density > 0.25 or block.fields:
        return False
    is_before = block.position < core.position
    if block.tag in TEXT_TAGS or (is_before and (block.images or block.headings) and not block.links):
        return True
    return block.link_density < 0.1 and bool(block.node.css_first(_DATA_OR_LIST if is_before else _DATA))


def _header_clutter(header: Block, core: Block, layout: PageLayout) -> list[Block]:
    """The labels and links that surround a title which stands apart from the text."""
    is_article_header = layout.is_article or layout.messages or header.link_density > 0.3
    if header is layout.title or not (is_article_header and header.contains(layout.title)):
        return []

    def is_kept(block: Block) -> bool:
        if layout.holds_content(block):
            return block is layout.title
        if block.prose or block.paragraphs or block.protected or layout.is_offer(block):
            return True
        return layout.follows_title(block) and bool(
            block.headings or block.images or _is_non_prose_content(block, core)
        )

    return header.outermost(lambda block: not layout.holds_content(block), skips=is_kept)
