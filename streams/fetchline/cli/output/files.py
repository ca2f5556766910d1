"""Writes outcomes to the file that --out names."""

import contextlib
import os
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Self

import msgspec

from fetchline.cli.output.sheet import write_sheet
from fetchline.errors import FetchlineError, UsageError
from fetchline.messages.outcome import Outcome

_SHEET_EXTENSIONS = (".csv", ".tsv")
_UNSUPPORTED_EXTENSIONS = (".xlsx", ".xls", ".ods", ".parquet", ".gz", ".zip")


def check_out(out: Path, sources: list[str]) -> None:
    """Raises UsageError if the --out file cannot be written, so that this is known before any fetch."""
    if out.suffix.lower() in _UNSUPPORTED_EXTENSIONS:
        raise UsageError(f"--out cannot write {out.suffix} files; name a .jsonl, .csv or .tsv file")
    if os.path.isfile(out) and any(os.path.isfile(source) and out.samefile(source) for source in sources):
        raise UsageError(f"--out {out} would overwrite the list itself")
    try:
        out.parent.mkdir(parents=True, exist_ok=True)
        if out.is_dir() or out.is_file():
            out.open("ab").close()
        elif not out.exists():
            tempfile.TemporaryFile(dir=out.parent).close()
    except OSError as error:
        raise UsageError(f"cannot write {out}: {error.strerror}") from None


def one_line(value: bytes) -> bytes:
    """An outcome's JSON as one line. Its `meta` is passed through raw, and may have line breaks."""
    return value.replace(b"\n", b" ").replace(b"\r", b" ") + b"\n"


class OutFile:
    """An output file that takes outcomes in any order, and sorts them by position when it is closed.

    JSON Lines are written as they arrive, so that the file can be followed. A sheet needs all its columns
    first, so its rows wait in a temporary file.
    """

    def __init__(self, path: Path) -> None:
        self._path = path
        self._is_sheet = path.suffix.lower() in _SHEET_EXTENSIONS
        self._is_stream = path.exists() and not path.is_file()
        self._line_offsets: list[tuple[int, int]] = []
        """Each outcome's position in the final order, and the byte offset of its line in the file."""
        self._size = 0

    def __enter__(self) -> Self:
        with self._as_write_error():
            self._file: IO[bytes] = (
                tempfile.TemporaryFile(dir=None if self._is_stream else self._path.parent)
                if self._is_sheet
                else self._path.open("wb" if self._is_stream else "w+b")
            )
        return self

    def add(self, position: int, value: bytes) -> None:
        self._line_offsets.append((position, self._size))
        with self._as_write_error():
            self._size += self._file.write(one_line(value))
            self._file.flush()

    def __exit__(self, *_: object) -> None:
        with self._as_write_error(), self._file:
            if self._is_sheet:
                # Without the byte-order mark, Excel reads UTF-8 as the local code page.
                with self._path.open("w", encoding="utf-8-sig", newline="") as sheet:
                    write_sheet(self._outcomes, sheet, self._path)
            elif not self._is_stream and self._line_offsets != sorted(self._line_offsets):
                with tempfile.TemporaryFile(dir=self._path.parent) as ordered:
                    ordered.writelines(self._lines())
                    ordered.seek(0)
                    self._file.seek(0)
                    shutil.copyfileobj(ordered, self._file)

    def _lines(self) -> Iterator[bytes]:
        for _, start in sorted(self._line_offsets):
            self._file.seek(start)
            yield self._file.readline()

    def _outcomes(self) -> Iterator[Outcome]:
        return (msgspec.json.decode(line, type=Outcome) for line in self._lines())

    @contextlib.contextmanager
    def _as_write_error(self) -> Iterator[None]:
        try:
            yield
        except BrokenPipeError:
            raise
        except OSError as error:
            raise FetchlineError(f"cannot write {self._path}: {error.strerror}") from None
