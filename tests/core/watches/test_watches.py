"""Watches, and the pages topic that mirrors them. Rounds come every 100 s."""

import json

import pytest

from fetchline.core.watches.rounds import REQUEST_TIMEOUT_S
from fetchline.messages.reasons import Code
from tests.core.world import World, url

MARKDOWN = {"formats": ["markdown"]}


def watched_site(pages=4, partitions=1, crawl=None, **fields):
    """A site whose first round has ended. The next begins at 100 s."""
    world = World(partitions, breaker_failures=0, max_attempts=1)
    paths = [f"/{number}" for number in range(pages)]
    world.serve("/", *paths)
    for path in paths:
        world.serve(path, text=path)
    world.watch(crawl=crawl or {}, **MARKDOWN, **fields)
    assert world.changes_until(50) == sorted((path, "new") for path in ["/", *paths])
    return world


@pytest.mark.parametrize("partitions", [1, 3])
def test_only_new_changed_and_gone_pages_are_written(partitions):
    world = watched_site(partitions=partitions)
    assert world.changes_until(150) == []
    world.serve("/0", "/new", text="edited")
    world.serve("/new")
    world.serve("/1", status=410)
    del world.pages[url("/2")]
    world.serve("/3", status=301, to="/0")
    assert world.changes_until(250) == [("/0", "changed"), ("/1", "gone"), ("/3", "gone"), ("/new", "new")]
    world.restart()
    assert world.changes_until(350) == [("/2", "gone")]
    # The page that links to it answers 304.
    world.serve("/2", text="/2")
    assert world.changes_until(450) == [("/2", "new")]
    assert world.mirror == {"/": "text", "/0": "edited", "/new": "text", "/2": "/2"}
    own = [(outcome.watch, outcome.round) for outcome in world.outcomes if not outcome.parent_id]
    assert own == [("docs", number) for number in range(1, 6)]


def test_unchanged_pages_are_asked_for_conditionally():
    world = watched_site()
    world.run(150)
    assert {outcome.page.status for outcome in world.outcomes if outcome.round == 2 and outcome.page} <= {
        200,
        304,
    }
    assert sum(outcome.page.status == 304 for outcome in world.outcomes if outcome.page) >= 4


def test_a_page_stays_and_is_kept_fresh_when_nothing_links_to_it():
    world = watched_site()
    world.serve("/")
    world.serve("/1", text="edited")
    assert world.changes_until(350) == [("/1", "changed")]


@pytest.mark.parametrize("trouble", [{"status": 503}, {"status": 403}, {"status": 302, "to": "/login"}])
def test_an_outage_or_a_wall_leaves_the_mirror_as_it_was(trouble):
    world = watched_site()
    good = dict(world.pages)
    for href in good:
        world.serve(href, **trouble)
    world.serve("/login", failure=Code.LOGIN)
    assert world.changes_until(450) == []
    world.pages = good
    assert world.changes_until(650) == []


def test_a_404_counts_only_in_two_rounds_in_a_row():
    world = watched_site()
    for until_s, status in ((150, 404), (250, 500), (350, 404), (450, 200), (550, 404)):
        world.serve("/0", text="/0", status=status)
        assert world.changes_until(until_s) == []


def test_a_seed_that_points_elsewhere_for_a_while_does_not_move_the_watch():
    world = watched_site()
    world.serve("/", status=302, to="https://parked.test/")
    world.serve("https://parked.test/", "https://parked.test/ads")
    world.serve("/1", text="edited")
    assert world.changes_until(250) == [("/1", "changed")]


def test_a_site_that_moves_for_good_is_followed():
    world = watched_site(pages=2, partitions=3)
    for path in ("/", "/0", "/1"):
        world.serve(path, status=301, to=f"https://new.test{path}")
        world.serve(f"https://new.test{path}", "https://new.test/0", "https://new.test/1")
    world.run(250)
    assert sorted(world.mirror) == ["https://new.test/", "https://new.test/0", "https://new.test/1"]


@pytest.mark.parametrize("is_mended", [False, True])
def test_a_mass_removal_is_held_until_a_resume_or_until_the_pages_are_back(is_mended):
    world = watched_site(pages=20)
    good = dict(world.pages)
    for number in range(10):
        world.serve(f"/{number}", status=410)
    assert (world.changes_until(350), world.alerts("mass_removal")) == ([], ["firing"])
    if is_mended:
        world.pages = good
    else:
        world.command("resume", watch="docs")
    assert len(world.changes_until(450)) == (0 if is_mended else 10)
    assert world.alerts("mass_removal") == ["firing", "cleared"]


