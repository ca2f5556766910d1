"""Converts Word, PowerPoint, Excel, OpenDocument, RTF and EPUB files, which anydoc parses."""

from collections.abc import Iterable
from html import escape

import anydoc

from fetchline.messages.reasons import Code
from fetchline.pages.body import OLE_MAGIC, ZIP_MAGIC
from fetchline.pages.content.constructs.lists import item_label
from fetchline.pages.documents.office_package import SCRIPT_TAGS, prepare_package
from fetchline.pages.documents.result import ConvertedDocument, UnreadableDocument

# The name of the stream that an Office file with a password has in place of its zip archive.
_ENCRYPTED_PACKAGE = "EncryptedPackage".encode("utf-16-le")


def convert_office_file(data: bytes) -> ConvertedDocument | None:
    """Converts a file, or returns None if it is of no known kind. Raises UnreadableDocument."""
    title = None
    if data.startswith(ZIP_MAGIC):
        data, title = prepare_package(data)
    kind = anydoc.format_from_bytes(data)
    if kind is None and data.startswith(OLE_MAGIC) and _ENCRYPTED_PACKAGE in data:
        raise UnreadableDocument(Code.UNSUPPORTED, "the document is encrypted")
    if kind is None or kind == "pdf":
        return None
    try:
        # Unlike the library's Markdown functions, this one has no hosted mode, and so never uses the network.
        document = anydoc.to_document(data, kind)
    except anydoc.EncryptedError:
        raise UnreadableDocument(Code.UNSUPPORTED, "the document is encrypted") from None
    except anydoc.ResourceLimitError as error:
        raise UnreadableDocument(
            Code.CONTENT_TOO_LARGE, f"the document is too large: {str(error)[:200]}"
        ) from None
    except anydoc.UnsupportedError as error:
        raise UnreadableDocument(
            Code.UNSUPPORTED, f"the document cannot be read: {str(error)[:200]}"
        ) from None
    except anydoc.ConvertError as error:
        raise UnreadableDocument(Code.UNDECODABLE, f"the document is damaged: {str(error)[:200]}") from None
    html = _HtmlWriter(document.notes).write(document.blocks)
    for mark, tag in SCRIPT_TAGS.items():
        html = html.replace(mark, tag)
    return ConvertedDocument(html, title)


class _HtmlWriter:
    """Writes anydoc's model of a document as HTML. The library limits how deeply the model is nested."""

    def __init__(self, notes: list[anydoc.Note]) -> None:
        self._notes = notes
        self._note_numbers = {note.id: number for number, note in enumerate(notes, 1)}

    def write(self, blocks: list[anydoc.Block]) -> str:
        notes = (
            f"<p>[{number}] {self._contents(note.blocks)}</p>" for number, note in enumerate(self._notes, 1)
        )
        return self._blocks(blocks) + "".join(notes)

    def _blocks(self, blocks: Iterable[anydoc.Block]) -> str:
        return "".join(map(self._block, blocks))

    def _contents(self, blocks: list[anydoc.Block]) -> str:
        """The content of a cell, a list item or a note. A single paragraph needs no element of its own."""
        if len(blocks) == 1 and blocks[0].kind == "paragraph":
            return self._inlines(blocks[0].content)
        return self._blocks(blocks)

    def _block(self, block: anydoc.Block) -> str:
        match block.kind:
            case "heading":
                return f"<h{block.level}>{self._inlines(block.content)}</h{block.level}>"
            case "list" if items := block.list:
                return self._list(items)
            case "table" if table := block.table:
                return self._table(table)
            case "block_quote":
                return f"<blockquote>{self._blocks(block.blocks or ())}</blockquote>"
            case "code_block":
                return f"<pre><code>{escape(block.text or '')}</code></pre>"
            case "math":
                return f"<p>{_formula(block.text)}</p>"
            case "rule":
                return "<hr>"
        return f"<p>{self._inlines(block.content)}</p>"

    def _list(self, listing: anydoc.List) -> str:
        marker, start = listing.marker, listing.start
        items = [(item.marker_label, self._contents(item.blocks)) for item in listing.items]
        if marker == "decimal" and not any(label for label, _ in items):
            return f'<ol start="{start}">{"".join(f"<li>{html}</li>" for _, html in items)}</ol>'
        # Markdown can only count in digits, so a number such as "2.1" or "b." joins the item's text.
        parts = []
        for number, (label, html) in enumerate(items, start):
            prefix = "" if marker == "bullet" else f"{escape(label or _ordinal(marker, number))} "
            parts.append(
                f"<li><p>{prefix}{html[3:]}</li>" if html.startswith("<p>") else f"<li>{prefix}{html}</li>"
            )
        return f"<ul>{''.join(parts)}</ul>"

    def _table(self, table: anydoc.Table) -> str:
        cells = [[cell for slot in row if (cell := slot.cell)] for row in table.grid]
        if table.kind == "layout":
            return "".join(self._blocks(cell.blocks) for row in cells for cell in row)
        rows = (
            "".join(self._cell(cell, "td" if number else "th") for cell in row)
            for number, row in enumerate(cells)
        )
        return f"<table><tr>{'</tr><tr>'.join(rows)}</tr></table>"

    def _cell(self, cell: anydoc.Cell, tag: str) -> str:
        columns, rows = cell.col_span, cell.row_span
        spans = f' colspan="{columns}" rowspan="{rows}"' if columns * rows > 1 else ""
        return f"<{tag}{spans}>{self._contents(cell.blocks)}</{tag}>"

    def _inlines(self, inlines: list[anydoc.Inline] | None) -> str:
        return "".join(map(self._inline, inlines or ()))

    def _inline(self, inline: anydoc.Inline) -> str:
        match inline.kind:
            case "text":
                return _styled(escape(inline.text or "", quote=False), inline.style)
            case "link":
                text, target = self._inlines(inline.content), inline.target
                return (
                    f'<a href="{escape(target.value)}">{text}</a>'
                    if target and target.kind != "anchor"
                    else text
                )
            case "image":
                # An embedded image has no URL, so only its description remains.
                url, alt = inline.source.url if inline.source else None, _attribute(inline.alt)
                return f'<img src="{_attribute(url)}" alt="{alt}">' if url else alt and f" {alt} "
            case "note_ref":
                return f"[{self._note_numbers.get(inline.note_id or '', '?')}]"
            case "line_break":
                return "<br>"
            case "math":
                return _formula(inline.text)
            case "checkbox":
                return "☒" if inline.checked else "☐"
        return ""


def _attribute(text: str | None) -> str:
    return escape(text or "")


def _formula(tex: str | None) -> str:
    return f'<math><annotation encoding="application/x-tex">{escape(tex or "")}</annotation></math>'


def _styled(html: str, style: anydoc.Style | None) -> str:
    if style is not None:
        for is_set, tag in (
            (style.code, "code"),
            (style.strike, "del"),
            (style.italic, "em"),
            (style.bold, "strong"),
        ):
            if is_set:
                html = f"<{tag}>{html}</{tag}>"
    return html


def _ordinal(marker: str, number: int) -> str:
    """An item's number in the letters or the Roman numerals of its list."""
    if marker == "decimal" or not 0 < number < 400:
        return f"{number}."
    if marker.endswith("alpha"):
        text = chr(ord("a") + (number - 1) % 26) * ((number + 25) // 26)
    else:
        text = item_label(number, "i")
    return f"{text.upper() if marker.startswith('upper') else text}."
