"""Prints notes, lines, tables and JSON.

All text is escaped as it is printed, so no id, URL or note can send escape codes to the terminal.
"""

import contextlib
import json
import sys
import unicodedata
from collections.abc import Iterable, Sequence

import msgspec

from fetchline.cli.wording import printable
from fetchline.queries.wording import clipped

Cell = str | int | None


def note(message: str) -> None:
    """Prints a one-line message on standard error. If that cannot be written, the command goes on."""
    if sys.stderr:
        with contextlib.suppress(OSError):
            print(f"fetchline: {printable(message)}", file=sys.stderr, flush=True)


def print_line(line: str = "") -> None:
    print(printable(line).rstrip())


def print_json(value: object) -> None:
    """Prints a value as one line of JSON."""
    line = msgspec.json.encode(value).decode()
    if not line.isprintable():  # JSON leaves some control characters and line separators unescaped
        line = "".join(char if char.isprintable() else json.dumps(char)[1:-1] for char in line)
    sys.stdout.buffer.write(f"{line}\n".encode())


def print_table(headings: Sequence[str], rows: Iterable[Sequence[Cell]], widest: int = 60) -> None:
    """Prints aligned columns. A heading that starts with `>` aligns its column to the right.

    Cells longer than `widest` are cut short, except in the last column.
    """
    lines = [[heading.lstrip(">") for heading in headings]]
    for *cells, last in rows:
        lines.append([*(clipped(_cell_text(cell), widest) for cell in cells), _cell_text(last)])
    widths = [max(map(_display_width, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        padded = []
        for heading, text, width in zip(headings, line, widths, strict=True):
            padding = " " * (width - _display_width(text))
            padded.append(padding + text if heading.startswith(">") else text + padding)
        print_line("  ".join(padded))


def print_fields(fields: Iterable[tuple[str, str | None]]) -> None:
    """Prints a line for each label that has a value."""
    for label, text in fields:
        if text:
            print_line(f"  {label:<10} {text}")


def _cell_text(cell: Cell) -> str:
    return "-" if cell is None else f"{cell:,}" if isinstance(cell, int) else printable(cell)


def _display_width(text: str) -> int:
    """The number of terminal columns that the text takes."""
    if text.isascii():
        return len(text)
    return sum(
        0 if unicodedata.combining(char) else 1 + (unicodedata.east_asian_width(char) in "WF")
        for char in text
    )
