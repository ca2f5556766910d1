"""Asks the coordinator about a worker's membership. After a freeze, Faust's own view is out of date."""

import asyncio

import structlog

from fetchline.kafka.cluster import Cluster, Member
from fetchline.kafka.errors import RetriableError

_LEAVE_TIMEOUT_S = 2

logger = structlog.get_logger()


class Membership:
    """This worker's membership of the workers' group. Its methods raise RetriableError."""

    def __init__(self, cluster: Cluster, group: str, client_id: str) -> None:
        self.has_assignment = False
        """Whether the worker has an assignment, and has not yet asked for the next one."""
        self._cluster, self._group, self._client_id = cluster, group, client_id
        self._has_logged_failure = False

    async def owns(self, partition: int) -> bool:
        """Whether the coordinator assigns the partition to this worker now."""
        state, ours = await self._describe_group()
        if state == "PreparingRebalance":
            # The rebalance is waiting for this worker, which may need a new producer to commit its submits.
            return self.has_assignment and bool(ours)
        return any(partition in member.partitions for member in ours)

    async def state(self) -> str | None:
        """The group's state, or None if the worker is not a member."""
        state, ours = await self._describe_group()
        return state if ours else None

    async def leave(self) -> None:
        """Leaves the group. It does not use Faust's connection, which a pending join may be blocking.

        If that fails, the partitions move only when the session times out. It is logged once for each outage.
        """
        self.has_assignment = False
        try:
            async with asyncio.timeout(_LEAVE_TIMEOUT_S):
                for member in (await self._describe_group())[1]:
                    await self._cluster.leave(self._group, member.id)
        except (RetriableError, TimeoutError) as error:
            if not self._has_logged_failure:
                logger.warning("group_not_left", cause=str(error) or "the coordinator did not answer in time")
            self._has_logged_failure = True

    async def _describe_group(self) -> tuple[str, list[Member]]:
        state, members = await self._cluster.group(self._group)
        self._has_logged_failure = False
        return state, [member for member in members if member.client_id == self._client_id]
