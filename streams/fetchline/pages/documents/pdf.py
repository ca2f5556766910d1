"""Opens a PDF with PDFium, checks that it is whole, and finds the pages whose text cannot be extracted."""

import re
import zlib
from contextlib import closing, suppress

import pypdfium2 as pdfium
from pypdfium2 import raw

from fetchline.messages.reasons import Code
from fetchline.pages.documents.pdf_layout import pages_to_html
from fetchline.pages.documents.pdf_lines import Line, Word, group_into_lines
from fetchline.pages.documents.pdf_words import read_links, read_words
from fetchline.pages.documents.result import ConvertedDocument, UnreadableDocument, check_unpacked_size

# A scan may be stamped with a header or a page number, so text in its top and bottom margins is ignored.
_MARGIN = 0.08
_MIN_SCAN_AREA = 0.25
# Some printer drivers draw each letter as a shape.
_MIN_OUTLINED_LETTERS = 100
_MAX_UNKNOWN_SHARE = 0.1
_STREAM_START = re.compile(rb">>\s{0,8}stream\r?\n")
_IS_DEFLATED = re.compile(rb"/Filter\s*+\[?\s*+/FlateDecode")
_INFLATE_STEP = 16 * 1024


def convert_pdf(data: bytes) -> ConvertedDocument:
    """Converts a PDF. Raises UnreadableDocument if it is damaged or needs a password."""
    data = data[data.find(b"%PDF-") :]
    # PDFium repairs what it can, and would return the first part of a cut file as if it were all.
    if b"%%EOF" not in data[max(data.rfind(b"endobj"), 0) :]:
        raise UnreadableDocument(Code.UNDECODABLE, "the PDF is cut off before its end")
    try:
        with closing(pdfium.PdfDocument(data)) as pdf:
            if raw.FPDF_GetSecurityHandlerRevision(pdf) == -1:
                _check_streams(data)
            pages = [_read_page(pdf, index) for index in range(len(pdf))]
            unread = tuple(number for number, lines in enumerate(pages, 1) if lines is None)
            return ConvertedDocument(pages_to_html(pages), _title(pdf), unread, len(pages))
    except pdfium.PdfiumError as error:
        if error.err_code in (raw.FPDF_ERR_PASSWORD, raw.FPDF_ERR_SECURITY):
            raise UnreadableDocument(Code.UNSUPPORTED, "the PDF is encrypted") from None
        raise UnreadableDocument(Code.UNDECODABLE, f"the PDF is damaged: {error}") from None


def _check_streams(data: bytes) -> None:
    """Unpacks each compressed stream but the images, because PDFium takes a damaged page for a blank one."""
    unpacked = position = 0
    while stream := _STREAM_START.search(data, position):
        dictionary = data[position : stream.start()].rpartition(b" obj")[2]
        end = data.find(b"endstream", stream.end())
        position = len(data) if end < 0 else end
        if not _IS_DEFLATED.search(dictionary) or re.search(rb"/Subtype\s*+/Image", dictionary):
            continue
        packed = data[stream.end() : position].removesuffix(b"\n").removesuffix(b"\r")
        inflater = zlib.decompressobj()
        try:
            for start in range(0, len(packed), _INFLATE_STEP):
                unpacked += len(inflater.decompress(packed[start : start + _INFLATE_STEP]))
                check_unpacked_size(unpacked)
                if inflater.eof:
                    break
        except zlib.error:
            detail = f"the PDF is damaged: the stream at byte {stream.end()} does not unpack"
            raise UnreadableDocument(Code.UNDECODABLE, detail) from None


def _title(pdf: pdfium.PdfDocument) -> str | None:
    with suppress(UnicodeDecodeError):
        return str(pdf.get_metadata_value("Title"))
    return None


def _read_page(pdf: pdfium.PdfDocument, index: int) -> list[Line] | None:
    """A page's lines, or None if it shows something whose text cannot be extracted."""
    with closing(pdf[index]) as page:
        links = read_links(pdf, page)
        if pdf.get_formtype() != raw.FORMTYPE_NONE:
            # This turns the values of a form's fields into text, which is there when the page is next loaded.
            raw.FPDFPage_Flatten(page, raw.FLAT_NORMALDISPLAY)
            page.close()
            page = pdf[index]
        words = read_words(page, links)
        return None if _is_unreadable(page, words) else group_into_lines(words)


def _is_unreadable(page: pdfium.PdfPage, words: list[Word]) -> bool:
    text = "".join(word.text for word in words)
    if text.count("\ufffd") > max(_MAX_UNKNOWN_SHARE * len(text), 10):
        return True
    left, bottom, right, top = page.get_bbox()
    margin = (top - bottom) * _MARGIN
    if any(word.quarter_turns or bottom + margin < -word.y < top - margin for word in words):
        return False
    image_area, shapes = 0.0, 0
    for drawn in page.get_objects():
        if drawn.type == raw.FPDF_PAGEOBJ_IMAGE:
            image_area += _area_on_page(drawn)
        elif drawn.type == raw.FPDF_PAGEOBJ_PATH:
            shapes += 1
    return (
        bool(image_area > _MIN_SCAN_AREA * (right - left) * (top - bottom)) or shapes >= _MIN_OUTLINED_LETTERS
    )


def _area_on_page(drawn: pdfium.PdfObject | None) -> float:
    """An image is a unit square, scaled by its own matrix and by that of each form that contains it."""
    area = 1.0
    while drawn is not None:
        matrix = drawn.get_matrix()
        area *= abs(matrix.a * matrix.d - matrix.b * matrix.c)
        drawn = drawn.container
    return area
