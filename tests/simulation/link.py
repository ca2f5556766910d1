"""One worker's connection to Kafka, with its delays, errors and doubts: the `Log` that its ledgers get."""

import asyncio

from fetchline.kafka.errors import RetriableError


class Link:
    identity = "simulation"

    def __init__(self, run, worker):
        self.inputs = run.kafka.describe()
        self.is_misled = "stale_leader" in run.scenario.faults and run.rng.random() < 0.7
        """Whether this worker reads from a deposed leader while there is one."""
        self._run, self._worker = run, worker

    async def fence(self, partition):
        await self.travel()
        epoch = self._run.kafka.fence(partition)
        await self.travel()
        return _Writer(self._run, self._worker, partition, epoch)

    def reader(self, topic, partition):
        return _Reader(self._run, self, topic, partition)

    async def travel(self):
        run = self._run
        await asyncio.sleep(run.latency_s())
        if run.loop.now < self._worker.cut_off_until or run.strikes("read_error", 0.02):
            raise RetriableError("Kafka does not answer")


class _Reader:
    def __init__(self, run, link, topic, partition):
        self._run, self._link = run, link
        self._true_partition = run.kafka.topics[topic][partition]
        self.has_open_transaction = False
        self._requests_id = link.inputs[topic].id if topic == run.kafka.names.requests else None

    @property
    def _partition(self):
        """A deposed leader's copy, for as long as this worker is misled."""
        until, copies = self._run.kafka.deposed
        if self._link.is_misled and self._run.loop.now < until and self._true_partition in copies:
            self._run.marks["a deposed leader answered"] += 1
            return copies[self._true_partition]
        return self._true_partition

    async def bounds(self):
        await self._reach()
        return self._partition.bounds()

    async def fetch(self, offset, wait_s):
        if offset == self._partition.stable:
            arrived = asyncio.Event()
            self._partition.waiters.append(arrived.set)
            timer = self._run.loop.call_later(wait_s, arrived.set)
            await arrived.wait()
            timer.cancel()
        await self._reach()
        partition = self._partition
        self.has_open_transaction = partition.stable < partition.end
        return partition.read(offset, self._run.rng.randint(1, self._run.scenario.fetch_records))

    async def is_aborted(self, offset):
        await self._reach()
        return self._partition.is_aborted(offset)

    def close(self):
        pass

    async def _reach(self):
        await self._link.travel()
        if self._requests_id not in (None, self._run.kafka.requests_id):
            raise RetriableError("the topic was recreated")


class _Writer:
    def __init__(self, run, worker, ledger, epoch):
        self._run, self._worker = run, worker
        self._ledger, self._epoch = ledger, epoch

    async def send(self, records):
        run, kafka = self._run, self._run.kafka
        await self._may_fail("before the first send")
        if kafka.is_fenced(self._ledger, self._epoch):
            run.marks["a zombie was fenced"] += 1
            raise RetriableError("fenced")
        self._transaction = transaction = kafka.begin(self._ledger)
        half = len(records) // 2
        kafka.send(transaction, records[:half])
        await self._may_fail("between the sends", transaction)
        position = kafka.send(transaction, records[half:])
        await asyncio.sleep(run.latency_s())
        return position

    async def commit(self):
        run, kafka, transaction = self._run, self._run.kafka, self._transaction
        await self._may_fail("before the commit", transaction)
        kafka.end(transaction, "committed")
        if transaction.state != "committed":
            run.marks["a zombie was fenced in mid-transaction"] += 1
            raise RetriableError("fenced")
        await self._may_fail("after the commit")
        await asyncio.sleep(run.latency_s())

    async def confirm(self):
        if self._run.strikes("commit_error", 0.005):
            raise RetriableError("Kafka did not confirm")

    def take_repairs(self):
        return []

    async def close(self):
        pass

    async def _may_fail(self, step, transaction=None):
        run, worker = self._run, self._worker
        if worker.stumbles(step):
            await asyncio.sleep(0)
        if run.strikes("slow_commit", 0.01):
            await asyncio.sleep(run.rng.uniform(0.05, 2))
        if run.loop.now < worker.cut_off_until or run.strikes("commit_error", 0.015):
            run.marks[f"error {step}"] += 1
            if step == "before the commit" and run.rng.random() < 0.5:
                # The request is still on its way, and lands unless the next fence is quicker.
                run.loop.outside.later(run.rng.uniform(0, 0.1), run.kafka.end, transaction, "committed")
            raise RetriableError("Kafka did not say")
