"""Finds the rows of a PDF page, and the columns of consecutive rows.

A PDF has no tables, only placed text. Programs draw a table cell by cell, so a row shows as text that
goes on beside the text before it, and a column as cells that overlap from one row to the next.
"""

import re
from collections.abc import Iterator
from itertools import combinations, pairwise
from typing import NamedTuple

from msgspec import Struct

from fetchline.pages.documents.pdf_lines import Line, lines_to_html

# After a longer jump upwards, the text is the page's next column and not the row's next cell.
_MAX_ROW_EMS = 16
_MAX_WRAP_EMS = 1.45
_MAX_COLUMNS = 100
_MAX_ROW_GAP_EMS = 4
_MAX_SPARSE_ROWS = 3
_WIDE_SPACE_EMS = 0.55
_PROSE_WORDS = 5
_NUMBER = re.compile(r"[\W\d]*+")


class TextCell(Struct, gc=False):
    """Lines that stand one below the other, and their outer edges."""

    lines: list[Line]
    left: float
    right: float

    @classmethod
    def of(cls, line: Line) -> "TextCell":
        return cls([line], line.left, line.right)

    def add(self, line: Line) -> None:
        self.lines.append(line)
        self.left, self.right = min(self.left, line.left), max(self.right, line.right)


class TextRow(Struct, gc=False):
    """Cells side by side, with their first and last baselines. A paragraph's line is a row of one cell."""

    cells: list[TextCell]
    top: float
    bottom: float

    @property
    def lines(self) -> list[Line]:
        return [line for cell in self.cells for line in cell.lines]


class _Column(NamedTuple):
    left: float
    right: float
    rows: int
    """A bit for each row that has a cell in it."""


def group_into_rows(lines: list[Line]) -> list[TextRow]:
    """Groups lines, which are in the order in which they are drawn, into rows of cells."""
    rows: list[TextRow] = []
    for index, line in enumerate(lines):
        if rows and _starts_next_cell(rows[-1], line):
            _join_wrapped_first_cell(rows, line)
            rows[-1].cells.append(TextCell.of(line))
        elif rows and _wraps(rows[-1], line, lines[index + 1] if index + 1 < len(lines) else None):
            rows[-1].cells[-1].add(line)
        else:
            rows.append(TextRow([TextCell.of(line)], line.y, line.y))
        row = rows[-1]
        row.top, row.bottom = min(row.top, line.y), max(row.bottom, line.y)
    for row in filter(_is_justified_line, rows):
        row.cells = [TextCell.of(Line.joined(row.lines))]
    return rows


def _is_justified_line(row: TextRow) -> bool:
    """Whether the cells are the words of a sentence, whose spaces were stretched evenly to fill the line."""
    if len(row.cells) < 4 or row.bottom - row.top > 1:
        return False
    gaps = [other.left - one.right for one, other in pairwise(row.cells)]
    widest_even_gap = min(gaps) * 1.1
    is_even = sum(gap < widest_even_gap for gap in gaps) > len(gaps) / 2
    return is_even and sum(line.text.isalpha() and line.text.islower() for line in row.lines) > 1


def _starts_next_cell(row: TextRow, line: Line) -> bool:
    cell = row.cells[-1]
    is_beside = not line.overlaps(row.cells[0].left, cell.right) and not line.overlaps(cell.left, cell.right)
    is_level = -0.6 * line.size < row.bottom - line.y < _MAX_ROW_EMS * line.size
    return is_beside and is_level and line.words[0].quarter_turns == cell.lines[0].words[0].quarter_turns


def _join_wrapped_first_cell(rows: list[TextRow], second: Line) -> None:
    """Until the second cell starts, the lines of the first have each been taken for a row."""
    # The second cell may be level with the top of the first, or with its middle.
    middle_top = 2 * second.y - rows[-1].bottom - 0.2 * second.size
    while len(rows) > 1 and len(rows[-1].cells) == len(rows[-2].cells) == 1:
        above, row = rows[-2:]
        cell = above.cells[0]
        is_wrapped = 0 < row.top - above.bottom < _MAX_WRAP_EMS * second.size
        is_level = second.y - 0.3 * second.size < above.top < row.top or (
            is_wrapped and above.top > middle_top
        )
        if not is_level or second.overlaps(cell.left, cell.right):
            return
        for line in rows.pop().lines:
            cell.add(line)
        above.bottom = row.bottom


