"""Removes the parts of a page that belong to the site, by weighing each hint against the structure."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from itertools import filterfalse

from selectolax.lexbor import LexborNode

from fetchline.pages.content.constructs.marks import KIND, short_text
from fetchline.pages.content.selection.ancestors import AncestorCounter
from fetchline.pages.content.selection.blocks import HEADINGS, Block, drop
from fetchline.pages.content.selection.hints import Hint
from fetchline.pages.content.selection.layout import MIN_ARTICLE_PROSE, PageLayout
from fetchline.pages.document import remove

_MENUS = (
    ":is(nav:not(.contents, .table-of-contents), footer, [role=navigation], [role=contentinfo], "
    "body > header)"
)
_NEVER_IN_MENU = f":is(h1, main, article, pre, [{KIND}])"
_MAX_CHARS_PER_LINK = 50
_MIN_MENU_LINKS = 5
_MAX_LABEL_CHARS = 40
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
        return self.block.weight / max(self.layout.page.weight, 1)

    @property
    def is_interactive(self) -> bool:
        return bool(self.block.links or self.block.fields)

    @property
    def is_expendable(self) -> bool:
        """Whether the page has a title and prose without it, however large it is."""
        rest = self.layout.page.prose - self.block.prose
        return self.share < 0.4 or (self.layout.title is not None and rest > MIN_ARTICLE_PROSE)


def drop_menus(body: LexborNode) -> None:
    """Removes the plain cases of navigation. They are half of a usual page, and then need no measuring."""
    menus, menu_chars = [], 0
    candidates = body.css(_MENUS)
    nesting = AncestorCounter.among(candidates)
    for menu in filterfalse(nesting.count, candidates):
        chars, links = len(menu.text(strip=True)), len(menu.css("a"))
        is_menu = chars <= links * _MAX_CHARS_PER_LINK and (links >= _MIN_MENU_LINKS or menu.tag == "nav")
        # An element that was never closed holds the rest of the page.
        if is_menu and menu.css_first(_NEVER_IN_MENU) is None:
            menus.append(menu)
            menu_chars += chars
    # On a page of nothing else, such as a site map, the links are the content.
    if menus and len(body.text(strip=True)) - menu_chars > _MAX_CHARS_PER_LINK:
        remove(menus)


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
        return any(_RULES[hint](suspect) for hint in hints & _RULES.keys())

    drop(layout.page.outermost(is_boilerplate, skips=layout.is_content))


def _is_label(block: Block) -> bool:
    """Whether the block has only a word or two, such as "Advertisement", and no number."""
    if block.chars >= _MAX_LABEL_CHARS or block.headings:
        return False
    text = short_text(block.node)
    return text is not None and not any(map(str.isdigit, text))


def _is_navigation(suspect: _Suspect) -> bool:
    block = suspect.block
    if suspect.share > 0.4:
        return block.link_density > 0.8 and suspect.is_expendable
    if block.link_density > 0.4 or (block.tag == "nav" and not suspect.is_in_text):
        return True
    # A restaurant's menu has few links or none.
    is_dense = block.link_density > 0.15 or block.fields > 0
    return not block.prose and (is_dense or (_is_label(block) and not suspect.is_in_text))


def _is_site_header(suspect: _Suspect) -> bool:
    block = suspect.block
    if suspect.layout.follows_title(block) and (suspect.layout.title or block.links < 5):
        return False
    return suspect.share < 0.4 and suspect.is_interactive and (block.link_density > 0.3 or not block.prose)


def _is_footer(suspect: _Suspect) -> bool:
    block = suspect.block
    if block.parent and block.parent.tag in ("blockquote", "figure"):
        return False
    if suspect.is_in_text:
        return block.link_density > 0.2 or block.fields > 0
    return suspect.is_expendable if block.tag == "footer" else suspect.share < 0.4


def _is_sidebar(suspect: _Suspect) -> bool:
    if suspect.is_in_text:
        return suspect.block.link_density > 0.3 and suspect.share < 0.4
    return suspect.share < 0.3 or (suspect.block.link_density > 0.5 and suspect.is_expendable)


def _is_overlay(suspect: _Suspect) -> bool:
    block, main = suspect.block, suspect.layout.main
    if suspect.is_in_text or (main and main.contains(block)):
        return suspect.share < 0.3 and (block.fields > 0 or not (block.headings or suspect.is_in_text))
    return suspect.share < 0.2 or (suspect.is_expendable and block.fields > 0)


def _is_related(suspect: _Suspect) -> bool:
    block, layout = suspect.block, suspect.layout
    if not layout.has_one_subject and (block.links < 3 or suspect.share > 0.2):
        return False
    has_links = block.link_density > 0.2 or block.linked_headings > 0
    return has_links and suspect.is_expendable and layout.page.prose - block.prose > MIN_ARTICLE_PROSE / 2


def _is_promotion(suspect: _Suspect) -> bool:
    block = suspect.block
    if suspect.share > 0.15:
        return False
    is_invitation = block.fields > 0 or block.link_density > 0.2 or (block.links > 0 and block.prose < 400)
    return is_invitation or _is_label(block)


def _is_about(suspect: _Suspect) -> bool:
    return suspect.share < 0.25 and (suspect.is_interactive or not suspect.is_in_text)


def _is_comments(suspect: _Suspect) -> bool:
    block, layout = suspect.block, suspect.layout
    if layout.is_forum or layout.messages:
        return block.fields > 0 and not block.prose
    if not layout.follows_title(block) or (block.protected and not block.links):
        return False
    has_entries = suspect.is_interactive or any(Hint.COMMENTS in child.hints for child in block.children)
    return has_entries and layout.page.prose - block.prose > MIN_ARTICLE_PROSE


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
}
