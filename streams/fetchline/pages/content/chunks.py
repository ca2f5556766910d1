"""Splits Markdown into chunks for embedding.

A chunk never spans two sections, so an edit in one section cannot move a boundary in another.
"""

import hashlib
import re
from collections.abc import Iterable, Iterator
from typing import TypedDict

from fetchline.pages.content.markdown_blocks import (
    FencedCode,
    MarkdownBlock,
    MarkdownHeading,
    PipeTable,
    read_blocks,
)

# The places where text may be cut, from the best to the worst. Each pattern finds the last one.
_BREAKS = tuple(
    re.compile(f".*(?:{place})", re.DOTALL)
    for place in (r"\n", r"(?<!\d)[.!?][\"')”’]? |[。！？]", r"[,;:] |[，、；]", r"(?<!\d) | (?!\d)")
)
_LAST_SPACE = re.compile(r".*\s", re.DOTALL)
_CELL_BORDER = re.compile(r"(?<!\\)\|")
_MIN_CELL_CHARS = 10


class Chunk(TypedDict):
    """A piece of Markdown, the headings that it stands under, and the SHA-256 of its text."""

    text: str
    headings: list[str]
    sha256: str


def chunks(markdown: str, max_chars: int) -> list[Chunk]:
    """Splits Markdown at each heading, and then into pieces of at most `max_chars` characters."""
    return [
        Chunk(text=text, headings=headings, sha256=hashlib.sha256(text.encode()).hexdigest())
        for headings, blocks in _sections(read_blocks(markdown))
        for text in _pack(blocks, max_chars)
        if text.strip()
    ]


def _sections(blocks: Iterable[MarkdownBlock]) -> Iterator[tuple[list[str], list[MarkdownBlock]]]:
    """Yields each section's blocks, with the titles of its own heading and of those above it."""
    titles: dict[int, str] = {}
    section: list[MarkdownBlock] = []
    for block in blocks:
        if isinstance(block, MarkdownHeading):
            yield list(filter(None, titles.values())), section
            titles = {level: title for level, title in titles.items() if level < block.level}
            titles[block.level] = block.title
            section = []
        section.append(block)
    yield list(filter(None, titles.values())), section


def _pack(blocks: list[MarkdownBlock], limit: int) -> Iterator[str]:
    """Fills chunks with whole blocks, and splits a block only if it must."""
    parts: list[str] = []
    size = 0
    for index, block in enumerate(blocks):
        room = limit - size - len(block.gap)
        if parts and len(block.text) <= room:
            parts += (block.gap, block.text)
            size += len(block.gap) + len(block.text)
            continue
        # A heading stays with the start of its section, unless that would split code or a table needlessly.
        stays_whole = isinstance(block, FencedCode | PipeTable) and len(block.text) <= limit
        joins_heading = (
            index == 1 and isinstance(blocks[0], MarkdownHeading) and room >= limit // 2 and not stays_whole
        )
        pieces = _split(block, room if joins_heading else limit, limit)
        if joins_heading:
            pieces[0] = "".join((*parts, block.gap, pieces[0]))
        else:
            yield "".join(parts)
        yield from pieces[:-1]
        parts, size = [pieces[-1]], len(pieces[-1])
    yield "".join(parts)


def _split(block: MarkdownBlock, first_limit: int, limit: int) -> list[str]:
    """Splits a block into pieces of at most `limit` characters. The first has at most `first_limit`."""
    if len(block.text) <= first_limit:
        return [block.text]
    if isinstance(block, FencedCode | PipeTable):
        head, tail = (block.opening, block.closing) if isinstance(block, FencedCode) else (block.header, "")
        frame = len(head) + len(tail)
        # A frame that fills most of each chunk would multiply the size of the output.
        if block.lines and frame <= limit * 3 // 4:
            room = limit - frame
            cut = _cut_code_line if isinstance(block, FencedCode) else _cut_row
            lines = (
                part for line in block.lines for part in ([line] if len(line) <= room else cut(line, room))
            )
            bodies = _fill(lines, first_limit - frame, room)
            return ["" if body is None else head + body + tail for body in bodies]
    return list(_cut_text(block.text, first_limit, limit))


def _fill(lines: Iterable[str], first_room: int, room: int) -> Iterator[str | None]:
    """Joins as many lines as fit. The first result is None if the first line does not fit in `first_room`."""
    taken: list[str] = []
    left = first_room
    for line in lines:
        if len(line) > left:
            yield "\n".join(taken) if taken else None
            taken, left = [], room
        taken.append(line)
        left -= len(line) + 1
    yield "\n".join(taken)


def _cut_code_line(line: str, room: int) -> Iterator[str]:
    return _cut_text(line, room, room)


def _cut_row(row: str, room: int) -> Iterator[str]:
    """Spreads a table row over several, in which each value keeps its column and the others are empty."""
    margin, *cells = _CELL_BORDER.split(row.rstrip().removesuffix("|"))
    cell_room = room - len(margin) - 3 * len(cells) - 1
    if margin.strip(" \t>") or cell_room < max(_MIN_CELL_CHARS, room // 4):
        yield from _cut_text(row, room, room)
        return
    values, left = [""] * len(cells), cell_room
    for column, cell in enumerate(cells):
        for part in _cut_text(cell.strip(), cell_room, cell_room):
            if len(part) > left or values[column]:
                yield f"{margin}| {' | '.join(values)} |"
                values, left = [""] * len(cells), cell_room
            values[column] = part
            left -= len(part)
    yield f"{margin}| {' | '.join(values)} |"


def _cut_text(text: str, first_limit: int, limit: int) -> Iterator[str]:
    """Cuts text after a line, a sentence, a clause or a word, and inside a word only if it is too long."""
    start, room = 0, first_limit
    while len(text) - start > room:
        end = start + room
        found = (pattern.match(text, start + room // 3, end) for pattern in _BREAKS)
        if place := next(filter(None, found), None) or _LAST_SPACE.match(text, start, end):
            end = place.end()
        yield text[start:end].rstrip()
        start, room = end, limit
    yield text[start:]
