"""Watches whose site moves, breaks or redirects, or that are replaced at a bad time. Rounds take 100 s."""

import pytest

from fetchline.core.watches import definitions, mirror
from fetchline.messages.reasons import Code
from tests.core.watches.test_watches import MARKDOWN, watched_site
from tests.core.world import World, url


@pytest.mark.parametrize("sources", [{}, {"docs": {"domains": ["docs.test", "new.test"]}}])
def test_the_old_and_the_new_partition_of_a_moved_watch_share_no_key(sources):
    world = World(8, sources)
    world.serve("/", status=301, to="https://new.test/")
    world.serve("https://new.test/", "https://new.test/a")
    world.serve("https://new.test/a")
    world.watch(crawl={}, **MARKDOWN)
    world.run(50)
    world.watch(path="https://new.test/", crawl={}, **MARKDOWN)
    world.run(60)
    keys = [key for key, value, _ in world.records if value]
    assert len(keys) == len(set(keys)) == 4
    assert sorted(world.mirror) == ["https://new.test/", "https://new.test/a"]


def test_known_pages_stay_fresh_while_the_seed_and_the_sitemap_fail():
    world = watched_site()
    world.serve("/", status=500)
    world.serve("/sitemap.xml", status=500)
    world.serve("/1", text="edited")
    assert world.changes_until(350) == [("/1", "changed")]
    assert world.outcomes[-1].crawl.skipped == {"sitemap_failed": 1}


def test_a_feed_that_fails_for_a_round_does_not_bring_in_the_whole_site():
    world = World(max_attempts=1)
    world.serve("/feed.xml", entries={"/post": None})
    world.serve("/sitemap.xml", entries={"/other": None})
    world.serve("/post")
    world.serve("/other")
    world.watch(path="/feed.xml", crawl={}, **MARKDOWN)
    world.run(50)
    world.serve("/feed.xml", status=503)
    world.run(250)
    assert list(world.mirror) == ["/post"]


def test_the_entries_of_a_seed_index_may_be_and_redirect_anywhere_on_the_site():
    world = World()
    world.serve("/maps/index.xml", sitemaps=["/maps/posts.xml"])
    world.serve("/maps/posts.xml", entries={"/post": None})
    world.serve("/post", status=301, to="/post/")
    world.serve("/post/")
    world.watch(path="/maps/index.xml", crawl={}, **MARKDOWN)
    assert world.changes_until(250) == [("/post/", "new")]


@pytest.mark.parametrize("crawl", [None, {}])
def test_a_page_on_a_cdn_that_moves_is_kept_under_its_new_url(crawl):
    world = World()
    world.serve("/", "/old")
    world.serve("https://cdn.test/file")
    for path in ("/old", "/new"):
        world.serve(path, status=302, to="https://cdn.test/file")
    world.watch(path="/old" if crawl is None else "/", crawl=crawl, **MARKDOWN)
    world.run(50)
    world.serve("/")
    world.serve("/old", status=301, to="/new")
    assert world.changes_until(450) == [("/new", "new"), ("/old", "gone")]


def test_pages_that_all_point_to_one_notice_elsewhere_do_not_all_become_it():
    world = watched_site()
    world.serve("https://status.test/", text="Back soon")
    for number in range(4):
        world.serve(f"/{number}", status=302, to="https://status.test/")
    assert len(world.changes_until(150)) == 1


def test_a_list_whose_rounds_end_in_one_step_is_not_emptied():
    world = World(max_in_flight=0, breaker_failures=0)
    for number in range(40):
        world.serve(f"/{number}")
        world.watch(f"prices/{number}", f"/{number}", **MARKDOWN)
    world.run(50)
    for number in range(40):
        world.serve(f"/{number}", status=410)
    world.run(350)
    assert (len(world.mirror), world.alerts("mass_removal")) == (28, ["firing"])


@pytest.mark.parametrize("status", [404, 410])
def test_a_bad_deploy_does_not_drain_a_watch_that_visits_a_few_pages_in_each_round(status):
    world = watched_site(pages=1, max_every_s=1000)
    paths = [f"/{number}" for number in range(32)]
    for count in range(4, 33, 4):
        world.serve("/", *paths[:count])
        for path in paths[1:count]:
            world.serve(path, text=path)
        world.run(world.now + 100)
    world.run(1850)
    for path in paths:
        world.serve(path, status=status)
    assert (world.changes_until(3550), world.alerts("mass_removal")) == ([], ["firing"])


