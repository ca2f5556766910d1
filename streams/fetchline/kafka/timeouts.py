"""How long to wait for a broker's reply."""

import asyncio
import time
from collections.abc import Awaitable
from typing import TypeVar

T = TypeVar("T")

# The longest wait for any reply. It is longer than any fetch is asked to wait.
REQUEST_TIMEOUT_S = 15
_SHORTEST_S = 2


class ReplyTimeout:
    """The time limit for replies from one broker, which adapts to how fast that broker answers.

    A connection can go silent with no reset, as when a NAT gateway forgets it, and only a timeout shows that.
    The limit is therefore short. It doubles each time it runs out, so that a slow link still gets through.
    """

    def __init__(self) -> None:
        self._seconds: float = _SHORTEST_S

    async def wait_for(self, reply: Awaitable[T], held_s: float = 0) -> T:
        """Awaits a reply, or raises TimeoutError. `held_s` is how long the broker may hold the request."""
        began_at = time.monotonic()
        try:
            async with asyncio.timeout(held_s + self._seconds):
                result = await reply
        except TimeoutError:
            self._seconds = min(2 * self._seconds, REQUEST_TIMEOUT_S)
            raise
        took_s = time.monotonic() - began_at - held_s
        self._seconds = min(max(2 * took_s, _SHORTEST_S), REQUEST_TIMEOUT_S)
        return result
