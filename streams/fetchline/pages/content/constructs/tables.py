"""Places a table's cells in a grid, and tells a data table from one that lays out the page."""

from bisect import bisect_left
from collections.abc import Iterator
from dataclasses import dataclass, field

from fetchline.pages.content.blocks import (
    STRONG,
    Block,
    Cell,
    CodeBlock,
    Container,
    DataTable,
    Heading,
    ItemList,
    Paragraph,
)

MAX_SLOTS_PER_CELL = 30
"""A grid with more positions than this for each cell is too sparse to write out."""
LAYOUT_CELL_CHARS = 600
"""In a table without headers, a cell with several paragraphs and this much text is a column of the page."""


@dataclass(slots=True)
class TableRow:
    """One row of a table, as it is being read."""

    group: int
    """Which <thead>, <tbody> or <tfoot> holds the row. No cell spans two groups."""
    in_head: bool = False
    cells: list[Cell] = field(default_factory=list)


def table_blocks(caption: list[Block], rows: list[TableRow], *, is_presentation: bool) -> list[Block]:
    """A data table as one block, or the contents of a layout table in reading order."""
    cells = [cell for row in rows for cell in row.cells]
    if not is_presentation and not _is_layout(cells, rows) and (width := _place(rows, len(cells))):
        table = DataTable(caption, [row.cells for row in rows], _count_header_rows(rows), width)
        if table.header_rows or len({cell.column for cell in cells if cell.blocks}) > 1:
            return [table]
    return [*caption, *(block for cell in cells for block in cell.blocks)]


def _is_layout(cells: list[Cell], rows: list[TableRow]) -> bool:
    has_headers = any(row.in_head for row in rows) or any(cell.is_header and cell.blocks for cell in cells)
    lengths = {len(row.cells) for row in rows}
    is_regular = len(rows) >= 3 and len(lengths) == 1 and len(rows[0].cells) >= 3
    is_strip = len(rows) == 1 or lengths <= {0, 1}
    nested_cells = 0
    for cell in cells:
        lines = chars = 0
        for block in leaves(cell.blocks):
            if isinstance(block, Paragraph):
                text = block.text
                lines, chars = lines + 1 + text.count("\n"), chars + len(text)
            elif isinstance(block, DataTable):
                nested_cells += sum(map(len, block.rows))
            elif isinstance(block, Heading):
                if block.level == 1 or (block.level == 2 and not has_headers and not is_regular):
                    return True
            elif isinstance(block, CodeBlock) and is_strip and ("\n" in block.text or not has_headers):
                return True
        is_prose = lines >= 3 and (is_strip or chars >= LAYOUT_CELL_CHARS)
        if is_prose and not has_headers and not is_regular:
            return True
    # Of two nested tables only one can be written as a grid, and the larger one is chosen.
    return nested_cells > (len(cells) if has_headers else len(cells) // 2) or not any(c.blocks for c in cells)


def leaves(blocks: list[Block]) -> Iterator[Block]:
    """Yields the blocks, with the contents of each container and list in its place."""
    for block in blocks:
        if isinstance(block, Container):
            yield from leaves(block.blocks)
        elif isinstance(block, ItemList):
            for item in block.items:
                yield from leaves(item.blocks)
        else:
            yield block


def _place(rows: list[TableRow], cell_count: int) -> int:
    """Sets each cell's column and true spans, and returns the width. It is 0 if the grid is too sparse."""
    budget = MAX_SLOTS_PER_CELL * cell_count
    group_ends = {row.group: index + 1 for index, row in enumerate(rows)}
    cells = []
    for index, row in enumerate(rows):
        rows_left = group_ends[row.group] - index
        for cell in row.cells:
            cell.rowspan = min(cell.rowspan or rows_left, rows_left)
            cells.append(cell)
    if sum(cell.rowspan for cell in cells) > budget:
        return 0
    spanning: list[tuple[int, int, int]] = []  # The first column, the column after, and the row after.
    for index, row in enumerate(rows):
        spanning = sorted(span for span in spanning if span[2] > index)
        above, column = spanning[::-1], 0
        for cell in row.cells:
            while above and above[-1][0] <= column:
                column = max(column, above.pop()[1])
            cell.column = column
            column += cell.colspan
            if cell.rowspan > 1:
                spanning.append((cell.column, column, index + cell.rowspan))
    # A column in which no cell starts has no width, as with the common colspan="100".
    starts = sorted({cell.column for cell in cells})
    for cell in cells:
        end = bisect_left(starts, cell.column + cell.colspan)
        cell.column = bisect_left(starts, cell.column)
        cell.colspan = end - cell.column
    area = max(len(starts) * len(rows), sum(cell.colspan * cell.rowspan for cell in cells))
    return len(starts) if area <= budget else 0


def _count_header_rows(rows: list[TableRow]) -> int:
    count = 0
    while count < len(rows) and (rows[count].in_head or _has_only_headers(rows[count])):
        if count and _starts_section(rows[count], rows[count - 1]):
            break
        count += 1
    if count == len(rows):
        return 1
    if len(rows) == 1:
        return 0
    return count or int((_is_bold(rows[0]) and not _is_bold(rows[1])) or _names_columns_of_numbers(rows))


def _starts_section(row: TableRow, above: TableRow) -> bool:
    """Whether a row is one header across the table, below the headers of its columns."""
    is_across = len(row.cells) == 1 and row.cells[0].colspan > 1 and row.cells[0].column == 0
    return is_across and not row.in_head and len(above.cells) > 1


def _has_only_headers(row: TableRow) -> bool:
    """Whether every cell is a header. The corner above the row headers may be an empty data cell."""
    cells = row.cells[1:] if row.cells and not row.cells[0].blocks else row.cells
    return bool(cells) and all(cell.is_header for cell in cells)


def _names_columns_of_numbers(rows: list[TableRow]) -> bool:
    """Whether the first row has only words, and a column below it has only numbers."""
    first = rows[0].cells
    if len(first) < 3 or any(len(row.cells) != len(first) for row in rows):
        return False
    if not all(cell.blocks and not _has_digit(cell) for cell in first[1:]):
        return False
    return any(all(_has_digit(row.cells[column]) for row in rows[1:]) for column in range(1, len(first)))


def _has_digit(cell: Cell) -> bool:
    return any(isinstance(block, Paragraph) and any(map(str.isdigit, block.text)) for block in cell.blocks)


def _is_bold(row: TableRow) -> bool:
    filled = [cell for cell in row.cells if cell.blocks]
    return len(filled) > 1 and all(
        isinstance(block, Paragraph) and all(STRONG in run.styles or run.text.isspace() for run in block.runs)
        for cell in filled
        for block in cell.blocks
    )


def grid(table: DataTable) -> list[list[Cell | None]]:
    """The cell that covers each position. A cell that spans several is in each of them."""
    positions: list[list[Cell | None]] = [[None] * table.width for _ in table.rows]
    for index, row in enumerate(table.rows):
        for cell in row:
            for covered in positions[index : index + cell.rowspan]:
                covered[cell.column : cell.column + cell.colspan] = [cell] * cell.colspan
    return positions
