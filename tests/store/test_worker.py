"""Pages, rules and the store, from request to outcome: a real worker, real Kafka and a real S3 server."""

import asyncio
import base64
import hashlib
import json
import random
import socket
import threading
from contextlib import closing, suppress
from urllib.parse import urlsplit

import pytest
from confluent_kafka.admin import NewTopic

from fetchline.settings import settings_from
from fetchline.store import read_ref
from tests.support import pages, s3
from tests.support.deployment import Deployment, until
from tests.support.sites import Sites, page, redirect

TOPIC_LIMIT = 900_000
"""Below the producer's own limit."""
KEYS = {"AWS_ACCESS_KEY_ID": s3.ACCESS_KEY, "AWS_SECRET_ACCESS_KEY": s3.SECRET_KEY}
SOURCES = {
    "kept": {"keep_raw": True},
    "lenient": {"skip_checks": ["soft_404"]},
    "patient": {"max_attempts": 100, "retry_cap_s": 0.2},
    "hasty": {"max_attempts": 2},
}
HOSTS = [f"{name}.test" for name in ("shop", "walled", "lost", "large", *SOURCES)]


class Gate:
    """Stands between the worker and the S3 server, and drops every connection while it is shut."""

    def __init__(self, endpoint):
        self.is_shut = False
        self._port = urlsplit(endpoint).port
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.endpoint = f"http://127.0.0.1:{self._listener.getsockname()[1]}"
        threading.Thread(target=self._accept, daemon=True).start()

    def close(self):
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def _accept(self):
        with suppress(OSError):
            while True:
                near = self._listener.accept()[0]
                far = socket.create_connection(("127.0.0.1", self._port))
                for pair in ((near, far), (far, near)):
                    threading.Thread(target=self._pipe, args=pair, daemon=True).start()

    def _pipe(self, source, sink):
        with source, suppress(OSError):
            while (data := source.recv(1 << 16)) and not self.is_shut:
                sink.sendall(data)
            sink.shutdown(socket.SHUT_RDWR)


@pytest.fixture(scope="module")
def sites():
    with Sites() as sites:
        yield sites


@pytest.fixture(scope="module")
def gate(s3_endpoint):
    with closing(Gate(s3_endpoint)) as gate:
        yield gate


@pytest.fixture(scope="module")
def deployment(bootstrap, tmp_path_factory, gate):
    tables = {
        "store": {"url": f"s3://{s3.BUCKET}/worker", "endpoint": gate.endpoint, "inline_max_bytes": 2**21},
        "sources": {name: {"domains": [f"{name}.test"], **policy} for name, policy in SOURCES.items()},
    }
    with Deployment(bootstrap, tmp_path_factory.mktemp("pages"), tables, hosts=HOSTS, env=KEYS) as deployment:
        topic = NewTopic(deployment.topic("accepted"), 2, config={"max.message.bytes": str(TOPIC_LIMIT)})
        deployment.admin.create_topics([topic])[topic.topic].result()
        deployment.start_worker()
        yield deployment


@pytest.fixture
def fetch(deployment, sites):
    def fetch(place, markup=None, **request):
        if markup is not None:
            sites.serve(place, page(body=markup.encode()))
        return deployment.outcome(deployment.send(sites.url(place), **request))

    return fetch


@pytest.fixture
def stored(s3_endpoint, monkeypatch):
    for name, value in KEYS.items():
        monkeypatch.setenv(name, value)
    return lambda ref: asyncio.run(read_ref(ref, settings_from({"store": {"endpoint": s3_endpoint}})))


def ending(outcome):
    return outcome["state"], outcome.get("reason", {}).get("code"), outcome["attempts"]


def test_a_byte_order_mark_outranks_the_header_and_its_word_is_found(fetch, sites):
    headers = {"Content-Type": "text/html; charset=cp1251"}
    sites.serve("shop.test/ru", page(headers=headers, body="\ufeffПривет".encode()))
    outcome = fetch("shop.test/ru", expect={"contains": ["Привет"]})
    assert (outcome["state"], outcome["page"]["content"]["html"]) == ("accepted", "Привет")


def test_a_vendors_script_stops_no_article_and_walls_open_the_breaker(fetch, sites, deployment):
    assert fetch("walled.test/0", pages.article(pages.WALL_SCRIPT + pages.CAPTCHA))["state"] == "accepted"
    notice = pages.page("<p>One moment.</p>", "Pardon Our Interruption")
    for number, wall in enumerate([notice, pages.page(pages.WALL_SCRIPT, ""), notice], 1):
        assert ending(fetch(f"walled.test/{number}", wall)) == ("rejected", "content.challenge", 1)
    deployment.event("breaker_opened", domain="walled.test")
    assert [hit.path for hit in sites.hits("walled.test")] == ["/0", "/1", "/2", "/3"]


