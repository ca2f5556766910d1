"""Writes blocks as GitHub Flavored Markdown."""

import re
from collections.abc import Iterator

from fetchline.pages.content.blocks import (
    Block,
    Cell,
    CodeBlock,
    Container,
    DataTable,
    Heading,
    ItemList,
    Paragraph,
    Rule,
    Run,
    in_bold,
)
from fetchline.pages.content.constructs.lists import item_label
from fetchline.pages.content.constructs.tables import grid
from fetchline.pages.content.markdown_inline import code_span, inline_markdown, longest_backticks

MAX_REPEATED_CHARS = 300
"""A cell that spans several positions is repeated in each, unless it is longer than this."""

# A match of `_STARTS_BLOCK` or `_CLOSES_HEADING` ends where the escaping backslash goes.
_STARTS_BLOCK = re.compile(r"\d{1,9}(?=[.)](?: |$))|(?=#{1,6}(?: |$)|>|[-+](?: |$)|[-=:|][-=:| ]*$)")
_LINK_DEFINITION = re.compile(r"\[(?:[^\]\\]|\\.)*\]:", re.DOTALL)
_CLOSES_HEADING = re.compile(r"(?:^|(?<= ))(?=#+$)")


def markdown(blocks: list[Block]) -> str:
    """The blocks as Markdown, in which any text that would read as markup is escaped."""
    return _blocks(blocks, in_item=False)


def _blocks(blocks: list[Block], *, in_item: bool) -> str:
    if len(blocks) == 1 and isinstance(blocks[0], Paragraph):
        return _paragraph(blocks[0].runs)
    parts: list[str] = []
    previous: Block | None = None
    delimiter = "."
    for block in _flattened(blocks):
        if isinstance(block, Rule) and (previous is None or isinstance(previous, Rule)):
            continue
        gap = "\n\n"
        if isinstance(block, ItemList):
            # Two lists in a row would merge, and the second be renumbered, if they had the same delimiter.
            follows_numbers = isinstance(previous, ItemList) and _counts_up(previous)
            delimiter = ")" if follows_numbers and delimiter == "." else "."
            text = _list(block, delimiter)
            if in_item and isinstance(previous, Paragraph) and text.startswith(("- ", "1. ")):
                gap = "\n"
        else:
            text = _block(block)
        if text:
            parts += (gap, text)
            previous = block
    return "".join(parts[1:])


def _flattened(blocks: list[Block]) -> Iterator[Block]:
    """Yields the blocks, with the contents of each container that Markdown lacks. A term is bold."""
    for block in blocks:
        if isinstance(block, Container) and block.tag != "blockquote":
            yield from _flattened(in_bold(block.blocks) if block.tag == "dt" else block.blocks)
        else:
            yield block


def _block(block: Block) -> str:
    match block:
        case Paragraph():
            return _paragraph(block.runs)
        case Heading(level, runs):
            text = inline_markdown(runs, " ")
            return "#" * level + " " + (_CLOSES_HEADING.sub(r"\\", text) if text.endswith("#") else text)
        case CodeBlock(text, language):
            fence = "`" * max(3, longest_backticks(text) + 1)
            return f"{fence}{language}\n{text}\n{fence}"
        case Container(_, blocks):
            text = markdown(blocks)
            return text and "\n".join(f"> {line}" if line else ">" for line in text.split("\n"))
        case DataTable():
            return "\n\n".join(filter(None, (markdown(block.caption), _table(block))))
    return "---"


def _paragraph(runs: list[Run]) -> str:
    text = inline_markdown(runs, "\n")
    if text[0] == "[" and "]:" in text and _LINK_DEFINITION.match(text):
        # If the bracket opens a link, whose code holds "]:", escaping it would break the link.
        text = ("<wbr>" if any(style.tag == "a" for style in runs[0].styles) else "\\") + text
    return "  \n".join(map(_escape_start, text.split("\n"))) if "\n" in text else _escape_start(text)


def _escape_start(line: str) -> str:
    found = _STARTS_BLOCK.match(line)
    return f"{found[0]}\\{line[found.end() :]}" if found else line


def _counts_up(block: ItemList) -> bool:
    """Whether Markdown's own numbering, which counts up from the first item, gives the list's numbers."""
    first = block.items[0].number
    return (
        block.numbering == "1"
        and 0 <= first < 10**9 - len(block.items)
        and all(item.number == first + index for index, item in enumerate(block.items))
    )


def _list(block: ItemList, delimiter: str) -> str:
    """A list. Numbers that Markdown cannot count, such as letters or a countdown, follow a bullet."""
    counts_up = _counts_up(block)
    lines: list[str] = []
    for item in block.items:
        marker = f"{item.number}{delimiter} " if counts_up else "- "
        blocks = item.blocks
        if block.numbering and not counts_up:
            blocks = _labelled(blocks, f"{item_label(item.number, block.numbering)}.")
        first, *rest = _blocks(blocks, in_item=True).split("\n")
        if first or counts_up:
            lines.append(marker + first)
            for line in rest:
                lines.append(line and " " * len(marker) + line)
    return "\n".join(lines)


def _labelled(blocks: list[Block], label: str) -> list[Block]:
    if isinstance(blocks[0], Paragraph):
        return [Paragraph([Run(f"{label} "), *blocks[0].runs]), *blocks[1:]]
    return [Paragraph([Run(label)]), *blocks]


def _table(table: DataTable) -> str:
    texts = {id(cell): _cell(cell.blocks).replace("|", r"\|") for row in table.rows for cell in row}
    positions = grid(table)
    written: set[int] = set()

    def text_at(cell: Cell | None, *, may_repeat: bool) -> str:
        text = texts[id(cell)] if cell else ""
        if id(cell) in written and not (may_repeat and len(text) <= MAX_REPEATED_CHARS):
            return ""
        written.add(id(cell))
        return text

    def is_narrow(cell: Cell | None) -> bool:
        return cell is not None and cell.colspan < table.width

    # Markdown has one header row, so each column's headers are joined from the top down.
    header = []
    for column in range(table.width):
        above = {id(row[column]): row[column] for row in positions[: table.header_rows]}.values()
        header.append(" / ".join(filter(None, (text_at(cell, may_repeat=is_narrow(cell)) for cell in above))))
    body = [
        [text_at(cell, may_repeat=is_narrow(cell)) for cell in row] for row in positions[table.header_rows :]
    ]
    rows = (header, ["---"] * table.width, *filter(any, body))
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def _cell(blocks: list[Block]) -> str:
    return "<br>".join(_cell_lines(blocks))


def _cell_lines(blocks: list[Block]) -> Iterator[str]:
    """Yields blocks as lines of inline Markdown, which is all that a cell can hold."""
    for block in _flattened(blocks):
        match block:
            case Paragraph(runs) | Heading(_, runs):
                yield inline_markdown(runs, "<br>")
            case CodeBlock(text):
                yield from (code_span(line.rstrip()) for line in text.split("\n"))
            case Container(_, inner):
                yield from _cell_lines(inner)
            case ItemList(numbering, items):
                for item in items:
                    label = f"{item_label(item.number, numbering)}." if numbering else "•"
                    yield f"{label} {_cell(item.blocks)}"
            case DataTable(caption, rows):
                yield from _cell_lines(caption)
                yield from (" | ".join(_cell(cell.blocks) for cell in row) for row in rows if row)
