"""The chaos run: real workers on real Kafka, struck again and again while jobs flow, and then judged.

    python -m tests.faults.chaos --jobs 100000 --faults 50 --seed 1

The seed fixes the jobs and the order of the faults; where each one lands depends on the machine. It starts
its own brokers, sites and providers, all on loopback. Exit 0 means that no outcome was lost or doubled.
"""

import argparse
import contextlib
import json
import shutil
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path
from random import Random

from tests.faults.faulty_worker import STEPS
from tests.faults.workload import Workload
from tests.support.deployment import Deployment, until
from tests.support.faults import FORGETFUL, HOSTS, PROVIDER_ENV, frozen, is_frozen, own_brokers, start_faulty
from tests.support.judge import judge, stored_rows

SESSION_S = 3
MOST_WORKERS = 3
# Beyond this many unfinished shares of the jobs, the next fault waits.
MOST_SHARES_BEHIND = 2
SETTINGS = FORGETFUL | {
    "kafka": {"partitions": 4, "session_timeout_s": SESSION_S},
    "defaults": {"max_in_flight": 16, "breaker_cooloff_s": 0.5, "retry_ratio": 1},
}


class Faults:
    """Each kind of fault sends the next share of jobs, and strikes while they are under way."""

    KINDS = (
        "kill",
        "kill_broker",
        "freeze_in_commit",
        "kill_in_commit",
        "terminate",
        "join",
        "kill_and_wipe",
        "freeze",
        "kill_in_commit_and_wipe",
        "freeze_broker",
        "kill_and_restore_old_disk",
        "kill_all",
    )

    def __init__(self, deployment, brokers, rng, load):
        self._deployment, self._brokers, self._rng, self._load = deployment, brokers, rng, load
        self._steps = []
        self.workers = {}

    def start(self, name, **fault):
        self.workers[name] = start_faulty(self._deployment, name, wait=False, **fault)
        return self.workers[name]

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
        self._load()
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
        assert self.workers.pop(name).stop() == 0
        if len(self.workers) < MOST_WORKERS - 1:
            self.start(name)

    def join(self):
        if len(self.workers) == MOST_WORKERS:
            assert self.workers.pop(self._rng.choice(sorted(self.workers))).stop() == 0
        worker = self.start(next(name for name in "abc" if name not in self.workers))
        until(lambda: worker.logged("worker_started"), what="a worker's start")
        self._load()

    def kill_broker(self):
        self._load()
        broker = self._rng.choice(self._brokers)
        broker.kill()
        broker.start()

    def freeze_broker(self):
        self._load()
        with frozen(self._rng.choice(self._brokers).pid):
            time.sleep(self._rng.uniform(1, SESSION_S + 1))

    def _victim(self):
        self._load()
        return self._rng.choice(sorted(self.workers))

    def _strike(self, signal_name, has_landed):
        """Every worker can be armed. The steps come in turn."""
        self._steps = self._steps or self._rng.sample(STEPS, len(STEPS))
        step, name = self._steps.pop(), self._victim()
        worker = self.workers[name]
        (worker.folder / "order").write_text(f"{signal_name} {step}")
        (worker.folder / "order").rename(worker.folder / "strike")
        until(lambda: has_landed(worker) or self._load(trickle=True), what=f"a strike at {step}")
        return name, step

    def _wipe(self, name):
        shutil.rmtree(self.workers[name].state_dir)


def run(folder, jobs, faults, seed, brokers=1, say=print):
    """Returns the report."""
    began_at, rng = time.monotonic(), Random(seed)
    with contextlib.ExitStack() as held:
        nodes = held.enter_context(own_brokers(folder, brokers))
        workload = held.enter_context(Workload(Random(rng.random())))
        bootstrap = ",".join(node.bootstrap for node in nodes)
        deployment = Deployment(bootstrap, folder, SETTINGS | workload.tables, hosts=HOSTS, env=PROVIDER_ENV)
        held.enter_context(deployment)
        share, pauses = -(-jobs // max(faults, 1)), Random(rng.random())

        def load(trickle=False):
            workload.send(deployment, 2 if trickle else share)
            if not trickle:
                workload.wait_for_calls(min(share // 4, 200))
            time.sleep(0.1 if trickle else pauses.uniform(0, 0.3))

        chaos = Faults(deployment, nodes, rng, load)
        chaos.start("a")
        chaos.start("b")
        deployment.wait_until_settled()
        kinds = list(Faults.KINDS)
        plan = kinds[:faults] if faults < len(kinds) else []
        while len(plan) < faults:
            plan += rng.sample(kinds, len(kinds))
        for number, kind in enumerate(plan[:faults], 1):
            step = getattr(chaos, kind)()
            say(f"{time.monotonic() - began_at:6.1f} s  fault {number}: {kind} {step or ''}")
            # The next fault may land before the group has settled, but not on a worker that has not started.
            for worker in chaos.workers.values():
                until(lambda worker=worker: worker.logged("worker_started"), what="a worker's start")
                assert worker.alive, f"a worker stopped by itself: {worker.output[-2000:]}"
            workload.wait_until_within(MOST_SHARES_BEHIND * share)
        workload.send(deployment, max(jobs - workload.sent, 0))
        verdict = _final_verdict(deployment, workload)
        return _report(verdict, workload, deployment, plan[:faults]) | {
            "seed": seed,
            "seconds": round(time.monotonic() - began_at),
        }


def _final_verdict(deployment, workload):
    """A run that never comes to rest is judged as it stands."""
    with contextlib.suppress(AssertionError):
        workload.wait_until_within(0)
        until(lambda: not any(key.startswith("job/") for _, key in stored_rows(deployment)))
    give_up_at = time.monotonic() + 30
    while (verdict := judge(deployment)).lost and time.monotonic() < give_up_at:
        time.sleep(1)
    return verdict


def _report(verdict, workload, deployment, plan):
    wrong = {
        "lost": len(verdict.lost) + workload.sent - verdict.requests,
        "doubled": len(verdict.doubled),
        "left_over": len(verdict.left_over),
        "paid_twice": workload.paid_twice(),
        "wrong_endings": len(workload.wrong_endings(verdict.endings)),
        "tracebacks": sum("Traceback" in worker.output for worker in deployment.workers),
    }
    return {
        "passed": not any(wrong.values()),
        "jobs": workload.sent,
        **wrong,
        "endings": dict(Counter(verdict.endings.values())),
        "faults": dict(Counter(plan)),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--jobs", type=int, default=100_000, help="at least this many")
    parser.add_argument("--faults", type=int, default=50)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--brokers", type=int, choices=(1, 3), default=1)
    options = parser.parse_args()
    folder = Path(tempfile.mkdtemp(prefix="fetchline-chaos-"))
    print(f"The logs are in {folder}, which is kept if the run fails.", file=sys.stderr)
    report = run(folder, **vars(options), say=lambda line: print(line, file=sys.stderr))
    print(json.dumps(report, indent=2))
    if report["passed"]:
        shutil.rmtree(folder)
    return 0 if report["passed"] else 1


if __name__ == "__main__":
    sys.exit(main())
