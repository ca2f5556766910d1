"""The `Log` interface on real Kafka. All of a worker's ledgers share one."""

import structlog

from fetchline.core.state.partitioning import use_suffix_list
from fetchline.errors import FetchlineError
from fetchline.kafka.cluster import Cluster
from fetchline.kafka.layout import Layout, read_layout, store_suffix_list
from fetchline.kafka.markers import MarkerRepair
from fetchline.kafka.reader import KafkaReader
from fetchline.kafka.topics import SMALLEST_OUTCOME_LIMIT, read_configs
from fetchline.kafka.writer import KafkaWriter
from fetchline.ledger.log import InputTopic
from fetchline.messages.topics import Names

logger = structlog.get_logger()


class KafkaLog:
    """Implements `Log`, and keeps track of the input topics and of each topic's size limit."""

    def __init__(self, cluster: Cluster, names: Names, layout: Layout, *, has_watches: bool = False) -> None:
        self.cluster, self.names, self.layout = cluster, names, layout
        use_suffix_list(layout.suffix_rules)
        self.identity = f"{layout.id}/{layout.topic_ids['state']}"
        self.inputs: dict[str, InputTopic] = {}
        self.record_limits: dict[str, int] = {}
        """The largest batch that each topic which the ledgers write takes. It is changed in place."""
        self.missing: frozenset[str] = frozenset()
        """The topics that two refreshes in a row did not find. One miss may only be a lagging broker."""
        self._not_found: frozenset[str] = frozenset()
        self._configured_limits: dict[str, int] = {}
        self._repairs: dict[int, MarkerRepair] = {}
        self._adopted = {layout.topic_ids["requests"]}
        self._written = [
            names.accepted,
            names.rejected,
            names.events,
            names.breakers,
            names.jobs,
            names.state,
            *((names.requests, names.pages) if has_watches else ()),
        ]
        self._read = {names.requests, names.control, names.jobs, *((names.watches,) if has_watches else ())}

    async def fence(self, partition: int) -> KafkaWriter:
        new_repair = MarkerRepair(self.cluster, self.names.transactional_id(partition))
        repair = self._repairs.setdefault(partition, new_repair)
        writer = KafkaWriter(self.cluster, repair, self.record_limits, self._lower_limit)
        await writer.start()
        return writer

    def reader(self, topic: str, partition: int) -> KafkaReader:
        known = self.inputs.get(topic)
        topic_id = known.id if known else self.layout.topic_ids[self.names.role(topic)]
        return KafkaReader(self.cluster, topic, partition, topic_id)

    async def refresh_topics(self) -> bool:
        """Describes the topics. Returns whether an input has grown, been recreated or been adopted."""
        names, layout = self.names, self.layout
        needed = frozenset((*self._read, names.polls, *self._written))
        found = await self.cluster.describe(*needed)
        self.missing, self._not_found = self._not_found - found.keys(), needed - found.keys()
        layout.check_topics(names, found)
        inputs = dict(self.inputs)
        for name in found.keys() & self._read:
            topic_id, leaders = found[name]
            if name == names.requests and topic_id not in self._adopted:
                self._adopted |= (await read_layout(self.cluster, names))[1].keys()
            role = names.role(name)
            recreated = topic_id != layout.topic_ids.get(role, topic_id)
            starts = {} if recreated else layout.starts.get(role, {})
            adopted = name != names.requests or topic_id in self._adopted
            inputs[name] = InputTopic(topic_id, len(leaders), starts, adopted, recreated)
        if changed := inputs != self.inputs:
            self.inputs = inputs
        return changed

    async def store_suffix_list(self) -> None:
        """Stores the Public Suffix List in the layout topic.

        A worker that may not write the layout goes on, because it has the deployment's list installed.
        """
        try:
            await store_suffix_list(self.cluster, self.names, self.layout)
        except FetchlineError as error:
            detail = "run `fetchline topics --create` before publicsuffixlist is upgraded"
            logger.warning("suffix_list_not_stored", cause=str(error), detail=detail)

    async def read_limits(self) -> None:
        """Reads each topic's max.message.bytes. A limit that `_lower_limit` set stays until that changes."""
        for topic, config in (await read_configs(self.cluster, self._written)).items():
            limit = int(config["max.message.bytes"])
            if limit != self._configured_limits.get(topic):
                self.record_limits[topic] = self._configured_limits[topic] = limit

    async def _lower_limit(self, topic: str, refused: int) -> None:
        """Lowers a limit after the broker refused a batch, so that the repeated step sends less."""
        await self.read_limits()
        if self.record_limits[topic] >= refused:  # something other than the topic's setting limits it
            self.record_limits[topic] = refused // 2
        if self.record_limits[topic] < SMALLEST_OUTCOME_LIMIT:
            raise FetchlineError(
                f"Kafka refuses records on {topic} as too large; raise its max.message.bytes"
            )
