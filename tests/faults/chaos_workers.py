"""The chaos run's faults of workers and their disks."""

import shutil
import time

from tests.faults.chaos_load import STALL_S
from tests.faults.faulty_worker import STEPS
from tests.support.deployment import until
from tests.support.faults import frozen, is_frozen, start_faulty

SESSION_S = 3
MOST_WORKERS = 3


class WorkerFaults:
    """Each kind of fault sends the next share of jobs, and strikes while they are under way."""

    KINDS = (
        "kill",
        "freeze_in_commit",
        "kill_in_commit",
        "terminate",
        "join",
        "kill_and_wipe",
        "freeze",
        "kill_in_commit_and_wipe",
        "kill_and_restore_old_disk",
        "kill_all",
    )

    def __init__(self, deployment, load, rng):
        self._deployment, self._load, self._rng = deployment, load, rng
        self._steps = []
        self.workers = {}

    def start(self, name, tables=None, **fault):
        self.workers[name] = start_faulty(self._deployment, name, tables, wait=False, **fault)

    def wait_until_started(self):
        for worker in self.workers.values():
            until(
                lambda w=worker: w.logged("worker_started") or not w.alive, STALL_S, "a worker's start", 0.1
            )
            assert worker.alive, f"a worker stopped by itself: see {worker.log_file}"

    def restart_with(self, tables, *, wipe):
        """Replaces a worker, for a fault of the cluster that goes with a restart."""
        name = self._rng.choice(sorted(self.workers))
        if self._rng.random() < 0.5:
            self.workers[name].kill()
        else:
            self._stop(self.workers[name])
        if wipe:
            self._wipe(name)
        self.start(name, tables)
        self.wait_until_started()
        worker = self.workers[name]
        until(lambda: worker.serving or not worker.alive, STALL_S, "a takeover by the new worker", 0.1)

    def kill(self):
        name = self._victim()
        self.workers[name].kill()
        self.start(name, FLUSH=self._rng.choice(["", "1"]))

    def kill_and_wipe(self):
        name = self._victim()
        self.workers[name].kill()
        self._wipe(name)
        self.start(name)

    def kill_and_restore_old_disk(self):
        """As from a backup: the copy is taken in mid-write, and the worker then runs on."""
        name = self._victim()
        worker, copy = self.workers[name], self._deployment.folder / "backup"
        with frozen(worker.pid):
            until(lambda: is_frozen(worker))
            shutil.copytree(worker.state_dir, copy)
        time.sleep(self._rng.uniform(0.2, 1))
        worker.kill()
        self._wipe(name)
        copy.rename(worker.state_dir)
        self.start(name)

    def kill_all(self):
        self._load.send()
        for worker in self.workers.values():
            worker.kill()
        for name in self.workers:
            self.start(name)

    def kill_in_commit(self, wipe=False):
        name, step = self._strike("SIGKILL", lambda worker: not worker.alive)
        if wipe:
            self._wipe(name)
        self.start(name)
        return step

    def kill_in_commit_and_wipe(self):
        return self.kill_in_commit(wipe=True)

    def freeze_in_commit(self):
        name, step = self._strike("SIGSTOP", is_frozen)
        time.sleep(SESSION_S + self._rng.uniform(1, 2))
        self.workers[name].thaw()
        return step

    def freeze(self):
        with frozen(self.workers[self._victim()].pid):
            time.sleep(SESSION_S + self._rng.uniform(-1, 2))

    def terminate(self):
        name = self._victim()
        self._stop(self.workers.pop(name))
        if len(self.workers) < MOST_WORKERS - 1:
            self.start(name)

    def join(self):
        if len(self.workers) == MOST_WORKERS:
            self._stop(self.workers.pop(self._rng.choice(sorted(self.workers))))
        self.start(next(name for name in "abc" if name not in self.workers))
        self.wait_until_started()
        self._load.send()

    def _victim(self):
        self._load.send()
        return self._rng.choice(sorted(self.workers))

    def _strike(self, signal_name, has_landed):
        """Every worker can be armed. The steps come in turn."""
        self._steps = self._steps or self._rng.sample(STEPS, len(STEPS))
        step, name = self._steps.pop(), self._victim()
        worker = self.workers[name]
        (worker.folder / "order").write_text(f"{signal_name} {step}")
        (worker.folder / "order").rename(worker.folder / "strike")
        self._load.trickle_until(lambda: has_landed(worker), f"a strike at {step}")
        return name, step

    def _stop(self, worker):
        assert worker.stop() == 0, f"a worker did not stop cleanly: see {worker.log_file}"

    def _wipe(self, name):
        shutil.rmtree(self.workers[name].state_dir)
