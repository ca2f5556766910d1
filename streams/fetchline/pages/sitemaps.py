"""Parses sitemaps, sitemap indexes, and RSS and Atom feeds, plain or gzipped, into their entries."""

import gzip
import io
import re
import zlib
from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from typing import Any, Literal, NamedTuple

from fetchline.messages.identity import web_url
from fetchline.pages.body import read_body

# These are the limits of the sitemap protocol.
MAX_ENTRIES = 50_000
MAX_BYTES = 50 * 1024 * 1024

SitemapKind = Literal["urlset", "index", "feed"]

_KINDS: dict[str, SitemapKind] = {
    "urlset": "urlset",
    "sitemapindex": "index",
    "rss": "feed",
    "RDF": "feed",
    "feed": "feed",
}
_ENTRY_NAMES = ("url", "sitemap", "item", "entry")
_ENTRY_PARENTS = ("channel", *_KINDS)
_URL_FIELDS = ("loc", "link", "guid")
_DATE_FIELDS = ("lastmod", "updated", "modified", "pubDate", "date", "published")
_XML_BASE = "{http://www.w3.org/XML/1998/namespace}base"
_GZIP_MAGIC = b"\x1f\x8b"
_HEAD_BYTES = 16 * 1024
_PARSE_STEP_CHARS = 64 * 1024
_MAX_DEPTH = 256
_ROOT = re.compile(
    r"(?:\s|<\?.*?\?>|<!--.*?-->|<!DOCTYPE[^>\[]*+(?:\[.*?\]\s*+)?>)*+<(?:[\w.-]+:)?(\w+)[\s/>]", re.DOTALL
)
_URL_LINE = re.compile(r"\s*https?://\S+[ \t]*(?:[\r\n]|$)")
_TOO_MANY_ENTRIES = f"has more than {MAX_ENTRIES:,} entries, which is the limit for a sitemap"
_BARE_AMPERSAND = re.compile(r"&(?!(?:amp|lt|gt|quot|apos|#\d{1,7}|#x[0-9a-fA-F]{1,6});)")
_YEAR_OR_MONTH = re.compile(r"\d{4}(?:-\d\d)?")


class SitemapEntry(NamedTuple):
    """A page, or in an index another sitemap."""

    url: str
    """As the file gives it, or resolved if it is relative and has a base. It may be invalid or empty."""
    lastmod: datetime | None
    """When it last changed. A time with no zone is taken as UTC, and one that cannot be read is None."""


class Sitemap(NamedTuple):
    """The entries of a sitemap or a feed, in order and with any repeats."""

    kind: SitemapKind
    entries: list[SitemapEntry]


class SitemapError(ValueError):
    """A sitemap is malformed or over a limit. The message is worded to follow the sitemap's name."""


def is_sitemap(data: bytes) -> bool:
    """Whether the data starts as a sitemap, an index or a feed does."""
    root = _ROOT.match(_head_of(data))
    return root is not None and root[1] in _KINDS


def parse_sitemap(data: bytes, url: str | None = None) -> Sitemap:
    """Parses a sitemap or a feed, whose own `url` is the base of relative links. Raises SitemapError.

    No tree is built, nothing is loaded, and no entity that the file defines is expanded.
    """
    # lxml takes 5 MB of memory, and most processes never meet XML.
    from lxml import etree

    from fetchline.pages.xml_tree import CDATA_OR_COMMENT

    text = read_body(_unpack(data), "application/xml").text.lstrip()
    collector = _EntryCollector(url)
    # The library's stubs demand methods that lxml itself treats as optional.
    target: Any = collector
    parser = etree.XMLParser(target=target, encoding="utf-8", resolve_entities=False, no_network=True)
    # Many sitemaps have bare ampersands in their URLs. Escaping them also disarms every entity.
    parts = CDATA_OR_COMMENT.split(text.rstrip("\0\x1a"))
    parts[::2] = [_BARE_AMPERSAND.sub("&amp;", part) for part in parts[::2]]
    text = "".join(parts)
    try:
        for start in range(0, len(text), _PARSE_STEP_CHARS):
            parser.feed(text[start : start + _PARSE_STEP_CHARS].encode())
        parser.close()
    except etree.XMLSyntaxError as error:
        raise SitemapError(f"is not valid XML: {error.msg[:200]}") from None
    return Sitemap(collector.kind, collector.entries)


def is_text_sitemap(data: bytes) -> bool:
    """Whether the data starts as a sitemap in text form does, with a URL on a line of its own."""
    return _URL_LINE.match(_head_of(data)) is not None


