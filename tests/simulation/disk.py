"""A local store in memory, which can go back to any earlier write."""

from bisect import bisect_left, insort


class MemoryDisk:
    def __init__(self, rows=()):
        self.rows = dict(rows)
        self._order = sorted(self.rows)
        self._undo = []

    def get(self, key):
        return self.rows.get(key)

    def keys(self, start, end, limit):
        first = bisect_left(self._order, start)
        return self._order[first : min(first + limit, bisect_left(self._order, end))]

    def write(self, writes):
        rows, order = self.rows, self._order
        self._undo.append(undo := {})
        for key, value in writes.items():
            undo[key] = before = rows.get(key)
            if value is not None:
                rows[key] = value
                if before is None:
                    insort(order, key)
            elif before is not None:
                del rows[key], order[bisect_left(order, key)]

    def wipe(self):
        self.rows, self._order, self._undo = {}, [], []

    def close(self):
        pass

    @property
    def writes(self):
        return len(self._undo)

    def without_last(self, writes):
        """A copy that never got its last writes."""
        kept = max(self.writes - writes, 0)
        rows = dict(self.rows)
        for undo in reversed(self._undo[kept:]):
            rows |= undo
        copy = MemoryDisk((key, value) for key, value in rows.items() if value is not None)
        copy._undo = self._undo[:kept]
        return copy
