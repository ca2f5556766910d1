"""Decompresses bodies within their limits of size and time, without holding up the loop."""

import asyncio
import time
from contextlib import suppress
from io import BytesIO

from fetchline.fetchers.direct.codings import decode
from fetchline.fetchers.direct.connection import Limits
from fetchline.fetchers.direct.failure import FetchError, too_large
from fetchline.fetchers.direct.spool import Spool
from fetchline.messages.reasons import Code

QUICK_BYTES = 1024 * 1024
QUICK_STEPS = 64
LONG_DECODES = 3
DECODING_TURN_S = 0.005
"""How long decompression may keep the loop before others get a turn."""


class Decoder:
    def __init__(self) -> None:
        self._long_decodes = asyncio.Semaphore(LONG_DECODES)

    async def decoded(self, codings: list[str], body: Spool, limits: Limits, cut: bool) -> bytes:
        """An ordinary page is decoded on the spot. Long work is queued, so that few bodies swell at once."""
        if body.size <= QUICK_BYTES:
            with suppress(_NotQuickError):
                return await _undo(codings, body.read(), limits, cut, quick=True)
        try:
            async with asyncio.timeout_at(limits.deadline), self._long_decodes:
                return await _undo(codings, body.read(), limits, cut, quick=False)
        except TimeoutError:
            raise FetchError(Code.TIMEOUT, "the attempt's time ran out while decompressing") from None


class _NotQuickError(Exception):
    pass


async def _undo(codings: list[str], data: bytes, limits: Limits, cut: bool, *, quick: bool) -> bytes:
    turn_ends = time.monotonic() + DECODING_TURN_S
    limit = limits.max_encoded_bytes
    for coding in codings:
        output = BytesIO()
        try:
            for steps, piece in enumerate(decode(coding, data)):
                output.write(piece)
                if output.tell() > limit:
                    if not limits.keep_start:
                        raise too_large(limits.max_body_bytes)
                    cut = True
                    break
                if quick:
                    if output.tell() > QUICK_BYTES or steps > QUICK_STEPS:
                        raise _NotQuickError
                elif time.monotonic() > turn_ends:
                    await asyncio.sleep(0)
                    turn_ends = time.monotonic() + DECODING_TURN_S
        except FetchError as error:
            if not (cut and error.code is Code.INCOMPLETE):
                raise
        data = output.getvalue()
    return data