def parse_text_sitemap(data: bytes) -> Sitemap:
    """Parses a sitemap that has one URL on each line. Raises SitemapError."""
    words = read_body(_unpack(data), "text/plain").text.split(maxsplit=MAX_ENTRIES)
    if len(words) > MAX_ENTRIES:
        raise SitemapError(_TOO_MANY_ENTRIES)
    return Sitemap("urlset", [SitemapEntry(word, None) for word in words if "://" in word])


def _head_of(data: bytes) -> str:
    head = data[:_HEAD_BYTES]
    if head.startswith(_GZIP_MAGIC):
        with suppress(zlib.error):
            head = zlib.decompressobj(wbits=31).decompress(head, _HEAD_BYTES)
    return read_body(head, "application/xml").text


def _unpack(data: bytes) -> bytes:
    if data.startswith(_GZIP_MAGIC):
        try:
            data = gzip.GzipFile(fileobj=io.BytesIO(data)).read(MAX_BYTES + 1)
        except (OSError, EOFError, zlib.error) as error:
            raise SitemapError(f"is a damaged gzip file: {error}") from None
    if len(data) > MAX_BYTES:
        raise SitemapError(f"is over {MAX_BYTES // 1024**2} MB unpacked, which is the limit for a sitemap")
    return data


class _EntryCollector:
    """Receives the parser's events. Only an entry's own children count, so an image's `loc` does not."""

    def __init__(self, url: str | None) -> None:
        self.kind: SitemapKind = "urlset"
        self.entries: list[SitemapEntry] = []
        self._path: list[str] = []
        self._bases = [url]
        self._entry_depth: int | None = None
        self._fields: dict[str, str] = {}
        self._text: list[str] | None = None

    def start(self, tag: str, attributes: Mapping[str, str]) -> None:
        name, path = tag.rpartition("}")[2].rpartition(":")[2], self._path
        if not path:
            if name not in _KINDS:
                raise SitemapError(f"is not a sitemap or a feed: its root element is <{name[:40]}>")
            self.kind = _KINDS[name]
        elif len(path) >= _MAX_DEPTH:
            raise SitemapError(f"is nested more than {_MAX_DEPTH} deep")
        base = self._bases[-1]
        self._bases.append(web_url(attributes[_XML_BASE], base) if _XML_BASE in attributes else base)
        if self._entry_depth is None:
            if name in _ENTRY_NAMES and path[-1] in _ENTRY_PARENTS:
                self._entry_depth, self._fields = len(path), {}
        elif len(path) == self._entry_depth + 1:
            self._start_field(name, attributes)
        path.append(name)

    def _start_field(self, name: str, attributes: Mapping[str, str]) -> None:
        if name == "link" and "href" in attributes:
            # In a sitemap, such links name the page's translations.
            if self.kind == "feed" and attributes.get("rel", "alternate") == "alternate":
                # With a parser target and entities off, libxml2 leaves an attribute's ampersands escaped.
                self._set_field(name, attributes["href"].replace("&#38;", "&"))
        elif name in (*_URL_FIELDS, *_DATE_FIELDS) and attributes.get("isPermaLink") != "false":
            self._text = []

    def data(self, text: str) -> None:
        if self._text is not None:
            self._text.append(text)

    def end(self, tag: str) -> None:
        name, depth = self._path.pop(), len(self._path)
        if depth == self._entry_depth:
            self._end_entry()
        elif self._text is not None and depth - 1 == self._entry_depth:
            self._set_field(name, "".join(self._text))
            self._text = None
        self._bases.pop()

    def _set_field(self, name: str, value: str) -> None:
        value = value.strip()
        if name == "guid" and not web_url(value):
            return
        if value and name in _URL_FIELDS and not value.startswith(("http://", "https://")):
            value = web_url(value, self._bases[-1]) or value
        if value:
            self._fields.setdefault(name, value)

    def _end_entry(self) -> None:
        if len(self.entries) == MAX_ENTRIES:
            raise SitemapError(_TOO_MANY_ENTRIES)
        fields, self._entry_depth = self._fields, None
        url = next((fields[name] for name in _URL_FIELDS if name in fields), "")
        dates = (_parse_date(fields[name]) for name in _DATE_FIELDS if name in fields)
        self.entries.append(SitemapEntry(url, next(filter(None, dates), None)))

    def close(self) -> None:
        """lxml requires this method."""


def _parse_date(text: str) -> datetime | None:
    """Reads a W3C date, as sitemaps and Atom have, or an email's, as RSS has."""
    if _YEAR_OR_MONTH.fullmatch(text):
        text = f"{text}-01-01"[:10]
    for parse in (datetime.fromisoformat, parsedate_to_datetime):
        with suppress(ValueError, OverflowError):
            moment = parse(text[:100])
            return moment.replace(tzinfo=moment.tzinfo or UTC)
    return None
