"""The consumer group: eager rebalances, session timeouts, and the polls topic."""

SESSION_S = 1.5
_HEARTBEAT_S = 0.2


class Coordinator:
    def __init__(self, run):
        self.owners = {}
        """Empty during a rebalance."""
        self._run = run
        self._members = []
        self._draining = None
        self._last_drains = {}

    def join(self, worker):
        if worker not in self._members:
            self._members.append(worker)
            if self._draining is not None:
                self._revoke(worker)
            self.rebalance()

    def leave(self, worker):
        if worker in self._members:
            self._members.remove(worker)
            self.rebalance()
            self._drained(worker)

    def miss(self, worker):
        """Its heartbeats have stopped."""
        self._run.loop.outside.later(SESSION_S, lambda: worker.process.running or self.leave(worker))

    def rebalance(self):
        if self._draining is None:
            self.owners, self._draining = {}, []
            for worker in self._members:
                self._revoke(worker)

    def signal(self, partition, due):
        run = self._run
        delays_s = [run.latency_s()]
        if run.strikes("lost_poll_event", 0.2):
            delays_s = []
        elif run.strikes("late_poll_event", 0.2):
            delays_s = [run.rng.uniform(0, 8)]
        if run.strikes("repeated_poll_event", 0.3):
            delays_s.append(run.rng.uniform(0, 4))
        for delay_s in delays_s:
            run.loop.outside.later(delay_s, self._deliver, partition, due)

    def _deliver(self, partition, due):
        if worker := self.owners.get(partition):
            worker.process.later(0, worker.partitions.mark_due, partition, due)

    def _revoke(self, worker):
        async def drain():
            """A worker that slept through a rebalance hears only of the last, as a real consumer does."""
            if self._last_drains[worker] is drain:
                began_at = self._run.loop.now
                await worker.partitions.drain_submits()
                self._run.history.tell("rejoined", self._run.loop.now - began_at)
            if self._last_drains[worker] is drain:
                self._drained(worker)

        self._last_drains[worker] = drain
        self._draining.append(worker)
        worker.process.later(self._run.rng.uniform(0.01, _HEARTBEAT_S), lambda: worker.process.spawn(drain()))

    def _drained(self, worker):
        if self._draining is None:
            return
        if worker in self._draining:
            self._draining.remove(worker)
        if self._draining:
            return
        self._draining = None
        members = self._run.rng.sample(self._members, len(self._members))
        if members:
            self.owners = {p: members[p % len(members)] for p in range(self._run.scenario.partitions)}
        for member in members:
            share = [partition for partition, owner in self.owners.items() if owner is member]
            member.process.later(0, member.partitions.assign, share)
