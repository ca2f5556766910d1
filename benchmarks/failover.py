"""How long a partition goes unserved when its worker is stopped, or killed.

    python -m benchmarks.failover [--rounds 5] [--session-timeout-s 10]

Two workers share eight partitions on a broker of the benchmark's own, under a steady flow of requests. A gap
runs from the signal until the survivor has ended a job on each of the partitions that moved.
"""

import argparse
import statistics
import tempfile
import threading
import time
from pathlib import Path

from fetchline.core.state.partitioning import partition_of
from fetchline.messages.times import parse_time
from tests.support.deployment import Deployment, WorkerProcess, until
from tests.support.faults import FORGETFUL, HOSTS, host_on, own_brokers
from tests.support.judge import assert_promise_kept
from tests.support.sites import Sites, slow

PARTITIONS = 8
REQUESTS_PER_S = 200
PAGE_TAKES_S = 0.05


def keep_sending(deployment, sites, stop):
    urls = [sites.serve(f"{host_on(p, PARTITIONS)}/", slow(PAGE_TAKES_S)) for p in range(PARTITIONS)]
    while not stop.wait(len(urls) / REQUESTS_PER_S):
        deployment.send_all(urls)


def measure_gap(deployment, survivor, end):
    worker = deployment.start_worker("victim")
    time.sleep(2)
    moving, taken_before = worker.assigned, len(survivor.logged("partition_taken"))
    signalled_at = time.time()
    end(worker)
    deployment.wait_until_settled()
    taken_at = {
        e["partition"]: parse_time(e["at"]) for e in survivor.logged("partition_taken")[taken_before:]
    }

    def first_endings():
        endings = {}
        for outcome in deployment.ended():
            partition, at = partition_of(outcome["domain"], PARTITIONS), parse_time(outcome["finished_at"])
            if partition in moving and at >= taken_at[partition]:
                endings.setdefault(partition, at)
        return len(endings) == len(moving) and endings

    return max(until(first_endings).values()) - signalled_at


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--session-timeout-s", type=float, default=10)
    options = parser.parse_args()
    tables = FORGETFUL | {"kafka": {"partitions": PARTITIONS, "session_timeout_s": options.session_timeout_s}}
    with (
        tempfile.TemporaryDirectory() as folder,
        own_brokers(Path(folder)) as (broker,),
        Sites() as sites,
        Deployment(broker.bootstrap, Path(folder), tables, hosts=HOSTS) as deployment,
    ):
        survivor, stop = deployment.start_worker(), threading.Event()
        (sender := threading.Thread(target=keep_sending, args=(deployment, sites, stop))).start()
        try:
            for name, end in (("SIGTERM", WorkerProcess.stop), ("SIGKILL", WorkerProcess.kill)):
                gaps = [measure_gap(deployment, survivor, end) for _ in range(options.rounds)]
                print(
                    f"{name}: median {statistics.median(gaps):.1f} s, worst {max(gaps):.1f} s of {len(gaps)}"
                )
        finally:
            stop.set()
            sender.join()
        print(f"{len(assert_promise_kept(deployment))} requests, each with one outcome")


if __name__ == "__main__":
    main()
