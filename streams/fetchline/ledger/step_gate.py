"""Delays the start of a step while the event loop is busy."""

import asyncio
from collections.abc import Callable

# An iteration of an event loop with nothing else to run takes a few microseconds.
IDLE_ITERATION_S = 50e-6


class StepGate:
    """Lets a worker's ledgers start their steps in turn, each when the event loop has nothing else to run.

    A commit takes dozens of loop iterations. If every ledger started as soon as it could, the commits would
    slow each other down, and new inputs would miss them. A ledger that waits here instead includes those
    inputs in its step, and then commits quickly.
    """

    def __init__(self) -> None:
        self._head_of_queue = asyncio.Lock()

    async def wait(self, clock: Callable[[], float], since: float, longest_s: float) -> None:
        """Returns when the loop is idle, or about `longest_s` after `since`."""
        async with self._head_of_queue:
            while 0 <= (began_at := clock()) - since < longest_s:
                await asyncio.sleep(0)
                if clock() - began_at < IDLE_ITERATION_S:
                    return
