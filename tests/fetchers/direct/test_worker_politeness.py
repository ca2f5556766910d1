"""Pace, Retry-After, the retry budget and robots.txt, as the sites see them from two real workers."""

import threading
import time
from email.utils import formatdate
from itertools import pairwise

import pytest

from tests.support.crawl import assert_paced, crawling
from tests.support.deployment import until
from tests.support.sites import held, page, redirect, reset, robots, slow, status

DATE_SHAPES = {
    "imf": lambda moment: formatdate(moment, usegmt=True),
    "rfc850": lambda moment: time.strftime("%A, %d-%b-%y %H:%M:%S GMT", time.gmtime(moment)),
    "asctime": lambda moment: time.asctime(time.gmtime(moment)),
}
NONSENSE = ["0.503", "-1", "soon", "nan", "", "Sun, 06 Nov 1994 08:49:37 GMT"]
SITES = {
    "paced": {"rate_per_s": 5},
    "idle": {"rate_per_s": 2},
    "narrow": {"max_in_flight": 3},
    "burst": {"rate_per_s": 16, "max_in_flight": 8},
    "zero": {"rate_per_s": 8, "retry_base_s": 0},
    "failing": {"retry_ratio": 0.1, "max_attempts": 10},
    **{name: {"robots": True} for name in ("delayed", "down", "reset", "moved", "never")},
    **{name: {} for name in ("wait429", "wait503", "distant", *DATE_SHAPES)},
    **{f"nonsense{number}": {} for number in range(len(NONSENSE))},
}


@pytest.fixture(scope="module")
def crawl(bootstrap, tmp_path_factory):
    with crawling(bootstrap, tmp_path_factory, SITES, workers=2, env={"TZ": "America/Chicago"}) as crawl:
        yield crawl


