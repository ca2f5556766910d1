"""A takeover finds the true end of the changelog, and notices a local store that disagrees with it."""

import uuid
from contextlib import AsyncExitStack

import pytest
from confluent_kafka import Producer

from fetchline.core.state.progress import PROGRESS_KEY, Progress
from fetchline.core.state.table import read_progress
from fetchline.kafka.errors import RetriableError
from fetchline.kafka.markers import MarkerRepair
from fetchline.kafka.reader import KafkaReader
from fetchline.kafka.records import Bounds
from fetchline.kafka.writer import KafkaWriter
from fetchline.ledger.changelog import Changelog
from fetchline.ledger.replay import Checkpoint, catch_up, write_with_checkpoint
from fetchline.messages.stored import encode
from tests.simulation.disk import MemoryDisk
from tests.support.judge import read_topic


def progress(number):
    return {PROGRESS_KEY: encode(Progress(replaced_at=number))}


class Owner:
    """Takes one changelog partition over, again and again, with the same disk."""

    def __init__(self, cluster, topic, held):
        self.topic, self.disk, self.findings = topic, MemoryDisk(), []
        self._cluster, self._held = cluster, held
        self._repair = MarkerRepair(cluster, uuid.uuid4().hex)

    async def take_over(self):
        self.writer = KafkaWriter(self._cluster, self._repair, {self.topic: 10**6}, None)
        self._held.push_async_callback(self.writer.close)
        await self.writer.start()
        reader = KafkaReader(self._cluster, self.topic, 0)
        self._held.callback(reader.close)
        self.changelog = Changelog(self.topic, 0, self.writer, reader)
        self.mark = await catch_up(
            self.disk, reader, "id", self.changelog.write_barrier, self.findings.append
        )

    async def commit(self, rows):
        self.mark.position = await self.changelog.commit([], rows, self.mark.position)
        self.store(rows, self.mark.position - 1)

    def store(self, rows, offset):
        write_with_checkpoint(self.disk, dict(rows), Checkpoint("id", offset + 1, commit_offset=offset))


@pytest.fixture
async def owner(cluster, new_topic):
    async with AsyncExitStack() as held:
        made = Owner(cluster, await new_topic(), held)
        await made.take_over()
        await made.commit(progress(1))
        yield made


async def test_a_store_that_agrees_is_kept_and_the_next_commit_follows_the_barrier(owner, monkeypatch):
    monkeypatch.setattr(owner.disk, "wipe", None)
    for number in (2, 3):
        await owner.take_over()
        await owner.commit(progress(number))
    assert (owner.findings, read_progress(owner.disk).replaced_at) == ([], 3)


@pytest.mark.parametrize(
    ("offset", "finding"),
    [
        (1000, "the local store reaches offset 1001, but the changelog ends at 4"),
        (2, "the changelog has another record at offset 2"),
        (3, "the commit at offset 3 is gone"),
    ],
)
async def test_a_store_with_a_commit_that_kafka_lacks_is_reported_and_rebuilt(owner, offset, finding):
    owner.store(progress(2), offset)
    await owner.take_over()
    assert [finding in found for found in owner.findings] == [True]
    assert read_progress(owner.disk).replaced_at == 1


async def test_a_leader_that_ends_before_the_barrier_is_not_believed(owner, monkeypatch):
    async def stale_bounds(_):
        return Bounds(0, 2, 2)

    monkeypatch.setattr(KafkaReader, "bounds", stale_bounds)
    with pytest.raises(RetriableError, match="a stale leader ends the changelog at offset 2"):
        await owner.take_over()
    assert (owner.findings, read_progress(owner.disk).replaced_at) == ([], 1)


async def test_a_commit_behind_another_producers_record_does_not_go_through(bootstrap, owner):
    producer = Producer({"bootstrap.servers": bootstrap})
    producer.produce(owner.topic, progress(7)[PROGRESS_KEY], PROGRESS_KEY)
    assert producer.flush(60) == 0
    with pytest.raises(RetriableError, match="another producer has written there"):
        await owner.commit(progress(2))
    await owner.take_over()
    assert read_progress(owner.disk).replaced_at == 7
    assert progress(2)[PROGRESS_KEY] not in [
        message.value() for message in read_topic(bootstrap, owner.topic)
    ]


async def test_a_commit_before_the_expected_offset_does_not_go_through(owner):
    with pytest.raises(RetriableError, match="Kafka has lost records"):
        await owner.changelog.commit([], progress(2), owner.mark.position + 10)


async def test_a_second_marker_between_two_commits_is_allowed(cluster, owner):
    """A coordinator that fails over writes its markers again."""
    await owner.writer._producer.write_markers(cluster.partitions(owner.topic), commit=True)
    await owner.commit(progress(2))
    assert owner.mark.position == 6
