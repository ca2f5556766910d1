"""Redirects, odd hosts, bad bodies, TLS, the proxy and secrets, from request to outcome on a real worker."""

import gzip
import hashlib
import json
import time
from itertools import count

import pytest

from fetchline.core.state.partitioning import partition_of
from tests.support.crawl import crawling
from tests.support.deployment import until
from tests.support.sites import (
    Sites,
    article,
    by_request,
    endless,
    head,
    page,
    raw,
    redirect,
    robots,
    slow,
    status,
    tunnel_to,
)

TOKEN = "Bearer s3cret-t0ken"
ODD_HOSTS = ["a_b.test", "i❤.test", "hg--69.test", "faß.test"]
FAR = next(f"far{n}" for n in count() if partition_of(f"far{n}.test", 2) != partition_of("near.test", 2))
SITES = {
    **{name.removesuffix(".test"): {} for name in ODD_HOSTS},
    **{name: {} for name in ("near", "odd", "text", "watched", "secure", "proxied", "private")},
    FAR: {"robots": True, "rate_per_s": 2},
    "cut": {"max_attempts": 2},
    "small": {"max_body_bytes": 1_000_000},
    "drip": {"attempt_timeout_s": 2, "max_attempts": 1},
    "shop": {"headers_env": {"Authorization": "SHOP_TOKEN"}},
}


@pytest.fixture(scope="module")
def proxy():
    with Sites() as proxy:
        yield proxy


@pytest.fixture(scope="module")
def crawl(bootstrap, tmp_path_factory, authority, proxy):
    env = {"SHOP_TOKEN": TOKEN, "https_proxy": proxy.url("127.0.0.1"), "no_proxy": "secure.test,odd.test"}
    tables = {"network": {"ca_file": authority.file}}
    with crawling(bootstrap, tmp_path_factory, SITES, tables, env=env) as crawl:
        yield crawl


def test_a_redirect_to_another_partitions_site_obeys_that_sites_robots_txt_and_pace(crawl):
    far = f"{FAR}.test"
    crawl.sites.serve(f"{far}/robots.txt", robots("User-agent: *\nDisallow: /no"))
    crawl.sites.serve(
        "near.test/*", by_request(lambda hit: redirect(f"///{far}:{crawl.sites.port}{hit.path}"))
    )
    refused = crawl.send("near.test/no")
    outcomes = crawl.accepted([crawl.send(f"{host}/{n}") for n, host in enumerate(["near.test", far] * 2)])
    assert (outcomes[0]["domain"], outcomes[0]["attempts"]) == ("near.test", 1)
    assert outcomes[0]["page"]["final_url"] == crawl.sites.url(f"{far}/0")
    assert crawl.codes([refused]) == ["policy.robots"]
    hits = crawl.sites.hits(far, robots=True)
    assert len(hits) == 5
    assert hits[-1].at - hits[0].at > 4 * 0.5 - 0.15


def test_cookies_come_back_from_another_partition(crawl):
    crawl.sites.serve(f"{FAR}.test/sso", redirect(crawl.sites.url("near.test/members")))
    away = redirect(crawl.sites.url(f"{FAR}.test/sso"), cookies=["state=1"])
    crawl.sites.serve(
        "near.test/members", by_request(lambda hit: page() if "cookie" in hit.headers else away)
    )
    crawl.accepted([crawl.send("near.test/members")])
    assert "cookie" not in crawl.sites.hits(f"{FAR}.test/sso")[0].headers


def test_a_redirect_that_leads_nowhere_is_rejected_and_not_retried(crawl):
    replies = [
        redirect("http://[bad/"),
        redirect("mailto:x@a.test"),
        status(302),
        redirect("/3"),
        status(304),
    ]
    for number, reply in enumerate(replies):
        crawl.sites.serve(f"odd.test/{number}", reply)
    assert crawl.codes([crawl.send(f"odd.test/{n}") for n in range(5)]) == ["http.redirect"] * 5
    assert len(crawl.sites.hits("odd.test")) == 5


def test_a_redirect_to_a_refused_address_is_rejected(crawl):
    with Sites(address="127.0.0.2") as inside:
        crawl.sites.serve("private.test/", redirect(inside.url("0x7f.2/")))
        assert crawl.codes([crawl.send("private.test/")]) == ["policy.address"]
    assert inside.connections == 0


def test_hosts_that_browsers_take_are_fetched_and_the_others_are_invalid(crawl):
    outcomes = crawl.accepted([crawl.send(f"{host}/") for host in [*ODD_HOSTS, "XN--FA-HIA.test"]])
    assert outcomes[3]["domain"] == outcomes[4]["domain"] == "xn--fa-hia.test"
    assert crawl.codes([crawl.send("a..test/"), crawl.send(f"{'a' * 64}.test/")]) == ["request.invalid"] * 2


def test_a_byte_order_mark_outranks_the_header(crawl):
    body = b"\xef\xbb\xbf" + article("Привет")
    crawl.sites.serve("text.test/bom", page(headers={"Content-Type": "text/html; charset=cp1251"}, body=body))
    assert crawl.fetch("text.test/bom", expect={"contains": ["Привет"]})["page"]["title"] == "Привет"


