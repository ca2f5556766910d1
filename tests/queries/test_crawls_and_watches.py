"""What an operator sees of crawls and watches that a real worker runs."""

import json
import threading
from types import SimpleNamespace

import pytest

from fetchline.queries.activity import backlog
from tests.queries.operating import Operator, has
from tests.support.deployment import Deployment, until
from tests.support.sites import Sites, article, held, page, redirect, status
from tests.support.watching import ANY_PORT, Port

HOSTS = ["ended.test", "large.test", "wiki.test", "shop.test", "stuck.test"]


def linking(*paths):
    return page(body=article() + "".join(f'<nav><a href="{path}">a</a></nav>' for path in paths).encode())


@pytest.fixture(scope="module")
def live(bootstrap, tmp_path_factory):
    folder = tmp_path_factory.mktemp("crawls")
    with Sites() as sites, Deployment(bootstrap, folder, ANY_PORT, hosts=HOSTS) as deployment:
        port = Port(deployment.start_worker())
        yield SimpleNamespace(deployment=deployment, sites=sites, port=port, operator=Operator(deployment))


@pytest.fixture(autouse=True)
def cache_home(live, monkeypatch):
    """The tests share one cache, which therefore follows the rows as they change."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(live.deployment.folder / "cache"))


def declare(live, name, place, **fields):
    watch = {"url": live.sites.url(place), "every_s": 3600} | fields
    live.deployment.produce("watches", json.dumps(watch), key=name)


def watch_when(live, name, condition):
    def look():
        found = [each for each in live.operator.json("watches") if each["name"] == name]
        return found and condition(found[0]) and found[0]

    return until(look, what=f"the state of {name}", every_s=0.2)


def test_an_ended_crawl_adds_up_and_shows_its_pages(live):
    sites, operator = live.sites, live.operator
    sites.serve("ended.test/", linking("/a", "/again", "/lost", "/photo.png"))
    sites.serve("ended.test/a", page("Page A"))
    sites.serve("ended.test/again", redirect("/a"))
    for path in ("lost", "robots.txt", "sitemap.xml"):
        sites.serve(f"ended.test/{path}", status(404))
    live.deployment.outcome(live.deployment.send(sites.url("ended.test/"), id="site", batch="b", crawl={}))

    (crawl,) = operator.json("job", "site")
    assert has(crawl["crawl"], pages=3, accepted=2, duplicates=1, skipped={"file_type": 1}, phase=None)
    assert "2 accepted, 1 not; 1 redirect to a page seen before" in operator.run("job", "site").out
    assert has(operator.total("--batch", "b"), received=1, accepted=1, pages=3, pages_accepted=2)
    pages = {job["url"].rpartition("/")[2]: job for job in operator.json("jobs", "--parent", "site")}
    assert pages.keys() == {"", "a", "lost"}
    assert has(operator.json("job", pages["a"]["id"])[0], parent_id="site", detail="Page A", attempts=1)
    assert "takes an id but gets no outcome" in operator.run("job", "site/2", status=1).err
    sampled = {sample["job"]["id"] for sample in operator.json("sample", "--batch", "b")}
    assert sampled == {job["id"] for job in pages.values()}

    sites.serve("ended.test/lost", page())
    lost = pages["lost"]["id"]
    assert operator.ids("redrive", "--parent", "site") == [lost]
    until(lambda: operator.states(lost) == ["accepted", "rejected"], every_s=0.2)
    assert operator.ids("redrive", "--parent", "site") == []
    assert has(operator.total("--batch", "b"), received=2, accepted=2, pages=3)


def test_a_running_crawl_shows_its_progress_and_is_cancelled_and_redriven_whole(live):
    sites, operator, release = live.sites, live.operator, threading.Event()
    sites.serve("large.test/", linking(*(f"/{number}" for number in range(230)), "//other.test/"))
    sites.serve("large.test/*", held(release))
    live.deployment.send(sites.url("large.test/"), id="big", crawl={"max_pages": 500, "sitemap": "skip"})
    try:
        until(lambda: (operator.json("job", "big")[0]["crawl"] or {}).get("open") == 200, every_s=0.2)
        shown = operator.run("job", "big").out
        assert "big: crawling" in shown and "1 page done, 200 open, 30 waiting" in shown
        assert "1 link: 1 scope" in shown
        assert has(operator.json("job", "big/201")[0], state="pending", parent_id="big")
        assert len(operator.ids("jobs", "--parent", "big", "--state", "open")) == 200
        assert operator.ids("jobs", "--state", "crawling") == ["big"]
        assert has(operator.total("--domain", "large.test"), received=1, open=1, pages=1)
        assert sum(operator.ask(backlog).states.values()) == 201

        assert has(operator.json("cancel", "big")[0], status="applied", count=201)
        assert live.deployment.outcome("big")["crawl"]["truncated"]
    finally:
        release.set()
    assert has(operator.total("--domain", "large.test"), received=1, rejected=1, open=0, pages=201)
    done = operator.run("redrive", "--domain", "large.test", "--dry-run", "--json")
    assert [each["id"] for each in done.objects] == ["big"] and "200 of a crawl that is sent" in done.err


def test_a_watchs_rounds_its_held_removals_and_their_release(live):
    sites, operator, paths = live.sites, live.operator, [f"/{number}" for number in range(12)]
    sites.serve("wiki.test/", linking(*paths))
    sites.serve("wiki.test/*", page())
    declare(live, "wiki", "wiki.test/", crawl={"sitemap": "skip"})
    first = watch_when(live, "wiki", lambda watch: watch["last_round"])
    assert has(first, state="idle", pages=13, round=1, behind=0, is_crawl=True, every_s=3600)
    assert first["last_round"]["new"] == 13 and first["next_at"] > first["last_ended_at"]
    assert live.port.metric("fetchline_page_changes_total", change="new") >= 13

    sites.serve("wiki.test/*", status(410))
    declare(live, "wiki", "wiki.test/", crawl={"sitemap": "skip"}, priority=3)
    second = watch_when(live, "wiki", lambda watch: watch["held_removals"])
    assert has(second, held_removals=12, pages=13) and has(second["last_round"], gone=12, unchanged=1)
    assert "12 removals held until `fetchline resume --watch wiki`" in operator.run("watches", "wiki").out
    assert live.port.metric("fetchline_held_removals") == 1
    assert [(job["watch"], job["round"]) for job in operator.json("job", "wiki")] == [
        ("wiki", 2),
        ("wiki", 1),
    ]
    assert len(operator.json("sample", "--parent", "wiki", "--state", "accepted", "-n", 50)) == 13
    assert "12 came from watches" in operator.run("redrive", "--parent", "wiki", "--dry-run").out

    assert "Nothing to resume" in operator.run("resume", "--watch", "another").out
    assert "Let through 12 held removals of watch wiki" in operator.run("resume", "--watch", "wiki").out
    assert has(watch_when(live, "wiki", lambda watch: watch["pages"] == 1), held_removals=0)
    assert live.port.metric("fetchline_page_changes_total", change="gone") == 12
    assert "watch wiki" in operator.run("domains", "--history").out

    declare(live, "wiki", "wiki.test/", crawl={"sitemap": "skip"}, priority=4)
    watch_when(live, "wiki", lambda watch: watch["round"] == 3 and watch["state"] == "idle")
    assert has(operator.total("--domain", "wiki.test"), received=3, accepted=3)


def test_a_list_is_summed_up_and_refused_and_stopped_watches_are_shown(live):
    operator = live.operator
    live.sites.serve("shop.test/*", page())
    live.sites.serve("shop.test/c", status(404))
    for name in "abc":
        # A watch is matched to its declaration by a hash, which must survive being stored.
        awkward = {"meta": {"é": [1.0, 10**30, None]}, "formats": ["text"], "expect": {}, "batch": None}
        declare(live, f"prices/{name}", f"shop.test/{name}", **awkward)
    declare(live, "prices/d", "shop.test/d", every_s=0)
    total = watch_when(
        live, "prices/", lambda watch: watch["members"].get("idle") == 3 and watch["pages"] == 2
    )
    assert has(total, members={"idle": 3, "refused": 1}, refused=1, every_s=3600)
    assert has(total["last_round"], new=2, failed=1)

    declare(live, "prices/a", "shop.test/a", provider="absent")
    live.deployment.produce("watches", None, key="prices/b")
    watch_when(live, "prices/", lambda watch: watch["members"].get("stopped") and watch["refused"] == 2)
    until(lambda: operator.json("watches", "prices/a")[0]["refusal"], every_s=0.2)
    a, d, c, b = operator.json("watches", "prices")
    assert has(a, name="prices/a", state="idle", refused=1) and "'absent' is not one of" in a["refusal"]
    assert has(d, name="prices/d", state="refused") and "every_s" in d["refusal"]
    assert c["last_failure"].startswith("http.not_found") and has(b, state="stopped", pages=1, next_at=None)
    shown = operator.run("watches", "prices/").out
    assert "a change was refused" in shown and "prices/ (4)" in shown
    assert "no watch or list named 'price'" in operator.run("watches", "price", status=1).err


def test_a_running_round_shows_its_progress(live):
    release = threading.Event()
    live.sites.serve("stuck.test/", linking("/a", "/b"))
    live.sites.serve("stuck.test/*", held(release))
    declare(live, "slow", "stuck.test/", crawl={"sitemap": "skip"})
    try:
        watch = watch_when(live, "slow", lambda watch: watch["crawl"] and watch["crawl"]["open"] == 2)
        assert has(watch, state="running", last_round=None) and watch["this_round"]["new"] == 1
        for arguments in ((), ("slow",)):
            assert "1 page done, 2 open, 0 waiting" in live.operator.run("watches", *arguments).out
    finally:
        release.set()
