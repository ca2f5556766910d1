"""Classifies a response body by its Content-Type and first bytes, and decodes it if it is text."""

import codecs
import re
from typing import Literal

from msgspec import Struct
from w3lib.encoding import html_to_unicode, read_bom

Kind = Literal["html", "json", "xml", "text", "binary"]

SNIFF_BYTES = 1024
ZIP_MAGIC = b"PK\x03\x04"
OLE_MAGIC = b"\xd0\xcf\x11\xe0"

_MEDIA_TYPE = re.compile(r"[ \t]*+([\w!#$&^.+-]{1,60}/[\w!#$&^.+-]{1,100})", re.ASCII)
_MAGIC = {
    b"\x89PNG\r\n": "image/png",
    b"\xff\xd8\xff": "image/jpeg",
    b"GIF87a": "image/gif",
    b"GIF89a": "image/gif",
    ZIP_MAGIC: "application/zip",
    OLE_MAGIC: "application/x-ole-storage",
    b"\x1f\x8b\x08": "application/gzip",
}
_ANY_MAGIC = tuple(_MAGIC)
_PDF_START = re.compile(rb"(?:\xef\xbb\xbf|[\s\0])*+%PDF-")
_OFFICE_TYPE = "application/vnd.openxmlformats-officedocument."
_OFFICE_PARTS = {
    b"word/document.xml": f"{_OFFICE_TYPE}wordprocessingml.document",
    b"ppt/presentation.xml": f"{_OFFICE_TYPE}presentationml.presentation",
    b"xl/workbook.xml": f"{_OFFICE_TYPE}spreadsheetml.sheet",
}
_ZIP_DIRECTORY_BYTES = 64 * 1024
_BINARY_BYTE = re.compile(rb"[\x00-\x08\x0b\x0e-\x1a\x1c-\x1f]")
_BINARY_CHARACTER = re.compile(_BINARY_BYTE.pattern.decode())
# The signatures as they read once a provider has decoded them, as UTF-8 or as Latin-1.
_DECODED_MAGIC = tuple(magic.decode(name, "replace") for magic in _MAGIC for name in ("utf-8", "latin-1"))
_DECODED_PDF_START = re.compile(r"[\s\0\ufeff]*+%PDF-\d")
_MARKUP = re.compile(r"<(script|style)\b(?:[^<]++|<(?!/\1))*+|<[^<>]*+>|\s++", re.IGNORECASE)
_HTML_START = re.compile(
    rb"\s*+(?:<\?xml[^>]*+>\s*+)?<(?:!--|(?:!doctype html|html|head|body|title|meta|script|style|iframe"
    rb"|table|div|font|main|article|h1|br|[abp])[\s>])",
    re.IGNORECASE,
)
_FEED_START = re.compile(rb"\s*+(?:<\?[^>]*+>\s*+)*<(?:rss|feed|rdf:RDF|urlset|sitemapindex)[\s>]")
_JSON_START = re.compile(rb"""\s*+(?:\{\s*+["}]|\[\s*+(?:[\[{"\]]|-?[\d.]++\s*+(?:,|\]\s*+$)))""")
_UNTYPED = {"application/octet-stream", "binary/octet-stream", "application/unknown", "unknown/unknown"}
_JSON_SUFFIXES = ("/json", "+json")
_XML_SUFFIXES = ("/xml", "+xml")
_TEXT_SUFFIXES = (
    *_JSON_SUFFIXES,
    *_XML_SUFFIXES,
    *("javascript", "ecmascript", "yaml", "toml", "csv", "sql", "ndjson", "jsonl", "urlencoded"),
)
_TYPE_OF = {"html": "text/html", "json": "application/json", "xml": "application/xml", "text": "text/plain"}


class Body(Struct, frozen=True, gc=False):
    """A response body's kind and media type, and its text unless it is binary."""

    kind: Kind
    media_type: str | None
    text: str = ""
    utf8: bytes = b""
    encoding: str | None = None
    """The encoding that the body was decoded from. None if it is binary, or if the decoder failed."""
    garbled: bool = False
    """Whether so much failed to decode that the text is unusable."""


def read_body(data: bytes, content_type: str | None, *, transcoded: bool = False) -> Body:
    """Classifies and decodes a body. A `transcoded` body is UTF-8 already, whatever it declares."""
    content_type = (content_type or "")[:512]
    declared = _MEDIA_TYPE.match(content_type)
    media_type = declared[1].lower() if declared else None
    if binary_type := _binary_type(data, media_type):
        if is_pdf(data) or not _is_page_in_place_of_file(data):
            return Body("binary", binary_type)
        media_type = "text/html"
    try:
        encoding, text = html_to_unicode("charset=utf-8" if transcoded else content_type, data)
    except BaseException as error:
        # w3lib's Rust code panics on a body that ends in "<meta". A panic is not an Exception, so it would
        # pass every handler and end the worker. Its class cannot be imported.
        if type(error).__name__ != "PanicException":
            raise
        encoding, text = None, ""
    # Most pages are valid UTF-8, and encoding them again would cost twice as much as decoding them did.
    is_valid_utf8 = encoding == "utf-8" and "\ufffd" not in text
    utf8 = data.removeprefix(codecs.BOM_UTF8) if is_valid_utf8 else text.encode()
    kind = _sniff_kind(media_type, (utf8 or data)[:SNIFF_BYTES])
    if kind == "binary":
        return Body(kind, media_type or "application/octet-stream")
    media_type = media_type or (_TYPE_OF[kind] if data else None)
    return Body(kind, media_type, text, utf8, encoding, garbled=encoding is None or is_garbled(text))


