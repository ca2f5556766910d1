"""Splits a deployment's partitions, one at a time and in transactions of a bounded size.

It takes each partition over as a ledger does, under the ledger's transactional id. Every transaction leaves
that partition's changelog whole, with a growth row that says what remains, so it may be killed at any point.
"""

import contextlib
from collections.abc import AsyncIterator, Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from fetchline.core.state.decoding import decode_row
from fetchline.core.state.growth_row import GROWTH_KEY, Growth, SplitStage
from fetchline.core.state.handoffs import JobMessage, decode_job_message
from fetchline.core.state.index import Disk, Writes
from fetchline.core.state.progress import PROGRESS_KEY, Progress
from fetchline.core.state.row import Row
from fetchline.core.state.split_progress import count_row, moved_alerts, progress_without_rows
from fetchline.core.state.splitting import Split
from fetchline.core.state.table import read_progress
from fetchline.errors import FetchlineError
from fetchline.kafka.errors import RetriableError
from fetchline.ledger.changelog import BARRIER_KEY, Changelog
from fetchline.ledger.log import Log, Writer
from fetchline.ledger.replay import Checkpoint, LocalStore, catch_up, read_growth, write_with_checkpoint
from fetchline.messages.records import Record
from fetchline.messages.stored import encode
from fetchline.messages.topics import Names

MAX_RECORDS = 5000
MAX_BYTES = 4 * 2**20
_FETCH_WAIT_S = 0.5


@dataclass
class _Parent:
    """A partition that has been taken over."""

    disk: LocalStore
    writer: Writer
    changelog: Changelog
    checkpoint: Checkpoint
    progress: Progress
    growth: Growth | None

    async def commit(self, records: Sequence[Record], rows: Writes) -> None:
        """Commits records for other partitions, and the partition's own rows with its growth and progress."""
        checkpoint = self.checkpoint
        rows = rows | {GROWTH_KEY: encode(self.growth)}
        added = sum((value is not None) - (self.disk.get(key) is not None) for key, value in rows.items())
        checkpoint.rows = self.progress.rows = checkpoint.rows + added
        rows[PROGRESS_KEY] = encode(self.progress)
        checkpoint.position = await self.changelog.commit(records, rows, checkpoint.position)
        checkpoint.commit_offset = checkpoint.position - 1
        write_with_checkpoint(self.disk, rows, checkpoint)
        await self.writer.confirm()