def _wraps(row: TextRow, line: Line, following: Line | None) -> bool:
    """Whether a line continues the row's last cell, and does not start a row with empty first cells."""
    if len(row.cells) < 2:
        return False
    before, cell = row.cells[-2:]
    above = cell.lines[-1]
    if not line.overlaps(cell.left, cell.right) or line.overlaps(before.left, before.right):
        return False
    if line.y <= above.y:
        return False
    next_cell_is_higher = following and following.left > line.right and following.y < line.y - 0.3 * line.size
    if line.y < row.bottom + 0.3 * line.size or (next_cell_is_higher and line.y - above.y < 3 * line.size):
        return True
    has_neighbour = following and abs(following.y - line.y) < 0.3 * line.size
    is_close = line.y - above.y < _MAX_WRAP_EMS * line.size
    return is_close and not has_neighbour and not _NUMBER.fullmatch(line.text)


def find_tables(rows: list[TextRow]) -> Iterator[tuple[int, int]]:
    """Yields the start and the end of each run of rows that may be a table."""
    previous_end = start = 0
    while start < len(rows):
        end, fullest = _table_end(rows, start) if len(rows[start].cells) > 1 else (start + 1, [])
        if fullest and start > previous_end and _is_near(*rows[start - 1 : start + 1]):
            start -= _has_tight_cells(rows[start - 1], fullest)
        if end - start > 1:
            for row in rows[start:end]:
                row.cells = [part for cell in row.cells for part in _split_at_gutters(cell, fullest)]
            yield start, end
            previous_end = end
        start = end


def _table_end(rows: list[TextRow], start: int) -> tuple[int, list[TextCell]]:
    """Where a table that starts at this row would end, and the cells of its fullest row."""
    end, fullest = start + 1, rows[start].cells
    if len(fullest) > _MAX_COLUMNS:
        return end, []
    for index in range(start + 1, len(rows)):
        row = rows[index]
        if (
            not _is_near(rows[index - 1], row)
            or index - end > _MAX_SPARSE_ROWS
            or len(row.cells) > _MAX_COLUMNS
        ):
            break
        if _has_prose_across(row.cells, fullest) or _has_prose_across(fullest, row.cells):
            break
        if len(row.cells) > 1 or _has_tight_cells(row, fullest):
            if len(row.cells) <= len(fullest) and _share_a_column(row.cells, fullest):
                break
            end, fullest = index + 1, max(fullest, row.cells, key=len)
        elif _stands_apart(rows[index - 1], row):
            break
    return end, fullest


def _is_near(above: TextRow, row: TextRow) -> bool:
    """Whether a row follows another closely, in about the same size."""
    sizes = above.cells[0].lines[0].size, row.cells[0].lines[0].size
    return 0 < row.top - above.bottom < _MAX_ROW_GAP_EMS * sizes[1] and max(sizes) < 1.4 * min(sizes)


def _stands_apart(above: TextRow, row: TextRow) -> bool:
    """Whether a row of one cell is a heading or a caption, and not a row whose other cells are empty."""
    size = row.cells[0].lines[0].size
    return size > 1.1 * above.cells[0].lines[0].size or row.top - above.bottom > 2.4 * size


def _share_a_column(cells: list[TextCell], others: list[TextCell]) -> bool:
    """Whether two of the cells lie within one of the others, as those of another table may."""
    return any(
        other.left <= one.left and two.right <= other.right
        for one, two in pairwise(cells)
        for other in others
    )


def _has_prose_across(cells: list[TextCell], others: list[TextCell]) -> bool:
    """Whether a long line among the cells runs across two of the others, and cannot be split between them."""
    return any(
        line.text.count(" ") >= _PROSE_WORDS
        and sum(line.overlaps(other.left, other.right) for other in others) > 1
        for cell in cells
        if len(cell.lines[0].words) > _PROSE_WORDS
        for line in (part.lines[0] for part in _split_at_gutters(cell, others))
    )


