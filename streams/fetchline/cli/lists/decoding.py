"""Turns a list's bytes into text, and refuses files that are not text lists."""

from fetchline.cli.lists.rows import OnNote
from fetchline.errors import UsageError
from fetchline.text_files import UNICODE, WINDOWS_1252, decode_text

# The first bytes of the formats that people mistake for a list, with what to do instead.
_NOT_TEXT = {
    b"PK\x03\x04": "a workbook or a zip archive; save it as CSV",
    b"\xd0\xcf\x11\xe0": "a workbook; save it as CSV",
    b"\x1f\x8b": "compressed; unpack it, or pipe it in through zcat",
    b"{\\rtf": "rich text; save it as plain text",
    b"%PDF-": "a PDF; save the list as plain text",
}


def decode(data: bytes, name: str, note: OnNote) -> str:
    """The list's text, with `\\n` line ends. Raises UsageError for a file that is not text."""
    for start, what in _NOT_TEXT.items():
        if data.startswith(start):
            raise UsageError(f"{name} is {what}")
    decoded = decode_text(data, (*UNICODE, WINDOWS_1252))
    if decoded is None:
        raise UsageError(f"{name} is not text in a known encoding; save the list as UTF-8")
    text = str(decoded).replace("\ufeff", "")  # files that were joined have byte-order marks in the middle
    # Some programs end a file with Ctrl-Z, or pad it with NULs. Most binary data is valid Windows-1252,
    # so there a NUL is never taken for padding.
    text = text.rstrip("\x1a" if decoded.encoding == WINDOWS_1252 else "\0\x1a")
    text = text.replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n")
    if "\0" in text:
        line = text.count("\n", 0, text.index("\0")) + 1
        raise UsageError(
            f"{name} is not text: line {line} has a NUL byte, as binary files and UTF-16 with no "
            "byte-order mark do; save the list as UTF-8"
        )
    if decoded.encoding == WINDOWS_1252:
        note(f"{name} is not UTF-8, so it is read as Windows-1252")
    return text