def is_pdf(data: bytes) -> bool:
    """Whether the data is a PDF. Servers often send a blank line or a warning before one."""
    if _PDF_START.match(data, 0, SNIFF_BYTES):
        return True
    # Text that only mentions the header does not end as a PDF does. An archive may hold a PDF unpacked.
    has_header = data.find(b"%PDF-", 0, SNIFF_BYTES) >= 0 and not data.startswith(_ANY_MAGIC)
    return has_header and data[-SNIFF_BYTES:].rstrip().endswith(b"%%EOF")


def read_mislabelled_text(data: bytes, media_type: str | None) -> Body | None:
    """Decodes a body whose binary type is one that servers also give to text. None if it is not text."""
    # Windows and many servers call a CSV file an Excel file.
    if media_type not in (*_UNTYPED, "application/vnd.ms-excel") or data.startswith(b"{\\rtf"):
        return None
    body = read_body(data, None)
    return None if body.kind == "binary" or body.garbled else body


def _is_page_in_place_of_file(data: bytes) -> bool:
    """Whether a body that is declared as a file is an HTML page, such as the login form that guards it."""
    head = data[:SNIFF_BYTES].removeprefix(codecs.BOM_UTF8)
    return bool(_HTML_START.match(head)) and not _BINARY_BYTE.search(head) and b"<svg" not in head


def _magic_type(data: bytes) -> str | None:
    """The media type that the body's own signature shows."""
    if not data.startswith(_ANY_MAGIC):
        return "application/pdf" if is_pdf(data) else None
    if data.startswith(ZIP_MAGIC):
        directory = data[-_ZIP_DIRECTORY_BYTES:]
        if office_type := next((name for part, name in _OFFICE_PARTS.items() if part in directory), None):
            return office_type
    return next(name for magic, name in _MAGIC.items() if data.startswith(magic))


def _binary_type(data: bytes, media_type: str | None) -> str | None:
    """The media type of a body that is clearly binary, and so is not worth decoding."""
    is_untyped = media_type is None or media_type in _UNTYPED
    declared = media_type or "application/octet-stream"
    if sniffed := _magic_type(data):
        return sniffed if is_untyped or declared.startswith("text/") else declared
    if is_untyped:
        # UTF-16 text is full of NUL bytes, but it starts with a byte order mark.
        return declared if _BINARY_BYTE.search(data, 0, SNIFF_BYTES) and not read_bom(data)[0] else None
    return None if declared.startswith("text/") or declared.endswith(_TEXT_SUFFIXES) else declared


def _sniff_kind(media_type: str | None, head: bytes) -> Kind:
    """The kind of a decoded body. Its first bytes overrule the media types that servers often get wrong."""
    if media_type is None or media_type in _UNTYPED:
        if _BINARY_BYTE.search(head):
            return "binary"
        if _HTML_START.match(head):
            return "html"
        return _json_or_feed(head) or (
            "xml" if head.startswith(b"<?xml") else "binary" if media_type else "text"
        )
    if media_type in ("text/html", "application/xhtml+xml"):
        return _json_or_feed(head) or "html"
    if media_type.endswith(_JSON_SUFFIXES):
        return "html" if _HTML_START.match(head) else "json"
    return "xml" if media_type.endswith(_XML_SUFFIXES) else "text"


def _json_or_feed(head: bytes) -> Kind | None:
    return "json" if _JSON_START.match(head) else "xml" if _FEED_START.match(head) else None


def is_decoded_file(start: str) -> bool:
    """Whether a text, of which this is the start, is a binary file that was ruined by being decoded."""
    if _DECODED_PDF_START.match(start):
        return True
    return start.startswith(_DECODED_MAGIC) and _BINARY_CHARACTER.search(start, 0, 64) is not None


def is_garbled(text: str) -> bool:
    """Whether whole words failed to decode, or the body was never text. A few lost accents do not count."""
    sample = text[:: len(text) // 512 | 1]
    # Compressed data has control characters of every kind, whatever encoding it is read in.
    if len(set(_BINARY_CHARACTER.findall(sample))) >= 10 or sample.count("\0") * 3 > len(sample):
        return True
    lost = text.count("\ufffd")
    if lost < 4:
        return False
    if lost * 50 > len(text) and text.count("\ufffd" * 4) >= 10:
        return True
    # Markup would hide the loss of all that a reader sees.
    visible = _MARKUP.sub("", text)
    return visible.count("\ufffd") > max(len(visible) / 5, 3)
