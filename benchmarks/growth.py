"""How a worker's cost moves with its load and its layout.

    python -m benchmarks.growth FOLDER [SCENARIO ...]

FOLDER holds gzipped pages and an index.tsv with the columns `file` and `label`.
"""

import argparse
import contextlib
import time
from pathlib import Path
from statistics import quantiles

from confluent_kafka import OFFSET_END, Consumer, TopicPartition

from benchmarks.nginx import ADDRESSES, good_pages, serving
from benchmarks.rig import Meter, Watch, deployed, fetch_all, local_kafka
from tests.support.sites import article

USUAL = 10_000
WARM_UP = 1000


def throughput(broker, site, name, *, count=USUAL, workers=1, tables=None, hosts=ADDRESSES, under=""):
    with deployed(broker, tables) as deployment, Watch(deployment) as watch:
        for _ in range(workers):
            deployment.start_worker()
        fetch_all(broker, deployment, watch, site.urls(WARM_UP))
        run = fetch_all(broker, deployment, watch, site.urls(count, hosts, under))
    print(f"{name:24}{run}")
    return run


def usual(broker, site):
    throughput(broker, site, "the usual run")


def small(broker, _):
    """A page of 1 KB, which leaves little but the cost of a job."""
    with serving([article()]) as site:
        throughput(broker, site, "1 KB pages")


def longer(broker, site):
    throughput(broker, site, "ten times as many", count=10 * USUAL)


def workers(broker, site):
    throughput(broker, site, "two workers", workers=2, count=2 * USUAL)


def partitions(broker, site):
    for count in (8, 64):
        throughput(broker, site, f"{count} partitions", **named(256, {"kafka": {"partitions": count}}))


def domains(broker, site):
    throughput(broker, site, "10 domains", hosts=ADDRESSES[:10])
    throughput(broker, site, "100,000 domains", count=100_000, **named(100_000))


def slow(broker, site):
    """nginx sends 4 KB a second, so a page takes about five."""
    tables = {"worker": {"concurrency": 5000}}
    throughput(broker, site, "5,000 slow calls", count=2 * USUAL, tables=tables, under="slow/")


def named(count, tables=None):
    """Sites of their own, which the settings map to nginx's addresses."""
    hosts = {f"site{number}.test": ADDRESSES[number % len(ADDRESSES)] for number in range(count)}
    return {"hosts": list(hosts), "tables": {"network": {"hosts": hosts}, **(tables or {})}}


def idle(broker, site):
    with deployed(broker, {"worker": {"listen": "127.0.0.1:0"}}) as deployment:
        worker = deployment.start_worker()
        time.sleep(5)
        with Meter(worker.pid) as meter:
            time.sleep(60)
    print(f"{'idle':24}{meter.cpu_s / 60:.1%} of a core, {meter.peak_mb:.0f} MB")


def latency(broker, site):
    full_rate = throughput(broker, site, "full load").per_s
    with deployed(broker) as deployment, Watch(deployment) as watch:
        deployment.start_worker()
        fetch_all(broker, deployment, watch, site.urls(WARM_UP))
        # Small transactions take other paths through the broker, which Java compiles in their first minute.
        half = full_rate / 2
        for name, rate, seconds in (("idle", 5, 60), ("first minute", half, 60), ("half load", half, 30)):
            cuts = quantiles(delays_s(deployment, site.urls(round(rate * seconds)), rate), n=100)
            print(f"{name:24}{rate:.0f} a second: p50 {cuts[49] * 1000:.0f} ms, p99 {cuts[98] * 1000:.0f} ms")


def delays_s(deployment, urls, rate, outcomes=("accepted", "rejected")):
    """From the moment each request is due to be sent until a read_committed client has its outcome."""
    options = {"group.id": "unused", "enable.auto.commit": False, "fetch.queue.backoff.ms": 1}
    with contextlib.closing(Consumer({**deployment.client_options, **options})) as consumer:
        topics = [deployment.topic(role) for role in outcomes]
        numbers = range(deployment.tables["kafka"]["partitions"])
        consumer.assign([TopicPartition(topic, number, OFFSET_END) for topic in topics for number in numbers])
        consumer.poll(2)
        due_at, delays, began_at = {}, [], time.monotonic()
        while len(delays) < len(urls):
            while len(due_at) < len(urls) and (moment := began_at + len(due_at) / rate) <= time.monotonic():
                job_id = deployment.send(urls[len(due_at)], flush=False)
                due_at[f"default/{job_id}".encode()] = moment
            for message in consumer.consume(100, 0.001):
                if message.key() in due_at:
                    delays.append(time.monotonic() - due_at[message.key()])
    return delays


SCENARIOS = {
    each.__name__: each for each in (usual, small, longer, workers, partitions, domains, slow, idle, latency)
}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("scenarios", nargs="*", default=list(SCENARIOS), help=", ".join(SCENARIOS))
    options = parser.parse_args()
    with local_kafka() as broker, serving(good_pages(options.folder, "23 KB")) as site:
        throughput(broker, site, "(the broker warms up)")
        for name in options.scenarios:
            SCENARIOS[name](broker, site)


if __name__ == "__main__":
    main()
