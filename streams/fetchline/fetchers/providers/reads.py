"""An account's rate limit for reading results, references and files, and a cache that saves reads."""

from collections import deque

_MAX_CACHED_BYTES = 64 * 2**20
_MAX_CACHED_READS = 4096
# The window is a second over a minute, because network delays can bunch requests at the provider.
_WINDOW_S = 61


class ReadBudget:
    """A sliding window that allows `per_min` reads in any minute, times this worker's `share`."""

    def __init__(self, per_min: float) -> None:
        self._per_min = per_min
        self.share = 1.0
        self._starts: deque[float] = deque()

    def continue_from(self, earlier: "ReadBudget") -> None:
        """Shares the window of the budget that this one replaces."""
        self._starts = earlier._starts

    def take(self, now: float) -> float:
        """Takes one read and returns 0, or returns the seconds until a read is allowed."""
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


class ReadCache:
    """Holds the reads of unfinished polls for the next poll. When it is full, the oldest goes."""

    def __init__(self) -> None:
        self._reads: dict[tuple[str | None, str], bytes] = {}
        self._size = 0

    def put(self, key: tuple[str | None, str], content: bytes) -> None:
        self.pop(key)
        self._reads[key] = content
        self._size += len(content)
        while self._size > _MAX_CACHED_BYTES or len(self._reads) > _MAX_CACHED_READS:
            self.pop(next(iter(self._reads)))

    def pop(self, key: tuple[str | None, str]) -> bytes | None:
        content = self._reads.pop(key, None)
        self._size -= len(content or b"")
        return content
