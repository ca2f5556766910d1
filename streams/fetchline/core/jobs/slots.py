"""A worker's calls in flight, shared between its partitions."""


class Slots:
    """A partition may use whatever is free, but not beyond an even share while another goes short."""

    def __init__(self, total: int) -> None:
        self.total = total
        self._used: dict[int, int] = {}
        self._hungry: dict[int, None] = {}

    @property
    def in_use(self) -> int:
        return sum(self._used.values())

    def room(self, partition: int, used: int) -> int:
        self._used[partition] = used
        free = self.total - self.in_use
        ahead = self._ahead_of(partition)
        if not ahead:
            return free
        share = max(1, self.total // len(self._hungry.keys() | {partition}))
        owed = sum(max(0, share - self._used[other]) for other in ahead)
        return free - owed

    def report(self, partition: int, used: int, *, hungry: bool) -> None:
        """A partition that was served goes to the back of the line."""
        if not hungry or used > self._used.get(partition, 0):
            self._hungry.pop(partition, None)
        if hungry:
            self._hungry.setdefault(partition)
        self._used[partition] = used

    def forget(self, partition: int) -> None:
        self._used.pop(partition, None)
        self._hungry.pop(partition, None)

    def could_go(self) -> list[int]:
        """The hungry partitions that have room now."""
        if not self._hungry or self.in_use >= self.total:
            return []
        return [partition for partition in self._hungry if self.room(partition, self._used[partition]) > 0]

    def _ahead_of(self, partition: int) -> list[int]:
        """Hungry partitions with fewer calls, or as many and a longer wait."""
        used = self._used[partition]
        ahead = []
        earlier = True
        for other in self._hungry:
            if other == partition:
                earlier = False
            elif self._used[other] < used or (earlier and self._used[other] == used):
                ahead.append(other)
        return ahead
