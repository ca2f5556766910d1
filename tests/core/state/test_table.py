"""The table, its index, and the replay of its changelog."""

from random import Random

from fetchline.core.state import queues
from fetchline.core.state.index import Index
from fetchline.core.state.job_rows import Marker
from fetchline.core.state.progress import PROGRESS_KEY
from fetchline.core.state.replay import holds_every_row, replay_writes
from fetchline.core.state.table import Table
from fetchline.messages.outcome import Origin
from tests.simulation.disk import MemoryDisk


def marker(name, expires_at):
    return Marker(name=name, origin=Origin("requests", 0, 0), expires_at=expires_at)


def commit(table, disk):
    changes = table.take_changes(committing=False)
    disk.write(changes.rows | changes.entries)
    return changes.rows


def test_only_rows_that_really_changed_are_written_and_progress_comes_last():
    table = Table(disk := MemoryDisk())
    table.put(marker("kept", 1))
    table.put(brief := marker("brief", 2))
    table.delete(brief)
    assert list(commit(table, disk)) == [b"marker/kept", PROGRESS_KEY]
    table.put(marker("kept", 1))
    assert commit(table, disk) == {}


def test_replaying_the_changelog_gives_the_same_rows_index_and_count():
    rng, table, copy, rows = Random(0), Table(disk := MemoryDisk()), MemoryDisk(), 0
    for _ in range(50):
        for _ in range(5):
            rng.choice([table.put, table.delete])(marker(str(rng.randrange(20)), rng.random()))
        writes, growth = replay_writes(copy, commit(table, disk))
        copy.write(writes)
        rows += growth
        assert copy.rows == disk.rows and holds_every_row(rows, table.progress)


def test_a_long_queue_stays_in_order_through_commits_and_restarts():
    rng, index, expected = Random(0), Index(disk := MemoryDisk()), set()
    for round_number in range(30):
        for _ in range(100):
            item = queues.timed(rng.random(), "job")
            index.add(queues.DUE, item)
            expected.add(item)
        for item in [*rng.sample(sorted(expected), 20), min(expected)]:
            if item in expected:
                index.remove(queues.DUE, item)
                expected.remove(item)
        count = rng.choice([1, 40, 600])
        assert index.head(queues.DUE, count) == sorted(expected)[:count]
        disk.write(index.take_writes())
        if round_number % 7 == 6:
            index = Index(disk)
