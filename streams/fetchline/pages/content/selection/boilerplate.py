"""Removes the parts of a page that belong to the site, by weighing each hint against the structure."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from itertools import filterfalse

from selectolax.lexbor import LexborNode

from fetchline.pages.content.constructs.marks import KIND, short_text
from fetchline.pages.content.selection.ancestors import AncestorCounter
from fetchline.pages.content.selection.blocks import HEADINGS, Block, drop
from fetchline.pages.content.selection.hints import Hint, hints_of_name
from fetchline.pages.content.selection.layout import MIN_ARTICLE_PROSE, PageLayout
from fetchline.pages.document import Document, remove

_MENUS = (
    "nav:not(.contents, .table-of-contents), footer, [role=navigation], [role=contentinfo], body > header"
)
_NEVER_IN_MENU = f"h1, main, article, pre, [{KIND}]"
_MAX_CHARS_PER_LINK = 50
_MIN_MENU_LINKS = 5
_MAX_LABEL_CHARS = 40
_MIN_LISTED_ITEMS = 4
_LARGE_SHARE = 0.4
"""A block with this share of the page's weight may be its content, whatever it is named."""
_MAY_HOLD_OFFER = {Hint.NAVIGATION, Hint.SIDEBAR, Hint.PROMOTION}
_PARTS_OF_TEXT = HEADINGS | {"tr", "td", "th", "tbody", "thead", "dt", "dd", "figcaption", "blockquote"}


@dataclass(slots=True)
class _Suspect:
    """A block that has a hint, with the evidence of where it stands."""

    block: Block
    layout: PageLayout
    is_in_text: bool
    """Whether paragraphs of prose stand beside it."""

    @property
    def share(self) -> float:
        """Its share of the page's weight."""
        return self.block.weight / max(self.layout.page.weight, 1)

    @property
    def is_in_content(self) -> bool:
        """Whether it stands among paragraphs, or in the element that the page marks as its content."""
        return self.is_in_text or self.layout.is_in_main(self.block)

    @property
    def is_interactive(self) -> bool:
        return bool(self.block.links or self.block.fields)

    @property
    def is_expendable(self) -> bool:
        """Whether the page has a title and prose without it, however large it is."""
        rest = self.layout.page.prose - self.block.prose
        return self.share < _LARGE_SHARE or (self.layout.title is not None and rest > MIN_ARTICLE_PROSE)


def drop_menus(document: Document) -> None:
    """Removes the plain cases of navigation. They are half of a usual page, and then need no measuring."""
    menus = []
    candidates = document.select(_MENUS)
    nesting = AncestorCounter.among(candidates)
    for menu in filterfalse(nesting.count, candidates):
        links = len(menu.css("a"))
        if (
            (links >= _MIN_MENU_LINKS or menu.tag == "nav")
            and len(menu.text(strip=True)) <= links * _MAX_CHARS_PER_LINK
            # An element that was never closed holds the rest of the page.
            and menu.css_first(_NEVER_IN_MENU) is None
        ):
            menus.append(menu)
    # On a page of nothing else, such as a site map, the links are the content.
    if menus and _has_text_outside(document.body, menus):
        remove(menus)


def _has_text_outside(body: LexborNode, menus: list[LexborNode]) -> bool:
    """Whether the rest of the page has more text than one link may have."""
    skipped = {menu.mem_id for menu in menus}
    chars = 0
    pending = [body]
    while pending and chars <= _MAX_CHARS_PER_LINK:
        node = pending.pop()
        if node.is_text_node:
            chars += len((node.text_content or "").strip())
        elif node.mem_id not in skipped:
            pending += node.iter(include_text=True, skip_empty=True)
    return chars > _MAX_CHARS_PER_LINK


def drop_boilerplate(layout: PageLayout) -> None:
    """Removes menus, sidebars, footers, dialogs, adverts and the comments under an article."""

    @cache
    def has_prose(parent: Block) -> bool:
        return any(child.tag == "p" and child.prose for child in parent.children)

    def is_boilerplate(block: Block) -> bool:
        if not block.hints or block.tag in _PARTS_OF_TEXT or Hint.MAIN in block.hints:
            return False
        if layout.holds_content(block):
            return False
        suspect = _Suspect(block, layout, has_prose(block.parent or block))
        hints = block.hints & {Hint.COMMENTS} if block.protected else block.hints
        confirmed = {hint for hint in hints & _RULES.keys() if _RULES[hint](suspect)}
        return bool(confirmed) and not (confirmed <= _MAY_HOLD_OFFER and layout.is_offer(block))

    unwanted = layout.page.outermost(is_boilerplate, skips=layout.is_content)
    drop(unwanted if layout.has_one_subject else _without_listed_items(unwanted, layout))


def _without_listed_items(unwanted: list[Block], layout: PageLayout) -> list[Block]:
    """Spares similar blocks that together are the content, such as the ads on a classifieds site."""
    alike: dict[tuple[str, str], list[Block]] = defaultdict(list)
    for block in unwanted:
        is_menu = block.link_density > 0.9 and not (block.images or block.headings)
        if (
            block.classes
            and not is_menu
            and layout.follows_title(block)
            and (layout.main or layout.page).contains(block)
        ):
            alike[block.kind].append(block)
    rest = layout.page.weight - sum(block.weight for block in unwanted)
    items = {
        block
        for group in alike.values()
        if len(group) >= _MIN_LISTED_ITEMS and sum(block.weight for block in group) > rest / 2
        for block in group
    }
    return [block for block in unwanted if block not in items]