@dataclass
class Splitter:
    """Grows the state from `before` partitions to `after`. Its methods raise RetriableError.

    Call `check` for every old partition, then `lock` for every one, and then `split` for every one. Each may
    be repeated. The stores that `open_disk` gives are left without indexes, so no ledger may use them.
    """

    log: Log
    names: Names
    before: int
    after: int
    topic_ids: Mapping[str, str]
    """The ids that the requests and jobs topics have now, by their names without the prefix."""
    open_disk: Callable[[int], LocalStore]
    clock: Callable[[], float]
    warn: Callable[[str], object]

    async def check(self, partition: int) -> int:
        """Reads the partition's rows, and counts them. Raises FetchlineError if it cannot be split."""
        async with self._taken_over(partition) as parent:
            position = parent.progress.positions.get("jobs", {}).get(partition, 0)
            with contextlib.closing(self.log.reader(self.names.jobs, partition)) as reader:
                if (await reader.bounds()).start > position:
                    raise FetchlineError(
                        f"records of {self.names.jobs} partition {partition} were deleted unread;"
                        " run a worker until it has reported them, and then grow"
                    )
            return parent.progress.rows

    async def lock(self, partition: int) -> None:
        """Keeps out the workers that have the old partition count, and with them any new handoff."""
        async with self._taken_over(partition) as parent:
            if parent.growth is None or parent.growth.partitions < self.after:
                parent.growth = Growth(partitions=self.after, stage=SplitStage.COPYING)
                await parent.commit([], {})

    async def split(self, partition: int) -> None:
        """Takes the partition through the stages that remain. The new partitions must exist."""
        async with self._taken_over(partition) as parent:
            growth = parent.growth
            split = Split(partition, self.before, self.after, parent.disk, self.clock())
            assert growth is not None, "the partition is locked"
            if growth.stage is SplitStage.COPYING:
                await self._copy_rows(parent, split, growth)
            if growth.stage is SplitStage.FORWARDING:
                await self._forward_handoffs(parent, split, growth)
            if growth.stage is SplitStage.PRUNING:
                await self._prune_rows(parent, split, growth)

    @contextlib.asynccontextmanager
    async def _taken_over(self, partition: int) -> AsyncIterator[_Parent]:
        log, topic = self.log, self.names.state

        def on_lost_commit(finding: str) -> None:
            self.warn(f"Kafka has lost a commit on {topic} partition {partition}: {finding}")

        async with contextlib.AsyncExitStack() as cleanup:
            disk = cleanup.enter_context(contextlib.closing(self.open_disk(partition)))
            writer = await log.fence(partition)
            cleanup.push_async_callback(writer.close)
            reader = cleanup.enter_context(contextlib.closing(log.reader(topic, partition)))
            changelog = Changelog(topic, partition, writer, reader)
            checkpoint = await catch_up(disk, reader, log.identity, changelog.write_barrier, on_lost_commit)
            growth = read_growth(disk)
            if growth and growth.partitions not in (self.before, self.after):
                raise FetchlineError(f"another command has grown the partitions to {growth.partitions}")
            yield _Parent(disk, writer, changelog, checkpoint, read_progress(disk), growth)

    async def _copy_rows(self, parent: _Parent, split: Split, growth: Growth) -> None:
        """Gives each new child its rows, and then its progress. A second attempt writes the same keys."""
        state, children = self.names.state, split.children[1:]
        progress = {child: self._empty_progress(parent, split, child) for child in children}
        grown = Growth(partitions=self.after, stage=SplitStage.DONE)

        def copies() -> Iterator[Record]:
            for _, placements in _placed_rows(split):
                for child, row, value in placements:
                    if child != split.parent:
                        count_row(progress[child], row)
                        yield Record(state, child, _key_of(row), value)

        for records in _in_batches([record] for record in copies()):
            await parent.commit(records, {})
        last_records = []
        for child in children:
            count_row(progress[child], grown)
            last_records += self._alerts(parent, split, child, progress[child])
            last_records.append(Record(state, child, GROWTH_KEY, encode(grown)))
            last_records.append(Record(state, child, PROGRESS_KEY, encode(progress[child])))
        growth.stage, growth.jobs_end = SplitStage.FORWARDING, await self._jobs_end(parent, split)
        await parent.commit(last_records, {})

    async def _jobs_end(self, parent: _Parent, split: Split) -> int:
        """Writes an empty record to the jobs topic, because a deposed leader could report an earlier end."""
        barrier = Record(self.names.jobs, split.parent, BARRIER_KEY, encode(JobMessage()))
        end = await parent.writer.send([barrier])
        await parent.writer.commit()
        await parent.writer.confirm()
        return end

    async def _forward_handoffs(self, parent: _Parent, split: Split, growth: Growth) -> None:
        """Sends each unread record again, in order, and moves the parent's position past it in one commit."""
        topic, positions = self.names.jobs, parent.progress.positions.setdefault("jobs", {})
        # A position counts only with its topic's id, which a partition that was never served lacks.
        parent.progress.topic_ids["jobs"] = self.topic_ids["jobs"]
        with contextlib.closing(self.log.reader(topic, split.parent)) as reader:
            while growth.stage is SplitStage.FORWARDING:
                position = positions.get(split.parent, 0)
                messages, next_offset = await reader.fetch(position, _FETCH_WAIT_S)
                if next_offset == position:
                    raise RetriableError(
                        f"{topic} partition {split.parent} cannot be read past offset {position};"
                        " a transaction may be open there"
                    )
                records = [
                    Record(topic, split.place_message(decode_job_message(value)), key, value)
                    for offset, _, key, value, _ in messages
                    if offset < growth.jobs_end and key != BARRIER_KEY
                ]
                positions[split.parent] = min(next_offset, growth.jobs_end)
                if next_offset >= growth.jobs_end:
                    growth.stage, growth.jobs_end = SplitStage.PRUNING, 0
                await parent.commit(records, {})

    async def _prune_rows(self, parent: _Parent, split: Split, growth: Growth) -> None:
        """Leaves the parent with its own rows, and then counts them anew."""
        progress = self._empty_progress(parent, split, split.parent)

        def changes() -> Iterator[list[Record]]:
            """Yields each row's writes. They commit together, as a second attempt would not find the row."""
            for (key, stored), placements in _placed_rows(split):
                kept: Writes = {key: None}
                for child, row, value in placements:
                    if child == split.parent:
                        kept[_key_of(row)] = value
                        count_row(progress, row)
                if kept[key] == stored:
                    del kept[key]
                yield [Record(self.names.state, split.parent, *item) for item in kept.items()]

        for records in _in_batches(changes()):
            await parent.commit([], {record.key or b"": record.value for record in records})
        alerts = self._alerts(parent, split, split.parent, progress)
        growth.stage, parent.progress = SplitStage.DONE, progress
        await parent.commit(alerts, {})

    def _empty_progress(self, parent: _Parent, split: Split, child: int) -> Progress:
        return progress_without_rows(split, child, parent.progress, self.topic_ids["requests"])

    def _alerts(self, parent: _Parent, split: Split, child: int, progress: Progress) -> list[Record]:
        return [
            Record(self.names.events, None, event.domain.encode() if event.domain else None, encode(event))
            for event in moved_alerts(split, child, parent.progress, progress)
        ]


def _placed_rows(split: Split) -> Iterator[tuple[tuple[bytes, bytes], list[tuple[int, Row, bytes]]]]:
    """Each of the parent's keys and values, with the rows that it becomes: their partitions and values."""
    for key, stored in _stored_rows(split.disk):
        row = decode_row(key.decode(), stored)
        placements = split.place_row(row)
        yield (
            (key, stored),
            [(child, new, stored if new is row else encode(new)) for child, new in placements],
        )


def _stored_rows(disk: Disk) -> Iterator[tuple[bytes, bytes]]:
    """The keys and values of all rows but the progress and growth rows, in order. Rows may go meanwhile."""
    start = b"a"  # the keys of index entries and of the checkpoint come before it
    while keys := disk.keys(start, b"\xff", MAX_RECORDS):
        for key in keys:
            if key not in (PROGRESS_KEY, GROWTH_KEY) and (value := disk.get(key)):
                yield key, value
        start = keys[-1] + b"\0"


def _key_of(row: Row) -> bytes:
    return f"{row.kind}/{row.name}".encode()


def _in_batches(groups: Iterable[list[Record]]) -> Iterator[list[Record]]:
    """Joins groups of records into batches that each make one transaction."""
    batch: list[Record] = []
    size = 0
    for group in groups:
        batch += group
        size += sum(len(record.value or b"") for record in group)
        if len(batch) >= MAX_RECORDS or size >= MAX_BYTES:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch
