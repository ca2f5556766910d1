"""A worker's place in its group, as the coordinator sees it. One that was frozen believes otherwise."""

import asyncio
import contextlib

from fetchline.kafka.cluster import Cluster, Member
from fetchline.kafka.errors import RetriableError

_LEAVE_TIMEOUT_S = 2


class Membership:
    """Its questions raise RetriableError."""

    def __init__(self, cluster: Cluster, group: str, client_id: str) -> None:
        self.has_assignment = False
        """The worker has an assignment, and has not asked for the next."""
        self._cluster, self._group, self._client_id = cluster, group, client_id

    async def owns(self, partition: int) -> bool:
        state, ours = await self._look()
        if state == "PreparingRebalance":
            # The rebalance is waiting for this worker, which may need a new producer to commit its submits.
            return self.has_assignment and bool(ours)
        return any(partition in member.partitions for member in ours)

    async def state(self) -> str | None:
        """The group's, or None if the worker is not in it."""
        state, ours = await self._look()
        return state if ours else None

    async def leave(self) -> None:
        """Over a connection of its own, because the consumer's may be held up behind a join."""
        self.has_assignment = False
        with contextlib.suppress(RetriableError, TimeoutError):
            async with asyncio.timeout(_LEAVE_TIMEOUT_S):
                for member in (await self._look())[1]:
                    await self._cluster.leave(self._group, member.id)

    async def _look(self) -> tuple[str, list[Member]]:
        state, members = await self._cluster.group(self._group)
        return state, [member for member in members if member.client_id == self._client_id]
