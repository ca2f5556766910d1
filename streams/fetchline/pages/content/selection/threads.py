"""Finds the posts of a forum thread, whose replies are content, and strips each to its author and message."""

import re
from collections import Counter, defaultdict
from dataclasses import dataclass

from fetchline.pages.content.selection.blocks import HEADINGS, Block, drop
from fetchline.pages.content.selection.hints import Hint
from fetchline.pages.content.selection.layout import MIN_ARTICLE_PROSE, PageLayout
from fetchline.pages.document import text_of

_AUTHOR = (
    ":is([class*=author i], [class*=user i], [class*=poster i], [itemprop=author], "
    'a:is([href*=member i], [href*=user i], [href*=profil i], [href*="/u/"]))'
)
_TIME = re.compile(r"\d:\d\d|\b20\d\d\b|\bago\b")
_NEVER_A_MESSAGE = frozenset({Hint.SIGNATURE, Hint.AUTHOR, Hint.FOOTER})
_MAX_CANDIDATES = 4
_MAX_BYLINE_CHARS = 60


@dataclass(slots=True)
class _Post:
    whole: Block
    message: Block


def find_thread(layout: PageLayout, blocks: list[Block]) -> None:
    """Sets `layout.messages` if most of the page's prose is in similar blocks with an author or a date."""
    if not (layout.is_forum or _may_be_thread(layout, blocks)):
        return
    posts = _find_posts(layout)
    signatures = [block for post in posts for block in post.whole.outermost(_is_signature, layout.is_content)]
    if signatures:
        # Without the signatures, a closer fit to the messages may hold all the prose.
        drop(signatures)
        posts = _find_posts(layout)
    layout.messages = [post.message for post in posts]
    subjects = _subjects(posts, layout)
    drop([block for post in posts for block in _surroundings(post, layout, subjects.get(post.message))])


def _find_posts(layout: PageLayout) -> list[_Post]:
    for messages in _candidates(layout)[:_MAX_CANDIDATES]:
        neighbours = zip(messages, [None, *messages[:-1]], [*messages[1:], None], strict=True)
        posts = [_Post(_whole_post(message, before, after), message) for message, before, after in neighbours]
        if sum(_has_byline(post, layout) for post in posts) >= 0.6 * len(posts):
            return posts
    return []


def _is_signature(block: Block) -> bool:
    return Hint.SIGNATURE in block.hints and not block.protected


def _candidates(layout: PageLayout) -> list[list[Block]]:
    """The groups of similar blocks that may be messages, ranked by their prose less their other text."""
    groups: dict[tuple[str, str], list[Block]] = defaultdict(list)
    for block in layout.page.descendants():
        if block.chars and block.tag not in ("p", "pre", "li", "ul"):
            key = block.kind if block.classes else ("#", (block.node.id or "").rstrip("0123456789"))
            if key[1] and not (groups[key] and groups[key][-1].contains(block)):
                groups[key].append(block)

    def rank(group: list[Block]) -> tuple[float, int]:
        return sum(block.prose - (block.chars - block.prose) / 2 for block in group), group[0].position

    return sorted(
        (group for group in groups.values() if _holds_the_prose(group, layout)), key=rank, reverse=True
    )


def _may_be_thread(layout: PageLayout, blocks: list[Block]) -> bool:
    """Whether similar blocks are named as posts, and are not the comments under an article or a product."""
    posts = Counter(block.kind for block in blocks if block.prose and Hint.POST in block.hints)
    if layout.is_product or max(posts.values(), default=0) < 2:
        return False
    comments = layout.page.outermost(
        lambda block: Hint.COMMENTS in block.hints, lambda block: not block.prose
    )
    comment_prose = sum(block.prose for block in comments)
    return comment_prose < layout.page.prose / 2 or layout.page.prose - comment_prose <= 2 * MIN_ARTICLE_PROSE


def _holds_the_prose(group: list[Block], layout: PageLayout) -> bool:
    if len(group) < 2:
        return False
    prose = sum(block.prose for block in group)
    if layout.is_forum:
        return prose > 0.3 * layout.page.prose
    is_shared = max(block.prose for block in group) <= 0.8 * prose
    return len(group) >= 3 and prose > 0.6 * layout.page.prose and is_shared


def _whole_post(message: Block, before: Block | None, after: Block | None) -> Block:
    """The largest block around a message that holds no other message."""
    block = message
    while block.parent and not block.parent.contains(before) and not block.parent.contains(after):
        block = block.parent
    return block


def _has_byline(post: _Post, layout: PageLayout) -> bool:
    """Whether a post shows its author and its time. On a known forum, one of them is enough."""
    whole, message = post.whole, post.message
    if not layout.is_forum and (Hint.POST not in whole.hints | message.hints or whole.linked_headings):
        return False
    has_author = whole.node.css_first(_AUTHOR) is not None
    # On a forum an author is enough, and elsewhere the lack of one rules the post out.
    if has_author == layout.is_forum:
        return has_author
    around = text_of(whole.node).replace(text_of(message.node), "")
    return whole.node.css_first("time") is not None or _TIME.search(around) is not None


def _subjects(posts: list[_Post], layout: PageLayout) -> dict[Block, Block]:
    """The heading of each message that has one of its own, and not the thread's or a member's name."""
    headings = {}
    for post in posts:
        found = post.whole.outermost(lambda block: block.tag in HEADINGS, layout.is_content)
        if heading := next((each for each in found if not each.node.css_first(_AUTHOR)), None):
            headings[post.message] = (heading, text_of(heading.node).rpartition("Re: ")[2])
    counts = Counter(text for _, text in headings.values())
    return {message: heading for message, (heading, text) in headings.items() if counts[text] == 1}


def _surroundings(post: _Post, layout: PageLayout, subject: Block | None) -> list[Block]:
    """A post's profile, signature and buttons. Its author's name, its subject and any other prose stay."""
    whole, message = post.whole, post.message
    if whole is message:
        return []
    lines = whole.outermost(
        lambda block: not block.children, skips=lambda block: block.position >= message.position
    )
    byline = next(
        (line for line in lines if 2 < line.chars <= _MAX_BYLINE_CHARS and line.node.css_first(_AUTHOR)), None
    )

    def is_surrounding(block: Block) -> bool:
        if (
            layout.holds_content(block)
            or block.contains(byline)
            or block.contains(subject)
            or block.protected
        ):
            return False
        return not block.prose or not block.hints.isdisjoint(_NEVER_A_MESSAGE)

    return whole.outermost(is_surrounding, skips=layout.is_content)