def test_a_binary_body_is_accepted_byte_for_byte(crawl):
    body = b"%PDF-1.7\n" + bytes(range(256)) * 40
    crawl.sites.serve("text.test/a.pdf", status(200, {"Content-Type": "application/pdf"}, body))
    (outcome,) = crawl.accepted([crawl.send("text.test/a.pdf", formats=["raw"])])
    assert outcome["page"]["sha256"] == hashlib.sha256(body).hexdigest()


def test_a_truncated_body_is_retried_and_never_accepted(crawl):
    body, zipped = article(), {"Content-Encoding": "gzip"}
    replies = [
        raw(head(200, {"Content-Length": len(body) + 500}) + body),
        raw(head(200, {"Transfer-Encoding": "chunked"}) + b"%x\r\n%s\r\n" % (len(body), body)),
        page(headers=zipped, body=gzip.compress(body)[:-40]),
        page(headers=zipped, body=gzip.compress(body[:99]) + gzip.compress(body[99:])),
    ]
    for number, reply in enumerate(replies):
        crawl.sites.serve(f"cut.test/{number}", reply)
    *cut, whole = crawl.outcomes([crawl.send(f"cut.test/{n}") for n in range(4)])
    assert {(o["state"], o["reason"]["code"], o["attempts"]) for o in cut} == {
        ("failed_terminal", "transport.incomplete", 2)
    }
    assert whole["page"]["content"]["html"] == body.decode()


def test_a_bomb_is_rejected_and_not_retried(crawl):
    bomb = gzip.compress(bytes(50_000_000), 1)
    crawl.sites.serve("small.test/", page(headers={"Content-Encoding": "gzip"}, body=bomb))
    outcome = crawl.fetch("small.test/")
    assert (outcome["state"], outcome["reason"]["code"], outcome["attempts"]) == (
        "rejected",
        "content.too_large",
        1,
    )


def test_an_endless_response_ends_with_the_attempt_redirects_included(crawl):
    crawl.sites.serve("drip.test/body", endless(head(200)))
    crawl.sites.serve("drip.test/headers", endless(b"HTTP/1.1 200 OK\r\nX: "))
    # Each hop would fit in the attempt's time, but not all three.
    crawl.sites.serve("drip.test/1", slow(0.9, redirect("/2")))
    crawl.sites.serve("drip.test/2", slow(0.9, redirect("/3")))
    crawl.sites.serve("drip.test/3", slow(0.9))
    started = time.monotonic()
    codes = crawl.codes([crawl.send(f"drip.test/{path}") for path in ("body", "headers", "1")])
    assert codes == ["transport.timeout"] * 3
    assert time.monotonic() - started > 1.9
    until(lambda: all(hit.ended_at for hit in crawl.sites.hits("drip.test")))


def test_track_changes_asks_conditionally_and_tells_what_changed(crawl):
    noise = article("One") + b"<script>var nonce = 2</script>"
    replies = [page("One", {"ETag": '"v1"'}), status(304), page(body=noise), page("Two")]
    crawl.sites.serve("watched.test/", *replies)
    pages = [crawl.accepted([crawl.send("watched.test/", track_changes=True)])[0]["page"] for _ in replies]
    assert [(p["status"], p["changed"]) for p in pages] == [
        (200, True),
        (304, False),
        (200, False),
        (200, True),
    ]
    assert pages[1]["content"] == {}
    sent = [hit.headers.get("if-none-match") for hit in crawl.sites.hits("watched.test")]
    assert sent == [None, '"v1"', '"v1"', None]


def test_tls_is_verified_directly_and_through_the_proxy(crawl, authority, proxy):
    with Sites(authority.server("secure.test", "proxied.test")) as secure:
        proxy.serve(f"proxied.test:{secure.port}/*", tunnel_to(secure.port))
        crawl.accepted([crawl.send(secure.url(host)) for host in ("secure.test", "proxied.test")])
        refused = crawl.fetch(secure.url("odd.test"))
    assert [hit.path for hit in proxy.log] == [f"proxied.test:{secure.port}"]
    assert (refused["reason"]["code"], refused["attempts"]) == ("transport.tls", 1)
    assert "not valid for 'odd.test'" in refused["reason"]["detail"]


def test_secrets_reach_their_origin_and_no_log_metric_or_event(crawl):
    crawl.sites.serve("shop.test/", status(503), redirect(crawl.sites.url("text.test/landing")))
    crawl.sites.serve("text.test/locked", status(503), redirect("/locked"))
    with_password = crawl.sites.url("text.test/locked").replace("//", "//ann:hunter2@")
    jobs = [crawl.send(url) for url in ("shop.test/", with_password, "http://ann:hunter2@a..test/")]
    crawl.send(with_password, id=jobs[1])
    outcomes = crawl.outcomes(jobs)
    crawl.event("duplicate", id=jobs[1])
    crawl.event("deferred", id=jobs[1])
    assert crawl.sites.hits("shop.test")[1].headers["authorization"] == TOKEN
    assert "authorization" not in crawl.sites.hits("text.test/landing")[0].headers
    assert crawl.sites.hits("text.test/locked")[1].headers["authorization"] == "Basic YW5uOmh1bnRlcjI="
    told = json.dumps(
        [crawl.values("events"), [[o.get("reason"), o["history"], o.get("page")] for o in outcomes]]
    )
    assert "hunter2" not in told + crawl.logs_and_metrics()
    assert "s3cret" not in str(crawl.every_record()) + crawl.logs_and_metrics()
