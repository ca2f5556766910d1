"""Crawls that fetchline runs itself."""

import pytest

from fetchline.core.crawls import frontier
from fetchline.core.crawls.crawler import MAX_OPEN_CHILDREN
from fetchline.core.crawls.scope import why_skipped
from fetchline.messages.reasons import Code
from fetchline.messages.request import Crawl
from tests.core.world import World, url


def counts(world):
    """The crawl's own outcome must be the last, and the only one without a parent."""
    *pages, own = world.outcomes
    assert own.parent_id is None and all(page.parent_id == "crawl" for page in pages)
    assert own.crawl.pages == len(pages) == len({page.id for page in pages})
    return own.crawl


def test_each_linked_page_gets_one_outcome_and_nothing_is_left():
    world = World()
    world.serve("/", "/a", "/b", "https://other.test/", "/logo.png")
    world.serve("/a", "/", "/b", "/c", "https://other.test/")
    world.serve("/b", "/a")
    world.crawl()
    world.run(10)
    assert sorted(world.page_outcomes) == ["/", "/a", "/b", "/c"]
    crawl = counts(world)
    assert (crawl.accepted, crawl.rejected, crawl.truncated) == (3, 1, False)
    assert crawl.skipped == {"scope": 2, "file_type": 1}
    assert world.outcomes[-1].state == "accepted"
    world.run(4_000_000)
    assert world.kinds_of_row() == {"progress"}


@pytest.mark.parametrize(
    ("link", "scope", "cause"),
    [
        ("https://a.test/docs/x/y", "path", None),
        ("http://a.test/docs/", "path", None),
        ("https://a.test/docs", "path", "scope"),
        ("https://a.test/docs-old/x", "path", "scope"),
        ("https://a.test/blog", "host", None),
        ("https://a.test:8443/docs/x", "host", "scope"),
        ("https://a.test.evil.test/docs/x", "host", "scope"),
        ("https://www.a.test/blog", "host", "scope"),
        ("https://www.a.test:8443/blog", "site", None),
        ("https://b.test/docs/x", "site", "scope"),
        ("https://a.test/docs/a.ZIP?v=1", "path", "file_type"),
        ("https://a.test/docs/a.pdf", "path", None),
    ],
)
def test_the_scope_is_the_seeds_folder_host_or_site(link, scope, cause):
    assert why_skipped(link, Crawl(scope=scope), "https://a.test/docs/index.html?from=/x/y") == cause


def test_patterns_are_searched_in_the_whole_url_and_the_seed_is_always_fetched():
    world = World()
    world.serve("/", "/p/1", "/p/2?print=1", "/about", "/p/3.png")
    world.crawl(include=[r"test/p/\d"], exclude=["print="])
    world.run(10)
    assert sorted(world.page_outcomes) == ["/", "/p/1", "/p/3.png"]
    assert counts(world).skipped == {"pattern": 2}


@pytest.mark.parametrize("pattern", ["(", "(?=a)", "a)|(b", "(a{1000}){1000}"])
def test_a_bad_pattern_is_refused_by_name(pattern):
    world = World()
    world.crawl(exclude=[pattern])
    world.run(1)
    (outcome,) = world.outcomes
    assert outcome.reason.code is Code.INVALID and "`crawl.exclude`" in outcome.reason.detail


def test_an_endless_calendar_ends_at_the_limit_breadth_first_and_through_restarts():
    world = World()
    world.serve("/", "/day/1", "/about")
    world.serve("/about")
    for day in range(1, 100):
        world.serve(f"/day/{day}", f"/day/{day + 1}")
    world.crawl(max_pages=12)
    for _ in range(20):
        for _ in range(3):
            world.step()
        world.restart()
    world.run(1000)
    assert sorted(world.page_outcomes) == sorted(["/", "/about", *(f"/day/{day}" for day in range(1, 11))])
    assert counts(world).truncated


def test_a_slow_page_does_not_give_its_links_a_greater_depth():
    world = World()
    world.serve("/", "/quick", "/slow")
    world.serve("/quick", "/detour")
    world.serve("/detour", "/target")
    world.serve("/slow", "/target", is_slow=True)
    world.serve("/target", "/last")
    world.serve("/last", "/too-deep")
    world.crawl(max_depth=3)
    world.run(5)
    world.release()
    world.run(10)
    assert "/last" in world.page_outcomes and "/too-deep" not in world.page_outcomes
    assert counts(world).skipped == {"depth": 1}


