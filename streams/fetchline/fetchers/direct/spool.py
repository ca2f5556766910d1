"""Holds bodies while they arrive: in memory up to a shared allowance, then in temporary files.

Spilling, unlike waiting for room, lets no slow download hold up another.
"""

import tempfile
from dataclasses import dataclass
from io import BytesIO
from typing import BinaryIO

import structlog

from fetchline.fetchers.direct.failure import FetchError
from fetchline.messages.reasons import Code

NEVER_SPILLED_BYTES = 64 * 1024

logger = structlog.get_logger()


@dataclass(slots=True)
class Allowance:
    free_bytes: int = 32 * 1024 * 1024


class Spool:
    __slots__ = ("_allowance", "_file", "_in_memory", "size")

    def __init__(self, allowance: Allowance) -> None:
        self.size = 0
        self._allowance = allowance
        self._file: BinaryIO = BytesIO()
        self._in_memory = True

    def write(self, data: bytes | memoryview) -> None:
        try:
            if self._in_memory:
                if self._allowance.free_bytes < len(data) and self.size + len(data) > NEVER_SPILLED_BYTES:
                    self._spill()
                else:
                    self._allowance.free_bytes -= len(data)
            self.size += len(data)
            self._file.write(data)
        except OSError as error:
            raise _no_room(error) from None

    def read(self) -> bytes:
        if isinstance(self._file, BytesIO):
            return self._file.getvalue()  # No copy.
        try:
            self._file.seek(0)
            return self._file.read()
        except OSError as error:
            raise _no_room(error) from None

    def close(self) -> None:
        if self._in_memory:
            self._in_memory = False
            self._allowance.free_bytes += self.size
        try:  # noqa: SIM105 (once for every page, and `suppress` costs more)
            self._file.close()
        except OSError:
            pass  # The disk is full, and these bytes are no longer wanted.

    def _spill(self) -> None:
        file, held = tempfile.TemporaryFile(prefix="fetchline-"), self.read()  # noqa: SIM115
        self.close()
        self._file = file
        file.write(held)


def _no_room(error: OSError) -> FetchError:
    cause = f"cannot keep a large body in a temporary file (TMPDIR): {error}"
    logger.error("spool_failed", cause=cause)
    return FetchError(Code.STORE_FAILED, cause)
