"""The local stores."""

import asyncio
import subprocess
import sys
import threading
from contextlib import closing

import pytest
from structlog.testing import capture_logs

from fetchline.ledger.rocksdb_store import DiskError, StateFolder

WRITE_AND_DIE = """
import os, pathlib, sys
from fetchline.ledger.rocksdb_store import StateFolder
disk = StateFolder(pathlib.Path(sys.argv[1]), 64).open(0)
for n in range(2000):
    disk.write({b"row/%04d" % n: os.urandom(2000), b"mark": b"%d" % n})
os._exit(0)
"""


@pytest.fixture
def folder(tmp_path):
    with closing(StateFolder(tmp_path, 2)) as opened:
        yield opened


def filled(folder):
    with closing(folder.open(0)) as disk:
        disk.write({b"row/%04d" % n: b"%d" % n * 100 for n in range(1000)})
    return folder.path / "partition-0"


def test_a_crash_loses_the_last_batches_whole(tmp_path):
    subprocess.run([sys.executable, "-c", WRITE_AND_DIE, tmp_path], check=True)
    with closing(StateFolder(tmp_path, 64)) as folder, closing(folder.open(0)) as disk:
        assert len(disk.keys(b"row/", b"row0", 5000)) == int(disk.get(b"mark")) + 1 < 2000


def test_a_store_closes_without_a_warning(folder):
    with capture_logs() as log:
        filled(folder)
    assert log == []


def test_a_second_worker_is_refused_the_folder(folder):
    with pytest.raises(DiskError, match="another worker has it"):
        StateFolder(folder.path, 2)


def test_a_store_that_will_not_open_starts_empty(folder):
    (filled(folder) / "CURRENT").write_text("junk")
    with closing(folder.open(0)) as disk:
        assert disk.keys(b"", b"\xff", 1) == []
    assert folder.stored() == {0}


@pytest.mark.parametrize(
    "read", [lambda disk: disk.get(b"row/0000"), lambda disk: disk.keys(b"", b"\xff", 9)]
)
def test_a_corrupt_block_is_an_error_and_never_a_missing_row(folder, read):
    (table,) = filled(folder).glob("*.sst")
    with table.open("r+b") as file:
        file.write(b"rot")
    with closing(folder.open(0)) as disk, pytest.raises(DiskError, match="the next start rebuilds it"):
        read(disk)
    with closing(folder.open(0)) as disk:
        assert disk.get(b"row/0999") is None


async def test_closing_a_store_interrupts_its_compaction_and_keeps_its_rows(folder):
    """The event loop closes the store, so it must not wait for the compaction to finish."""
    disk = folder.open(0)
    disk.write({b"row": b"unflushed"})
    real, started, interrupted = disk._db, threading.Event(), threading.Event()

    class EndlessCompaction:
        close = real.close

        def compact_range(self, *_):
            started.set()
            interrupted.wait(20)
            raise Exception("Shutdown in progress")

        def cancel_all_background(self, wait):
            real.cancel_all_background(wait)
            interrupted.set()

    disk._db = EndlessCompaction()
    shrinking = asyncio.ensure_future(disk.shrink())
    await asyncio.to_thread(started.wait)
    with capture_logs() as log:
        disk.close()
    await shrinking
    assert log == []
    assert interrupted.is_set()
    with closing(folder.open(0)) as reopened:
        assert reopened.get(b"row") == b"unflushed"
