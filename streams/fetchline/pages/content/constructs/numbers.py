"""Keeps a number from reading as another once the markup that shaped it is gone."""

import re
from collections.abc import Iterator
from functools import lru_cache

from selectolax.lexbor import LexborNode

from fetchline.pages.content.blocks import DEL, SUB, SUP, Run, Style, without
from fetchline.pages.content.constructs.marks import class_of, neighbour, short_text
from fetchline.pages.document import Document, normalize_name, remove

_SCREEN_READER_ONLY = (
    "span:is([class*=sr-only], [class*=offscreen i], [class*=visually i], [class*=screen-reader], "
    "[class*=screenreader i], [class*=a11y], [class*=visible-sr])"
)
_SIGNS = frozenset("/⁄.,+-−")
_CENTS_CLASS = re.compile(r"(?<![a-z])(?:cents?|pence|decimals?|fraction(?:al)?|minor)(?![a-z])")
# Word processors export a run of text with a class such as "TextRun" or "c3". KaTeX uses "mord".
_IN_WORD_CLASS = re.compile(
    r"drop-?cap|first-?letter|highlight|textrun|^[cst]\d+(?: |$)"
    r"|(?<![a-z])(?:digit|char|letter|hl|mord)(?![a-z])"
)
_STRUCK_CLASS = re.compile(
    r"(?<![a-z:])(?<!has-)(?<!no-)(?<!with-)"
    r"(?:line-through|strike(?:-?through|d|out)?|struck|crossed(?:-out)?|(?:old|was)[-_]*price"
    r"|price[-_]+(?:old|was))(?![a-z])"
)
_SUP_CLASS = re.compile(r"(?:^| )(?:sup|super|superscript)(?: |$)")
_SUB_CLASS = re.compile(r"(?:^| )subscript(?: |$)")
_CSS_STYLES = (
    (re.compile(r"text-decoration[\w-]{0,5}:[^;]{0,40}line-through"), DEL),
    (re.compile(r"vertical-align: ?super"), SUP),
    (re.compile(r"vertical-align: ?sub"), SUB),
)
_MAY_IMPLY_STYLE = (
    "[style]:is([style*=line-through], [style*=vertical-align]), "
    "[class]:is([class*=trik], [class*=struck], [class*=through], [class*=crossed], [class*=rice], "
    "[class*=sup], .subscript)"
)
_MAX_STYLED_CHARS = 60
_MAX_SCRIPT_CHARS = 6
_OWN_BOX = re.compile(r"display: ?(?:inline-)?(?:block|flex|grid|table)|margin|padding|float")
_FORMATTING_TAGS = frozenset({"b", "strong", "i", "em", "u", "font", "mark", "code", "bdi", "nobr", "span"})
_CURRENCY = r"(?:[$€£¥₹₽₺₩₪฿]|\b(?:USD|EUR|GBP|CHF|CAD|AUD|PLN|SEK|NOK|DKK|RON|kr|zł|Kč|lei|Rs)\b\.?)"
_AMOUNT_AT_END = re.compile(rf"({_CURRENCY} ?)?(?<![\d.,])(\d+(?:[., ]\d{{3}})*)([.,]?)$")
_CURRENCY_AT_START = re.compile(f" ?{_CURRENCY}")
_CENTS = re.compile(rf"([.,]?)(\d\d)( ?{_CURRENCY})?")
_ORDINAL_SUFFIXES = frozenset({"st", "nd", "rd", "th", "e", "er", "re", "ème", "eme", "o", "a", "º", "ª"})
_NUMBER_AT_END = re.compile(r"\d[.,)%]?$")
_EXPONENT_AT_START = re.compile(r"[-−–+(]?\w")
_ONE_TERM = re.compile(r"[-−–+]?\w+(?:[.,]\d+)*|\(.*\)")
_WORD = re.compile(r"[^\W\d]{4}")
_NUMBER = re.compile(r"\d+(?:[.,\s]\d+)*")
_DIGIT = re.compile(r"\d")


Edge = tuple[LexborNode, bool]
"""An inline element, and whether this is its start or its end."""


def drop_duplicate_numbers(document: Document) -> None:
    """Where a number is written once for the eye and once for screen readers, keeps the second.

    That one is whole, while the other may leave its decimal point or its fraction bar to a style sheet.
    """
    for spoken in document.select(_SCREEN_READER_ONLY):
        text = short_text(spoken) or ""
        twin = _visual_twin(spoken, text) if _DIGIT.search(text) else None
        if twin is not None:
            remove([twin])
            if _WORD.search(text):
                spoken.insert_before(" ")
                spoken.insert_after(" ")
        if twin is not None or text in _SIGNS:
            del spoken.attrs["class"]


def _visual_twin(spoken: LexborNode, text: str) -> LexborNode | None:
    """The element beside a screen reader's text that shows the same digits, and no words."""
    digits = "".join(_DIGIT.findall(text))
    for twin in (neighbour(spoken, "next"), neighbour(spoken, "prev")):
        if twin is not None and twin.attrs.get("aria-hidden") == "true":
            shown = short_text(twin) or ""
            found = "".join(_DIGIT.findall(shown))
            if found and digits in (found, f"{found}00") and not _WORD.search(shown):
                return twin
    return None