def test_a_backlog_keeps_to_the_rate_and_runs_close_to_it(crawl):
    keys = [None, b"a", b"b", b"c", b"d"]
    crawl.accepted([crawl.send(f"paced.test/{n}", key=keys[n % 5]) for n in range(40)])
    hits = crawl.sites.hits("paced.test")
    assert len(hits) == 40
    assert_paced(hits, 0.2)
    # The median, so that a stall of the test machine does not count against the worker.
    gaps = sorted(b.at - a.at for a, b in pairwise(hits))
    assert gaps[len(gaps) // 2] <= 0.2 / 0.9


def test_the_pace_is_remembered_while_the_queue_is_empty(crawl):
    for number in range(5):
        crawl.accepted([crawl.send(f"idle.test/{number}")])
    assert_paced(crawl.sites.hits("idle.test"), 0.5)


def test_max_in_flight_is_reached_and_never_passed(crawl):
    crawl.sites.serve("narrow.test/*", slow(0.3))
    crawl.accepted([crawl.send(f"narrow.test/{n}", tenant=f"t{n % 4}") for n in range(15)])
    assert max(hit.in_flight for hit in crawl.sites.hits("narrow.test")) == 3


@pytest.mark.parametrize("code", [429, 503])
def test_retry_after_pauses_the_whole_host_while_others_carry_on(crawl, code):
    host = f"wait{code}.test"
    crawl.sites.serve(f"{host}/1", status(code, {"Retry-After": 3}), page())
    first = crawl.send(f"{host}/1")
    crawl.event("deferred", id=first)
    second, other = crawl.send(f"{host}/2"), crawl.send(f"healthy.test/beside{code}")
    crawl.accepted([first, second, other])
    refused, *later = crawl.sites.hits(host)
    assert len(later) == 2
    assert later[0].at - refused.at >= 3
    assert crawl.sites.hits(f"healthy.test/beside{code}")[0].at < later[0].at


def test_retry_after_dates_are_utc_and_nonsense_falls_back_to_the_backoff(crawl):
    moment = int(time.time()) + 3
    values = {name: shape(moment) for name, shape in DATE_SHAPES.items()}
    values |= {f"nonsense{number}": value for number, value in enumerate(NONSENSE)}
    for name, value in values.items():
        crawl.sites.serve(f"{name}.test/", status(503, {"Retry-After": value}), page())
    outcomes = crawl.accepted([crawl.send(f"{name}.test/") for name in values])
    assert {outcome["attempts"] for outcome in outcomes} == {2}
    assert all(crawl.sites.hits(f"{name}.test")[1].at >= moment for name in DATE_SHAPES)


def test_a_retry_after_beyond_the_deadline_ends_the_job_at_once(crawl):
    crawl.sites.serve("distant.test/", status(429, {"Retry-After": "9" * 30}))
    reason = crawl.fetch("distant.test/")["reason"]
    assert (reason["code"], reason["exhausted"]) == ("http.rate_limited", "deadline")


def test_a_burst_of_429s_halves_the_rate_once(crawl):
    release = threading.Event()
    crawl.sites.serve("burst.test/*", *[held(release, status(429))] * 8, page())
    jobs = [crawl.send(f"burst.test/{n}") for n in range(8)]
    until(lambda: len(crawl.sites.hits("burst.test")) == 8)
    release.set()
    crawl.accepted(jobs)
    after = crawl.sites.hits("burst.test")[8:]
    assert_paced(after, 0.9 / 8)
    assert min(b.at - a.at for a, b in pairwise(after)) < 0.9 / 4, "it was halved more than once"


def test_retry_after_zero_causes_no_hot_loop(crawl):
    crawl.sites.serve("zero.test/", status(429, {"Retry-After": 0}))
    assert crawl.fetch("zero.test/")["reason"]["exhausted"] == "attempts"
    assert_paced(crawl.sites.hits("zero.test"), 0.24)


def test_a_failing_domain_gets_only_its_share_of_retries_with_the_breaker_off(crawl):
    crawl.sites.serve("failing.test/*", status(503))
    started = time.monotonic()
    outcomes = crawl.outcomes([crawl.send(f"failing.test/{n}", deadline_s=4) for n in range(60)])
    floor, trickle = 10, (time.monotonic() - started) // 5 + 1
    hits = crawl.sites.hits("failing.test")
    first_attempts = len({hit.path for hit in hits})
    assert floor <= len(hits) - first_attempts <= floor + 0.1 * first_attempts + trickle
    assert {outcome["state"] for outcome in outcomes} == {"failed_terminal"}


def test_robots_txt_is_fetched_once_obeyed_and_its_crawl_delay_kept(crawl):
    crawl.sites.serve("delayed.test/robots.txt", robots("User-agent: *\nDisallow: /no\nCrawl-delay: 0.5"))
    refused = crawl.send("delayed.test/no")
    crawl.accepted([crawl.send(f"delayed.test/{n}", tenant=f"t{n}") for n in range(4)])
    assert crawl.codes([refused]) == ["policy.robots"]
    hits = crawl.sites.hits("delayed.test", robots=True)
    assert sorted(hit.path for hit in hits) == ["/0", "/1", "/2", "/3", "/robots.txt"]
    assert_paced(hits, 0.5)


def test_nothing_is_fetched_while_robots_txt_is_unreachable(crawl):
    rules = robots("User-agent: *\nDisallow: /no")
    crawl.sites.serve("down.test/robots.txt", status(503), status(503), rules)
    crawl.sites.serve("reset.test/robots.txt", reset(), reset(), status(404))
    crawl.sites.serve("moved.test/robots.txt", status(503), redirect("/robots.txt?real"))
    crawl.sites.serve("moved.test/robots.txt?real", rules)
    hosts = ["down.test", "reset.test", "moved.test"]
    crawl.accepted([crawl.send(f"{host}/{n}") for host in hosts for n in range(3)])
    for host in hosts:
        paths = [hit.path for hit in crawl.sites.hits(host, robots=True)]
        assert ["robots" in path for path in paths] == [True] * 3 + [False] * 3
    assert crawl.codes([crawl.send("moved.test/no")]) == ["policy.robots"]


def test_a_robots_txt_that_stays_unreachable_ends_the_job_with_the_transports_reason(crawl):
    crawl.sites.serve("never.test/robots.txt", reset())
    outcome = crawl.fetch("never.test/page")
    assert (outcome["reason"]["code"], outcome["reason"]["exhausted"]) == ("transport.incomplete", "attempts")
    assert outcome["attempts"] == len(crawl.sites.hits("never.test/robots.txt")) == 4
    assert not crawl.sites.hits("never.test")
