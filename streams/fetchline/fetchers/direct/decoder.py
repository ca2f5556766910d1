"""Decompresses bodies within their size and time limits, without blocking the event loop for long."""

import asyncio
import time
from contextlib import suppress
from io import BytesIO

from fetchline.fetchers.codings import decode
from fetchline.fetchers.direct.connection import FetchLimits
from fetchline.fetchers.direct.spool import Spool
from fetchline.fetchers.failure import FetchError, too_large
from fetchline.messages.reasons import Code

INLINE_BYTES = 1024 * 1024
INLINE_STEPS = 64
MAX_QUEUED_DECODES = 3
TIME_SLICE_S = 0.005
"""How long decompression may run before it yields to the event loop."""


class BodyDecoder:
    """Decompresses small bodies at once and queues large ones, so that few expand in memory together."""

    def __init__(self) -> None:
        self._decode_slots = asyncio.Semaphore(MAX_QUEUED_DECODES)

    async def decode(self, codings: list[str], body: Spool, limits: FetchLimits, truncated: bool) -> bytes:
        """Returns the decompressed body. If we `truncated` it ourselves, its stream may end early."""
        if body.size <= INLINE_BYTES:
            with suppress(_NeedsQueueError):
                return await _decompress(codings, body.read(), limits, truncated, inline=True)
        try:
            async with asyncio.timeout_at(limits.deadline), self._decode_slots:
                return await _decompress(codings, body.read(), limits, truncated, inline=False)
        except TimeoutError:
            raise FetchError(Code.TIMEOUT, "the attempt's time ran out while decompressing") from None


class _NeedsQueueError(Exception):
    """The body takes too much work or memory to be decompressed outside the queue."""


async def _decompress(
    codings: list[str], data: bytes, limits: FetchLimits, truncated: bool, *, inline: bool
) -> bytes:
    slice_ends_at = time.monotonic() + TIME_SLICE_S
    limit = limits.max_encoded_bytes
    for coding in codings:
        output = BytesIO()
        try:
            for steps, piece in enumerate(decode(coding, data)):
                output.write(piece)
                if output.tell() > limit:
                    if not limits.truncate_body:
                        raise too_large(limits.max_body_bytes)
                    truncated = True
                    break
                if inline:
                    if output.tell() > INLINE_BYTES or steps > INLINE_STEPS:
                        raise _NeedsQueueError
                elif time.monotonic() > slice_ends_at:
                    await asyncio.sleep(0)
                    slice_ends_at = time.monotonic() + TIME_SLICE_S
        except FetchError as error:
            if not (truncated and error.code is Code.INCOMPLETE):
                raise
        data = output.getvalue()
    return data