def test_a_missing_page_is_rejected_once_and_the_home_page_is_still_good(fetch, sites):
    sites.serve("lost.test/", page("Home"))
    sites.serve("lost.test/product/9", redirect("/"))
    assert ending(fetch("lost.test/product/9")) == ("rejected", "content.soft_404", 1)
    assert ending(fetch("lost.test/product/8", "Page not found")) == ("rejected", "content.soft_404", 1)
    assert fetch("lost.test/")["state"] == "accepted"
    assert fetch("lenient.test/product/8", "Page not found")["state"] == "accepted"


def test_rules_give_fields_and_formats_and_a_bad_selector_costs_no_fetch(fetch, sites):
    markup = pages.article()
    outcome = fetch("shop.test/a", markup, expect={"kind": "article"}, formats=["markdown"])
    assert outcome["page"]["fields"]["title"] == "The spring flood"
    assert outcome["page"]["content"]["markdown"].startswith("# The spring flood\n\nThe river rose")
    refused = fetch("shop.test/b", markup, expect={"fields": {"price": "p[["}})
    assert (refused["reason"]["code"], sites.hits("shop.test/b")) == ("request.invalid", [])


def test_a_new_nonce_is_no_change_and_a_new_word_is(fetch):
    versions = [pages.article(f"<script nonce={n}></script><p>{word}</p>") for n, word in enumerate("aab")]
    found = [fetch("shop.test/watched", markup, track_changes=True)["page"] for markup in versions]
    assert [each["changed"] for each in found] == [True, False, True]
    assert [len({each[key] for each in found}) for key in ("record_key", "text_sha256", "sha256")] == [
        1,
        2,
        3,
    ]


@pytest.mark.parametrize("size", [2_000_000, TOPIC_LIMIT + 20_000])
def test_a_page_too_large_for_the_topic_is_in_s3_when_its_outcome_is_read(fetch, stored, size):
    noise = base64.b64encode(random.Random(size).randbytes(size * 3 // 4)).decode()
    found = fetch(f"large.test/{size}", pages.article(f"<!--{noise}-->"))["page"]
    assert found["content"] == {}
    assert hashlib.sha256(stored(found["refs"]["html"])).hexdigest() == found["sha256"]


def test_400_kb_of_accents_travel_in_the_record(fetch):
    markup = pages.article("é" * 200_000)
    assert fetch("large.test/accents", markup)["page"]["content"] == {"html": markup}


def test_the_rejection_of_a_huge_request_repeats_little_of_it(deployment):
    deployment.produce("requests", json.dumps({"url": "\x01" * 160_000}))
    (outcome,) = until(
        lambda: [
            each for each in deployment.values("rejected") if each["reason"]["code"] == "request.too_large"
        ]
    )
    assert len(json.dumps(outcome)) < 30_000


def test_keep_raw_keeps_the_page_that_was_rejected(fetch, stored):
    outcome = fetch("kept.test/gone", "Page not found")
    assert outcome["state"] == "rejected"
    assert stored(outcome["page"]["refs"]["raw"]) == b"Page not found"


def test_while_the_store_fails_a_job_is_retried_and_never_accepted(fetch, deployment, sites, gate, stored):
    markup = pages.article()
    gate.is_shut = True
    try:
        waiting = deployment.send(sites.serve("patient.test/1", page(body=markup.encode())), formats=["raw"])
        spent = fetch("hasty.test/1", markup, formats=["raw"])
        assert fetch("hasty.test/inline", markup)["state"] == "accepted"
        until(lambda: len(sites.hits("patient.test/1")) >= 2)
        assert waiting not in {outcome["id"] for outcome in deployment.ended()}
    finally:
        gate.is_shut = False
    assert ending(spent) == ("failed_terminal", "persistence.store_failed", 2)
    assert s3.SECRET_KEY not in json.dumps(spent) + deployment.workers[0].output
    outcome = deployment.outcome(waiting)
    assert outcome["history"][0]["code"] == "persistence.store_failed"
    assert stored(outcome["page"]["refs"]["raw"]) == markup.encode()
    assert deployment.events("breaker_opened", domain="patient.test") == []
