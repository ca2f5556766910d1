"""An account's budget for reading results, references and files, and a memory that saves it."""

from collections import deque

_KEPT_BYTES = 64 * 2**20
_KEPT_READS = 4096
# Calls do not arrive as evenly as they leave.
_WINDOW_S = 61


class ReadBudget:
    """At most `per_min` reads in any minute, times this worker's share. They may come in a burst."""

    def __init__(self, per_min: float) -> None:
        self._per_min = per_min
        self.share = 1.0
        self._starts: deque[float] = deque()

    def take(self, now: float) -> float:
        """Takes one read and returns 0, or returns the seconds until there is one."""
        if not self._per_min:
            return 0
        rate = self._per_min * self.share
        if not rate:
            return _WINDOW_S
        count = max(1, int(rate))
        window_s = _WINDOW_S / min(rate, 1)
        while self._starts and self._starts[0] + window_s <= now:
            self._starts.popleft()
        if len(self._starts) >= count:
            return self._starts[-count] + window_s - now
        self._starts.append(now)
        return 0


class ReadMemory:
    """What an unfinished poll had read, so that the next one goes on from there. The oldest is dropped."""

    def __init__(self) -> None:
        self._reads: dict[tuple[str | None, str], bytes] = {}
        self._size = 0

    def keep(self, key: tuple[str | None, str], content: bytes) -> None:
        self.take(key)
        self._reads[key] = content
        self._size += len(content)
        while self._size > _KEPT_BYTES or len(self._reads) > _KEPT_READS:
            self.take(next(iter(self._reads)))

    def take(self, key: tuple[str | None, str]) -> bytes | None:
        content = self._reads.pop(key, None)
        self._size -= len(content or b"")
        return content
