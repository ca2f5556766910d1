"""From a list's bytes to its text."""

import codecs

from fetchline.cli.lists.rows import OnNote
from fetchline.errors import UsageError

# UTF-32 comes first, because its little-endian mark starts with that of UTF-16.
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8",
}
_NOT_TEXT = {
    b"PK\x03\x04": "a workbook or a zip archive; save it as CSV",
    b"\xd0\xcf\x11\xe0": "a workbook; save it as CSV",
    b"\x1f\x8b": "compressed; unpack it, or pipe it in through zcat",
    b"{\\rtf": "rich text; save it as plain text",
    b"%PDF-": "a PDF; save the list as plain text",
}


def decode(data: bytes, name: str, note: OnNote) -> str:
    """The text, with `\\n` line ends and no byte-order marks, which joined files have in the middle too."""
    for start, what in _NOT_TEXT.items():
        if data.startswith(start):
            raise UsageError(f"{name} is {what}")
    encoding = next((encoding for mark, encoding in _MARKS.items() if data.startswith(mark)), None)
    try:
        text = data.decode(encoding or _unmarked_encoding(data))
    except UnicodeDecodeError as error:
        if encoding or b"\0" in data:
            raise UsageError(f"{name} is not text (at byte {error.start}); save it as UTF-8") from None
        note(f"{name} is not UTF-8, so it is read as Windows-1252")
        text = "\n".join(map(_decode_legacy, data.splitlines()))
    text = text.rstrip("\0\x1a")
    if "\0" in text:
        raise UsageError(f"{name} is not text; save the list as UTF-8")
    return text.replace("\ufeff", "").replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n")


def _unmarked_encoding(data: bytes) -> str:
    """In UTF-16, every other byte of an address is zero."""
    even, odd = data[0:4096:2], data[1:4096:2]
    if odd.count(0) > len(odd) / 2:
        return "utf-16-le"
    return "utf-16-be" if even.count(0) > len(even) / 2 else "utf-8"


def _decode_legacy(line: bytes) -> str:
    """One stray byte must not garble the lines that are UTF-8."""
    try:
        return line.decode()
    except UnicodeDecodeError:
        return line.decode("cp1252", errors="replace")
