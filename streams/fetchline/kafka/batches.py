"""Decodes the bytes of a fetch into messages, one record batch at a time."""

import struct
from collections.abc import Iterator
from typing import Any

from aiokafka.errors import CorruptRecordException
from aiokafka.record.memory_records import MemoryRecords

from fetchline.kafka.patches import LenientBatch
from fetchline.kafka.records import Fetched, Message

# A batch starts with its base offset and its length.
_BATCH_HEAD = struct.Struct(">qi")
_ABORT_KEY, _COMMIT_KEY = b"\0\0\0\0", b"\0\0\0\1"


class RecordBatch:
    """One batch of a fetch. Its records are decoded only when they are asked for."""

    def __init__(self, data: bytes) -> None:
        self._data, self._batch = data, MemoryRecords(data).next_batch()
        if not self._batch.validate_crc():
            raise CorruptRecordException("a batch does not match its checksum")
        self.next_offset: int = self._batch.next_offset
        self.is_marker: bool = self._batch.is_control_batch
        self.producer_id: int | None = self._batch.producer_id if self._batch.is_transactional else None
        """None for a batch that is not part of a transaction."""

    def ending(self) -> bool | None:
        """True for a commit marker, False for an abort marker, and None for one that compaction emptied.

        aiokafka's own consumer raises on an empty one.
        """
        key = next((record.key for record in self._batch), None)
        return {_COMMIT_KEY: True, _ABORT_KEY: False}.get(key or b"")

    def messages(self, from_offset: int) -> list[Message]:
        try:
            messages = _messages(self._batch)
        except UnicodeDecodeError:
            messages = _messages(LenientBatch(self._data).records())
        if messages and messages[0].offset < from_offset:
            return [message for message in messages if message.offset >= from_offset]
        return messages


def record_batches(data: bytes) -> Iterator[RecordBatch]:
    """The whole batches of a fetch, which may end in a part of one."""
    start = 0
    while start + _BATCH_HEAD.size <= len(data):
        end = start + _BATCH_HEAD.size + _BATCH_HEAD.unpack_from(data, start)[1]
        if end > len(data):
            return
        yield RecordBatch(data[start:end])
        start = end


def committed_batches(data: bytes, aborted: list[tuple[int, int]], offset: int) -> Iterator[Fetched]:
    """Each batch's committed messages from `offset` on, with the offset that follows the batch.

    `aborted` has the producer id and the first offset of each aborted transaction that the data touches.
    """
    upcoming = sorted(aborted, key=lambda transaction: -transaction[1])
    aborting: set[int | None] = set()
    for batch in record_batches(data):
        while upcoming and upcoming[-1][1] < batch.next_offset:
            aborting.add(upcoming.pop()[0])
        is_skipped = batch.is_marker or batch.producer_id in aborting
        if batch.is_marker and aborting and batch.ending() is False:
            aborting.discard(batch.producer_id)
        yield Fetched([] if is_skipped else batch.messages(offset), max(batch.next_offset, offset))


def _messages(records: Any) -> list[Message]:
    return [Message(r.offset, _seconds(r.timestamp), r.key, r.value, tuple(r.headers)) for r in records]


def _seconds(timestamp_ms: int | None) -> float | None:
    return None if timestamp_ms is None or timestamp_ms < 0 else timestamp_ms / 1000
