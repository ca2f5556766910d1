"""Shares a worker's limit on calls in flight between its partitions, and between its tenants."""

from collections.abc import Collection


class Slots:
    """Counts call slots. A partition may use any free one, but only an even share while another waits.

    A tenant's slots are counted over all the partitions, which share them by that same rule.
    """

    def __init__(self, total: int) -> None:
        self.total = total
        self.held_back: set[str] = set()
        """The tenants that may start no call, because too many of their bodies wait for memory."""
        self._all = _PartitionShares()
        self._tenants: dict[str, _PartitionShares] = {}
        self._used_by_tenants = 0
        self._waiting_tenants: dict[int, Collection[str]] = {}
        """By partition, the tenants that have a call to start there, but are at their own limit."""

    @property
    def in_use(self) -> int:
        return self._all.in_use

    def room(self, partition: int, used: int) -> int:
        """How many more calls the partition may start, given that it has `used` in flight."""
        self._all.used[partition] = used
        return self._all.room(partition, self.total)

    def has_room_for(self, tenant: str, partition: int) -> bool:
        """Whether the tenant's own limit lets it start a call on this partition."""
        if tenant in self.held_back:
            return False
        shares = self._tenants.get(tenant)
        if shares is None:
            return True
        return shares.room(partition, self._tenant_limit(self._used_by_tenants - shares.in_use)) > 0

    def count_call(self, tenant: str, partition: int, change: int) -> None:
        """Counts a tenant's call in or out. A waiting partition that gets a slot loses its place in line."""
        shares = self._shares_of(tenant)
        shares.used[partition] = shares.used.get(partition, 0) + change
        self._used_by_tenants += change
        if change > 0:
            shares.waiting.pop(partition, None)
        else:
            self._drop_if_idle(tenant)

    def report(
        self, partition: int, used: int, *, waiting_for_slot: bool, waiting_tenants: Collection[str] = ()
    ) -> None:
        """Records the partition's use after a step. A waiting partition that got a slot goes to the back."""
        if not waiting_for_slot or used > self._all.used.get(partition, 0):
            self._all.waiting.pop(partition, None)
        if waiting_for_slot:
            self._all.waiting.setdefault(partition)
        self._all.used[partition] = used
        for tenant in self._waiting_tenants.pop(partition, ()):
            if tenant not in waiting_tenants:
                self._shares_of(tenant).waiting.pop(partition, None)
                self._drop_if_idle(tenant)
        for tenant in waiting_tenants:
            self._shares_of(tenant).waiting.setdefault(partition)
        if waiting_tenants:
            self._waiting_tenants[partition] = tuple(waiting_tenants)

    def forget(self, partition: int) -> None:
        """Frees the slots of a partition that has moved away, or that is about to count its calls again."""
        self.report(partition, 0, waiting_for_slot=False)
        for tenant, shares in list(self._tenants.items()):
            self.count_call(tenant, partition, -shares.used.get(partition, 0))

    def waiting_with_room(self) -> list[int]:
        """The waiting partitions that could start a call now."""
        partitions = [each for each in self._all.waiting if self._all.room(each, self.total) > 0]
        for partition, tenants in self._waiting_tenants.items():
            is_waiting_anyway = partition in self._all.waiting
            if not is_waiting_anyway and any(self.has_room_for(tenant, partition) for tenant in tenants):
                partitions.append(partition)
        return partitions

    def _tenant_limit(self, used_by_others: int) -> int:
        """The most slots that a tenant may hold: fifteen sixteenths of what the others leave.

        Busy tenants therefore converge on equal shares, and some slots always stay free. A sixteenth is
        also kept for tenants that hold very few, in case several busy ones arrive with slow calls.
        """
        left = self.total - self.total // 16 - used_by_others
        return max(left * 15 // 16, self.total // 64, 1)

    def _shares_of(self, tenant: str) -> "_PartitionShares":
        shares = self._tenants.get(tenant)
        if shares is None:
            shares = self._tenants[tenant] = _PartitionShares()
        return shares

    def _drop_if_idle(self, tenant: str) -> None:
        shares = self._tenants[tenant]
        if not (shares.waiting or shares.in_use):
            del self._tenants[tenant]


class _PartitionShares:
    """How some slots are divided between partitions."""

    def __init__(self) -> None:
        self.used: dict[int, int] = {}
        self.waiting: dict[int, None] = {}
        """The partitions that are waiting for a slot, the longest waiting first."""

    @property
    def in_use(self) -> int:
        return sum(self.used.values())

    def room(self, partition: int, total: int) -> int:
        """The free slots, less those that are owed to the partitions ahead of this one."""
        free = total - self.in_use
        if free <= 0 or not self.waiting:
            return free
        share = max(1, total // (len(self.waiting) + (partition not in self.waiting)))
        return free - sum(max(0, share - used) for used in self._use_of_those_ahead(partition))

    def _use_of_those_ahead(self, partition: int) -> list[int]:
        """The calls of each waiting partition that has fewer than this one, or as many and a longer wait."""
        own = self.used.get(partition, 0)
        ahead = []
        earlier = True
        for other in self.waiting:
            used = self.used.get(other, 0)
            if other == partition:
                earlier = False
            elif used < own or (earlier and used == own):
                ahead.append(used)
        return ahead
