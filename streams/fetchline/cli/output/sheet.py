"""Writes outcomes as CSV or TSV that is safe to open in a spreadsheet."""

import csv
import hashlib
import re
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import IO, Any

import msgspec

from fetchline.messages.outcome import Outcome

CELL_LIMIT = 32_767  # Excel's limit, in UTF-16 units; a longer cell spills into the rows below

_OUTCOME_COLUMNS = ("id", "url", "state")
_REASON_COLUMNS = ("code", "detail")
_PAGE_COLUMNS = ("status", "title", "final_url", "content_type", "bytes", "sha256", "changed")
_LAST_COLUMNS = ("attempts", "finished_at", "tenant", "batch")
_CRAWL_COLUMNS = ("pages", "accepted", "rejected", "truncated", "skipped")
_EXTRA_COLUMN_ORDER = ("parent_id", "crawl.", "meta.", "meta", "fields.", "content.", "file.")
_FORMAT_EXTENSIONS = {
    "html": "html",
    "clean_html": "html",
    "markdown": "md",
    "chunks": "json",
    "links": "json",
    "data": "json",
}
_FORMULA = re.compile(r"[\t\r\n]|\s*[=+\-@＝＋－＠]")
_NEGATIVE_NUMBER = re.compile(r"-\d+(?:\.\d+)?")


def write_sheet(outcomes: Callable[[], Iterable[Outcome]], file: IO[str], out: Path) -> None:
    """Writes the sheet. `outcomes` is called twice: to find the columns, and then to write the rows."""
    files = out.with_name(f"{out.name}.files")
    extra = {name: None for outcome in outcomes() for name in _extra_cells(outcome, files, save=False)}
    columns = [*_OUTCOME_COLUMNS, *_REASON_COLUMNS, *_PAGE_COLUMNS, *_LAST_COLUMNS]
    columns += sorted(
        extra, key=lambda name: [name.startswith(group) for group in _EXTRA_COLUMN_ORDER].index(True)
    )
    # Every cell is quoted, so that a spreadsheet that expects another delimiter cannot split one and find
    # a formula inside it.
    writer = csv.writer(file, delimiter="\t" if out.suffix.lower() == ".tsv" else ",", quoting=csv.QUOTE_ALL)
    writer.writerow(map(as_cell, columns))
    for outcome in outcomes():
        cells = {name: getattr(outcome, name) for name in (*_OUTCOME_COLUMNS, *_LAST_COLUMNS)}
        cells |= {name: getattr(outcome.reason, name, None) for name in _REASON_COLUMNS}
        cells |= {name: getattr(outcome.page, name, None) for name in _PAGE_COLUMNS}
        cells |= _extra_cells(outcome, files, save=True)
        writer.writerow(as_cell(cells.get(name)) for name in columns)


def as_cell(value: Any) -> str:
    """A value as a cell's text, with an apostrophe in front if a spreadsheet would run it as a formula."""
    text = _as_text(value).replace("\0", "")
    return f"'{text}" if _FORMULA.match(text) and not _NEGATIVE_NUMBER.fullmatch(text) else text


def _as_text(value: Any) -> str:
    if isinstance(value, msgspec.Raw):
        written = bytes(value).decode(errors="replace")
        try:
            return msgspec.json.decode(value, type=str | None) or ""
        except (ValueError, RecursionError):
            return written
    return (
        str(value) if isinstance(value, str) else "" if value is None else msgspec.json.encode(value).decode()
    )


def _extra_cells(outcome: Outcome, files: Path, *, save: bool) -> dict[str, Any]:
    """The cells of the columns that vary: a crawl's, meta, fields, content and files.

    A value that is too long for a cell is saved in the folder `files`, and a `file.` column has its URL.
    """
    cells = _meta_cells(outcome.meta)
    if outcome.parent_id is not None:
        cells["parent_id"] = outcome.parent_id
    if outcome.crawl:
        cells |= {f"crawl.{name}": getattr(outcome.crawl, name) for name in _CRAWL_COLUMNS}
    if page := outcome.page:
        cells |= {f"fields.{name}": value for name, value in page.fields.items()}
        cells |= {f"content.{name}": value for name, value in page.content.items()}
        cells |= {f"file.{name}": url for name, url in page.refs.items()}
    for name, value in list(cells.items()):
        text = _as_text(value)
        if len(text) >= CELL_LIMIT or len(text.encode("utf-16-le")) // 2 >= CELL_LIMIT:
            short_name = name.removeprefix("content.")
            del cells[name]
            cells[f"file.{short_name}"] = (
                _save_to_file(text, files, _FORMAT_EXTENSIONS.get(short_name, "txt")) if save else ""
            )
    return cells


def _meta_cells(meta: msgspec.Raw) -> dict[str, Any]:
    try:
        values = msgspec.json.decode(meta, type=dict[str, msgspec.Raw] | None)
    except (ValueError, RecursionError):
        return {"meta": meta}
    return {f"meta.{name}": value for name, value in (values or {}).items()}


def _save_to_file(text: str, folder: Path, extension: str) -> str:
    data = text.encode()
    path = folder.absolute() / f"{hashlib.sha256(data).hexdigest()[:32]}.{extension}"
    folder.mkdir(exist_ok=True)
    path.write_bytes(data)
    return path.as_uri()
