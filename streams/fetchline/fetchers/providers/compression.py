"""Decompresses a provider's reply within a size limit, which httpx's own decoders do not have."""

import asyncio
import gzip
import sys
import zlib
from collections.abc import Callable
from io import BytesIO

import brotli  # type: ignore[import-untyped]
import httpx

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

_MAX_ENCODINGS = 4
# A larger body is decompressed on a thread, so that it does not block the event loop.
_MAX_INLINE_BYTES = 32 * 1024


class TooLargeError(httpx.DecodingError):
    """The reply is over `max_reply_bytes`, as it was sent or once it is decompressed."""

    def __init__(self, max_bytes: int) -> None:
        super().__init__(f"it is over `max_reply_bytes` ({max_bytes:,})")


async def decompress(body: bytes, content_encoding: str, max_bytes: int) -> bytes:
    """Undoes a Content-Encoding, or raises `httpx.DecodingError`. Words such as `none` are ignored."""
    words = (word.strip() for word in reversed(content_encoding.lower().split(",")))
    encodings = [word for word in words if word in _DECODERS] if body else []
    if len(encodings) > _MAX_ENCODINGS:
        raise httpx.DecodingError(f"it is compressed {len(encodings)} times over")
    for encoding in encodings:
        decode = _DECODERS[encoding]
        try:
            if len(body) <= _MAX_INLINE_BYTES:
                body = decode(body, max_bytes + 1)
            else:
                body = await asyncio.to_thread(decode, body, max_bytes + 1)
        except (EOFError, gzip.BadGzipFile, zlib.error, brotli.error, zstd.ZstdError):
            raise httpx.DecodingError(f"its {encoding} stream is corrupt or incomplete") from None
        if len(body) > max_bytes:
            raise TooLargeError(max_bytes)
    return body


def _gzip(data: bytes, limit: int) -> bytes:
    return gzip.GzipFile(fileobj=BytesIO(data)).read(limit)


def _zstd(data: bytes, limit: int) -> bytes:
    return zstd.ZstdFile(BytesIO(data)).read(limit)


def _deflate(data: bytes, limit: int) -> bytes:
    stream = zlib.decompressobj()
    output = stream.decompress(data, limit)
    if len(output) < limit and not stream.eof:
        raise EOFError
    return output


def _brotli(data: bytes, limit: int) -> bytes:
    stream = brotli.Decompressor()
    output: bytes = stream.process(data, output_buffer_limit=limit)
    if len(output) < limit and not stream.is_finished():
        raise EOFError
    return output


# Each stops once it has `limit` bytes of output.
_DECODERS: dict[str, Callable[[bytes, int], bytes]] = {
    "gzip": _gzip,
    "x-gzip": _gzip,
    "deflate": _deflate,
    "br": _brotli,
    "zstd": _zstd,
}
