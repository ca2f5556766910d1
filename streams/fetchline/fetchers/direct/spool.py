"""Buffers bodies while they arrive: in memory up to a shared budget, and then in temporary files.

A body spills to disk instead of waiting for memory, so a slow download never delays another.
"""

import tempfile
from dataclasses import dataclass
from io import BytesIO
from typing import BinaryIO

import structlog

from fetchline.fetchers.failure import FetchError
from fetchline.messages.reasons import Code

NEVER_SPILLED_BYTES = 64 * 1024

logger = structlog.get_logger()


@dataclass(slots=True)
class MemoryBudget:
    """The memory that is left for all the bodies that are still arriving."""

    free_bytes: int = 32 * 1024 * 1024


class Spool:
    """The buffer of one body. Closing it returns its memory to the budget."""

    def __init__(self, budget: MemoryBudget) -> None:
        self.size = 0
        self._memory_budget = budget
        self._file: BinaryIO = BytesIO()
        self._in_memory = True

    def write(self, data: bytes | memoryview) -> None:
        try:
            if self._in_memory:
                if self._memory_budget.free_bytes < len(data) and self.size + len(data) > NEVER_SPILLED_BYTES:
                    self._spill()
                else:
                    self._memory_budget.free_bytes -= len(data)
            self.size += len(data)
            self._file.write(data)
        except OSError as error:
            raise _spool_failed(error) from None

    def read(self) -> bytes:
        if isinstance(self._file, BytesIO):
            return self._file.getvalue()  # This does not copy the bytes.
        try:
            self._file.seek(0)
            return self._file.read()
        except OSError as error:
            raise _spool_failed(error) from None

    def close(self) -> None:
        if self._in_memory:
            self._in_memory = False
            self._memory_budget.free_bytes += self.size
        try:  # noqa: SIM105 (this runs for every page, and `suppress` is slower)
            self._file.close()
        except OSError:
            pass  # The disk is full, and these bytes are no longer wanted.

    def _spill(self) -> None:
        file, held = tempfile.TemporaryFile(prefix="fetchline-"), self.read()  # noqa: SIM115
        self.close()
        self._file = file
        file.write(held)


def _spool_failed(error: OSError) -> FetchError:
    cause = f"cannot keep a large body in a temporary file (TMPDIR): {error}"
    logger.error("spool_failed", cause=cause)
    return FetchError(Code.STORE_FAILED, cause)
