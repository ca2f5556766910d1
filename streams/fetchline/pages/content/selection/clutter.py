"""Removes the forms and the boxes of links that stand inside a page's content, whatever they are named."""

import re

from fetchline.pages.content.selection.blocks import Block, drop
from fetchline.pages.content.selection.layout import MIN_ARTICLE_PROSE, PageLayout

_READ_ALSO = re.compile(
    r"\W*(?:read (?:more|also|next)|also read|related|(?:à )?lire aussi|lesen sie auch"
    r"|auch interessant|leggi anche|le[ae] también|leia (?:também|mais)|lees ook"
    r"|czytaj (?:także|też|również)|baca juga|читайте также)\b",
    re.IGNORECASE,
)
_MAX_FORM_PROSE = 200
_LISTS = ("table", "ul", "ol", "dl")


def drop_clutter(layout: PageLayout, root: Block) -> None:
    """Removes the clutter below the root. A plain list of links in the text stays, as authors write those."""
    is_prose = layout.has_one_subject and root.prose > MIN_ARTICLE_PROSE / 2
    # A technical text may end in links that its author chose.
    text_end = root.end if root.protected else _last_prose(root).position

    def is_clutter(block: Block) -> bool:
        if block.tag == "form":
            is_unwanted = (
                block.fields > 0
                and block.chars * 3 < root.chars
                and _has_only_labels(block)
                and not layout.is_offer(block)
            )
        else:
            is_unwanted = is_prose and block.link_density > 0.6 and _is_link_box(block, text_end)
        is_small = block.prose * 3 <= root.prose
        return is_unwanted and is_small and not block.protected and not layout.holds_content(block)

    drop(root.outermost(is_clutter, skips=lambda block: block.tag in _LISTS or layout.is_content(block)))


def _last_prose(root: Block) -> Block:
    block = root
    while child := next((child for child in reversed(block.children) if child.prose), None):
        block = child
    return block


def _has_only_labels(form: Block) -> bool:
    return form.prose < _MAX_FORM_PROSE and not form.headings


def _is_link_box(block: Block, text_end: int) -> bool:
    if not block.children and _READ_ALSO.match(block.node.text()):
        return True
    if block.tag not in ("div", "section") or block.link_density < 0.7:
        return False
    if block.linked_headings:
        return True
    is_authored = block.position <= text_end and any(child.tag in ("p", *_LISTS) for child in block.children)
    return block.links >= 3 and not is_authored
