"""Reads the words of a PDF page from PDFium, each with its place, font and link."""

import ctypes
import math
import re
from itertools import groupby
from typing import Any, NamedTuple

import pypdfium2 as pdfium
from pypdfium2 import raw

from fetchline.pages.documents.pdf_lines import Font, Word
from fetchline.pages.words import without_lone_surrogates

# PDFium puts U+FFFE or U+0002 in place of a hyphen at the end of a line, and no line break after it.
_WORD = re.compile("[^ \t\r\n\xa0\ufffe\x02]+[\ufffe\x02]?|[\ufffe\x02]")
_BOLD = re.compile(rb"bold|black|heavy|demi|-medi|cmbx|sfbx|cmssbx", re.IGNORECASE)
_MONOSPACED = re.compile(
    rb"mono(?!type)|courier|consol|menlo|typewriter|cms?l?tt|sftt|nimbusmon", re.IGNORECASE
)
_LIGATURES = ("ff", "fi", "fl", "ffi", "ffl")
_REPLACEMENTS = {
    **dict.fromkeys(range(0x20), "\ufffd"),
    **dict(enumerate(_LIGATURES, 0xFB00)),
    # TeX's bitmap fonts have no Unicode table, so their quotation marks, dashes and ligatures come as codes.
    **dict(enumerate(_LIGATURES, 0x1B)),
    0x10: "“",
    0x11: "”",
    0x15: "–",
    0x16: "—",
    0x02: "-",
    0xFFFE: "-",
    0xAD: "-",
}
_MAX_LINKS = 500


class LinkArea(NamedTuple):
    """A rectangle of a page that links to a URL."""

    left: float
    bottom: float
    right: float
    top: float
    url: str


def read_links(pdf: pdfium.PdfDocument, page: pdfium.PdfPage) -> list[LinkArea]:
    """The page's links to URLs, up to `_MAX_LINKS`, because each word is compared with each link."""
    links: list[LinkArea] = []
    position, link, box = ctypes.c_int(), raw.FPDF_LINK(), raw.FS_RECTF()
    url = ctypes.create_string_buffer(8192)
    while len(links) < _MAX_LINKS and raw.FPDFLink_Enumerate(page, position, ctypes.byref(link)):
        size = raw.FPDFAction_GetURIPath(pdf, raw.FPDFLink_GetAction(link), url, len(url))
        if 1 < size <= len(url) and raw.FPDFLink_GetAnnotRect(link, box):
            bottom, top = sorted((box.bottom, box.top))
            links.append(LinkArea(box.left, bottom, box.right, top, url.value.decode(errors="replace")))
    return links


def read_words(page: pdfium.PdfPage, links: list[LinkArea]) -> list[Word]:
    """The words in the order in which they are drawn. A word is split where its text object changes."""
    text_page = page.get_textpage()
    reader = _WordReader(text_page.raw, links)
    text, count = text_page.get_text_range(), text_page.count_chars()
    if len(text) != count:
        # The indexes of the text differ from PDFium's if it has characters that are unknown or very high.
        codes = (raw.FPDFText_GetUnicode(text_page, index) for index in range(count))
        text = "".join(chr(code) if 0 < code < 0x110000 else "\ufffd" for code in codes)
    words = []
    for found in _WORD.finditer(text):
        start, end = found.span()
        owner = reader.text_object(start)
        if end - start == 1 or owner == reader.text_object(end - 1):
            words.append(reader.word(text, start, end, owner))
            continue
        for owner, indexes in groupby(range(start, end), reader.text_object):
            end = start + len(list(indexes))
            words.append(reader.word(text, start, end, owner))
            start = end
    text_page.close()
    return words


class _WordReader:
    """Asks PDFium about the characters of one page. It reuses its buffers, since the calls are many."""

    def __init__(self, text_page: Any, links: list[LinkArea]) -> None:
        self._page = text_page
        self._links = links
        self._first, self._last, self._matrix = raw.FS_RECTF(), raw.FS_RECTF(), raw.FS_MATRIX()
        self._x, self._y = ctypes.c_double(), ctypes.c_double()
        self._name = ctypes.create_string_buffer(256)
        self._owner: bytes | None = None
        self._font, self._quarter_turns = Font(1, False, False), 0

    def text_object(self, index: int) -> bytes:
        """The address of the object that draws a character. All of its characters have the same font."""
        return bytes(raw.FPDFText_GetTextObject(self._page, index))

    def word(self, text: str, start: int, end: int, owner: bytes) -> Word:
        starts_object = owner != self._owner
        if starts_object:
            self._owner = owner
            self._read_font(start)
        first, last = self._first, self._last
        raw.FPDFText_GetLooseCharBox(self._page, start, first)
        raw.FPDFText_GetLooseCharBox(self._page, end - 1, last)
        raw.FPDFText_GetCharOrigin(self._page, start, self._x, self._y)
        left, right = min(first.left, last.left), max(first.right, last.right)
        bottom, top = min(first.bottom, last.bottom), max(first.top, last.top)
        x, y = self._x.value, self._y.value
        # The coordinates are turned with the text, so that it always runs to the right and y grows downwards.
        place = ((left, right, -y), (bottom, top, x), (-right, -left, y), (-top, -bottom, -x))[
            self._quarter_turns
        ]
        letters = text[start:end]
        if not (letters.isascii() and letters.isprintable()):
            letters = without_lone_surrogates(letters.translate(_REPLACEMENTS))
        follows_space = start > 0 and text[start - 1] in " \t\xa0"
        is_apart = follows_space and starts_object and raw.FPDFText_IsGenerated(self._page, start - 1) == 1
        url = self._url_at((left + right) / 2, (bottom + top) / 2) if self._links else None
        return Word(letters, *place, self._font, self._quarter_turns, follows_space, is_apart, url)

    def _read_font(self, index: int) -> None:
        matrix = self._matrix
        raw.FPDFText_GetMatrix(self._page, index, matrix)
        size = abs(raw.FPDFText_GetFontSize(self._page, index)) * math.hypot(matrix.c, matrix.d)
        if not size > 2:
            # The size of a bitmap font is in its own units.
            raw.FPDFText_GetLooseCharBox(self._page, index, self._first)
            size = max(self._first.top - self._first.bottom, 1)
        self._name.value = b""
        raw.FPDFText_GetFontInfo(self._page, index, self._name, len(self._name), None)
        name = self._name.value
        self._font = Font(round(size, 1), bool(_BOLD.search(name)), bool(_MONOSPACED.search(name)))
        self._quarter_turns = round(math.atan2(matrix.b, matrix.a) / (math.pi / 2)) % 4

    def _url_at(self, x: float, y: float) -> str | None:
        for left, bottom, right, top, url in self._links:
            if bottom <= y <= top and left <= x <= right:
                return url
        return None