@pytest.mark.parametrize(("pages", "gone"), [(12, 9), (40, 12)])
def test_fewer_than_ten_or_a_small_share_are_removed_at_once(pages, gone):
    world = watched_site(pages=pages)
    for number in range(gone):
        world.serve(f"/{number}", status=410)
    assert (len(world.changes_until(150)), world.alerts("mass_removal")) == (gone, [])


@pytest.mark.parametrize("status", [404, 410])
def test_a_bad_deploy_does_not_empty_a_list_of_single_pages(status):
    world = World(rate_per_s=2, breaker_failures=0)
    for number in range(40):
        world.serve(f"/{number}")
        world.watch(f"prices/{number}", f"/{number}", **MARKDOWN)
    world.run(50)
    for number in range(40):
        world.serve(f"/{number}", status=status)
    world.run(650)
    assert len(world.mirror) == (40 if status == 404 else 28)
    world.command("resume", watch="prices")
    world.run(660)
    assert (world.mirror, world.alerts("mass_removal")) == ({}, ["firing", "cleared"])


def test_new_pages_cannot_crowd_known_ones_out_of_a_full_watch():
    world = watched_site(crawl={"max_pages": 5})
    world.serve("/", "/new")
    world.serve("/new")
    world.serve("/3", text="edited")
    assert world.changes_until(150) == [("/3", "changed")]
    assert world.outcomes[-1].crawl.truncated


@pytest.mark.parametrize("partitions", [1, 4])
def test_a_single_page_is_known_by_its_permanent_url(partitions):
    world = World(partitions)
    world.watch(path="/a", **MARKDOWN)
    for until_s in (50, 150):
        world.serve("/a", status=302, to=f"https://cdn.test/{until_s}")
        world.serve(f"https://cdn.test/{until_s}")
        world.run(until_s)
    assert [value["url"] for _, value, _ in world.records] == [url("/a")]
    world.serve("/a", status=301, to="/b")
    world.serve("/b")
    assert world.changes_until(350) == [("/a", "gone"), ("/b", "new")]


def test_a_record_has_the_old_and_the_new_value_of_each_changed_field():
    world = World()
    world.watch(meta={"row": 7}, compare="fields", expect={"kind": "product"}, **MARKDOWN)
    for until_s, text, price in ((50, "3 viewing", "15.90"), (150, "9 viewing", "15.90"), (250, "", "9.99")):
        world.serve("/", text=text, fields={"price": price, "id": "k"})
        world.run(until_s)
    _, (key, record, _) = world.records
    assert key.decode() == f"docs/{record['page']['record_key']}"
    assert (record["change"], record["meta"]) == ("changed", {"row": 7})
    assert record["page"]["changes"] == {"price": {"from": "15.90", "to": "9.99"}}


def test_rounds_never_overlap_and_missed_ones_become_one():
    world = World(attempt_timeout_s=1000)
    world.serve("/", is_slow=True)
    world.watch()
    world.run(550)
    assert (len(world.calls), world.alerts("watch_behind")) == (1, ["firing"])
    world.serve("/")
    world.release()
    world.run(640)
    assert (len(world.calls), world.alerts("watch_behind")) == (2, ["firing", "cleared"])


def test_a_watch_goes_on_when_a_rounds_request_is_lost():
    world = World()
    world.serve("/")
    world.loses_requests = True
    world.watch(**MARKDOWN)
    world.run(10)
    world.loses_requests = False
    assert world.changes_until(REQUEST_TIMEOUT_S + 10) == [("/", "new")]


def test_a_replaced_watch_keeps_what_it_knows_and_rewrites_only_for_new_formats():
    world = watched_site()
    world.watch(crawl={"max_pages": 500}, every_s=1000, **MARKDOWN)
    assert world.changes_until(60) == [] and world.outcomes[-1].round == 2
    world.watch(crawl={}, formats=["markdown", "text"])
    assert {change for _, change in world.changes_until(70)} == {"changed"}


