"""Numbers the items of a list as a browser does."""

import re
from string import ascii_lowercase

from selectolax.lexbor import LexborNode

from fetchline.pages.content.blocks import Block, Item, ItemList

_NUMBERING_NAME = re.compile("(lower|upper)-?(alpha|latin|roman)")
_INTEGER = re.compile(r"\s*([-+]?[0-9]{1,9})(?![0-9])")
_ROMAN = (
    (1000, "m"), (900, "cm"), (500, "d"), (400, "cd"), (100, "c"), (90, "xc"), (50, "l"), (40, "xl"),
    (10, "x"), (9, "ix"), (5, "v"), (4, "iv"), (1, "i"),
)  # fmt: skip


def integer(attribute: str | None) -> int | None:
    """The integer with which an attribute starts."""
    found = _INTEGER.match(attribute) if attribute else None
    return int(found[1]) if found else None


def item_list(node: LexborNode, items: list[tuple[int | None, list[Block]]]) -> list[Block]:
    """The list, if it has any content. Each item comes with its `value`. An empty one uses up a number."""
    attributes = node.attributes
    step = -1 if "reversed" in attributes else 1
    number = integer(attributes.get("start"))
    if number is None:
        number = len(items) if step < 0 else 1
    numbered = []
    for value, blocks in items:
        number = number if value is None else value
        if blocks:
            numbered.append(Item(number, blocks))
        number += step
    return [ItemList(_numbering(attributes) if node.tag == "ol" else None, numbered)] if numbered else []


def _numbering(attributes: dict[str, str | None]) -> str:
    if named := _NUMBERING_NAME.search(f"{attributes.get('style')} {attributes.get('class')}"):
        letter = "i" if named[2] == "roman" else "a"
        return letter.upper() if named[1] == "upper" else letter
    kind = attributes.get("type")
    return kind if kind in ("a", "A", "i", "I") else "1"


def item_label(number: int, numbering: str) -> str:
    """The number as the list shows it, such as 3, c or III."""
    if numbering == "1" or not 0 < number < 4000:
        return str(number)
    label = ""
    if numbering in "aA":
        while number:
            number, letter = divmod(number - 1, 26)
            label = ascii_lowercase[letter] + label
    else:
        for value, numeral in _ROMAN:
            count, number = divmod(number, value)
            label += numeral * count
    return label.upper() if numbering.isupper() else label
