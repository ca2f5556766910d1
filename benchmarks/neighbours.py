"""What a live tenant sees while the worst neighbours share its worker, and the worker's peak memory.

    python -m benchmarks.neighbours [--scale 1] [--seconds 60] [--only NAME ...] [--broker-ms 0] [--drain]

Each neighbour is a tenant. The jobs that will be cancelled are waiting already, and the other neighbours send
all their requests at once. The live tenant asks for a small page as Markdown every 200 ms, in turn from a
site of its own and from one whose long pages a neighbour is converting. A delay runs from the request's
being sent until a `read_committed` client has its outcome. The requests topic is read in order, so the
first live requests wait behind that burst; the second line of delays leaves those out.
"""

import argparse
import contextlib
import json
import math
import threading
import time
import urllib.request
from collections import Counter, defaultdict
from types import SimpleNamespace
from typing import NamedTuple

import orjson
from confluent_kafka import OFFSET_BEGINNING, Consumer, TopicPartition

from benchmarks.neighbour_sites import HOST, delaying_relay, serving_sites
from benchmarks.rig import Meter, deployed, local_kafka, scratch
from fetchline.local.broker import LocalBroker, free_port
from fetchline.messages.times import format_time
from tests.support.deployment import until

LIVE_EVERY_S = 0.2
LIVE_HOSTS = ("live.test", "long-0.test")
CANCELS = 200
MARKDOWN = {"formats": ["markdown"]}

# Each neighbour's requests at full scale, its hosts, its kind of page, and its requests' other fields.
NEIGHBOURS = {
    "robots": (1500, ["robots.test"], "private", {}),
    "huge": (256, [f"huge-{number}.test" for number in range(64)], "huge", MARKDOWN),
    "long": (3000, [f"long-{number}.test" for number in range(8)], "long", MARKDOWN),
    "slow": (2000, [f"slow-{number}.test" for number in range(100)], "slow", {}),
    "limited": (3000, [f"shop-{number}.mall.test" for number in range(1000)], "limited", {}),
    "cancelled": (20_000, ["later.test"], "page", {"not_before": format_time(time.time() + 20 * 3600)}),
    "walled": (500, ["walled.test"], "walled", {}),
    "quick": (3000, ["quick.test"], "quick", {}),
}
TABLES = {
    "defaults": {"max_in_flight": 4, "breaker_failures": 3},
    "sources": {"robots": {"domains": ["robots.test"], "robots": True}},
}


class Ports(NamedTuple):
    """The huge pages have a server of their own, because sending them would delay every other answer."""

    others: int
    huge: int


class Outcomes(threading.Thread):
    """Notes when each outcome is read, and how it ended, by tenant and id."""

    def __init__(self, deployment):
        super().__init__()
        self.read = defaultdict(dict)
        self._stopping = threading.Event()
        options = {"group.id": "unused", "enable.auto.commit": False, "fetch.wait.max.ms": 10}
        self._consumer = Consumer(deployment.client_options | options)
        numbers = range(deployment.tables["kafka"]["partitions"])
        topics = map(deployment.topic, ("accepted", "rejected"))
        self._consumer.assign([TopicPartition(t, n, OFFSET_BEGINNING) for t in topics for n in numbers])

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self._stopping.set()
        self.join()
        self._consumer.close()

    def run(self):
        while not self._stopping.is_set():
            message = self._consumer.poll(0.1)
            if message and not message.error():
                outcome = orjson.loads(message.value())
                ending = outcome.get("reason", {}).get("code", "accepted")
                self.read[outcome["tenant"]][outcome["id"]] = time.time(), ending


@contextlib.contextmanager
def broker_at(round_trip_ms):
    if not round_trip_ms:
        with local_kafka() as broker:
            yield broker
        return
    port = free_port()
    with delaying_relay(port, round_trip_ms / 1000) as relay_port, scratch() as folder:
        advertised = {"advertised.listeners": f"PLAINTEXT://{HOST}:{relay_port}"}
        broker = LocalBroker(folder, port=port, java_options=(), properties=advertised)
        broker.start()
        try:
            yield SimpleNamespace(bootstrap=f"{HOST}:{relay_port}")
        finally:
            broker.kill()


def send_neighbours(deployment, ports, names, scale):
    """Returns each neighbour's ids."""
    ids = {}
    for name in names:
        count, hosts, kind, fields = NEIGHBOURS[name]
        port = ports.huge if kind == "huge" else ports.others
        urls = (f"http://{hosts[n % len(hosts)]}:{port}/{kind}/{n}" for n in range(math.ceil(count * scale)))
        ids[name] = [deployment.send(url, tenant=name, flush=False, **fields) for url in urls]
    deployment.flush()
    return ids


