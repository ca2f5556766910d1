"""Parses an HTTP/1 response from bytes (RFC 9112).

The parser is as lenient as a browser about header lines, and strict about where the body ends.
"""

import re
from collections.abc import Callable

from msgspec import Struct

from fetchline.fetchers.failure import FetchError
from fetchline.messages.reasons import Code

MAX_HEAD_BYTES = 256 * 1024
"""This covers all the heads of one response, including interim (1xx) ones."""
MAX_HEADER_LINES = 2000
MAX_CHUNK_LINE_BYTES = 16 * 1024
MAX_CHUNKS = 250_000
"""Each chunk costs the event loop a microsecond or two, however small it is."""

_HEAD_END = re.compile(rb"\n\r?\n")
_STATUS_LINE = re.compile(r"HTTP/([0-9](?:\.[0-9])?)[ \t]+([1-9][0-9][0-9])(?![0-9])", re.IGNORECASE)
_FOLD = re.compile(r"\r?\n[ \t]+")
_CHUNK_SIZE = re.compile(rb"[ \t]*([0-9A-Fa-f]{1,32})[ \t]*(?:;.*)?\r?")
_LENGTH = re.compile(r"\+?[0-9]{1,30}")
# These headers hold a single value, so a repeat is ignored instead of being joined to the first.
_FIRST_WINS = frozenset({"location", "refresh", "etag", "last-modified", "date", "retry-after"})


class ResponseHead(Struct, gc=False):
    """A response's status and headers."""

    status: int
    headers: dict[str, str]
    """All headers but Set-Cookie. Names are in lower case, and each byte of a value is one character."""
    set_cookies: list[str]
    version: str


class ResponseReader:
    """An incremental parser for one response. It passes the body to `sink`, or raises FetchError."""

    def __init__(self, sink: Callable[[bytes | memoryview], object]) -> None:
        self.head: ResponseHead | None = None
        self.length: int | None = None
        """The declared length of the body."""
        self.started = False
        self.done = False
        self.reusable = False
        """Whether the connection can carry another request once the response is done."""
        self._sink = sink
        self._pending = b""
        self._head_bytes = 0
        self._chunked = False
        self._chunks = 0
        self._after_chunk = False
        self._bytes_left = 0

    def feed(self, data: bytes) -> None:
        self.started = True
        start = 0
        if self.head is None:
            data, start = self._read_head(data)
            if self.head is None:
                return
        if self._chunked:
            self._read_chunks(self._pending + data[start:])
        elif self.length is None:
            self._sink(memoryview(data)[start:])
        else:
            piece = memoryview(data)[start : start + self._bytes_left]
            self._bytes_left -= len(piece)
            if not self._bytes_left:
                self.done = True
                self.reusable &= start + len(piece) == len(data)
            self._sink(piece)

    def feed_eof(self) -> None:
        """Handles an orderly close by the server, which completes only a body that has no framing."""
        if self.head is None or self._chunked or self.length is not None:
            raise self.incomplete("closed")
        self.done = True

    def incomplete(self, how: str) -> FetchError:
        """Returns the error for a connection that ended early. `how` is a word such as "closed"."""
        if self.head is None:
            where = "in the middle of the headers" if self.started else "with no response"
        elif self._chunked:
            where = "before the last chunk"
        elif self.length is None:
            where = "in the middle of the body"
        else:
            where = f"after {self.length - self._bytes_left:,} of {self.length:,} bytes"
        return FetchError(Code.INCOMPLETE, f"the connection was {how} {where}")

    def _read_head(self, data: bytes) -> tuple[bytes, int]:
        """Parses the head once it is complete. Returns the buffered bytes and the body's offset in them."""
        searched = max(0, len(self._pending) - 2)
        data, self._pending = self._pending + data, b""
        while True:
            if not data.startswith(b"HTTP/"):
                data = self._skip_blank_lines(data)
            end = _HEAD_END.search(data, searched)
            if self._head_bytes + (end.end() if end else len(data)) > MAX_HEAD_BYTES:
                raise FetchError(Code.PROTOCOL, f"the headers are over {MAX_HEAD_BYTES:,} bytes")
            if end is None:
                self._pending = data
                return data, 0
            head = parse_head(data[: end.start()])
            if head.status >= 200:
                self._set_framing(head)
                return data, end.end()
            if head.status == 101:
                raise FetchError(Code.PROTOCOL, "the server switched protocols unasked")
            self._head_bytes += end.end()
            data, searched = data[end.end() :], 0

    def _skip_blank_lines(self, data: bytes) -> bytes:
        rest = data.lstrip(b"\r\n \t")
        self._head_bytes += len(data) - len(rest)
        if not b"HTTP/".startswith(rest[:5].upper()):
            raise FetchError(Code.PROTOCOL, f"the reply is not HTTP: it starts with {rest[:24]!r}")
        return rest

    def _set_framing(self, head: ResponseHead) -> None:
        """Decides where the body ends (RFC 9112 §6.3)."""
        headers = head.headers
        transfer = headers.get("transfer-encoding", "").lower()
        if head.status in (204, 304):
            self.length = 0
        elif "chunked" in transfer:
            self._chunked = True
        elif "content-length" in headers:
            self.length = _declared_length(headers["content-length"])
        self._bytes_left = self.length or 0
        connection = headers.get("connection", "").lower()
        persistent = "close" not in connection and (head.version == "1.1" or "keep-alive" in connection)
        # If a response has both a length and chunks, a proxy may disagree with us on where it ends.
        self.reusable = persistent and (
            "content-length" not in headers if self._chunked else self.length is not None and not transfer
        )
        self.head = head

    def _read_chunks(self, data: bytes) -> None:
        view, offset = memoryview(data), 0
        self._pending = b""
        while offset < len(data):
            if self._bytes_left:
                piece = view[offset : offset + self._bytes_left]
                self._sink(piece)
                self._bytes_left -= len(piece)
                offset += len(piece)
                continue
            end = data.find(b"\n", offset, offset + MAX_CHUNK_LINE_BYTES)
            if end < 0:
                if len(data) - offset >= MAX_CHUNK_LINE_BYTES:
                    raise FetchError(Code.PROTOCOL, "a chunk's size line does not end")
                self._pending = data[offset:]
                return
            line, offset = data[offset:end], end + 1
            if self._after_chunk:
                if line not in (b"\r", b""):
                    raise FetchError(Code.PROTOCOL, "a chunk is longer than its size says")
                self._after_chunk = False
                continue
            size = _CHUNK_SIZE.fullmatch(line)
            if size is None:
                raise FetchError(Code.PROTOCOL, f"{line[:24]!r} is not a chunk size")
            self._chunks += 1
            if self._chunks > MAX_CHUNKS:
                raise FetchError(Code.PROTOCOL, f"the body comes in over {MAX_CHUNKS:,} chunks")
            self._bytes_left, self._after_chunk = int(size[1], 16), True
            if not self._bytes_left:
                # The body is complete. We do not wait for trailers, and drop the connection instead.
                self.done = True
                self.reusable &= data[offset:] == b"\r\n"
                return


