"""What a body is and what it says: its kind by type and first bytes, its text by the WHATWG charset rules."""

import codecs
import re
from functools import lru_cache
from typing import Literal

import chardetng_py  # type: ignore[import-untyped]
import webencodings
from msgspec import Struct

from fetchline.pages.prescan import declared_in_html, declared_in_xml, encoding_named

Kind = Literal["html", "json", "xml", "text", "binary"]

_BOMS = {codecs.BOM_UTF8: "utf-8", codecs.BOM_UTF16_LE: "utf-16le", codecs.BOM_UTF16_BE: "utf-16be"}
_ANY_BOM = tuple(_BOMS)
_ESSENCE = re.compile(r"[ \t]*+([\w!#$&^.+-]{1,60}/[\w!#$&^.+-]{1,100})", re.ASCII)
_PARAMETER = re.compile(r""";[ \t]*+([^;=]*+)(?:=(?:"((?:[^"\\]|\\.)*)"?|([^;,]*+)))?""")

_MAGIC = {
    b"%PDF-": "application/pdf",
    b"\x89PNG\r\n": "image/png",
    b"\xff\xd8\xff": "image/jpeg",
    b"GIF87a": "image/gif",
    b"GIF89a": "image/gif",
    b"PK\x03\x04": "application/zip",
    b"\x1f\x8b\x08": "application/gzip",
}
_ANY_MAGIC = tuple(_MAGIC)
_BINARY_BYTE = re.compile(rb"[\x00-\x08\x0b\x0e-\x1a\x1c-\x1f]")
_HTML_START = re.compile(
    rb"\s*+(?:<\?xml[^>]*+>\s*+)?<(?:!--|(?:!doctype html|html|head|body|title|meta|script|style|iframe"
    rb"|table|div|font|main|article|h1|br|[abp])[\s>])",
    re.IGNORECASE,
)
_FEED_START = re.compile(rb"\s*+(?:<\?[^>]*+>\s*+)*<(?:rss|feed|rdf:RDF|urlset|sitemapindex)[\s>]")
_JSON_START = re.compile(rb"""\s*+(?:\{\s*+["}]|\[\s*+(?:[\[{"\]]|-?[\d.]++\s*+(?:,|\]\s*+$)))""")
_UNTYPED = {"application/octet-stream", "binary/octet-stream", "application/unknown", "unknown/unknown"}
_TEXT_SUBTYPES = ("javascript", "ecmascript", "yaml", "toml", "csv", "sql", "ndjson", "jsonl", "urlencoded")
_TYPE_OF = {"html": "text/html", "json": "application/json", "xml": "application/xml", "text": "text/plain"}

# Where Python's codec of the same name is narrower than the standard's decoder.
_WIDER = {"gbk": "gb18030", "iso-2022-jp": "iso2022_jp_ext"}
_LABELS = {"cp874": "windows-874"}
_NOT_ASCII = re.compile(rb"[\x80-\xff]")
GUESS_BYTES = 8192


class Body(Struct, frozen=True, gc=False):
    kind: Kind
    media_type: str | None
    text: str = ""
    utf8: bytes = b""
    """The text in UTF-8: the very bytes that came, where they were that already."""
    encoding: str | None = None
    garbled: bool = False
    """So much failed to decode that this is not the author's text."""


def read_body(data: bytes, content_type: str | None, *, transcoded: bool = False) -> Body:
    media_type, charset = parse_content_type(content_type[:512]) if content_type else (None, None)
    if data.startswith(_ANY_MAGIC):
        sniffed = next(name for magic, name in _MAGIC.items() if data.startswith(magic))
        is_mislabelled = media_type is None or media_type in _UNTYPED or media_type.startswith("text/")
        return Body("binary", sniffed if is_mislabelled else media_type)
    encoding = "utf-8" if transcoded else charset
    start = 0
    if data.startswith(_ANY_BOM):
        start, encoding = next((len(bom), name) for bom, name in _BOMS.items() if data.startswith(bom))
    head = data[start : start + 1024]
    if encoding in ("utf-16le", "utf-16be"):
        head = head.decode(encoding, "replace").encode()
    kind = _kind_of(media_type, head)
    if kind == "binary":
        return Body(kind, media_type or "application/octet-stream")
    if encoding is None and kind in ("html", "xml"):
        encoding = declared_in_html(data) if kind == "html" else declared_in_xml(data)
    media_type = media_type or (_TYPE_OF[kind] if data else None)
    return _decoded(data[start:], kind, media_type, encoding)


