"""Shares a worker's limit on calls in flight between its partitions."""


class Slots:
    """Counts call slots. A partition may use any free one, but only an even share while another waits."""

    def __init__(self, total: int) -> None:
        self.total = total
        self._used: dict[int, int] = {}
        self._waiting: dict[int, None] = {}
        """The partitions that are waiting for a slot, the longest waiting first."""

    @property
    def in_use(self) -> int:
        return sum(self._used.values())

    def room(self, partition: int, used: int) -> int:
        """How many more calls the partition may start, given that it has `used` in flight."""
        self._used[partition] = used
        free = self.total - self.in_use
        ahead = self._ahead_of(partition)
        if not ahead:
            return free
        share = max(1, self.total // len(self._waiting.keys() | {partition}))
        owed = sum(max(0, share - self._used[other]) for other in ahead)
        return free - owed

    def report(self, partition: int, used: int, *, waiting_for_slot: bool) -> None:
        """Records the partition's use after a step. A waiting partition that got a slot goes to the back."""
        if not waiting_for_slot or used > self._used.get(partition, 0):
            self._waiting.pop(partition, None)
        if waiting_for_slot:
            self._waiting.setdefault(partition)
        self._used[partition] = used

    def forget(self, partition: int) -> None:
        self._used.pop(partition, None)
        self._waiting.pop(partition, None)

    def waiting_with_room(self) -> list[int]:
        """The waiting partitions that could start a call now."""
        if not self._waiting or self.in_use >= self.total:
            return []
        return [partition for partition in self._waiting if self.room(partition, self._used[partition]) > 0]

    def _ahead_of(self, partition: int) -> list[int]:
        """The waiting partitions that have fewer calls, or as many and a longer wait."""
        used = self._used[partition]
        ahead = []
        earlier = True
        for other in self._waiting:
            if other == partition:
                earlier = False
            elif self._used[other] < used or (earlier and self._used[other] == used):
                ahead.append(other)
        return ahead
