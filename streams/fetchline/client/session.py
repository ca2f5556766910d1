"""A client's connection to a deployment."""

from collections.abc import Collection
from functools import partial
from typing import Self

from fetchline.errors import FetchlineError
from fetchline.kafka.cluster import Cluster
from fetchline.kafka.offsets import LATEST, list_offsets
from fetchline.kafka.records import Partition
from fetchline.kafka.retry import retry
from fetchline.kafka.topics import prepare_topics
from fetchline.settings import Settings

Offsets = dict[Partition, int]


class Session:
    """Looks up topics and offsets, as an async context manager.

    Its methods retry for a minute, and then raise FetchlineError.
    """

    def __init__(self, settings: Settings) -> None:
        self.settings, self.names = settings, settings.names
        self.cluster = Cluster(settings.kafka, f"{self.names.prefix}.client")
        self.partitions = self.cluster.partitions

    async def __aenter__(self) -> Self:
        await self.cluster.__aenter__()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.cluster.__aexit__()

    async def find_topics(self, *topics: str, create: bool = False) -> None:
        """Checks that the topics exist. With `create`, a missing one makes it create them all."""
        found = await retry(self.cluster, partial(self.cluster.describe, *topics))
        if missing := [topic for topic in topics if topic not in found]:
            fault = f"the topic {missing[0]} does not exist"
            if not (create and self.settings.kafka.create_topics):
                raise FetchlineError(
                    f"{fault}; check `kafka.topic_prefix`, or run `fetchline topics --create`"
                )
            try:
                await prepare_topics(self.cluster, self.settings)
            except FetchlineError as error:
                raise type(error)(f"{fault}, and {error}") from None
            await self.refresh(*topics)

    async def refresh(self, *topics: str) -> None:
        """Learns of partitions that have been added, unless the topics were described a moment ago."""
        await retry(self.cluster, partial(self.cluster.refresh, *topics))

    async def find_public_topics(self) -> None:
        names = self.names
        await self.find_topics(names.requests, names.accepted, names.rejected, names.events, create=True)

    async def ends(self, partitions: Collection[Partition]) -> Offsets:
        """Each partition's last stable offset, which is as far as a reader can get now."""
        return await retry(self.cluster, partial(self._offsets, partitions, LATEST))

    async def offsets_at(self, partitions: Collection[Partition], seconds: float) -> Offsets:
        """Where each partition's records from that time on begin."""
        ends = await self.ends(partitions)
        found = await retry(self.cluster, partial(self._offsets, partitions, max(int(seconds * 1000), 0)))
        return {partition: ends[partition] if at < 0 else at for partition, at in found.items()}

    async def count_workers(self) -> int:
        """The size of the workers' group. A killed worker counts until its session times out."""
        return len(await retry(self.cluster, partial(self.cluster.assignments, self.names.workers_group)))

    async def _offsets(self, partitions: Collection[Partition], timestamp_ms: int) -> Offsets:
        await self.cluster.refresh(*{partition.topic for partition in partitions}, max_age_s=0)
        return await list_offsets(self.cluster, partitions, timestamp_ms)