def implied_styles(document: Document, root: LexborNode) -> Iterator[tuple[LexborNode, Style]]:
    """Yields the elements that a class or CSS makes a superscript, a subscript or a struck-out number."""
    for node in document.select(_MAY_IMPLY_STYLE, root):
        css = node.attrs.get("style") or ""
        stated = next((style for pattern, style in _CSS_STYLES if pattern.search(css)), None)
        style = stated or _style_from_class(class_of(node))
        if style is None and node.attrs.get("data-a-strike") == "true":
            style = DEL
        if style is None or names_cents(node) or not (text := short_text(node)):
            continue
        if style != DEL:
            fits = len(text) <= (_MAX_STYLED_CHARS if stated else _MAX_SCRIPT_CHARS)
        else:
            # A class may be on a box that holds the new price too, or name a column of strike prices.
            numbers = len(_NUMBER.findall(text)) if len(text) <= _MAX_STYLED_CHARS else 0
            fits = numbers > 0 if stated else numbers == 1 and node.tag not in ("td", "th")
        if fits:
            yield node, style


@lru_cache(maxsize=4096)
def _style_from_class(name: str) -> Style | None:
    name = normalize_name(name)
    if _STRUCK_CLASS.search(name):
        return DEL
    if _SUP_CLASS.search(name):
        return SUP
    return SUB if _SUB_CLASS.search(name) else None


def ends_with_number(text: str) -> bool:
    return _NUMBER_AT_END.search(text[-2:]) is not None


def names_cents(node: LexborNode) -> bool:
    return _CENTS_CLASS.search(normalize_name(class_of(node))) is not None


def separator(before: str, edges: list[Edge], after: str, *, is_spaced: bool) -> str | None:
    """What goes between two texts whose digits meet at these edges of elements.

    It is a decimal mark before cents, a space between two numbers, and None inside one number.
    """
    starts = [node for node, is_start in edges if is_start]
    nodes = [node for node, _ in edges]
    amount = _AMOUNT_AT_END.search(before) if _CENTS.fullmatch(after) else None
    if amount and any(map(names_cents, starts)):
        return _decimal_mark(amount[2])
    if is_spaced or any(node.tag in ("sup", "sub") for node in nodes):
        return None
    if amount and amount[1] and _is_small_print(nodes, starts):
        return _decimal_mark(amount[2])
    if any(map(_stands_apart, nodes)):
        return " "
    # Editors split a number into elements for its formatting, but bare siblings are separate values.
    are_siblings = starts and not edges[0][1] and not (nodes[0].tag == nodes[-1].tag != "span")
    return " " if are_siblings and not any(map(_is_formatting, nodes)) else None


def _is_small_print(nodes: list[LexborNode], starts: list[LexborNode]) -> bool:
    """Whether the text after these edges, and not the text before them, has its own size."""
    sized = [node for node in nodes if node.tag == "small" or "font-size" in (node.attrs.get("style") or "")]
    return len(sized) == 1 and any(node.mem_id == sized[0].mem_id for node in starts)


def _stands_apart(node: LexborNode) -> bool:
    if node.tag not in _FORMATTING_TAGS or _OWN_BOX.search(node.attrs.get("style") or ""):
        return node.tag != "wbr"
    return bool(class_of(node)) and not _is_formatting(node)


def _is_formatting(node: LexborNode) -> bool:
    return (
        node.tag in ("font", "wbr", "mark")
        or "style" in node.attrs
        or "lang" in node.attrs
        or _IN_WORD_CLASS.search(class_of(node).lower()) is not None
    )


def _decimal_mark(amount: str) -> str:
    return "," if "." in amount or " " in amount else "."


def inline_cents_and_fractions(runs: list[Run]) -> list[Run]:
    """Turns the superscripts and subscripts that are cents or fractions into ordinary text."""
    for index, script in enumerate(runs):
        text, styles = script.text, script.styles
        if SUP not in styles or any(style.tag == "a" for style in styles):
            continue
        before = "".join(run.text[-40:] for run in runs[max(index - 3, 0) : index])
        following = runs[index + 1 : index + 3]
        if len(following) == 2 and following[0].text in ("/", "⁄") and SUB in following[1].styles:
            if text.isdigit() and following[1].text.isdigit():
                runs[index] = Run(f" {text}" if before[-1:].isdigit() else text, without(styles, SUP))
                runs[index + 2] = Run(following[1].text, without(following[1].styles, SUB))
        elif (cents := _as_cents(before, text, following[0].text if following else "")) is not None:
            runs[index] = Run(cents, without(styles, SUP))
    return runs


def _as_cents(before: str, script: str, after: str) -> str | None:
    """A superscript as the rest of a price, with its decimal mark. None if it is anything else."""
    if re.fullmatch(_CURRENCY, script):
        return script
    cents, amount = _CENTS.fullmatch(script), _AMOUNT_AT_END.search(before)
    if not cents or not amount:
        return None
    if not (cents[1] or amount[1] or cents[3] or _CURRENCY_AT_START.match(after)):
        return None
    if cents[1] or amount[3]:
        return script
    is_power_of_ten = amount[2] == "10" and "10" <= cents[2] < "25"
    return None if is_power_of_ten else _decimal_mark(amount[2]) + script


def as_plain_text(style: Style, before: str, text: str, after: str) -> str:
    """Struck, raised or lowered text without markup. It gets a sign only where a number would be misread."""
    if style == DEL:
        return f"~~{text}~~" if _DIGIT.search(text) else text
    gap = " " if text[-1].isdigit() and _DIGIT.match(after.lstrip(".,")[:1] if after[1:] else after) else ""
    joins_number = ends_with_number(before) and _EXPONENT_AT_START.match(text) is not None
    if joins_number and not _DIGIT.search(text):
        is_variable = len(text) <= _MAX_SCRIPT_CHARS and text.lower() not in _ORDINAL_SUFFIXES
        joins_number = style == SUP and before[-1].isdigit() and is_variable
    if not joins_number:
        return text + gap
    sign = "^" if style == SUP else "_"
    return sign + (text if _ONE_TERM.fullmatch(text) else f"({text})") + (" " if after[:1].isalnum() else gap)