def _has_tight_cells(row: TextRow, cells: list[TextCell]) -> bool:
    """Whether what seems one line is short cells, set as close as words are, in these cells' columns."""
    parts = _split_at_gutters(row.cells[0], cells) if len(row.cells) == 1 else []
    return len(parts) > 1 and all(part.lines[0].text.count(" ") < _PROSE_WORDS for part in parts)


def _split_at_gutters(cell: TextCell, others: list[TextCell]) -> list[TextCell]:
    """Splits a cell wherever it has a gap that is no mere space, and another row has one between cells."""
    line, *wrapped = cell.lines
    words = line.words
    gaps = [
        (word.left - before.right, before.right, index)
        for index, (before, word) in enumerate(pairwise(words), 1)
        if word.is_placed_apart or word.left - before.right > _WIDE_SPACE_EMS * line.size
    ]
    cuts = set()
    for one, other in pairwise(others if gaps else ()):
        if within := [gap for gap in gaps if one.right < gap[1] + gap[0] and gap[1] < other.left]:
            cuts.add(max(within)[2])
    if not cuts:
        return [cell]
    parts = [
        TextCell.of(Line.of(words[start:end])) for start, end in pairwise([0, *sorted(cuts), len(words)])
    ]
    for line in wrapped:
        next((part for part in parts if line.overlaps(part.left, part.right)), parts[-1]).add(line)
    return parts


def table_to_html(rows: list[TextRow]) -> str | None:
    """The rows as a table whose first row is its header, or None if their cells form no columns."""
    columns = _find_columns(rows)
    if len(columns) < 2:
        return None
    grid: list[list[list[str]]] = [[[] for _ in columns] for _ in rows]
    for row, slots in zip(rows, grid, strict=True):
        for cell in row.cells:
            # A cell that spans several columns goes in the first.
            column = next((n for n, (_, right) in enumerate(columns) if cell.left < right), -1)
            slots[column].append(lines_to_html(cell.lines))
    if sum(sum(map(bool, slots)) > 1 for slots in grid) < 2:
        return None
    _join_columns_without_header(grid)
    tags = ["th", *["td"] * (len(grid) - 1)]
    html = (
        "".join(f"<{tag}>{'<br>'.join(slot)}</{tag}>" for slot in slots)
        for tag, slots in zip(tags, grid, strict=True)
    )
    return f"<table><tr>{'</tr><tr>'.join(html)}</tr></table>"


def _find_columns(rows: list[TextRow]) -> list[tuple[float, float]]:
    """The edges of the columns, from left to right. The fullest rows count first, as they have no spans."""
    columns: list[_Column] = []
    for number, row in enumerate(sorted(rows, key=lambda row: -len(row.cells))):
        for cell in row.cells:
            met = [column for column in columns if cell.left < column.right and column.left < cell.right]
            if any(one.rows & other.rows for one, other in combinations(met, 2)):
                continue  # The cell spans columns that some row fills side by side.
            joined = _Column(cell.left, cell.right, 1 << number)
            for column in met:
                columns.remove(column)
                edges = min(joined.left, column.left), max(joined.right, column.right)
                joined = _Column(*edges, joined.rows | column.rows)
            columns.append(joined)
            if len(columns) > _MAX_COLUMNS:
                return []
    return sorted((column.left, column.right) for column in columns)


def _join_columns_without_header(grid: list[list[list[str]]]) -> None:
    """Joins a column that has no header to a neighbour that has one, if no row has values in both.

    They are one column if, for example, the header is aligned left and the numbers right.
    """
    header = grid[0]
    if any(_NUMBER.fullmatch(slot[0]) for slot in header if slot):
        return  # The table goes on from the page before, and its first row is no header.
    column = 0
    while column + 1 < len(header):
        is_apart = any(slots[column] and slots[column + 1] for slots in grid)
        if bool(header[column]) != bool(header[column + 1]) and not is_apart:
            for slots in grid:
                slots[column] += slots.pop(column + 1)
        else:
            column += 1
