"""The local stores: a RocksDB for each partition, under one locked folder and one block cache."""

import asyncio
import fcntl
import shutil
import threading
from pathlib import Path

import structlog
from rocksdict import (
    BlockBasedOptions,
    Cache,
    DBCompressionType,
    Options,
    Rdict,
    ReadOptions,
    WriteBatch,
    WriteOptions,
)

from fetchline.core.state.index import Writes
from fetchline.errors import FetchlineError

_BLOCK_CACHE_BYTES = 32 * 2**20
_ALL_WRITE_BUFFERS_BYTES = 32 * 2**20
_WRITE_BUFFER_RANGE = (2**19, 8 * 2**20)

logger = structlog.get_logger()


class DiskError(FetchlineError):
    """The state folder cannot be read or written."""

    def __init__(self, path: Path, cause: object) -> None:
        super().__init__(f"cannot use the state folder {path}: {cause}")


class StateFolder:
    """A worker's folder of local stores. It holds a lock on it until it is closed, or the process ends."""

    def __init__(self, path: Path, partitions: int) -> None:
        self.path = path
        try:
            path.mkdir(parents=True, exist_ok=True)
            self._lock = (path / "lock").open("w")
        except OSError as error:
            raise DiskError(path, error.strerror) from None
        try:
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError:
            self._lock.close()
            raise DiskError(path, "another worker has it; give each its own `worker.state_dir`") from None
        self._options = _options(partitions)

    def open(self, partition: int) -> "RocksStore":
        return RocksStore(self.path / f"partition-{partition}", self._options)

    def stored(self) -> frozenset[int]:
        """The partitions that have a store here."""
        numbers = (path.name.removeprefix("partition-") for path in self.path.glob("partition-*"))
        return frozenset(int(number) for number in numbers if number.isdecimal())

    def close(self) -> None:
        self._lock.close()


class RocksStore:
    """Implements `LocalStore` with RocksDB.

    It keeps no write-ahead log. A crash loses the last batches whole, and the changelog still has them.
    """

    def __init__(self, path: Path, options: Options) -> None:
        self._path = path
        self._options = options
        self._compacting = threading.Lock()
        self._closed = False
        self._unlogged = WriteOptions()
        self._unlogged.disable_wal = True  # type: ignore[assignment,method-assign]
        try:
            self._db = Rdict(str(path), options)
        except Exception as error:  # rocksdict raises nothing narrower
            logger.warning("store_rebuilt", path=str(path), cause=str(error))
            self._db = self._fresh()

    def get(self, key: bytes) -> bytes | None:
        try:
            value: bytes | None = self._db.get(key)
        except Exception as error:
            raise self._failure(error) from None
        return value

    def keys(self, start: bytes, end: bytes, limit: int) -> list[bytes]:
        # Without an upper bound, a seek would scan the tombstones of all the queues that follow.
        bounded = ReadOptions()
        bounded.set_iterate_upper_bound(end)
        cursor = self._db.iter(bounded)
        cursor.seek(start)
        keys: list[bytes] = []
        while len(keys) < limit and cursor.valid():
            keys.append(cursor.key())
            cursor.next()
        try:
            cursor.status()
        except Exception as error:
            raise self._failure(error) from None
        return keys

    def write(self, writes: Writes) -> None:
        batch = WriteBatch(raw_mode=True)
        put, delete = batch.put, batch.delete
        for key, value in writes.items():
            if value is None:
                delete(key)
            else:
                put(key, value)
        try:
            self._db.write(batch, self._unlogged)
        except Exception as error:
            raise self._failure(error) from None

    async def shrink(self) -> None:
        """Compacts the store, to free the space of deleted rows. Raises DiskError."""
        await asyncio.to_thread(self._compact)

    def wipe(self) -> None:
        if self.keys(b"", b"\xff", 1):
            self.close()
            self._db, self._closed = self._fresh(), False

    def close(self) -> None:
        """Closes the store. It interrupts a compaction, because waiting would block the event loop."""
        if self._closed:
            return
        self._closed = True
        interrupting = self._compacting.locked()
        try:
            if interrupting:
                self._db.cancel_all_background(False)  # it flushes first
            with self._compacting:
                self._db.close()
        except Exception as error:  # what could not be flushed is in the changelog
            if not (interrupting and "Shutdown in progress" in str(error)):
                logger.warning("store_not_flushed", path=str(self._path), cause=str(error))

    def _compact(self) -> None:
        with self._compacting:
            try:
                if not self._closed:
                    self._db.compact_range(None, None)
            except Exception as error:
                if not self._closed:
                    raise DiskError(self._path.parent, error) from None

    def _fresh(self) -> Rdict:
        shutil.rmtree(self._path, ignore_errors=True)
        try:
            return Rdict(str(self._path), self._options)
        except Exception as error:
            raise DiskError(self._path.parent, error) from None

    def _failure(self, error: Exception) -> DiskError:
        """The error to raise. A corrupt store is deleted, so that the next start rebuilds it."""
        if "Corruption" in str(error):
            shutil.rmtree(self._path, ignore_errors=True)
            return DiskError(self._path.parent, f"{error}; the next start rebuilds it from Kafka")
        return DiskError(self._path.parent, error)


def _options(partitions: int) -> Options:
    blocks = BlockBasedOptions()
    blocks.set_block_cache(Cache(_BLOCK_CACHE_BYTES))
    blocks.set_bloom_filter(10, False)
    blocks.set_cache_index_and_filter_blocks(True)
    blocks.set_pin_l0_filter_and_index_blocks_in_cache(True)
    least, most = _WRITE_BUFFER_RANGE
    buffer_bytes = min(max(_ALL_WRITE_BUFFERS_BYTES // partitions, least), most)
    options = Options(raw_mode=True)
    options.set_block_based_table_factory(blocks)
    options.set_write_buffer_size(buffer_bytes)
    options.set_target_file_size_base(8 * 2**20)
    options.set_max_bytes_for_level_base(32 * 2**20)
    options.set_compression_type(DBCompressionType.lz4())
    options.set_max_open_files(max(32, 2048 // partitions))
    options.set_keep_log_file_num(2)
    options.set_max_log_file_size(2**19)
    options.set_max_manifest_file_size(4 * 2**20)
    return options
