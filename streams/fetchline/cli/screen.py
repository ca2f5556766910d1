"""Answers for a terminal. Everything goes through `say`, so no id, URL or note can drive it."""

import json
import sys
import time
import unicodedata
from collections.abc import Iterable, Sequence

import msgspec

from fetchline.cli.output.lines import counted, printable
from fetchline.messages.outcome import Origin
from fetchline.messages.times import parse_time
from fetchline.queries.answers import Freshness, OpenTransaction, Pointer

Cell = str | int | None

_UNITS = (("d", 86_400), ("h", 3600), ("m", 60), ("s", 1))
_WIDEST_CELL = 60


def say(line: str = "") -> None:
    print(printable(line).rstrip())


def say_json(value: object) -> None:
    line = msgspec.json.encode(value).decode()
    if not line.isprintable():  # JSON leaves some controls and line separators bare
        line = "".join(char if char.isprintable() else json.dumps(char)[1:-1] for char in line)
    sys.stdout.buffer.write(f"{line}\n".encode())


def say_table(heads: Sequence[str], rows: Iterable[Sequence[Cell]]) -> None:
    """A head that starts with `>` is of a column set to the right. Only the last column is never cut."""
    lines = [[head.lstrip(">") for head in heads]]
    for *cells, last in rows:
        lines.append([*(clipped(_text(cell), _WIDEST_CELL) for cell in cells), _text(last)])
    widths = [max(map(_width, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        padded = []
        for head, text, width in zip(heads, line, widths, strict=True):
            padding = " " * (width - _width(text))
            padded.append(padding + text if head.startswith(">") else text + padding)
        say("  ".join(padded))


def say_facts(facts: Iterable[tuple[str, str | None]]) -> None:
    for label, text in facts:
        if text:
            say(f"  {label:<10} {text}")


def open_transactions(sight: Freshness) -> list[str]:
    """A sentence for each open transaction that keeps the workers from reading an input partition."""
    return [
        f"{'' if each.fully_read else 'At least '}{counted(each.waiting, 'record')} waiting behind an open"
        f" transaction at {place(each)}. No worker can read on until its producer commits or aborts it."
        if each.waiting or not each.fully_read
        else f"A transaction is open at {place(each)}. Its records count once it commits."
        for each in sight.open_transactions
    ]


def say_stalls(sight: Freshness) -> None:
    """Says what keeps requests and commands from being read, if anything does."""
    for sentence in open_transactions(sight):
        say(sentence)
    if sight.workers == 0:
        say("No worker is running.")


def say_if_unreadable(sight: Freshness) -> None:
    if sight.unreadable_records:
        records = counted(sight.unreadable_records, "record")
        say(f"{records} of outcomes or events could not be read; the last is {sight.last_unreadable}")


def clipped(text: str, chars: int) -> str:
    return text if len(text) <= chars else f"{text[: chars - 1]}…"


def span(seconds: float) -> str:
    """In its two largest units, as `3h 20m`."""
    left = round(abs(seconds))
    parts: list[str] = []
    for unit, size in _UNITS:
        count, left = divmod(left, size)
        if count or parts:
            parts.append(f"{count}{unit}" if count else "")
    return " ".join(filter(None, parts[:2])) or "0s"


def ago(moment: str) -> str:
    seconds = time.time() - parse_time(moment)
    return f"{span(seconds)} ago" if seconds > -0.5 else f"in {span(seconds)}"


def when(moment: str | None) -> str | None:
    return moment and f"{moment[:19]}Z ({ago(moment)})"


def place(where: Origin | Pointer | OpenTransaction | None) -> str:
    return "" if where is None else f"{where.topic} partition {where.partition} offset {where.offset}"


def signed(by: str | None, note: str | None) -> str:
    return f"by {by or 'someone'}" + (f": {note}" if note else "")


def _text(cell: Cell) -> str:
    return "-" if cell is None else f"{cell:,}" if isinstance(cell, int) else printable(cell)


def _width(text: str) -> int:
    if text.isascii():
        return len(text)
    return sum(
        0 if unicodedata.combining(char) else 1 + (unicodedata.east_asian_width(char) in "WF")
        for char in text
    )
