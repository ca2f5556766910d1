"""One partition's core on a disk in memory, with the clock in the test's hands."""

import json
from random import Random

import pytest

from fetchline.core.calls import ProviderTraits
from fetchline.core.context import Shared
from fetchline.core.engine import Engine
from fetchline.core.step import Finished, Received, TopicSeen
from fetchline.settings import settings_from
from tests.simulation.disk import MemoryDisk

EPOCH = 1_900_000_000


class Partition:
    """`answer` gives each call's result, at once. Times are seconds from the start."""

    def __init__(self, answer, **policy):
        settings = settings_from(
            {"defaults": {"robots": False, "rate_per_s": 0} | policy, "providers": {"api": {}}}
        )
        self.now = 0.0
        self.calls, self.outcomes, self.events = [], [], []
        self._answer, self._names, self._disk = answer, settings.names, MemoryDisk()
        shared = Shared(settings, 1, {"api": ProviderTraits(replays_keys=True)})
        shared.own([0])
        self._engine = Engine(shared, 0, self._disk, Random(0))
        self._inputs, self._offsets = [TopicSeen(settings.names.requests, "requests")], {}

    def send(self, url="https://shop.test/", **fields):
        self._append(self._names.requests, json.dumps({"url": url, **fields}).encode())

    def run(self, until_s):
        finished, due = [], []
        while True:
            inputs, self._inputs = self._inputs, []
            batch = self._engine.step(EPOCH + self.now, inputs, finished, due)
            self._disk.write(batch.changes.rows | batch.changes.entries)
            for record in batch.records:
                if record.topic == self._names.jobs:
                    self._append(record.topic, record.value)
            self.calls += [(self.now, call) for call in batch.calls]
            self.outcomes += [(self.now, outcome) for outcome in batch.outcomes]
            self.events += [(self.now, event) for event in batch.events]
            finished = [Finished(call.job, call.token, self._answer(call)) for call in batch.calls]
            due = [(event.job, event.token) for event in batch.due]
            if not (self._inputs or finished or due):
                if self.now == until_s:
                    return
                self.now = min(until_s, max(self.now, self._engine.wake_at - EPOCH) + 1e-4)

    def times_of(self, kind):
        return [at for at, call in self.calls if call.kind == kind]

    def only_outcome(self):
        ((at, outcome),) = self.outcomes
        return at, outcome

    def _append(self, topic, value):
        offset = self._offsets[topic] = self._offsets.get(topic, -1) + 1
        self._inputs.append(Received(topic, 0, offset, EPOCH + self.now, value))


@pytest.fixture
def partition():
    return Partition
