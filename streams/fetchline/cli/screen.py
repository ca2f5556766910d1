"""Formats and prints the results of queries.

All text is escaped as it is printed, so no id, URL or note can send escape codes to the terminal.
"""

import json
import sys
import time
import unicodedata
from collections.abc import Iterable, Sequence

import msgspec

from fetchline.cli.output.lines import counted, printable
from fetchline.messages.outcome import Origin
from fetchline.messages.times import parse_time
from fetchline.queries.answers import Freshness, OpenTransaction

Cell = str | int | None

_UNITS = (("d", 86_400), ("h", 3600), ("m", 60), ("s", 1))
_WIDEST_CELL = 60


def print_line(line: str = "") -> None:
    print(printable(line).rstrip())


def print_json(value: object) -> None:
    """Prints a value as one line of JSON."""
    line = msgspec.json.encode(value).decode()
    if not line.isprintable():  # JSON leaves some control characters and line separators unescaped
        line = "".join(char if char.isprintable() else json.dumps(char)[1:-1] for char in line)
    sys.stdout.buffer.write(f"{line}\n".encode())


def print_table(headings: Sequence[str], rows: Iterable[Sequence[Cell]]) -> None:
    """Prints aligned columns. A heading that starts with `>` aligns its column to the right.

    Long cells are cut short, except in the last column.
    """
    lines = [[heading.lstrip(">") for heading in headings]]
    for *cells, last in rows:
        lines.append([*(clipped(_cell_text(cell), _WIDEST_CELL) for cell in cells), _cell_text(last)])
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


def describe_open_transactions(freshness: Freshness) -> list[str]:
    """A sentence for each open transaction that keeps the workers from reading an input partition."""
    return [
        f"{'' if each.fully_read else 'At least '}{counted(each.waiting, 'record')} waiting behind an open"
        f" transaction at {format_position(each)}."
        " No worker can read on until its producer commits or aborts it."
        if each.waiting or not each.fully_read
        else f"A transaction is open at {format_position(each)}. Its records count once it commits."
        for each in freshness.open_transactions
    ]


def print_stalls(freshness: Freshness) -> None:
    """Prints what keeps requests and commands from being read, if anything does."""
    for sentence in describe_open_transactions(freshness):
        print_line(sentence)
    if freshness.workers == 0:
        print_line("No worker is running.")


def print_unreadable_records(freshness: Freshness) -> None:
    if freshness.unreadable_records:
        records = counted(freshness.unreadable_records, "record")
        print_line(
            f"{records} of outcomes or events could not be read; the last is {freshness.last_unreadable}"
        )


def clipped(text: str, chars: int) -> str:
    return text if len(text) <= chars else f"{text[: chars - 1]}…"


def _format_duration(seconds: float) -> str:
    """A duration in its two largest units, as in `3h 20m`."""
    left = round(abs(seconds))
    parts: list[str] = []
    for unit, size in _UNITS:
        count, left = divmod(left, size)
        if count or parts:
            parts.append(f"{count}{unit}" if count else "")
    return " ".join(filter(None, parts[:2])) or "0s"


def format_relative(moment: str) -> str:
    """An RFC 3339 time as `5m ago` or `in 5m`."""
    seconds = time.time() - parse_time(moment)
    return f"{_format_duration(seconds)} ago" if seconds > -0.5 else f"in {_format_duration(seconds)}"


def format_moment(moment: str | None) -> str | None:
    """An RFC 3339 time to the second, followed by how long ago that was."""
    return moment and f"{moment[:19]}Z ({format_relative(moment)})"


def format_position(where: Origin | OpenTransaction | None) -> str:
    """A record's topic, partition and offset."""
    return "" if where is None else f"{where.topic} partition {where.partition} offset {where.offset}"


def format_author(by: str | None, note: str | None) -> str:
    """Who took an action and why, as in `by ann: site is down`."""
    return f"by {by or 'someone'}" + (f": {note}" if note else "")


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
