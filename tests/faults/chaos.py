"""The chaos run: real workers on real Kafka, struck again and again while jobs flow, and then judged.

    python -m tests.faults.chaos --jobs 100000 --faults 100 --seed 1

The seed fixes the order of the faults; where each one lands depends on the machine. The run starts its own
brokers, sites and providers, all on loopback. Exit 0 means that no outcome was lost or doubled, that work
never stalled, that no false alert was raised, and that the pages topic ended up as the watched site did.
"""

import argparse
import contextlib
import json
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path
from random import Random

from tests.faults.chaos_cluster import ClusterFaults
from tests.faults.chaos_load import STALL_S, Load
from tests.faults.chaos_site import CRAWL_PAGES, HOST
from tests.faults.chaos_workers import SESSION_S, WorkerFaults
from tests.faults.workload import Workload
from tests.support.cluster import Cluster
from tests.support.deployment import until
from tests.support.faults import FORGETFUL, HOSTS, PROVIDER_ENV
from tests.support.judge import judge, open_transactions, stored_rows

# Beyond this many unfinished shares of the jobs, the next fault waits.
MOST_SHARES_BEHIND = 2
SETTINGS = FORGETFUL | {
    "kafka": {"partitions": 8, "session_timeout_s": SESSION_S},
    "defaults": {"max_in_flight": 16, "breaker_cooloff_s": 0.5, "retry_ratio": 1},
}
_REST_S = 30
_EXAMPLES = 5


def kinds_for(brokers):
    return WorkerFaults.KINDS + ClusterFaults.KINDS + (ClusterFaults.KINDS_FOR_THREE if brokers == 3 else ())


def run(folder, jobs, faults, seed, brokers=3, kafka=None, only=None, say=print):
    """Returns the report. `kafka` is the brokers' release, and `only` lists the kinds of fault to use."""
    began_at, rng = time.monotonic(), Random(seed)
    plan = _plan(only or kinds_for(brokers), faults, rng)
    with contextlib.ExitStack() as held:
        cluster = held.enter_context(Cluster(folder, brokers, version=kafka))
        workload = held.enter_context(Workload(Random(rng.random()), watched_pages=max(jobs // 500, 8)))
        deployment = held.enter_context(
            cluster.deployment(
                folder, SETTINGS | workload.tables, hosts=[*HOSTS, HOST], env=PROVIDER_ENV, keep_topics=True
            )
        )
        load = Load(deployment, workload, -(-jobs // max(faults, 1)), Random(rng.random()))
        workers = WorkerFaults(deployment, load, rng)
        network = ClusterFaults(cluster, deployment, workers, load, rng)
        workers.start("a")
        workers.start("b")
        deployment.wait_until_settled()
        workload.site.watch(deployment)

        struck, interruption = [], None
        try:
            for kind in plan:
                struck.append(kind)
                workload.site.edit()
                workload.crawl(deployment)
                started = time.strftime("%H:%M:%S")
                detail = getattr(workers if kind in workers.KINDS else network, kind)()
                # The next fault may land before the group has settled, but not on a worker that is starting.
                workers.wait_until_started()
                load.wait_until_within(MOST_SHARES_BEHIND * load.share)
                period = f"{started} to {time.strftime('%H:%M:%S')}"
                say(f"{period}  {workload.sent:6} jobs  fault {len(struck)}: {kind} {detail or ''}")
            workload.send(deployment, max(jobs - workload.sent, 0))
            load.wait_until_within(0)
            workers.wait_until_started()
        except (AssertionError, subprocess.TimeoutExpired) as error:
            interruption = f"after {len(struck)} faults, the last of them {struck[-1:]}: {error}"
            say(f"{time.strftime('%H:%M:%S')}  interrupted {interruption}")
        _come_to_rest(cluster, deployment, workload.site, _REST_S if interruption else STALL_S)
        return _report(cluster, deployment, workload, interruption) | {
            "faults": dict(Counter(struck)),
            "seed": seed,
            "seconds": round(time.monotonic() - began_at),
        }


def _plan(kinds, faults, rng):
    """Every kind comes once before any comes again."""
    plan = []
    while len(plan) < faults:
        plan += rng.sample(kinds, len(kinds))
    return plan[:faults]


def _come_to_rest(cluster, deployment, site, patience_s):
    """A run that never comes to rest is judged as it stands."""

    def no_job_is_left():
        return not any(key.startswith("job/") for _, key in stored_rows(deployment))

    for broker in cluster.brokers:
        broker.clients.heal()
    deployment.flush()
    cluster.wait_until_in_sync()
    site.wait_until_mirrored(deployment, patience_s)
    site.unwatch(deployment)
    deployment.flush()
    with contextlib.suppress(AssertionError):
        until(no_job_is_left, patience_s, every_s=1)
        until(lambda: not open_transactions(deployment), every_s=1)
        until(lambda: judge(deployment).holds, _REST_S, every_s=1)


def _report(cluster, deployment, workload, interruption):
    verdict, markers_skipped = judge(deployment), cluster.count_skipped_markers()
    wrong = {
        "lost": verdict.lost,
        "doubled": verdict.doubled,
        "left_over": verdict.left_over,
        "open_transactions": open_transactions(deployment),
        "false_alerts": [] if markers_skipped else verdict.divergence_alerts,
        "paid_twice": workload.paid_twice(verdict.copies),
        "wrong_endings": list(workload.wrong_endings(verdict.endings).items()),
        "crawls_over_limit": [
            crawl
            for crawl, pages in verdict.crawled_pages.items()
            if crawl[0] != "site" and pages > CRAWL_PAGES
        ],
        **workload.site.verdict(deployment),
        "tracebacks": [str(worker.log_file) for worker in deployment.workers if "Traceback" in worker.output],
    }
    counts = {name: len(found) for name, found in wrong.items()}
    counts["lost"] += abs(workload.sent + len(verdict.copies) - verdict.requests)
    return {
        "passed": not (interruption or any(counts.values())),
        "interrupted": interruption,
        "requests_written_twice": len(verdict.copies),
        "jobs": workload.sent,
        "crawled_pages": verdict.crawled_pages.total(),
        **counts,
        "examples": {name: found[:_EXAMPLES] for name, found in wrong.items() if found},
        "markers_skipped": markers_skipped,
        "divergence_alerts": len(verdict.divergence_alerts),
        "endings": dict(Counter(verdict.endings.values())),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--jobs", type=int, default=100_000, help="at least this many")
    parser.add_argument("--faults", type=int, default=100)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--brokers", type=int, choices=(1, 3), default=3)
    parser.add_argument(
        "--kafka", metavar="VERSION", help="the brokers' release, if not the local broker's own"
    )
    parser.add_argument(
        "--only", metavar="KIND,KIND", type=lambda text: text.split(","), help="these kinds of fault alone"
    )
    options = parser.parse_args()
    kinds = kinds_for(options.brokers)
    if unknown := [kind for kind in options.only or () if kind not in kinds]:
        parser.error(
            f"--only has {unknown[0]!r}; with --brokers {options.brokers}, choose from {', '.join(kinds)}"
        )
    # As Ctrl-C does, SIGTERM must end the workers too.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    folder = Path(tempfile.mkdtemp(prefix="fetchline-chaos-"))
    print(f"The logs and the brokers' data are in {folder}, which is kept if the run fails.", file=sys.stderr)
    report = run(folder, **vars(options), say=lambda line: print(line, file=sys.stderr))
    print(json.dumps(report, indent=2))
    if report["passed"]:
        shutil.rmtree(folder)
    return 0 if report["passed"] else 1


if __name__ == "__main__":
    sys.exit(main())
