"""The facts that must never change in a deployment. They are recorded when its topics are created."""

import uuid
from collections.abc import Collection
from contextlib import closing
from importlib.metadata import version

import msgspec

from fetchline.errors import FetchlineError, UsageError
from fetchline.kafka.cluster import Cluster
from fetchline.kafka.errors import RetriableError
from fetchline.kafka.metadata import TopicInfo
from fetchline.kafka.offsets import EARLIEST, list_offsets
from fetchline.kafka.reader import KafkaReader
from fetchline.kafka.sender import RecordToSend, Sender
from fetchline.messages.stored import Stored, decode_stored, encode
from fetchline.messages.topics import Names

_ADOPTED = b"adopted/"
# With the suffix list, this names how `partition_of` in the core places a site.
HASH_NAME = "crc32"


def suffix_list_version() -> str:
    return version("publicsuffixlist")


class Layout(Stored, kw_only=True):
    """The record on the layout topic. Workers that start together may each write one; the first counts."""

    id: str
    partitions: int
    hash: str
    suffix_list: str
    topic_ids: dict[str, str]
    """By the topic's name without its prefix."""
    starts: dict[str, dict[int, int]]
    """Where each input partition started when the layout was written, if not at 0."""

    def check_worker(self, names: Names, partitions: int) -> None:
        """Raises UsageError if this worker would place a site on another partition than the others do."""
        if partitions != self.partitions:
            raise UsageError(
                f"`kafka.partitions` is {partitions}, but the topics of `{names.prefix}` were made for"
                f" {self.partitions}; set it to {self.partitions}, or use another `topic_prefix`"
            )
        if (self.hash, self.suffix_list) != (HASH_NAME, suffix_list_version()):
            raise UsageError(
                f"the topics of `{names.prefix}` place sites by {self.hash} and publicsuffixlist"
                f" {self.suffix_list}, but this worker has {HASH_NAME} and {suffix_list_version()};"
                f" install publicsuffixlist=={self.suffix_list}"
            )

    def check_topics(self, names: Names, found: dict[str, TopicInfo]) -> None:
        """Raises FetchlineError if an internal topic has grown or been recreated."""
        for name in found.keys() & {names.jobs, names.state, names.polls}:
            if len(found[name].leaders) != self.partitions:
                raise FetchlineError(
                    f"{name} has {len(found[name].leaders)} partitions, but the deployment was made for"
                    f" {self.partitions}; the partitions of an internal topic must not change"
                )
            if name != names.polls and found[name].id != self.topic_ids[names.role(name)]:
                raise FetchlineError(
                    f"{name} was deleted and created again, so the jobs that it held are lost; to go on"
                    " would answer old requests twice, so start afresh with another `topic_prefix`"
                )

    def reads_requests(self, topic: TopicInfo, adopted: Collection[str]) -> bool:
        """Whether the workers read this requests topic: it is the first one, or an operator adopted it."""
        return topic.id == self.topic_ids["requests"] or topic.id in adopted


_DECODER = msgspec.json.Decoder(Layout)


async def read_layout(cluster: Cluster, names: Names) -> tuple[Layout | None, dict[str, float]]:
    """The layout, and when an operator adopted each recreated requests topic, by the topic's id."""
    layout, adopted = None, dict[str, float]()
    with closing(KafkaReader(cluster, names.layout, 0)) as reader:
        offset, end, _ = await reader.bounds()
        while offset < end:
            messages, offset = await reader.fetch(offset, 0.5)
            for message in messages:
                if message.key and message.key.startswith(_ADOPTED):
                    adopted.setdefault(message.key.removeprefix(_ADOPTED).decode(), message.sent_at or 0)
                else:
                    layout = layout or decode_stored(_DECODER, message.value or b"")
    return layout, adopted


async def propose_layout(cluster: Cluster, names: Names) -> None:
    """Writes a layout for the topics as they are. Read it back, because another worker's may be first."""
    found = await cluster.describe(names.requests, names.control, names.jobs, names.state)
    if len(found) < 4:
        raise RetriableError("a new topic has not reached every broker")
    starts: dict[str, dict[int, int]] = {}
    inputs = cluster.partitions(names.requests, names.control)
    for (name, number), start in (await list_offsets(cluster, inputs, EARLIEST)).items():
        if start:
            starts.setdefault(names.role(name), {})[number] = start
    proposal = Layout(
        id=uuid.uuid4().hex,
        partitions=len(found[names.state].leaders),
        hash=HASH_NAME,
        suffix_list=suffix_list_version(),
        topic_ids={names.role(name): topic.id for name, topic in found.items()},
        starts=starts,
    )
    await _append(cluster, names, f"layout/{proposal.id}".encode(), encode(proposal))


async def adopt_requests(cluster: Cluster, names: Names) -> bool:
    """Lets the workers read a recreated requests topic from its start. Returns False if they do already."""
    layout, adopted = await read_layout(cluster, names)
    topic = (await cluster.describe(names.requests)).get(names.requests)
    if layout is None or topic is None or layout.reads_requests(topic, adopted):
        return False
    await _append(cluster, names, _ADOPTED + topic.id.encode(), encode(Stored()))
    return True


async def _append(cluster: Cluster, names: Names, key: bytes, value: bytes) -> None:
    async with Sender(cluster, names.layout) as sender:
        await sender.send([RecordToSend(value, key, partition=0)])
