"""Groups the words of a PDF page into lines, and writes lines as inline HTML.

Distances are compared in ems, which is to say in multiples of the font's size.
"""

import re
from collections.abc import Iterable
from html import escape
from itertools import groupby
from typing import NamedTuple

from msgspec import Struct

LINE_END_HYPHEN = "\ufffe"
"""Stands for a hyphen between two lines, until the whole document can show whether it is part of the word."""
BULLET = re.compile(r"[•◦▪■●○‣∙·*\ue000-\uf8ff]")
LIST_MARKER = re.compile(rf"{BULLET.pattern}|[-–]|\(?(?:\d{{1,3}}|[a-z]|[ivx]{{2,4}})[.)]")

_COLUMN_GAP = 0.85
_SPACE = 0.2
_MAX_SCRIPT_GAP = 0.3
_DOT_LEADER = re.compile(r" ?(?:\. ?){6,}+")
_UNSPACED_SCRIPT = re.compile("[\u3000-\u30ff\u3400-\u9fff\uff00-\uffef]{2}")


class Font(NamedTuple):
    """The size of a word in points, and what its font's name says of it."""

    size: float
    is_bold: bool
    is_monospaced: bool


class Word(Struct, gc=False):
    """A word, or a part of one, with its edges and the baseline `y`, which grows downwards."""

    text: str
    left: float
    right: float
    y: float
    font: Font
    quarter_turns: int
    follows_space: bool
    is_placed_apart: bool
    """Whether the gap before it comes from placing a new text object, as for a cell, and not from a space."""
    url: str | None
    script: str | None = None
    """`sup` or `sub`, for a word above or below its line."""


class Line(Struct, gc=False):
    """Words on one baseline with no wide gap between them: a line of a paragraph or of a table's cell."""

    words: list[Word]
    left: float
    right: float
    y: float
    size: float

    @classmethod
    def of(cls, words: list[Word]) -> "Line":
        base = max(words, key=lambda word: (word.script is None, len(word.text)))
        left, right = min(word.left for word in words), max(word.right for word in words)
        return cls(words, left, right, base.y, base.font.size)

    @classmethod
    def joined(cls, lines: list["Line"]) -> "Line":
        """One line of several that stand side by side."""
        for line in lines:
            line.words[0].follows_space = True
        return cls.of([word for line in lines for word in line.words])

    @property
    def text(self) -> str:
        return "".join(" " * word.follows_space + word.text for word in self.words).lstrip()

    @property
    def is_bold(self) -> bool:
        return all(word.font.is_bold for word in self.words)

    @property
    def is_monospaced(self) -> bool:
        return all(word.font.is_monospaced for word in self.words)

    def overlaps(self, left: float, right: float) -> bool:
        return self.left < right and left < self.right


def group_into_lines(words: Iterable[Word]) -> list[Line]:
    """Groups words in the order in which they are drawn, and marks superscripts and subscripts."""
    groups: list[list[Word]] = []
    base: Word | None = None
    for word in words:
        if base is not None and _continues(groups[-1], base, word):
            groups[-1].append(word)
        else:
            groups.append([word])
        if word.script is None:
            base = word
    return [Line.of(group) for group in groups]


def _continues(line: list[Word], base: Word, word: Word) -> bool:
    """Whether a word continues the line, whose last word on the baseline is `base`. Sets `script`."""
    last = line[-1]
    em = max(base.font.size, word.font.size)
    gap = max(word.left - last.right, last.left - word.right)
    follows_marker = len(line) == 1 and gap < 4 * em and BULLET.fullmatch(last.text)
    if word.quarter_turns != base.quarter_turns or (gap > _COLUMN_GAP * em and not follows_marker):
        return False
    if abs(word.y - base.y) > 0.05 * em:
        if (gap < _MAX_SCRIPT_GAP * em or last.script) and (script := _script(word, base)):
            word.script = script
        elif (
            len(line) == 1 and len(base.text) <= 3 and (script := _script(base, word)) and base.font.size < em
        ):
            base.script = script
        elif abs(word.y - base.y) > 0.3 * em:
            return False
    word.follows_space = word.follows_space or gap > _SPACE * em
    return True


def _script(word: Word, base: Word) -> str | None:
    """`sup` or `sub` if the word is set as one beside the base."""
    rise, scale = (base.y - word.y) / base.font.size, word.font.size / base.font.size
    # Beside a drop capital, the rest of the word is much smaller and higher too.
    if scale > 1.05 or (scale < 0.45 and word.text.isalpha()):
        return None
    if (0.12 if scale < 0.9 else 0.28) < rise < 0.7:
        return "sup"
    return "sub" if scale < 0.9 and -0.5 < rise < -0.05 else None


def lines_to_html(lines: list[Line]) -> str:
    """Joins the lines of a paragraph or a cell, with their links, superscripts and subscripts."""
    texts: list[str] = []
    words: list[Word] = []
    for line in lines:
        for index, word in enumerate(line.words):
            space = " " * (word.follows_space and index > 0)
            if texts and index == 0:
                space = _line_break(words[-1].text, word.text)
                if space == LINE_END_HYPHEN:
                    texts[-1] = texts[-1][:-1]
            texts.append(space + escape(word.text, quote=False))
            words.append(word)
    parts = []
    for (url, script), group in groupby(
        zip(words, texts, strict=True), lambda each: (each[0].url, each[0].script)
    ):
        text = "".join(text for _, text in group)
        html = f"<{script}>{text.lstrip()}</{script}>" if script else text.lstrip()
        parts.append(" " * text.startswith(" ") + (f'<a href="{escape(url)}">{html}</a>' if url else html))
    return _DOT_LEADER.sub(" … ", "".join(parts))


def _line_break(before: str, after: str) -> str:
    """What stands between the last word of a line and the first of the next."""
    if len(before) > 1 and before.endswith("-"):
        return LINE_END_HYPHEN if before[-2].isalpha() and after[0].islower() else ""
    if before[-1].isdigit() and after[0].isdigit():
        return "<br>"  # With a space, 12 above 345 would read as 12 345.
    return "" if _UNSPACED_SCRIPT.match(before[-1] + after[0]) else " "