def ask_live(deployment, port, seconds, ids_to_cancel):
    """Returns the time at which each live request was sent. The cancels go out a quarter of the way in."""
    began_at, sent_at = time.time(), {}
    count = round(seconds / LIVE_EVERY_S)
    for number in range(count):
        time.sleep(max(0, began_at + number * LIVE_EVERY_S - time.time()))
        url, now = f"http://{LIVE_HOSTS[number % 2]}:{port}/page/{number}", time.time()
        sent_at[deployment.send(url, tenant="live", flush=False, **MARKDOWN)] = now
        for job_id in ids_to_cancel if number == count // 4 else ():
            deployment.produce("control", json.dumps({"type": "cancel", "id": job_id}), flush=False)
    return sent_at


def report_neighbour(name, sent, outcomes, peaks):
    ended = list(outcomes.values())
    times = [at for at, _ in ended]
    rate = (
        f"{len(times) / (max(times) - min(times)):.1f} a second"
        if times and max(times) > min(times) + 1
        else ""
    )
    most_open = max(peaks.get(".".join(host.split(".")[-2:]), 0) for host in NEIGHBOURS[name][1])
    endings = dict(Counter(ending for _, ending in ended))
    print(f"{name:10} {len(ended):6} of {sent:6} ended {rate:>16}  {most_open:3} open at one site  {endings}")


def report_delays(title, sent_at, outcomes):
    delays = sorted(outcomes[job_id][0] - at for job_id, at in sent_at.items())
    p50, p99 = (1000 * delays[math.ceil(share * len(delays)) - 1] for share in (0.5, 0.99))
    accepted = sum(outcomes[job_id][1] == "accepted" for job_id in sent_at)
    print(f"{title}: {accepted} of {len(delays)} accepted, p50 {p50:.0f} ms, p99 {p99:.0f} ms")


def measure(broker, ports, options):
    port = ports.others
    hosts = {*LIVE_HOSTS, "sso.test", *(host for _, some, _, _ in NEIGHBOURS.values() for host in some)}
    no_proxy = {f"{scheme}_proxy": "" for scheme in ("http", "https", "all")}
    with deployed(broker, TABLES, hosts=hosts, env=no_proxy) as deployment, Outcomes(deployment) as outcomes:
        worker, live = deployment.start_worker(), outcomes.read["live"]
        ids = send_neighbours(deployment, ports, {"cancelled"} & set(options.only), options.scale)
        to_cancel = ids.get("cancelled", [])[: math.ceil(CANCELS * options.scale)]
        if ids:
            last = deployment.send(f"http://later.test:{port}/page", tenant="live")
            until(lambda: last in live)
        warm_up = ask_live(deployment, port, 5, ())
        until(lambda: live.keys() >= warm_up.keys())
        with Meter(worker.pid) as meter:
            ids |= send_neighbours(
                deployment, ports, [n for n in options.only if n not in ids], options.scale
            )
            sent_at = ask_live(deployment, port, options.seconds, to_cancel)
            until(lambda: live.keys() >= sent_at.keys(), 600, "an outcome for each live request")
            if options.drain:
                until(
                    lambda: all(len(outcomes.read[name]) == len(ids[name]) for name in ids), 7200, every_s=1
                )
        assert worker.alive, worker.output
    fetch = urllib.request.build_opener(urllib.request.ProxyHandler({})).open
    peaks = {
        site: most for each in ports for site, most in json.load(fetch(f"http://{HOST}:{each}/peaks")).items()
    }
    for name in ids:
        report_neighbour(name, len(ids[name]), outcomes.read[name], peaks)
    report_delays("live", sent_at, live)
    burst_read_at = max(live[job_id][0] for job_id in list(sent_at)[: len(LIVE_HOSTS)])
    if later := {job_id: at for job_id, at in sent_at.items() if at > burst_read_at}:
        report_delays(f"live, after the first {burst_read_at - min(sent_at.values()):.1f} s", later, live)
    print(f"peak memory of the worker with its helpers: {meter.peak_mb:.0f} MB")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--scale", type=float, default=1, help="the share of each neighbour's requests")
    parser.add_argument("--seconds", type=float, default=60, help="how long the live tenant keeps asking")
    parser.add_argument("--only", nargs="*", choices=NEIGHBOURS, default=list(NEIGHBOURS))
    parser.add_argument("--broker-ms", type=float, default=0, help="time to add to each round trip to Kafka")
    parser.add_argument("--drain", action="store_true", help="go on until the neighbours' jobs have ended")
    options = parser.parse_args()
    if options.drain and (lasting := {"limited", "cancelled", "walled"} & set(options.only)):
        parser.error(f"--drain needs --only without {', '.join(sorted(lasting))}, whose jobs wait for hours")
    with serving_sites() as others, serving_sites() as huge, broker_at(options.broker_ms) as broker:
        measure(broker, Ports(others, huge), options)


if __name__ == "__main__":
    main()
