"""Who goes next, on one real worker with one partition and few slots."""

import threading

import pytest

from tests.support.crawl import crawling
from tests.support.deployment import until
from tests.support.sites import hang, held, page, status

TRIPPABLE = {"breaker_failures": 2, "breaker_cooloff_s": 0.5, "max_attempts": 1}
SITES = {
    "slow": {"rate_per_s": 1},
    "fast": {},
    "stuck": {"max_in_flight": 4},
    "shared": {"rate_per_s": 2},
    "turns": {"max_in_flight": 1},
    "ranked": {"max_in_flight": 1},
    **{f"wide{number}": {"max_in_flight": 0} for number in range(3)},
    **{f"probe-{end}": TRIPPABLE for end in ("404", "cancel", "kill")},
    "probe-hang": TRIPPABLE | {"attempt_timeout_s": 1.5},
}
SLOTS = 6


@pytest.fixture(scope="module")
def crawl(bootstrap, tmp_path_factory):
    tables = {"kafka": {"partitions": 1}, "worker": {"concurrency": SLOTS}}
    with crawling(bootstrap, tmp_path_factory, SITES, tables) as crawl:
        yield crawl


def test_a_thousand_jobs_for_a_slow_domain_do_not_delay_ten_for_a_fast_one(crawl):
    backlog = crawl.send_all([f"slow.test/{n}" for n in range(1000)], tenant="big", batch="slow")
    crawl.accepted([crawl.send(f"fast.test/{n}", tenant=("big", "small")[n % 2]) for n in range(10)])
    assert len(crawl.sites.hits("slow.test")) < 30
    crawl.command("cancel", batch="slow")
    assert set(crawl.codes(backlog)) <= {None, "policy.cancelled"}


def test_a_domain_that_hangs_leaves_the_other_slots_free(crawl):
    release = threading.Event()
    crawl.sites.serve("stuck.test/*", held(release))
    stuck = [crawl.send(f"stuck.test/{n}") for n in range(20)]
    crawl.accepted([crawl.send(f"fast.test/beside/{n}") for n in range(10)])
    assert len(crawl.sites.hits("stuck.test")) == 4
    release.set()
    crawl.accepted(stuck)


def test_a_short_deadline_is_met_behind_another_tenants_backlog(crawl):
    places = [f"shared.test/{n}" for n in range(1000)]
    backlog = crawl.send_all(places, tenant="big", batch="shared", priority=10)
    crawl.accepted([crawl.send("shared.test/urgent", tenant="small", deadline_s=10)])
    crawl.command("cancel", batch="shared")
    assert set(crawl.codes(backlog)) <= {None, "policy.cancelled"}


def order_of_service(crawl, host, requests):
    """The order in which requests are served that were all waiting when the host became free."""
    release = threading.Event()
    crawl.sites.serve(f"{host}/first", held(release))
    first = crawl.send(f"{host}/first", tenant="other")
    until(lambda: crawl.sites.hits(host))
    jobs = [crawl.send(f"{host}/{path}", **fields) for path, fields in requests.items()]
    crawl.check_health()  # With one partition, the requests before this one have been read.
    release.set()
    crawl.accepted([first, *jobs])
    return [hit.path[1:] for hit in crawl.sites.hits(host)[1:]]


def test_tenants_take_turns_within_a_domain(crawl):
    requests = {
        f"{tenant}{n}": {"tenant": tenant} for tenant, count in (("a", 6), ("b", 3)) for n in range(count)
    }
    assert order_of_service(crawl, "turns.test", requests) == [
        "a0",
        "b0",
        "a1",
        "b1",
        "a2",
        "b2",
        "a3",
        "a4",
        "a5",
    ]


def test_priority_orders_a_tenants_own_jobs(crawl):
    requests = {"low": {"priority": -5}, "old": {}, "new": {}, "high": {"priority": 5}}
    assert order_of_service(crawl, "ranked.test", requests) == ["high", "old", "new", "low"]


def test_tenants_take_turns_at_the_workers_slots(crawl):
    release = threading.Event()
    for number in range(2):
        crawl.sites.serve(f"wide{number}.test/*", held(release))
    big = [crawl.send(f"wide{n % 2}.test/{n}", tenant="big") for n in range(100)]
    small = [crawl.send(f"wide2.test/{n}", tenant="small") for n in range(3)]
    # A request that is refused on sight needs no slot, and shows that those before it have been read.
    crawl.outcomes([crawl.send("wide2.test/late", deadline="2001-01-01T00:00:00Z")])
    release.set()
    crawl.accepted(big + small)
    hosts = [hit.host for hit in crawl.sites.log if hit.host.startswith("wide")]
    assert hosts[: 4 * SLOTS].count("wide2.test") == 3


@pytest.mark.parametrize("end", ["404", "hang", "cancel", "kill"])
def test_however_a_probe_ends_traffic_resumes_without_an_operator(crawl, end):
    host = f"probe-{end}.test"
    crawl.sites.serve(f"{host}/*", status(503), status(503), status(404) if end == "404" else hang(), page())
    crawl.outcomes([crawl.send(f"{host}/trip{n}") for n in range(2)])
    probe = crawl.send(f"{host}/probe")
    until(lambda: crawl.sites.hits(f"{host}/probe"))
    crawl.event("breaker_probing", id=probe)
    waiting = [crawl.send(f"{host}/{n}") for n in range(3)]
    if end == "cancel":
        crawl.command("cancel", id=probe)
    elif end == "kill":
        crawl.kill_and_replace_worker()
    crawl.accepted(waiting)
    expected = {
        "404": "http.not_found",
        "hang": "transport.timeout",
        "cancel": "policy.cancelled",
        "kill": None,
    }
    assert crawl.codes([probe]) == [expected[end]]