@pytest.mark.parametrize("crawl", [None, {}])
@pytest.mark.parametrize(("field", "value"), [("meta", {"note": "edited"}), ("tenant", "acme")])
def test_a_new_meta_or_tenant_rewrites_each_record_once(crawl, field, value):
    world = World()
    world.serve("/", "/a")
    world.serve("/a")
    world.watch(crawl=crawl, **MARKDOWN)
    paths = [path for path, _ in world.changes_until(50)]
    world.watch(crawl=crawl, **MARKDOWN, **{field: value})
    assert world.changes_until(60) == [(path, "changed") for path in paths]
    assert [record[field] for _, record, _ in world.records[len(paths) :]] == [value] * len(paths)
    assert world.mirror == dict.fromkeys(paths, "text")
    world.watch(crawl=crawl, batch="other", **MARKDOWN, **{field: value})
    assert world.changes_until(70) == []
    assert [outcome.page.status for outcome in world.outcomes if outcome.page][-1] == 304


def test_the_same_definition_again_starts_no_round():
    world = watched_site()
    world.watch(crawl={}, **MARKDOWN)
    world.run(60)
    assert world.outcomes[-1].round == 1


@pytest.mark.parametrize("partitions", [1, 4])
def test_a_watch_that_is_pointed_at_another_site_drops_its_old_pages(partitions):
    world = watched_site(partitions=partitions)
    world.serve("https://new.test/")
    world.watch(path="https://new.test/", crawl={}, **MARKDOWN)
    world.run(60)
    assert list(world.mirror) == ["https://new.test/"]


def test_a_stopped_watch_keeps_its_pages_until_it_is_purged():
    world = watched_site(pages=600, crawl={"max_pages": 1000})
    world.unwatch()
    calls = len(world.calls)
    assert (world.changes_until(500), len(world.calls)) == ([], calls)
    world.unwatch(purge=True)
    world.run(200_000)
    assert (world.mirror, world.kinds_of_row()) == ({}, {"progress"})


def test_a_watch_that_is_purged_in_mid_round_adds_no_page_afterwards():
    world = World(rate_per_s=1)
    world.serve("/", *(f"/{number}" for number in range(50)))
    for number in range(50):
        world.serve(f"/{number}")
    world.watch(crawl={}, **MARKDOWN)
    world.run(10)
    assert world.mirror
    world.unwatch(purge=True)
    world.run(200_000)
    assert (world.mirror, world.kinds_of_row()) == ({}, {"progress"})


@pytest.mark.parametrize(
    ("key", "fields", "cause"),
    [
        (b"docs", {"every_s": None}, "every_s"),
        (b"docs", {"max_every_s": 5}, "`max_every_s`"),
        (b"docs", {"url": "ftp://a.test/"}, "`url`"),
        (b"docs", {"provider": "nobody"}, "`provider`"),
        (b"docs", {"deadline": "2031-01-01T00:00:00Z"}, "`deadline`"),
        (b"docs", {"compare": "fields"}, "`compare`"),
        (b"docs", {"crawl": {"include": ["("]}}, "`crawl.include`"),
        (None, {}, "the key"),
        (b"\xff", {}, "the key"),
    ],
)
def test_an_invalid_watch_is_refused_once_and_leaves_the_earlier_one_running(key, fields, cause):
    world = watched_site(partitions=2)
    world.write_watch(key, json.dumps({"url": url("/"), "every_s": 10, **fields}).encode())
    world.run(150)
    (refusal,) = [event for event in world.events if event.type == "command_refused"]
    assert cause in refusal.detail and world.outcomes[-1].round == 2


def test_quiet_pages_are_visited_less_often_until_the_sitemap_says_that_one_changed():
    world = watched_site(max_every_s=2000)
    world.serve("/sitemap.xml", entries={"/1": -1e6})
    for number in range(2, 100):
        world.serve("/0", text=f"version {number}")
        world.run(number * 100 - 50)
    assert world.fetched.count("/0") > 90 and world.fetched.count("/1") < 20
    world.serve("/1", text="edited")
    world.serve("/sitemap.xml", entries={"/1": world.now})
    assert ("/1", "changed") in world.changes_until(world.now + 100)


def test_a_page_that_answers_304_still_counts_its_nofollow_links():
    world = World()
    world.serve("/", nofollow=3)
    world.watch(crawl={"sitemap": "skip"})
    world.run(150)
    assert [outcome.crawl.skipped for outcome in world.outcomes if outcome.crawl] == [{"nofollow": 3}] * 2
