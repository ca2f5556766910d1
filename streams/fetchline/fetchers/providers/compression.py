"""Decompresses a provider's reply within a size limit, which httpx's own decoders do not have."""

import asyncio
from io import BytesIO

import httpx

from fetchline.fetchers.codings import MAX_CODINGS, codings_of, decode
from fetchline.fetchers.failure import FetchError

# A larger body is decompressed on a thread, so that it does not block the event loop.
_MAX_INLINE_BYTES = 32 * 1024


class TooLargeError(httpx.DecodingError):
    """The reply is over `max_reply_bytes`, as it was sent or once it is decompressed."""

    def __init__(self, max_bytes: int) -> None:
        super().__init__(f"it is over `max_reply_bytes` ({max_bytes:,})")


async def decompress(body: bytes, content_encoding: str, max_bytes: int) -> bytes:
    """Undoes a Content-Encoding, or raises `httpx.DecodingError`. Words such as `none` are ignored."""
    codings = codings_of({"content-encoding": content_encoding}) if body else []
    if len(codings) > MAX_CODINGS:
        raise httpx.DecodingError(f"it is compressed {len(codings)} times over")
    for coding in codings:
        if len(body) <= _MAX_INLINE_BYTES:
            body = _decode_within(coding, body, max_bytes)
        else:
            body = await asyncio.to_thread(_decode_within, coding, body, max_bytes)
    return body


def _decode_within(coding: str, data: bytes, max_bytes: int) -> bytes:
    output = BytesIO()
    try:
        for piece in decode(coding, data):
            output.write(piece)
            if output.tell() > max_bytes:
                raise TooLargeError(max_bytes)
    except FetchError:
        raise httpx.DecodingError(f"its {coding} stream is corrupt or incomplete") from None
    return output.getvalue()
