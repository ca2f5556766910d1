"""Writes the lines of a PDF's pages as headings, paragraphs, lists, code and tables.

Every word is written once, so a wrong guess about the structure loses no text.
"""

import re
from collections import Counter
from collections.abc import Iterator
from html import escape
from itertools import pairwise
from typing import NamedTuple

from fetchline.pages.documents.pdf_lines import BULLET, LINE_END_HYPHEN, LIST_MARKER, Line, lines_to_html
from fetchline.pages.documents.pdf_tables import (
    TextCell,
    TextRow,
    find_tables,
    group_into_rows,
    table_to_html,
)

_HEADING_SCALE = 1.15
_MAX_HEADING_CHARS = 150
_MAX_BOLD_HEADING_CHARS = 80
_MIN_COLUMN_EMS = 11
_MAX_CODE_SPACES = 80
_SECTION_NUMBER = re.compile(r"(?:[A-Z]|\d{1,3})(?:\.\d{1,3})*\.?")
_LIST_START = re.compile(r'<ul>|<ol start="(\d+)">')
_ITEM_NUMBER = re.compile(r"[1-9][0-9]{0,2}\.")
_WORD = re.compile(r"[^\W\d_]++(?:-[^\W\d_]++)?")
_BROKEN_WORD = re.compile(rf"\b([^\W\d_]*+){LINE_END_HYPHEN}([^\W\d_]*+)")


class _Sizes(NamedTuple):
    body: float
    """The font size that most of the document's text has."""
    headings: list[int]
    """The larger sizes that are in use, from the largest."""


def pages_to_html(pages: list[list[Line] | None]) -> str:
    """Writes the pages one after the other. A page that is None gets a notice in its place."""
    sizes = _font_sizes([line for page in pages for line in page or ()])
    blocks: list[str] = []
    for number, lines in enumerate(pages, 1):
        if lines is None:
            blocks.append(f"<p>[Page {number} has no text that can be extracted.]</p>")
        else:
            blocks += _page_blocks(lines, sizes)
    return _mend_hyphens(_join_lists(blocks))


def _join_lists(blocks: list[str]) -> str:
    """Joins the blocks. Each list item is a list of its own until it is seen to follow the one before."""
    parts: list[str] = []
    expected = None
    for block in blocks:
        start = _LIST_START.match(block)
        if start and start[0] == expected:
            parts[-1] = parts[-1][: -len("</ul>")]
            block = block[start.end() :]
        parts.append(block)
        expected = start and (f'<ol start="{int(start[1]) + 1}">' if start[1] else start[0])
    return "".join(parts)


def _font_sizes(lines: list[Line]) -> _Sizes:
    prose = [line for line in lines if not line.is_monospaced] or lines
    words_by_size: Counter[float] = Counter()
    for line in prose:
        words_by_size[line.size] += len(line.words)
    body = min(words_by_size, key=lambda size: (-words_by_size[size], size), default=0)
    larger = {round(line.size) for line in lines if line.size > body * _HEADING_SCALE}
    return _Sizes(body, sorted(larger, reverse=True)[:5])


def _page_blocks(lines: list[Line], sizes: _Sizes) -> Iterator[str]:
    rows = group_into_rows(lines)
    for row in rows:
        _join_marker(row, sizes)
    written = 0
    for start, end in find_tables(rows):
        if not all(map(_is_code, rows[start:end])) and (table := table_to_html(rows[start:end])):
            yield from _text_blocks(rows[written:start], sizes)
            yield table
            written = end
    yield from _text_blocks(rows[written:], sizes)


def _join_marker(row: TextRow, sizes: _Sizes) -> None:
    """Makes one cell of a list item or a numbered heading, whose number stands apart as a cell would."""
    if len(row.cells) == 2 and len(row.cells[0].lines) == 1:
        marker, first, *others = row.lines
        is_heading = first.size > sizes.body * _HEADING_SCALE and _SECTION_NUMBER.fullmatch(marker.text)
        if is_heading or LIST_MARKER.fullmatch(marker.text):
            row.cells = [TextCell([Line.joined([marker, first]), *others], marker.left, row.cells[1].right)]


def _is_code(row: TextRow) -> bool:
    return all(line.is_monospaced for line in row.lines)


def _text_blocks(rows: list[TextRow], sizes: _Sizes) -> Iterator[str]:
    """Writes the rows between two tables. The cells of a row that is in no table become one line."""
    lines: list[Line] = []
    for row in rows:
        is_flat = all(len(cell.lines) == 1 for cell in row.cells)
        is_one_line = is_flat and (_is_code(row) or not _has_adjacent_numbers(row.lines))
        lines += [Line.joined(row.lines)] if is_one_line and len(row.cells) > 1 else row.lines
    steps = Counter(round((below.y - line.y) / line.size, 1) for line, below in pairwise(lines))
    # The step from one line of a paragraph to the next, in ems, is the smallest that occurs three times.
    leading = min((step for step, count in steps.items() if step >= 1 and count > 2), default=1.3)
    block: list[Line] = []
    right = 0.0
    for line in lines:
        right = max(right, line.right)
        if block and not _continues(block, line, min(leading, 2.4), right):
            yield _block_to_html(block, sizes)
            block, right = [], line.right
        block.append(line)
    if block:
        yield _block_to_html(block, sizes)


