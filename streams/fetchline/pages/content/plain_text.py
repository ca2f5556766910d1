"""Writes blocks as plain text."""

from itertools import groupby

from fetchline.pages.content.blocks import (
    DEL,
    SUB,
    SUP,
    Block,
    Cell,
    CodeBlock,
    DataTable,
    Heading,
    Paragraph,
    Run,
    Style,
)
from fetchline.pages.content.constructs.numbers import as_plain_text
from fetchline.pages.content.constructs.tables import leaves

MAX_CODE_COLUMN = 20
"""Lines of code in a later column are indented no further, which bounds the size of the text."""


def plain_text(blocks: list[Block]) -> str:
    """A line for each block and each row, with a tab between columns. Code keeps its spacing."""
    lines = []
    for block in leaves(blocks):
        if isinstance(block, Paragraph | Heading):
            lines.append(_inline(block.runs))
        elif isinstance(block, CodeBlock):
            lines.append(block.text)
        elif isinstance(block, DataTable):
            lines += (plain_text(block.caption), *(_row(cells, block.width) for cells in block.rows))
    return "\n".join(filter(None, lines))


def _inline(runs: list[Run]) -> str:
    if len(runs) == 1 and not runs[0].styles:
        return runs[0].text
    parts = []
    for is_struck, group in groupby(runs, lambda run: DEL in run.styles):
        text = _with_scripts(list(group))
        parts.append(as_plain_text(DEL, "", text, "") if is_struck else text)
    return "".join(parts)


def _with_scripts(runs: list[Run]) -> str:
    groups = [(style, "".join(run.text for run in group)) for style, group in groupby(runs, _script_of)]
    parts: list[str] = []
    for index, (style, text) in enumerate(groups):
        if style and text:
            after = groups[index + 1][1][:2] if index + 1 < len(groups) else ""
            text = as_plain_text(style, parts[-1][-2:] if parts else "", text, after)
        parts.append(text)
    return "".join(parts)


def _script_of(run: Run) -> Style | None:
    return next((style for style in reversed(run.styles) if style in (SUP, SUB)), None)


def _row(cells: list[Cell], width: int) -> str:
    """A value that spans several positions is in the first. Each line of code stays in its column."""
    parts: list[str] = []
    column = 0
    for cell in cells:
        text = plain_text(cell.blocks)
        if "\n" in text or "\t" in text:
            has_code = any(
                isinstance(block, CodeBlock) and "\n" in block.text for block in leaves(cell.blocks)
            )
            margin = "\n" + "\t" * min(cell.column, MAX_CODE_COLUMN)
            text = text.expandtabs(4).replace("\n", margin) if has_code else " ".join(text.split())
        if text:
            parts += ("\t" * (cell.column - column), text)
            column = cell.column
    return "".join(parts) + "\t" * (width - 1 - column) if parts else ""
