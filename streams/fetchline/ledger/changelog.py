"""Writes a ledger's transactions, and checks that each lands where it should in the changelog."""

from collections.abc import Sequence

from fetchline.core.state.index import Writes
from fetchline.kafka.errors import RetriableError
from fetchline.ledger.log import Reader, Writer
from fetchline.messages.records import Record

# Only ever written as a tombstone, which changes no row and which every release can replay.
BARRIER_KEY = b"barrier/"


class Changelog:
    """One takeover's hold on a changelog partition. Its methods raise RetriableError."""

    def __init__(self, topic: str, partition: int, writer: Writer, reader: Reader) -> None:
        self._topic, self._partition = topic, partition
        self._writer, self._reader = writer, reader

    async def write_barrier(self) -> int:
        """Commits a record that changes nothing, and returns its offset."""
        end = await self._writer.send([Record(self._topic, self._partition, BARRIER_KEY, None)])
        await self._writer.commit()
        await self._writer.confirm()
        return end - 1

    async def commit(self, records: Sequence[Record], rows: Writes, position: int) -> int:
        """Commits records and rows as one, provided that the rows directly follow `position`.

        Returns the offset after the last row.
        """
        changes = [Record(self._topic, self._partition, key, value) for key, value in rows.items()]
        end = await self._writer.send([*records, *changes])
        await self._require_adjacent(position, end - len(changes))
        await self._writer.commit()
        return end

    async def _require_adjacent(self, position: int, landed_at: int) -> None:
        """Only markers may lie between the last commit's rows and this one's. Usually there is one."""
        misplaced = f"the commit landed at offset {landed_at} of {self._topic}, and not just after {position}"
        if landed_at < position:
            raise RetriableError(f"{misplaced}: Kafka has lost records")
        if landed_at == position + 1:
            return
        while position < landed_at:
            messages, next_offset = await self._reader.fetch(position, 0.5)
            if messages or next_offset == position:
                raise RetriableError(f"{misplaced}: another producer has written there")
            position = next_offset
