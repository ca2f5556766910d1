"""Makes large downloads take turns, so that any number of them leaves the event loop free for other work.

The loop reads megabytes from every ready socket in each iteration. With hundreds of fast downloads an
iteration would take seconds, and a commit needs many iterations.
"""

import asyncio
from collections import deque
from collections.abc import Callable

FREE_BYTES = 512 * 1024
"""This much of each body is read without a turn."""
TURN_BYTES = 128 * 1024
"""A turn ends with the read that passes this size."""
TURNS_PER_ITERATION = 4


class ReadTurns:
    """The downloads whose sockets are paused, in the order in which they go on."""

    def __init__(self) -> None:
        self._paused: deque[Callable[[], None]] = deque()

    def wait(self, resume: Callable[[], None]) -> None:
        """Calls `resume` when it is this download's turn."""
        if not self._paused:
            asyncio.get_running_loop().call_soon(self._resume_next)
        self._paused.append(resume)

    def _resume_next(self) -> None:
        for _ in range(min(TURNS_PER_ITERATION, len(self._paused))):
            self._paused.popleft()()
        if self._paused:
            asyncio.get_running_loop().call_soon(self._resume_next)