@lru_cache(maxsize=256)
def parse_content_type(header: str) -> tuple[str | None, str | None]:
    """The media type in lower case, and the encoding that its first charset parameter names."""
    essence = _ESSENCE.match(header)
    labels = (found[2] or found[3] for found in _PARAMETER.finditer(header) if found[1].lower() == "charset")
    label = next(filter(None, labels), "")
    return essence[1].lower() if essence else None, encoding_named(label.strip("'"))


def _kind_of(media_type: str | None, head: bytes) -> Kind:
    if media_type is None or media_type in _UNTYPED:
        if _BINARY_BYTE.search(head):
            return "binary"
        if _HTML_START.match(head):
            return "html"
        return _data_kind(head) or (
            "xml" if head.startswith(b"<?xml") else "binary" if media_type else "text"
        )
    if media_type in ("text/html", "application/xhtml+xml"):
        # Many servers call everything HTML.
        return _data_kind(head) or "html"
    if media_type.endswith(("/json", "+json")):
        return "html" if _HTML_START.match(head) else "json"
    if media_type.endswith(("/xml", "+xml")):
        return "xml"
    return "text" if media_type.startswith("text/") or media_type.endswith(_TEXT_SUBTYPES) else "binary"


def _data_kind(head: bytes) -> Kind | None:
    return "json" if _JSON_START.match(head) else "xml" if _FEED_START.match(head) else None


def _decoded(data: bytes, kind: Kind, media_type: str | None, encoding: str | None) -> Body:
    if encoding in (None, "utf-8"):
        try:
            text = data.decode()
            return Body(kind, media_type, text, data, "utf-8", _is_garbled(text))
        except UnicodeDecodeError:
            pass
    encoding = encoding or _guess(data)
    text = decode(data, encoding)
    return Body(kind, media_type, text, text.encode(), encoding, _is_garbled(text))


def decode(data: bytes, encoding: str) -> str:
    """Decodes by the standard's name of an encoding. What is not valid becomes U+FFFD."""
    if encoding == "replacement":
        return "\ufffd" if data else ""
    if encoding.startswith("windows-"):
        return codecs.charmap_decode(data, "replace", _windows_table(encoding))[0]
    return str(_codec(encoding).decode(data, "replace")[0])


def _codec(encoding: str) -> codecs.CodecInfo:
    return codecs.lookup(_WIDER[encoding]) if encoding in _WIDER else webencodings.lookup(encoding).codec_info  # type: ignore[union-attr]


@lru_cache
def _windows_table(encoding: str) -> str:
    """The standard fills a Windows code page's gaps below 0xA0 with the control of the same number."""
    chars = _codec(encoding).decode(bytes(range(256)), "replace")[0]
    return "".join(chr(byte) if char == "\ufffd" and byte < 0xA0 else char for byte, char in enumerate(chars))


def _guess(data: bytes) -> str:
    """For an undeclared encoding that is not clean UTF-8: Firefox's detector, on a sample."""
    first = _NOT_ASCII.search(data)
    start = max(0, first.start() - 100) if first else 0
    sample = data[start : start + GUESS_BYTES]
    as_utf8 = sample.decode(errors="replace")
    broken = as_utf8.count("\ufffd")
    # One stray byte does not make a page's other characters Latin.
    if len(as_utf8) - len(as_utf8.encode("ascii", "ignore")) > 4 * broken:
        return "utf-8"
    # A character cut in two would rule out the right encoding.
    whole = sample if len(sample) < GUESS_BYTES else sample[: max(sample.rfind(b" "), sample.rfind(b"<")) + 1]
    detected = chardetng_py.detect(whole or sample)
    return encoding_named(_LABELS.get(detected, detected)) or "windows-1252"


def _is_garbled(text: str) -> bool:
    """Whole words are lost, or it was never text. A lost accent here and there leaves a page readable."""
    sample = text[:: len(text) // 512 | 1]
    lost = sample.count("\ufffd")
    if (lost + sample.count("\0")) * 3 > len(sample):
        return True
    return lost * 50 > len(sample) and text.count("\ufffd" * 4) >= 10
