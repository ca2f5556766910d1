"""A deployment with loopback sites, which the tests of a module share.

Each test has hosts of its own: `{"slow": {"rate_per_s": 1}}` is a source for slow.test.
"""

import socket
import urllib.request
from contextlib import contextmanager

from confluent_kafka import OFFSET_BEGINNING, Consumer, KafkaError, TopicPartition

from fetchline.messages.urls import parse_domain
from fetchline.settings.loading import merged
from tests.support.deployment import PATIENCE_S, Deployment
from tests.support.sites import Sites

# How much closer than they were sent two requests may arrive, when the server's thread is kept waiting.
JITTER_S = 0.15
# A submit also waits for a commit after its turn has come, and commits differ in length.
SUBMIT_JITTER_S = 0.5


class Crawl(Deployment):
    def __init__(self, sites, *arguments, **options):
        super().__init__(*arguments, **options)
        self.sites = sites
        self._ports = {}

    def send(self, url=None, **fields):
        """Takes a URL, or `host/path` on the loopback sites."""
        return super().send(url if url is None or "://" in url else self.sites.url(url), **fields)

    def fetch(self, url=None, **fields):
        return self.outcome(self.send(url, **fields))

    def accepted(self, ids):
        outcomes = self.outcomes(ids)
        assert [outcome["reason"] for outcome in outcomes if outcome["state"] != "accepted"] == []
        return outcomes

    def codes(self, ids):
        """Each job's reason code, or None if it was accepted."""
        return [outcome.get("reason", {}).get("code") for outcome in self.outcomes(ids)]

    def check_health(self):
        self.accepted([self.send("healthy.test/", provider="direct")])
        self.assert_nothing_doubled()

    def add_worker(self, name=None, *, wait=True):
        with socket.create_server(("127.0.0.1", 0)) as spare:
            port = spare.getsockname()[1]
        worker = self.start_worker(name, {"worker": {"listen": f"127.0.0.1:{port}"}}, wait=wait)
        self._ports[worker] = port
        return worker

    def kill_and_replace_worker(self):
        worker = self.workers[-1]
        worker.kill()
        self.add_worker(worker.folder.name)

    def logs_and_metrics(self):
        fetch = urllib.request.build_opener(urllib.request.ProxyHandler({})).open
        pages = [f"http://127.0.0.1:{port}/metrics" for worker, port in self._ports.items() if worker.alive]
        metrics = [fetch(page, timeout=PATIENCE_S).read().decode() for page in pages]
        return "\n".join([*metrics, *(worker.output for worker in self.workers)])

    def every_record(self):
        """By role, the keys, headers and values on every topic, with those of aborted transactions."""
        options = {"group.id": self.topic("audit"), "isolation.level": "read_uncommitted"}
        options |= {"enable.auto.commit": False, "enable.partition.eof": True, "fetch.wait.max.ms": 20}
        topics = self.admin.list_topics(timeout=PATIENCE_S).topics
        unread = {(t, p) for t in topics if t.startswith(self.prefix) for p in topics[t].partitions}
        texts = {topic: [] for topic, _ in unread}
        consumer = Consumer(self.client_options | options)
        try:
            consumer.assign([TopicPartition(*place, OFFSET_BEGINNING) for place in unread])
            while unread:
                message = consumer.poll(PATIENCE_S)
                if not message.error():
                    parts = (message.key(), repr(message.headers()).encode(), message.value())
                    texts[message.topic()] += [part.decode("latin-1") for part in parts if part]
                elif message.error().code() == KafkaError._PARTITION_EOF:
                    unread.discard((message.topic(), message.partition()))
        finally:
            consumer.close()
        return {topic.removeprefix(f"{self.prefix}."): "\n".join(parts) for topic, parts in texts.items()}


@contextmanager
def crawling(bootstrap, folders, sources, tables=None, *, workers=1, env=None):
    """Breakers are off unless a source turns its own on."""
    domains = {name: parse_domain(f"{name}.test") for name in ("healthy", *sources)}
    own = {
        "defaults": {"breaker_failures": 0},
        "network": {"allow_private": ["127.0.0.1/32"]},
        "sources": {domains[name]: {"domains": [domains[name]], **keys} for name, keys in sources.items()},
    }
    no_proxy = {f"{scheme}_proxy": "" for scheme in ("http", "https", "all", "no")}
    options = {"hosts": domains.values(), "env": no_proxy | (env or {})}
    folder = folders.mktemp("crawl")
    with Sites() as sites, Crawl(sites, bootstrap, folder, merged(own, tables or {}), **options) as crawl:
        started = [crawl.add_worker(wait=False) for _ in range(workers)]
        crawl.wait_until_settled()
        assert all(worker.alive for worker in started)
        yield crawl


def assert_paced(hits, spacing_s, jitter_s=JITTER_S):
    """No run of requests, of any length, comes faster than the pace."""
    for first in range(len(hits)):
        for last in range(first + 1, len(hits)):
            assert hits[last].at - hits[first].at >= (last - first) * spacing_s - jitter_s