@pytest.mark.parametrize("robots", [False, True])
@pytest.mark.parametrize(
    ("sitemap", "expected"),
    [("include", ["/", "/linked", "/listed"]), ("skip", ["/", "/linked"]), ("only", ["/", "/listed"])],
)
def test_sitemaps_are_found_in_robots_txt_and_a_loop_of_them_ends(robots, sitemap, expected):
    world = World(robots=robots)
    world.serve("/", "/linked")
    world.serve("/robots.txt", sitemaps=["/index.xml", "https://other.test/sitemap.xml"])
    world.serve("/index.xml", sitemaps=["/index.xml", "/pages.xml"])
    world.serve("/pages.xml", entries={"/listed": None, "/": None})
    world.crawl(sitemap=sitemap)
    world.run(10)
    assert sorted(world.page_outcomes) == expected
    assert world.fetched.count("/robots.txt") == (not robots and sitemap != "skip")
    assert not [path for path in world.fetched if "other.test" in path]


def test_a_large_sitemap_comes_before_links_and_few_children_are_open_at_once():
    world = World(max_in_flight=0)
    world.serve("/", "/linked")
    world.serve("/sitemap.xml", entries={f"/{number}": None for number in range(1500)})
    for number in range(1500):
        world.serve(f"/{number}", is_slow=True)
    world.crawl(max_pages=1200)
    while not world.outcomes or world.outcomes[-1].parent_id:
        world.run(world.now + 1)
        assert len(world.held) <= MAX_OPEN_CHILDREN
        world.release()
    assert set(world.page_outcomes) == {"/", *(f"/{number}" for number in range(1199))}
    assert (counts(world).pages, counts(world).skipped) == (1200, {"limit": 302})


def test_an_endless_index_ends_at_the_limit_on_sitemaps(monkeypatch):
    monkeypatch.setattr(frontier, "MAX_SITEMAPS", 10)
    world = World()
    world.serve("/")
    world.serve("/sitemap.xml", sitemaps=["/0.xml"])
    for number in range(50):
        world.serve(f"/{number}.xml", sitemaps=[f"/{number + 1}.xml"])
    world.crawl()
    world.run(10)
    assert len(world.fetched) == 11 and counts(world).truncated


def test_a_sitemap_that_fails_is_reported_but_an_absent_one_is_not():
    for status, skipped in ((500, {"sitemap_failed": 1}), (403, {})):
        world = World()
        world.serve("/")
        world.serve("/sitemap.xml", status=status)
        world.crawl()
        world.run(100)
        assert counts(world).skipped == skipped
        assert sum(event.type == "sitemap_failed" for event in world.events) == len(skipped)


def test_a_seed_that_is_a_feed_gives_its_entries_and_no_outcome():
    world = World()
    world.serve("/blog/feed/", entries={"/2026/post": None, "https://other.test/": None})
    world.serve("/2026/post")
    world.crawl("/blog/feed/", max_pages=1)
    world.run(10)
    assert (world.page_outcomes, counts(world).skipped) == (["/2026/post"], {"scope": 1})


def test_a_redirect_to_a_seen_page_makes_no_second_outcome():
    world = World()
    world.serve("/", "/old", "/new", "/alias")
    world.serve("/old", status=301, to="/new")
    world.serve("/alias", status=302, to="/unlinked")
    world.serve("/new", "/unlinked")
    world.serve("/unlinked")
    world.crawl()
    world.run(10)
    finals = [outcome.page.final_url for outcome in world.outcomes[:-1]]
    assert sorted(finals) == [url("/"), url("/new"), url("/unlinked")]
    assert counts(world).duplicates >= 1


@pytest.mark.parametrize("target", [f"https://moved-{number}.test" for number in range(3)])
def test_the_scope_follows_the_seed_to_another_site_on_any_partition(target):
    world = World(partitions=4)
    world.serve("/", status=301, to=f"{target}/docs/")
    world.serve(f"{target}/docs/", *(f"{target}/docs/{number}" for number in range(600)), f"{target}/blog")
    world.crawl(max_pages=550)
    world.run(10)
    assert (counts(world).pages, counts(world).skipped) == (550, {"limit": 51, "scope": 1})
    world.run(4_000_000)
    assert world.kinds_of_row() == {"progress"}


def test_a_seeds_redirect_cannot_aim_a_crawl_at_a_source_with_credentials():
    world = World(sources={"intranet": {"domains": ["wiki.test"], "headers": {"X-Team": "ours"}}})
    world.serve("/", status=302, to="https://wiki.test/")
    world.serve("https://wiki.test/", "https://wiki.test/secret")
    world.crawl()
    world.run(10)
    assert "https://wiki.test/secret" not in world.fetched and counts(world).pages == 1


