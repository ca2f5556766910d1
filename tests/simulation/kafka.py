"""Kafka's side: partitions, transactions, fencing, compaction and retention."""

from bisect import bisect_left
from typing import NamedTuple
from zlib import crc32

from fetchline.kafka.errors import OutOfRange, RetriableError
from fetchline.kafka.records import Bounds, Fetched, Message
from fetchline.ledger.log import InputTopic


class Transaction:
    def __init__(self, ledger):
        self.ledger = ledger
        self.state = "open"
        self.records = []
        self.partitions = []


class Entry(NamedTuple):
    offset: int
    message: Message | None
    """None for a transaction's marker."""
    transaction: Transaction | None


class Partition:
    def __init__(self):
        self.entries = []
        self.start = self.end = 0
        self.open_from = {}
        self.waiters = []

    @property
    def stable(self):
        return min(self.open_from.values(), default=self.end)

    def bounds(self):
        return Bounds(self.start, self.stable, self.end)

    def append(self, sent_at, key, value, headers=(), transaction=None):
        if transaction and transaction not in self.open_from:
            self.open_from[transaction] = self.end
            transaction.partitions.append(self)
        self._add(Message(self.end, sent_at, key, value, headers), transaction)
        return self.end - 1

    def close(self, transaction):
        del self.open_from[transaction]
        self._add(None, None)

    def read(self, offset, limit):
        if not self.start <= offset <= self.end:
            raise OutOfRange(offset)
        stable = self.stable
        first, last = bisect_left(self.entries, (offset,)), bisect_left(self.entries, (stable,))
        run = self.entries[first : min(first + limit, last)]
        next_offset = run[-1].offset + 1 if first + limit < last else max(stable, offset)
        return Fetched([entry.message for entry in run if _visible(entry)], next_offset)

    def is_aborted(self, offset):
        return any(
            entry.offset == offset and entry.transaction and entry.transaction.state == "aborted"
            for entry in self.entries
        )

    def copy(self):
        """The log as it stands, as a leader that is cut off now goes on serving it."""
        frozen = Partition()
        frozen.entries, frozen.open_from = list(self.entries), dict(self.open_from)
        frozen.start, frozen.end = self.start, self.end
        return frozen

    def delete_before(self, offset):
        self.start = max(self.start, offset)
        del self.entries[: bisect_left(self.entries, (offset,))]

    def compact(self, below, *, drop_tombstones):
        """Keeps each key's last record below an offset, which may be in the middle of a transaction."""
        cut = bisect_left(self.entries, (below,))
        last = {entry.message.key: entry for entry in self.entries[:cut] if _visible(entry)}
        kept = [entry for entry in last.values() if entry.message.value is not None or not drop_tombstones]
        self.entries[:cut] = sorted(kept)

    def _add(self, message, transaction):
        self.entries.append(Entry(self.end, message, transaction))
        self.end += 1
        if transaction is None:
            waiters, self.waiters = self.waiters, []
            for wake in waiters:
                wake()


def _visible(entry):
    return entry.message is not None and (entry.transaction is None or entry.transaction.state == "committed")


class Kafka:
    """Nothing here reads the output topics, so their records go straight to `on_commit`."""

    def __init__(self, names, ledgers, request_partitions, on_commit, *, has_watches):
        self.names = names
        sizes = {
            names.requests: request_partitions,
            names.control: 1,
            names.jobs: ledgers,
            names.state: ledgers,
        }
        sizes |= {names.watches: 1} if has_watches else {}
        self.topics = {name: [Partition() for _ in range(size)] for name, size in sizes.items()}
        self.generation = 0
        """How often the requests topic has been recreated."""
        self.adopted = True
        self.deposed = (0, {})
        """Until when deposed leaders answer readers, and their stale copy of each partition that they led."""
        self._on_commit = on_commit
        self._epochs = [0] * ledgers
        self._last = {}

    def describe(self):
        names = self.names
        inputs = (name for name in (names.control, names.watches, names.jobs) if name in self.topics)
        found = {name: InputTopic(name, len(self.topics[name]), {}, True) for name in inputs}
        found[names.requests] = InputTopic(
            self.requests_id, len(self.requests), {}, self.adopted, self.generation > 0
        )
        return found

    @property
    def requests(self):
        return self.topics[self.names.requests]

    @property
    def requests_id(self):
        return f"requests-{self.generation}"

    def recreate_requests(self):
        self.topics[self.names.requests] = [Partition() for _ in self.requests]
        self.generation += 1
        self.adopted = False

    def fence(self, ledger):
        if last := self._last.get(ledger):
            self.end(last, "aborted")
        self._epochs[ledger] += 1
        return self._epochs[ledger]

    def is_fenced(self, ledger, epoch):
        return epoch != self._epochs[ledger]

    def begin(self, ledger):
        self._last[ledger] = transaction = Transaction(ledger)
        return transaction

    def send(self, transaction, records):
        """Returns the offset after the last."""
        if transaction.state != "open":
            raise RetriableError("fenced")
        transaction.records += records
        offset = 0
        for topic, partition, key, value, headers, sent_at in records:
            if partitions := self.topics.get(topic):
                partition = crc32(key) % len(partitions) if partition is None else partition
                offset = partitions[partition].append(sent_at, key, value, headers, transaction)
        return offset + 1

    def end(self, transaction, state):
        if transaction.state == "open":
            transaction.state = state
            for partition in transaction.partitions:
                partition.close(transaction)
            if state == "committed":
                self._on_commit(transaction.ledger, transaction.records)