def parse_head(block: bytes) -> ResponseHead:
    """Parses a head. A line that is not a header is skipped, and a NUL or a stray CR becomes a space."""
    text = block.decode("latin-1")
    status = _STATUS_LINE.match(text)
    if status is None:
        raise FetchError(Code.PROTOCOL, f"the status line is unreadable: {block[:24]!r}")
    if "\n " in text or "\n\t" in text:
        first, _, rest = text.partition("\n")
        text = f"{first}\n{_FOLD.sub(' ', rest)}"
    lines = text.replace("\r", " ").replace("\0", " ").split("\n")
    if len(lines) > MAX_HEADER_LINES:
        raise FetchError(Code.PROTOCOL, f"there are over {MAX_HEADER_LINES:,} header lines")
    headers: dict[str, str] = {}
    set_cookies = []
    for line in lines[1:]:
        name, colon, value = line.partition(":")
        name, value = name.strip(" \t").lower(), value.strip(" \t")
        if not colon or not name:
            continue
        if name == "set-cookie":
            set_cookies.append(value)
        elif not headers.get(name):
            headers[name] = value
        elif name == "content-type":
            # As in browsers, the last type wins, but repeating a type does not remove its charset.
            if "/" in value and not headers[name].lower().startswith(value.lower() + ";"):
                headers[name] = value
        elif name not in _FIRST_WINS:
            headers[name] += ", " + value
    return ResponseHead(int(status[2]), headers, set_cookies, status[1])


def _declared_length(value: str) -> int | None:
    """Parses Content-Length. Returns None if it is not a number, and the body then ends at the close."""
    parts = (part.strip(" \t") for part in value.split(","))
    lengths = {int(part) for part in parts if _LENGTH.fullmatch(part)}
    if len(lengths) > 1:
        raise FetchError(Code.PROTOCOL, f"the Content-Length headers disagree: {value[:60]!r}")
    return lengths.pop() if lengths else None
