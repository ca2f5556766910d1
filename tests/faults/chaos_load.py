"""Feeds the chaos run, so that each fault strikes while jobs are under way."""

import time
from concurrent.futures import ThreadPoolExecutor

from tests.support.deployment import until

# Jobs that make no progress for this long have stalled, however busy the machine is.
STALL_S = 240
_TRICKLE_JOBS, _TRICKLE_EVERY_S = 2, 0.1
_STREAM_EVERY_S = 0.01


class Load:
    def __init__(self, deployment, workload, share, rng):
        """`share` is the number of jobs that go with one fault."""
        self.share = share
        self._deployment, self._workload, self._rng = deployment, workload, rng

    def send(self, fraction=1):
        """Sends this fraction of a share, and returns while the workers are busy with it."""
        count, workload = max(round(self.share * fraction), 1), self._workload
        enough = workload.calls + min(count // 4, 200)
        workload.send(self._deployment, count)
        self._wait(lambda: workload.calls >= enough or not workload.uncalled, "work under way")
        time.sleep(self._rng.uniform(0, 0.3))

    def send_during(self, action, fraction=1):
        """Sends this fraction of a share as an even stream while `action` runs, and then whatever is left.

        A broker that is told to stop takes a while to let go of its partitions, and a burst would be over.
        """
        enough = self._workload.sent + round(self.share * fraction)
        with ThreadPoolExecutor(1) as thread:
            running = thread.submit(action)
            while not running.done():
                self._workload.send(self._deployment, 1)
                time.sleep(_STREAM_EVERY_S if self._workload.sent < enough else _TRICKLE_EVERY_S)
        running.result()
        self._workload.send(self._deployment, max(enough - self._workload.sent, 0))

    def trickle_for(self, seconds):
        ends_at = time.monotonic() + seconds
        self.trickle_until(lambda: time.monotonic() > ends_at, "the end of a pause")

    def trickle_until(self, condition, what):
        """Sends a few jobs while it waits, so that there are always commits for a fault to meet."""
        self._wait(lambda: condition() or self._workload.send(self._deployment, _TRICKLE_JOBS), what)

    def trickle_until_called(self):
        waiting = self._workload.uncalled.copy()
        self.trickle_until(lambda: waiting.isdisjoint(self._workload.uncalled), "a call for each waiting job")

    def wait_until_called(self):
        """Waits until each direct job that was sent so far has reached its site."""
        waiting = self._workload.uncalled.copy()
        self._wait_for_progress(lambda: len(waiting & self._workload.uncalled), 0)

    def wait_until_within(self, count):
        """Waits until at most this many direct jobs have not reached their site."""
        self._wait_for_progress(lambda: len(self._workload.uncalled), count)

    def _wait_for_progress(self, remaining, target):
        while (before := remaining()) > target:
            self._wait(lambda: remaining() < before, f"a call for any of {before} waiting jobs")

    def _wait(self, condition, what):
        until(condition, STALL_S, what, every_s=_TRICKLE_EVERY_S)
