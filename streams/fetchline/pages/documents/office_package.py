"""Checks the zip archive of an office file, and makes explicit the formatting that gives a number its value.

anydoc drops superscripts and colours. It would read 10³ as 103, and a loss that is shown in red as a gain.
"""

import io
import re
import zipfile
import zlib
from collections.abc import Callable

from lxml import etree

from fetchline.messages.reasons import Code
from fetchline.pages.documents.result import UnreadableDocument, check_unpacked_size

# Unicode noncharacters, which pass through the library as text.
_SUPERSCRIPT, _SUBSCRIPT = "\ufde0\ufde1", "\ufde2\ufde3"
SCRIPT_TAGS = dict(zip(_SUPERSCRIPT + _SUBSCRIPT, ("<sup>", "</sup>", "<sub>", "</sub>"), strict=True))
"""The marks that are put around raised and lowered text, and the HTML for each."""

_HAS_SCRIPTS = re.compile(rb"""["'](?:superscript|subscript)["']|baseline=["']-?[1-9]""")
_COLOURED_NEGATIVE = re.compile(
    r"^([^;]*+;\[(?:red|color ?\d+)\])(?=[^;(\-−<>=]*+(?:;|$))(?=[^;]*[0#])", re.IGNORECASE
)
_LOCALE = re.compile(r"(\[\$[^\]-]*+)-[^\]]*+\]")
_TITLE_PARTS = ("docProps/core.xml", "meta.xml")
_MAX_PARTS = 20_000
_ZIP_ERRORS = (
    zipfile.BadZipFile,
    zlib.error,
    EOFError,
    NotImplementedError,
    ValueError,
    etree.XMLSyntaxError,
)


def prepare_package(data: bytes) -> tuple[bytes, str | None]:
    """Returns the archive to convert, and the title in its metadata. Raises UnreadableDocument."""
    try:
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            names = archive.namelist()
            if "[Content_Types].xml" not in names and "mimetype" not in names:
                return data, None
            _check_archive(archive)
            parts = {name: archive.read(name) for name in names}
        title = next(
            (_parse(parts[name]).findtext(".//{*}title") for name in _TITLE_PARTS if name in parts), None
        )
        changed = {name: new for name, xml in parts.items() if (new := _rewrite(name, xml))}
    except _ZIP_ERRORS as error:
        detail = f"the document's zip archive is damaged or cut off: {str(error)[:200]}"
        raise UnreadableDocument(Code.UNDECODABLE, detail) from None
    if not changed:
        return data, title
    rewritten = io.BytesIO()
    with zipfile.ZipFile(rewritten, "w") as archive:
        for name, content in (parts | changed).items():
            archive.writestr(name, content)
    return rewritten.getvalue(), title


def _check_archive(archive: zipfile.ZipFile) -> None:
    """The sizes that an archive declares can be trusted, because reading a part stops at its size."""
    parts = archive.infolist()
    check_unpacked_size(sum(part.file_size for part in parts))
    if len(parts) > _MAX_PARTS:
        raise UnreadableDocument(Code.CONTENT_TOO_LARGE, f"the document has more than {_MAX_PARTS:,} parts")
    if any(part.flag_bits & 1 for part in parts):
        raise UnreadableDocument(Code.UNSUPPORTED, "the document is encrypted")
    if any(part.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED) for part in parts):
        raise UnreadableDocument(
            Code.UNSUPPORTED, "the document is compressed in a way that Office does not use"
        )


def _parse(xml: bytes) -> etree._Element:
    return etree.fromstring(xml, etree.XMLParser(resolve_entities=False, no_network=True))


def _rewrite(name: str, xml: bytes) -> bytes | None:
    """The part with its formatting made explicit, or None if it needs no change."""
    change: Callable[[etree._Element], None]
    if name == "xl/styles.xml":
        change = _sign_coloured_negatives
    elif name.endswith(".xml") and _HAS_SCRIPTS.search(xml):
        change = _mark_scripts
    else:
        return None
    root = _parse(xml)
    change(root)
    return etree.tostring(root, encoding="utf-8")


def _mark_scripts(root: etree._Element) -> None:
    """Puts marks around the text of each raised or lowered run, in Word, PowerPoint and Excel alike."""
    for style in root.iter("{*}rPr"):
        alignment = style.find("{*}vertAlign")
        names = alignment.values() if alignment is not None else []
        offset = style.get("baseline", "0")
        if "subscript" in names or offset.startswith("-"):
            marks = _SUBSCRIPT
        elif "superscript" in names or offset.strip("0.%"):
            marks = _SUPERSCRIPT
        else:
            continue
        for text in style.itersiblings("{*}t"):
            if text.text and text.text.strip():
                text.text = marks[0] + text.text + marks[1]


def _sign_coloured_negatives(root: etree._Element) -> None:
    """Adds a minus sign to each number format that shows a negative number by its colour alone."""
    for number_format in root.iter("{*}numFmt"):
        code = number_format.get("formatCode", "")
        # The hyphen in a currency's locale, as in [$€-407], is not a sign.
        if found := _COLOURED_NEGATIVE.match(_LOCALE.sub(r"\1]", code)):
            colour = found[1].partition(";")[2]
            number_format.set("formatCode", code.replace(f";{colour}", f";{colour}\\-", 1))