def _has_adjacent_numbers(lines: list[Line]) -> bool:
    return any(one.text[-1].isdigit() and other.text[0].isdigit() for one, other in pairwise(lines))


def _continues(block: list[Line], line: Line, leading: float, right: float) -> bool:
    """Whether a line continues a block whose lines reach as far as `right`."""
    above = block[-1]
    step = (line.y - above.y) / line.size
    if block[0].is_monospaced or (line.is_monospaced and not above.right > right - line.size):
        return block[0].is_monospaced and line.is_monospaced and 0.5 < step < 3
    if not 0.5 < step < max(leading * 1.2, 1.45) or abs(line.size - above.size) > 0.12 * line.size:
        return False
    first = line.words[0]
    follows_sentence = above.words[-1].text[-1] in ".:;!?"
    is_item = BULLET.match(first.text) or (
        LIST_MARKER.fullmatch(first.text)
        and (follows_sentence or LIST_MARKER.fullmatch(block[0].words[0].text))
    )
    is_indented = follows_sentence and len(block) > 1 and line.left > above.left + 0.8 * line.size
    # A line was ended on purpose if the next word would have fitted, or if it is too short for any column.
    is_short = above.right + (first.right - first.left) + 3 * line.size < right or (
        right - above.left < _MIN_COLUMN_EMS * line.size and not first.text[0].islower()
    )
    return not (is_item or is_indented or is_short or (above.is_bold != line.is_bold and len(block) == 1))


def _block_to_html(lines: list[Line], sizes: _Sizes) -> str:
    first = lines[0]
    if level := _heading_level(lines, sizes):
        return f"<h{level}>{lines_to_html(lines)}</h{level}>"
    if first.is_monospaced:
        return f"<pre><code>{escape(_code_text(lines), quote=False)}</code></pre>"
    marker, *words = first.words
    if words and words[0].follows_space and not marker.script:
        rest = [Line.of(words), *lines[1:]]
        if BULLET.fullmatch(marker.text):
            return f"<ul><li>{lines_to_html(rest)}</li></ul>"
        if _ITEM_NUMBER.fullmatch(marker.text):
            return f'<ol start="{marker.text[:-1]}"><li>{lines_to_html(rest)}</li></ol>'
    return f"<p>{lines_to_html(lines)}</p>"


def _heading_level(lines: list[Line], sizes: _Sizes) -> int | None:
    text, size = " ".join(line.text for line in lines), lines[0].size
    if len(text) > _MAX_HEADING_CHARS or sum(map(str.isalpha, text)) < 2 or BULLET.match(text):
        return None
    if size > sizes.body * _HEADING_SCALE:
        return 1 + sum(larger > round(size) for larger in sizes.headings)
    is_bold_line = len(lines) == 1 and lines[0].is_bold and size >= sizes.body and not lines[0].is_monospaced
    if is_bold_line and len(text) <= _MAX_BOLD_HEADING_CHARS and text[-1] not in ".,;":
        return 1 + len(sizes.headings)
    return None


def _code_text(lines: list[Line]) -> str:
    """Lines of code, with the indentation and the blank lines that their places show."""
    margin = min(line.left for line in lines)
    parts = []
    for above, line in pairwise([lines[0], *lines]):
        parts.append("" if line is above else "\n\n" if line.y - above.y > 1.9 * line.size else "\n")
        longest = max(line.words, key=lambda word: len(word.text))
        width = max((longest.right - longest.left) / len(longest.text), 1)
        x = margin
        for index, word in enumerate(line.words):
            spaces = max(round((word.left - x) / width), word.follows_space and index > 0)
            parts.append(
                " " * min(spaces, _MAX_CODE_SPACES) + ("^" if word.script == "sup" else "") + word.text
            )
            x = word.right
    return "".join(parts)


def _mend_hyphens(html: str) -> str:
    """Removes a hyphen at the end of a line if the document has the word without it elsewhere.

    For a word that occurs nowhere else, the document's other words decide whether it is hyphenated at all.
    """
    if LINE_END_HYPHEN not in html:
        return html
    known = set(_WORD.findall(html.lower()))

    def evidence(start: str, end: str) -> int:
        return (f"{start}{end}".lower() in known) - (f"{start}-{end}".lower() in known)

    is_hyphenated = sum(evidence(*parts) for parts in _BROKEN_WORD.findall(html)) > 0

    def mend(broken: re.Match[str]) -> str:
        start, end = broken.groups()
        return start + end if (evidence(start, end) or is_hyphenated) > 0 else f"{start}-{end}"

    return _BROKEN_WORD.sub(mend, html).replace(LINE_END_HYPHEN, "-")
