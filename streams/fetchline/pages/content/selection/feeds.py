"""Removes feeds of teasers for other pages, unless they are what the page is for."""

from collections import Counter

from fetchline.pages.content.selection.blocks import TEXT_TAGS, Block, drop
from fetchline.pages.content.selection.layout import MIN_ARTICLE_PROSE, PageLayout

_MIN_TEASERS = 3
_MAX_TEASER_PROSE = 400
_MIN_HEADLINE_CHARS = 15


def drop_feeds(layout: PageLayout) -> None:
    """Removes the feeds around an article or a thread. On any other page they may be the content."""
    if not layout.has_one_subject:
        return
    feeds = layout.page.outermost(
        lambda block: _is_feed(block) and not layout.holds_content(block),
        skips=lambda block: block.links < _MIN_TEASERS or layout.is_content(block),
    )
    if layout.messages or not feeds:
        drop(feeds)
        return
    paragraphs = layout.page.outermost(lambda block: block.own_prose > 0, skips=set(feeds).__contains__)
    paragraphs = [block for block in paragraphs if block.end >= (layout.title or block).position]
    if sum(block.prose for block in paragraphs) < MIN_ARTICLE_PROSE / 2:
        return
    middle, end = _position_at(paragraphs, 0.5), _position_at(paragraphs, 0.85)

    def is_beside_text(feed: Block) -> bool:
        # An author also writes lists of linked items, but seldom with a picture for each.
        if layout.is_reading_list(feed):
            return False
        limit = middle if feed.images >= _MIN_TEASERS else end
        return feed.position > limit or not layout.follows_title(feed)

    drop(list(filter(is_beside_text, feeds)))


def _position_at(paragraphs: list[Block], share: float) -> int:
    """The position by which this share of the prose has been read."""
    unread = share * sum(block.prose for block in paragraphs)
    for block in paragraphs:
        unread -= block.prose
        if unread <= 0:
            break
    return block.position


def _is_feed(block: Block) -> bool:
    if len(block.children) < _MIN_TEASERS or block.protected or block.tag in ("tr", "tbody"):
        return False
    teasers = list(filter(_is_teaser, block.children))
    alike = max(Counter(teaser.kind for teaser in teasers).values(), default=0)
    return alike >= _MIN_TEASERS and sum(teaser.chars for teaser in teasers) > 0.7 * block.chars


def _is_teaser(block: Block) -> bool:
    if block.tag in TEXT_TAGS or block.prose > _MAX_TEASER_PROSE or block.link_chars < _MIN_HEADLINE_CHARS:
        return False
    is_plain_item = all(child.tag in ("p", "ul", "ol") for child in block.children)
    if is_plain_item and (block.tag == "li" or not block.children):
        return False
    return block.linked_headings > 0 or block.link_density > 0.25
