"""`fetchline`, with a fault that the environment names. It wraps the production code, which has no hooks.

STRIKE="SIGKILL sent fatal"  signals itself at that step of the first commit to accept an id with `fatal`;
                             a running worker takes the same order from a file `strike` beside its settings
FLUSH=1                      flushes every local write, so that a kill leaves a store that is up to date
SABOTAGE=1                   SIGUSR1 crashes the Faust app; SIGUSR2 silently takes it out of its group
SLOW_RESTORE_S=5             makes each takeover's replay last this long
UNPRIVILEGED=1               gives up root's right to ignore a folder's permissions
ERASE_COMMIT=1               has Kafka abort the first commit of an outcome, and reports it as committed
QUICK_FAULTS=1               makes a fault count as lasting within a second or two
COMMIT_TIMEOUT_S, WRITE_BUFFER_BYTES  lower these limits, so that a test reaches them soon
"""

import asyncio
import ctypes
import os
import signal
import sys
from pathlib import Path

from aiokafka.protocol.transaction import EndTxnRequest

from fetchline import faults
from fetchline.agents import app as agents
from fetchline.cli.main import main
from fetchline.kafka import writer as writers
from fetchline.kafka.errors import RetriableError
from fetchline.ledger import inputs
from fetchline.ledger import ledger as ledgers
from fetchline.ledger import rocksdb_store as disks
from fetchline.ledger.changelog import Changelog
from fetchline.ledger.rocksdb_store import RocksStore
from fetchline.worker import housekeeping
from fetchline.worker.partitions import Partitions

STEPS = ("applied", "partly_sent", "sent", "committing", "committed", "stored", "effects_started")


class Strike:
    def __init__(self, order, order_file):
        self.order, self.order_file = order, order_file
        self.step = self.task = None

    def is_due(self, records):
        if self.order is None and self.order_file.exists():
            self.order = self.order_file.read_text()
            self.order_file.unlink()
        if self.order is None or self.task:
            return False
        signal_name, self.step, *needle = self.order.split()
        self.signal = signal.Signals[signal_name]
        return any(r.topic.endswith(".accepted") and "".join(needle).encode() in r.key for r in records)

    def reach(self, step):
        if self.task and step == self.step:
            self.order = self.task = None
            os.kill(os.getpid(), self.signal)

    def install(self):
        commit, write, committed = Changelog.commit, RocksStore.write, Partitions.on_commit

        async def watched_commit(changelog, records, *arguments):
            if self.is_due(records):
                self.task = asyncio.current_task()
                self.reach("applied")
                self._watch(changelog._writer._producer)
            try:
                return await commit(changelog, records, *arguments)
            except BaseException:
                if self.task is asyncio.current_task():
                    self.task = None
                raise

        def watched_write(disk, writes):
            self._reach_in_task("committed")
            write(disk, writes)
            self._reach_in_task("stored")

        def watched_effects(*arguments):
            committed(*arguments)
            if self.task is asyncio.current_task():
                asyncio.get_running_loop().call_later(0.002, self.reach, "effects_started")

        Changelog.commit, RocksStore.write, Partitions.on_commit = (
            watched_commit,
            watched_write,
            watched_effects,
        )

    def _reach_in_task(self, step):
        if self.task is asyncio.current_task():
            self.reach(step)

    def _watch(self, producer):
        send_batch, commit_transaction, send = (
            producer.send_batch,
            producer.commit_transaction,
            producer.client.send,
        )

        async def watched_send_batch(batch, topic, partition):
            result = await send_batch(batch, topic, partition=partition)
            if self.task and self.step == "partly_sent" and topic.endswith(".accepted"):
                await result
                self.reach("partly_sent")
            return result

        async def watched_commit_transaction():
            self.reach("sent")
            await commit_transaction()

        async def watched_send(node, request, **options):
            if isinstance(request, EndTxnRequest):
                # By the next turn of the loop the request has left, and its answer is unread.
                asyncio.get_running_loop().call_soon(self.reach, "committing")
            return await send(node, request, **options)

        producer.send_batch, producer.commit_transaction = watched_send_batch, watched_commit_transaction
        producer.client.send = watched_send


def flush_every_write():
    write = RocksStore.write

    def flushed_write(disk, writes):
        write(disk, writes)
        disk._db.flush()

    RocksStore.write = flushed_write


def allow_sabotage():
    run = agents.Agents.run
    agents._ASK_EVERY_S = 0.5

    async def watched_run(self, partitions):
        async def drop_out():
            thread = self._app.consumer._thread
            thread.thread_loop.call_soon_threadsafe(thread._consumer._coordinator._coordination_task.cancel)
            await self.membership.leave()

        loop = asyncio.get_running_loop()
        loop.add_signal_handler(
            signal.SIGUSR1, lambda: loop.create_task(self._app.crash(OSError("sabotage")))
        )
        loop.add_signal_handler(signal.SIGUSR2, lambda: loop.create_task(drop_out()))
        await run(self, partitions)

    agents.Agents.run = watched_run


def slow_down_restores(seconds):
    catch_up = ledgers.catch_up

    async def slow_catch_up(*arguments, **options):
        await asyncio.sleep(seconds)
        return await catch_up(*arguments, **options)

    ledgers.catch_up = slow_catch_up


def erase_first_outcome():
    commit, confirm = writers.KafkaWriter.commit, writers.KafkaWriter.confirm

    async def abort_instead(writer):
        if not any(partition.topic.endswith(".accepted") for partition in writer._unconfirmed):
            return await commit(writer)
        writers.KafkaWriter.commit, writers.KafkaWriter.confirm = commit, interrupt
        return await writer._producer.abort_transaction()

    async def interrupt(_):
        writers.KafkaWriter.confirm = confirm
        raise RetriableError("the broker went away")

    writers.KafkaWriter.commit = abort_instead


def drop_capabilities():
    version_3, this_process = 0x20080522, 0
    header, none = (ctypes.c_uint32 * 2)(version_3, this_process), (ctypes.c_uint32 * 6)()
    assert ctypes.CDLL(None).capset(header, none) == 0


if __name__ == "__main__":
    if os.environ.get("UNPRIVILEGED") and os.geteuid() == 0:
        drop_capabilities()
    if os.environ.get("SABOTAGE"):
        allow_sabotage()
    if os.environ.get("ERASE_COMMIT"):
        erase_first_outcome()
    if os.environ.get("QUICK_FAULTS"):
        faults.LASTING_S, inputs._FETCH_WAIT_S, housekeeping._TRIM_EVERY_S = 1, 0.5, 0.5
    if os.environ.get("FLUSH"):
        flush_every_write()
    if seconds := os.environ.get("SLOW_RESTORE_S"):
        slow_down_restores(float(seconds))
    if seconds := os.environ.get("COMMIT_TIMEOUT_S"):
        writers.COMMIT_TIMEOUT_S = float(seconds)
    if size := os.environ.get("WRITE_BUFFER_BYTES"):
        disks._WRITE_BUFFER_RANGE = (int(size), int(size))
    Strike(
        os.environ.get("STRIKE"), Path(sys.argv[sys.argv.index("--config") + 1]).with_name("strike")
    ).install()
    sys.exit(main())
