"""What the conversion of a document returns or raises."""

from typing import NamedTuple

from fetchline.messages.reasons import Code

MAX_UNPACKED_BYTES = 200 * 1024 * 1024
"""The most that the compressed parts of one document may unpack to."""


class ConvertedDocument(NamedTuple):
    """A document's content as HTML, and the title in its metadata."""

    html: str
    title: str | None
    unread_pages: tuple[int, ...] = ()
    """The numbers of the pages that show something but have no text to extract, such as scans."""
    page_count: int = 0


class UnreadableDocument(Exception):
    """A body cannot be converted. It carries the code and the detail of the rejection."""

    def __init__(self, code: Code, detail: str) -> None:
        super().__init__(detail)
        self.code = code
        self.detail = detail


def check_unpacked_size(size: int) -> None:
    """Raises UnreadableDocument if the size is over `MAX_UNPACKED_BYTES`."""
    if size > MAX_UNPACKED_BYTES:
        detail = f"the document unpacks to more than {MAX_UNPACKED_BYTES // 1024**2} MB"
        raise UnreadableDocument(Code.CONTENT_TOO_LARGE, detail)