def test_a_crawl_that_was_once_a_single_page_keeps_its_pages_when_it_is_replaced():
    world = World()
    world.watch(path="/a", **MARKDOWN)
    for until_s, status in ((50, 200), (150, 410)):
        world.serve("/a", status=status)
        world.run(until_s)
    world.serve("/")
    world.watch(crawl={}, **MARKDOWN)
    world.run(160)
    world.watch(crawl={"max_pages": 7}, **MARKDOWN)
    assert world.changes_until(170) == []


@pytest.mark.parametrize("is_stopped_first", [False, True])
@pytest.mark.parametrize(
    ("path", "changes"), [("/v2/", [("/v1/", "gone"), ("/v2/", "new")]), ("/", [("/", "new")])]
)
def test_a_crawl_drops_its_pages_only_if_its_new_scope_has_none_of_them(is_stopped_first, path, changes):
    world = World()
    for served in ("/", "/v1/", "/v2/"):
        world.serve(served)
    world.watch(path="/v1/", crawl={}, **MARKDOWN)
    world.run(50)
    if is_stopped_first:
        world.unwatch()
    world.watch(path=path, crawl={}, **MARKDOWN)
    assert world.changes_until(60) == changes


def test_pages_that_are_now_excluded_leave_room_for_new_ones():
    world = watched_site(crawl={"max_pages": 5})
    world.serve("/", "/new")
    world.serve("/new")
    world.watch(crawl={"max_pages": 5, "exclude": ["/0"]}, **MARKDOWN)
    assert world.changes_until(60) == [("/new", "new")]


def test_a_new_interval_does_not_put_off_the_round_of_a_new_request():
    world = watched_site()
    world.watch(crawl={"max_pages": 7}, **MARKDOWN)
    world.watch(crawl={"max_pages": 7}, every_s=5000, **MARKDOWN)
    world.run(60)
    assert world.outcomes[-1].round == 2


@pytest.mark.parametrize("crawl", [None, {}])
def test_a_page_that_is_too_large_for_the_pages_topic_is_rejected_and_its_last_version_stays(crawl):
    world = World()
    world.record_limits[world.names.pages] = 2000
    world.serve("/")
    world.watch(crawl=crawl, **MARKDOWN)
    world.run(50)
    world.serve("/", text="x" * 2000)
    assert world.changes_until(250) == []
    reason = world.outcomes[-1].reason
    assert reason.code is Code.OUTCOME_TOO_LARGE and "fetch.pages" in reason.detail


@pytest.mark.parametrize("crawl", [None, {}])
@pytest.mark.parametrize("partitions", [1, 8])
def test_a_fault_of_the_core_over_one_page_rejects_that_page_alone(monkeypatch, crawl, partitions):
    publish = mirror._publish

    def fail_on_poison(context, watch, href, report, page, *rest):
        assert "poison" not in str(page.content)
        return publish(context, watch, href, report, page, *rest)

    monkeypatch.setattr(mirror, "_publish", fail_on_poison)
    world = World(partitions)
    world.serve("/", "/bad")
    world.serve("/bad", status=302, to="https://cdn.test/bad")
    world.serve("https://cdn.test/bad", text="poison")
    world.watch(path="/bad" if crawl is None else "/", crawl=crawl, **MARKDOWN)
    world.run(150)
    failed = [(outcome.url, outcome.reason.code) for outcome in world.outcomes if outcome.reason]
    assert failed == [(url("/bad"), Code.INTERNAL)] * 2
    assert list(world.mirror) == ([] if crawl is None else ["/"])


def test_a_watch_that_the_core_fails_to_read_is_refused(monkeypatch):
    world = watched_site()
    monkeypatch.setattr(definitions, "parse_watch", lambda key, value: 1 / 0)
    world.watch()
    world.run(150)
    (refusal,) = [event for event in world.events if event.type == "command_refused"]
    assert "ZeroDivisionError" in refusal.detail and world.outcomes[-1].round == 2


def test_a_watch_without_a_url_is_refused_while_its_default_provider_differs():
    world = World(8, provider="browser")
    world.watch(url=None, params={"query": "kettles"})
    world.run(50)
    world.reload(provider="api")
    world.run(150)
    (refusal,) = [event for event in world.events if event.type == "command_refused"]
    assert refusal.watch == "docs" and "`defaults.provider` has changed to 'api'" in refusal.detail
    world.watch(url=None, params={"query": "kettles"}, provider="api")
    world.run(160)
    assert [call.provider for call in world.calls] == ["browser", "api"]
