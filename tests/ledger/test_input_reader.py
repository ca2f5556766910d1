"""A ledger's reader goes on fetching while it holds little, and stops when it holds enough for a step."""

import asyncio

import pytest

from fetchline.faults import Faults
from fetchline.kafka.records import Bounds, Fetched, Message
from fetchline.ledger.inputs import InputReader


class EndlessPartition:
    has_open_transaction = False

    def __init__(self, value):
        self.value = value

    async def bounds(self):
        return Bounds(0, 0, 0)

    async def fetch(self, offset, wait_s):
        await asyncio.sleep(0)
        return Fetched([Message(offset, None, None, self.value)], offset + 1)

    def close(self):
        pass


@pytest.mark.parametrize(("record_bytes", "held"), [(100, 51), (40_000, 2), (1_000_000, 1)])
async def test_reading_ahead_is_bounded_in_records_and_bytes(record_bytes, held):
    reader = InputReader(EndlessPartition(bytes(record_bytes)), "requests", 0, 0, lambda: None, Faults())
    for first in (0, held):
        for _ in range(200):
            await asyncio.sleep(0)
        assert [each.offset for each in reader.take()] == list(range(first, first + held))
    reader.close()
