"""From the bytes of a fetch to committed messages, a batch at a time."""

import struct
from collections.abc import Iterator
from typing import Any

from aiokafka.errors import CorruptRecordException
from aiokafka.record.default_records import _DefaultRecordBatchPy
from aiokafka.record.memory_records import MemoryRecords
from aiokafka.record.util import decode_varint_py

from fetchline.kafka.records import Fetched, Message

_FRAME = struct.Struct(">qi")
_ABORT_KEY = b"\0\0\0\0"


def committed_batches(data: bytes, aborted: list[tuple[int, int]], offset: int) -> Iterator[Fetched]:
    """`aborted` has the producer and first offset of each aborted transaction that the data touches."""
    upcoming = sorted(aborted, key=lambda transaction: -transaction[1])
    aborting: set[int] = set()
    for raw in _frames(data):
        batch = MemoryRecords(raw).next_batch()
        if not batch.validate_crc():
            raise CorruptRecordException("a batch does not match its checksum")
        next_offset = batch.next_offset
        while upcoming and upcoming[-1][1] < next_offset:
            aborting.add(upcoming.pop()[0])
        messages: list[Message] = []
        if batch.is_control_batch:
            # The log cleaner leaves control batches with no record, on which aiokafka's consumer raises.
            if aborting and any(record.key == _ABORT_KEY for record in batch):
                aborting.discard(batch.producer_id)
        elif not (batch.is_transactional and batch.producer_id in aborting):
            messages = _messages(batch, raw)
            if messages and messages[0].offset < offset:
                messages = [message for message in messages if message.offset >= offset]
        yield Fetched(messages, max(next_offset, offset))


def _frames(data: bytes) -> Iterator[bytes]:
    """The whole batches. A fetch may end in a part of one."""
    start = 0
    while start + _FRAME.size <= len(data):
        end = start + _FRAME.size + _FRAME.unpack_from(data, start)[1]
        if end > len(data):
            return
        yield data[start:end]
        start = end


def _messages(batch: Any, raw: bytes) -> list[Message]:
    try:
        return [Message(r.offset, _seconds(r.timestamp), r.key, r.value, tuple(r.headers)) for r in batch]
    except UnicodeDecodeError:
        return list(_LenientBatch(raw).messages())


def _seconds(timestamp_ms: int | None) -> float | None:
    return None if timestamp_ms is None or timestamp_ms < 0 else timestamp_ms / 1000


class _LenientBatch(_DefaultRecordBatchPy):  # type: ignore[misc]
    """Brokers take a header name that is not UTF-8, and aiokafka then cannot read the batch at all."""

    _pos: int

    def messages(self) -> Iterator[Message]:
        self._maybe_uncompress()
        for _ in range(self._num_records):
            self._number()
            self._pos += 1
            timestamp_ms, offset = self.first_timestamp + self._number(), self.base_offset + self._number()
            key, value = self._bytes(), self._bytes()
            headers = tuple(
                ((self._bytes() or b"").decode(errors="replace"), self._bytes())
                for _ in range(self._number())
            )
            appended = self.timestamp_type == self.LOG_APPEND_TIME
            yield Message(
                offset, _seconds(self.max_timestamp if appended else timestamp_ms), key, value, headers
            )

    def _number(self) -> int:
        number: int
        number, self._pos = decode_varint_py(self._buffer, self._pos)
        return number

    def _bytes(self) -> bytes | None:
        length = self._number()
        if length < 0:
            return None
        self._pos += length
        return bytes(self._buffer[self._pos - length : self._pos])
