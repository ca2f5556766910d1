"""Prints a run as it goes."""

import msgspec

from tests.simulation.checks.base import Check


class Trace(Check):
    def __init__(self, run):
        super().__init__(run)
        self._marks = {}
        scenario = run.scenario
        print("faults", scenario.faults)
        print("spells", {name: spells for name, spells in scenario.spells.items() if spells})
        print(f"{scenario.workers} workers, {scenario.partitions} partitions")
        for number, config in enumerate(scenario.configs):
            settings = config.settings
            print("config", number, config.traits)
            for section in (settings.worker, settings.defaults, settings.sources):
                print(msgspec.json.encode(section).decode())

    def committed(self, commit):
        where = f"ledger {commit.partition}, config {self.scenario.configs.index(commit.config)}:"
        for _, job in commit.changes:
            if job:
                waiting = (
                    "held" if job.hold else "ready" if job.due_at is None else f"due {job.due_at % 1000:.3f}"
                )
                self._say(
                    where, job.id, job.request.tenant, job.url, job.provider, job.state, job.call or waiting
                )
        for number, _, outcome in commit.outcomes:
            self._say(where, "request", number, outcome.id, outcome.state, outcome.reason or "")
        for record in commit.pages:
            self._say(where, "page", record.key[:20], (record.value or b"")[:130] or record.headers)
        for event in commit.events:
            self._say(where, msgspec.json.encode(event).decode())

    def answered(self, visit, result):
        call = visit.call
        self._say(
            "request", visit.number, call.kind, call.url, type(result).__name__, getattr(result, "code", "")
        )

    def interrupted(self, error):
        self._say("interrupted:", error)

    def _say(self, *words):
        faults = {name: count for name, count in self.run.marks.items() if name in self.scenario.faults}
        if struck := [name for name, count in faults.items() if count != self._marks.get(name)]:
            print(" " * 9, "faults:", *struck)
        self._marks = faults
        print(f"{self.run.loop.now:9.3f}", *words)