def test_links_are_followed_from_a_page_that_only_a_rule_refused():
    world = World()
    world.serve("/", "/product", failure=Code.MISSING_FIELD)
    world.serve("/product")
    world.crawl()
    world.run(10)
    assert (counts(world).accepted, counts(world).rejected) == (1, 1)


def test_a_crawl_without_an_accepted_page_fails_as_its_seed_did():
    world = World()
    world.serve("/", status=403)
    world.crawl()
    world.run(10)
    assert (counts(world).rejected, world.outcomes[-1].reason.code) == (1, Code.FORBIDDEN)


def test_a_tracked_crawl_asks_for_whole_pages_because_a_304_has_no_links():
    world = World(track_changes=True)
    world.serve("/", "/a")
    world.serve("/a")
    for batch in ("first", "second"):
        world.crawl(request={"batch": batch})
        world.run(world.now + 10)
    assert [outcome.page.changed for outcome in world.outcomes if outcome.parent_id] == [True] * 2 + [
        False
    ] * 2


@pytest.mark.parametrize("selector", [{"id": "crawl"}, {"tenant": "default"}])
def test_a_cancelled_crawl_ends_after_its_open_children(selector):
    world = World(rate_per_s=1)
    world.serve("/", *(f"/{number}" for number in range(400)))
    world.crawl(max_pages=400)
    world.run(10)
    world.command("cancel", **selector)
    fetched = len(world.fetched)
    world.run(11)
    assert world.outcomes[-1].reason.code is Code.CANCELLED and counts(world).truncated
    assert len(world.fetched) == fetched


@pytest.mark.parametrize(("fields", "state"), [({}, "accepted"), ({"deadline_s": 25}, "failed_terminal")])
def test_only_a_deadline_of_its_own_cuts_short_a_crawl_that_makes_progress(fields, state):
    world = World(rate_per_s=0.1, deadline_s=25)
    for number in range(10):
        world.serve(f"/{number}", f"/{number + 1}")
    world.crawl("/0", fields, sitemap="skip")
    world.run(500)
    assert (world.outcomes[-1].state, counts(world).pages) == (state, 11 if not fields else 4)


def test_a_stalled_crawl_ends_by_the_default_deadline():
    world = World(deadline_s=100)
    world.command("pause", domain="docs.test")
    world.crawl()
    world.run(101)
    assert (counts(world).pages, world.outcomes[-1].reason.code) == (1, Code.DEADLINE)


def test_two_urls_that_redirect_to_one_page_elsewhere_make_one_outcome():
    world = World()
    world.serve("/", "/a", "/b")
    for path in ("/a", "/b"):
        world.serve(path, status=302, to="https://other.test/")
    world.serve("https://other.test/")
    world.crawl()
    world.run(10)
    assert (counts(world).pages, counts(world).duplicates) == (2, 1)


def test_many_pages_full_of_new_links_are_admitted_over_several_small_steps():
    world = World(max_in_flight=0)
    world.serve("/", *(f"/{number}" for number in range(20)))
    for number in range(20):
        world.serve(f"/{number}", *(f"/{number}/{link}" for link in range(400)), is_slow=True)
    world.crawl(max_pages=10_000)
    world.run(1)
    world.command("pause", domain="docs.test")
    world.release()
    world.run(2)
    assert world.count_rows("link") > 8000 and world.most_rows_in_a_step < 3 * frontier.MAX_ROWS_PER_STEP


@pytest.mark.parametrize("site", ["https://docs.test", "https://new.test"])
def test_a_crawl_remembers_only_the_versions_that_it_delivered(site):
    """The pages of new.test belong to another partition than the crawl."""
    world = World(8, track_changes=True)
    world.serve("/start", status=301, to=f"{site}/")
    world.serve(f"{site}/", f"{site}/large")
    world.serve(f"{site}/large", text="x" * 3000)
    for limit in (3000, 10_000, 10_000):
        world.record_limits[world.names.accepted] = limit
        world.crawl("/start", request={"id": world.now.hex(), "formats": ["markdown"]})
        world.run(world.now + 10)
    large = [outcome for outcome in world.outcomes if outcome.url == f"{site}/large"]
    results = [outcome.reason.code if outcome.reason else outcome.page.changed for outcome in large]
    assert results == [Code.OUTCOME_TOO_LARGE, True, False]