def _only_names_itself(block: Block, hint: Hint) -> bool:
    """Whether the block has no text, or only a label for its kind, such as "Advertisement"."""
    text = short_text(block.node) if block.chars < _MAX_LABEL_CHARS else None
    return text is not None and not any(map(str.isdigit, text)) and (not text or hint in hints_of_name(text))


def _is_navigation(suspect: _Suspect) -> bool:
    block = suspect.block
    if suspect.share > _LARGE_SHARE:
        return block.link_density > 0.8 and suspect.is_expendable
    if block.link_density > 0.4 or (block.tag == "nav" and not suspect.is_in_content):
        return True
    # A restaurant's menu has few links or none.
    is_for_clicking = block.link_density > 0.15 or block.fields > 0
    return not block.prose and (is_for_clicking or not suspect.layout.follows_title(block))


def _is_site_header(suspect: _Suspect) -> bool:
    block = suspect.block
    if suspect.layout.follows_title(block) and (suspect.layout.title or block.links < 5):
        return False
    return (
        suspect.share < _LARGE_SHARE
        and suspect.is_interactive
        and (block.link_density > 0.3 or not block.prose)
    )


def _is_footer(suspect: _Suspect) -> bool:
    block, page = suspect.block, suspect.layout.page
    if block.parent and block.parent.tag in ("blockquote", "figure"):
        return False
    # The footer of a card or a table may hold a price or a note.
    if suspect.is_in_content or block.end < 0.7 * page.end:
        return block.link_density > 0.2 and block.links > 1 and suspect.share < _LARGE_SHARE
    return suspect.is_expendable if block.tag == "footer" else suspect.share < _LARGE_SHARE


def _is_sidebar(suspect: _Suspect) -> bool:
    block = suspect.block
    if suspect.is_in_text or (suspect.is_in_content and not suspect.is_interactive):
        return block.link_density > 0.3 and suspect.share < _LARGE_SHARE
    return suspect.share < 0.3 or (block.link_density > 0.5 and suspect.is_expendable)


def _is_overlay(suspect: _Suspect) -> bool:
    block = suspect.block
    if block.fields:
        return suspect.share < 0.3 or (suspect.is_expendable and not suspect.is_in_content)
    if suspect.is_in_content:
        return _only_names_itself(block, Hint.OVERLAY)
    return suspect.share < 0.2 and (block.links > 0 or block.chars < MIN_ARTICLE_PROSE)


def _is_related(suspect: _Suspect) -> bool:
    block, layout = suspect.block, suspect.layout
    if not layout.has_one_subject and (block.links < 3 or suspect.share > 0.2):
        return False
    if layout.is_reading_list(block):
        return False
    has_links = block.link_density > 0.2 or block.linked_headings > 0
    return has_links and suspect.is_expendable and layout.page.prose - block.prose > MIN_ARTICLE_PROSE / 2


def _is_promotion(suspect: _Suspect) -> bool:
    block = suspect.block
    is_invitation = block.fields > 0 or block.link_density > (0.2 if suspect.is_in_content else 0.1)
    return suspect.share < 0.15 and (is_invitation or _only_names_itself(block, Hint.PROMOTION))


def _is_about(suspect: _Suspect) -> bool:
    """Whether a note about the content, such as its author's biography, can be dropped."""
    return suspect.share < 0.25 and (suspect.is_interactive or not suspect.is_in_text)


def _is_comments(suspect: _Suspect) -> bool:
    block, layout = suspect.block, suspect.layout
    if layout.is_forum or layout.messages:
        return block.fields > 0 and not block.prose and not block.protected
    if not layout.follows_title(block) or layout.page.prose - block.prose <= MIN_ARTICLE_PROSE:
        return False
    # API references also call their text a comment, but nobody signs it, and it has no form to reply.
    invites_reply = block.fields > 0 or (block.link_density > 0.5 and not block.prose)
    return block.bylines > 0 or (invites_reply and not block.protected)


def _is_reviews(suspect: _Suspect) -> bool:
    """Whether these are buyers' comments on a product. A short block is its rating, which stays."""
    block = suspect.block
    return suspect.layout.is_product and block.prose > 0 and suspect.is_interactive and suspect.is_expendable


_RULES: dict[Hint, Callable[[_Suspect], bool]] = {
    Hint.NAVIGATION: _is_navigation,
    Hint.HEADER: _is_site_header,
    Hint.FOOTER: _is_footer,
    Hint.SIDEBAR: _is_sidebar,
    Hint.OVERLAY: _is_overlay,
    Hint.RELATED: _is_related,
    Hint.PROMOTION: _is_promotion,
    Hint.ABOUT: _is_about,
    Hint.COMMENTS: _is_comments,
    Hint.REVIEWS: _is_reviews,
}
