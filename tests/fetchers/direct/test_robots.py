import gc
import gzip
import json
import random
import tracemalloc
from itertools import pairwise

import pytest

from fetchline.core.calls import RobotsRead
from fetchline.core.domains import robots_rules as rules_module
from fetchline.core.domains.robots import MAX_ROBOTS_BYTES, crawl_delay, product_token, rules_for
from fetchline.core.domains.robots_rules import compiled_rules
from fetchline.messages.reasons import Code
from tests.support.fetching import fetching
from tests.support.sites import endless, hang, head, raw, redirect, reset, robots, status

NO_PRIVATE = "User-agent: *\nDisallow: /private\n"


def allows(rules, url):
    return compiled_rules(rules).allows(url)


def permitted(text, path, agent="fetchline/1.0"):
    return allows(
        rules_for(text if isinstance(text, bytes) else text.encode(), agent), f"http://a.test{path}"
    )


@pytest.mark.parametrize(
    ("rules", "path", "allowed"),
    [
        ("Disallow: /a", "/ab", False),
        ("Disallow: /a", "/A", True),
        ("Disallow:", "/", True),
        ("Disallow: /", "/robots.txt", True),
        ("Disallow: /a\nAllow: /a/b", "/a/b/c", True),
        ("Allow: /a\nDisallow: /a/b", "/a/b/c", False),
        ("Disallow: /a\nAllow: /a", "/a", True),
        ("Disallow: /*.pdf$", "/x/y.pdf#page", False),
        ("Disallow: /*.pdf$", "/x/y.pdf?v=1", True),
        ("Disallow: /*?sort=", "/list?sort=up", False),
        ("Disallow: /ツ", "/%E3%83%84", False),
        ("Disallow: /%62az", "/baz", False),
        ("Disallow: /a%2Fb", "/a/b", True),
        ("Disallow: /a%2fb", "/a%2Fb", False),
        ("Disallow: /a%2Ab", "/axb", True),
        ("Disallow: /a%2Ab", "/a*b", False),
        ("Disallow: /a$b", "/a$b", False),
        ("Disallow: /a$", "/ab", True),
        ("Disallow: /a*a$", "/a", True),
        ("Disallow: *.gif$", "/a.gif.gif", False),
        ("Disallow: /caf%E9", "/caf%e9", False),
        ("Disallow: /caf%E9", "/caf%E8", True),
        ("Disallow: private", "/private/a", True),
        ("Disallow: /\nAllow: /docs/index.html", "/docs/", True),
        ("Disallow: //x", "//x", False),
        ("Disallow: /a # and a comment", "/a", False),
        ("Sitemap: http://a.test/s.xml\n\nDISSALLOW /a", "/a", False),
        ("Disallow: /a\x0bUser-agent: other\nDisallow: /b", "/b", False),
    ],
)
@pytest.mark.parametrize("others", [0, 2000])
def test_the_longest_matching_rule_decides_in_short_and_long_files(rules, path, allowed, others):
    filler = "".join(f"Disallow: /other/{n}\n" for n in range(others))
    assert permitted(f"User-agent: *\n{filler}{rules}", path) is allowed


@pytest.mark.parametrize(
    ("text", "allowed"),
    [
        ("Disallow: /", True),
        ("User-agent: other\nDisallow: /", True),
        ("User-agent: fetch\nUser-agent: fetchline-news\nUser-agent: fetchline2\nDisallow: /", True),
        ("User-agent: *\nDisallow: /\nUser-agent: FetchLine\nDisallow:", True),
        ("User-agent: *\nDisallow: /\nUser-agent: fetchline", True),
        ("User-agent: *\nAllow: /\nUser-agent: fetchline/9\nDisallow: /", False),
        ("User-agent: fetchline\n\nSitemap: /s\nUser-agent: other\nDisallow: /", False),
        (
            "User-agent: fetchline\nAllow: /a\nUser-agent: b\nAllow: /\nUser-agent: fetchline\nDisallow: /x",
            False,
        ),
        ("User-agent: *\nCrawl-delay: 5\n\nUser-agent: other\nDisallow: /", False),
        ("User-agent: *\nAllow: /a\nCrawl-delay: 5\nUser-agent: other\nDisallow: /", True),
        ("\ufeffUser-agent: *\rDisallow: /\r", False),
        ("User-agent: *\r\nDisallow: /".encode("utf-16"), False),
        (b"# caf\xe9\nUser-agent: *\nDisallow: /", False),
        ("<html><body>Not found</body></html>", True),
    ],
)
def test_our_own_groups_apply_and_otherwise_those_for_everyone(text, allowed):
    assert permitted(text, "/x") is allowed


@pytest.mark.parametrize("agent", ["AcmeBot/2 (+https://a.test)", "Mozilla/5.0 (compatible; AcmeBot/2)"])
def test_the_product_token_comes_from_the_user_agent(agent):
    assert product_token(agent) == "acmebot"


@pytest.mark.parametrize(
    ("value", "seconds"),
    [
        *[("2", 2), ("0.5", 0.5), ("0", 0), ("10s", 10), ("1\nCrawl-delay: 3", 3), ("9" * 400, 86_400)],
        *[("-1", None), ("nan", None), ("inf", None), ("soon", None), ("", None)],
    ],
)
def test_crawl_delay_is_finite_or_absent(value, seconds):
    assert crawl_delay(rules_for(f"User-agent: *\nCrawl-delay: {value}".encode(), "fetchline")) == seconds


def test_patterns_made_to_stall_a_matcher_get_an_answer():
    assert permitted("User-agent: *\nDisallow: /" + "*a" * 100 + "b$", "/" + "a" * 60_000)
    many = "User-agent: *\n" + "".join(f"Disallow: /*aaaa{n}a\n" for n in range(20_000))
    assert permitted(many, "/short")
    assert not permitted(many, "/" + "a" * 60_000)


@pytest.mark.parametrize("filler", [b"x", b'"', b"\xff", b"\x01"])
def test_the_rules_kept_fit_their_bound_as_json(filler):
    text = b"User-agent: *\n" + b"".join(b"Disallow:/%d%s\n" % (n, filler * 20) for n in range(30_000))
    assert 400_000 < len(json.dumps(rules_for(text, "fetchline"))) <= MAX_ROBOTS_BYTES


def test_a_rule_cut_by_the_size_limit_is_dropped_and_not_shortened():
    start, end = b"User-agent: *\nDisallow: /\n#", b"\nAllow: /"
    assert not permitted(start + b"x" * (MAX_ROBOTS_BYTES - len(start + end)) + end + b"public\n", "/x")


@pytest.mark.parametrize("pattern", ["/{}/{}", "/*{}*{}*a*bb*cc*dd*ee*ff*gg*hh*ii*jj*kk*ll*mm*nn$"])
def test_the_cache_of_parsed_rules_stays_within_its_bytes(monkeypatch, pattern):
    monkeypatch.setattr(rules_module, "CACHE_BYTES", 1_000_000)
    tracemalloc.start()
    for site in range(100):
        assert permitted(
            "User-agent: *\n" + "".join(f"Disallow: {pattern.format(site, n)}\n" for n in range(60)), "/"
        )
    gc.collect()
    held, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert held < 1_200_000


async def test_only_the_groups_for_the_sources_user_agent_are_kept(sites):
    sites.serve(
        "a.test/robots.txt", robots(NO_PRIVATE + "User-agent: acmebot\nDisallow: /own\nCrawl-delay: 3")
    )
    async with fetching(sources={"a": {"domains": ["a.test"], "user_agent": "AcmeBot/1"}}) as web:
        rules = (await web.robots(sites.url("a.test/deep/page?q#f"))).rules
    assert (allows(rules, "http://a.test/own"), crawl_delay(rules), "private" in rules) == (False, 3, False)


@pytest.mark.parametrize("code", [204, 400, 401, 403, 404, 410])
async def test_a_file_that_is_unavailable_allows_everything(sites, web, code):
    sites.serve("a.test/robots.txt", status(code, body=NO_PRIVATE.encode()))
    assert await web.robots(sites.url("a.test/")) == RobotsRead("")


@pytest.mark.parametrize(
    ("reply", "expected"),
    [
        (status(503, {"Retry-After": 9}), (Code.SERVER_ERROR, 503, 9)),
        (status(429), (Code.RATE_LIMITED, 429, None)),
        (reset(), (Code.INCOMPLETE, None, None)),
        (raw(head(200, {"Content-Length": 999}) + b"User-agent: *\n"), (Code.INCOMPLETE, None, None)),
        (hang(), (Code.TIMEOUT, None, None)),
    ],
)
async def test_a_file_that_is_unreachable_fails_with_its_own_reason(sites, web, reply, expected):
    sites.serve("a.test/robots.txt", reply)
    failed = await web.robots(sites.url("a.test/"), timeout_s=0.5 if expected[0] is Code.TIMEOUT else 20)
    assert (failed.code, failed.status, failed.retry_after_s) == expected
    assert failed.detail.startswith("robots.txt: ")


@pytest.mark.parametrize(("hops", "obeyed"), [(5, True), (6, False)])
async def test_five_redirects_are_followed_at_the_hosts_pace(sites, web, hops, obeyed):
    places = ["a.test/robots.txt", *(f"a.test/{n}" for n in range(hops - 1)), "b.test/real.txt"]
    for here, there in pairwise(places):
        sites.serve(here, redirect(sites.url(there)))
    sites.serve(places[-1], robots(NO_PRIVATE))
    read = await web.robots(sites.url("a.test/"), spacing_s=0.1)
    assert allows(read.rules, "http://a.test/private") is not obeyed
    assert all(b.at - a.at > 0.095 for a, b in pairwise(sites.hits("a.test", robots=True)))


NOISE = b"\n#" + random.Random(3).randbytes(2_000_000).replace(b"\n", b"").replace(b"\r", b"")


@pytest.mark.parametrize(
    "reply",
    [
        endless(head(200) + NO_PRIVATE.encode(), b"# filler\n" * 5000, every_s=0),
        status(200, body=NO_PRIVATE.encode() + NOISE),
        status(200, {"Content-Encoding": "gzip"}, gzip.compress(NO_PRIVATE.encode() + NOISE, 1)),
        status(200, {"Content-Encoding": "gzip"}, gzip.compress(NO_PRIVATE.encode() + bytes(9_000_000), 1)),
    ],
)
async def test_the_start_of_an_oversized_file_is_obeyed(sites, web, reply):
    sites.serve("a.test/robots.txt", reply)
    assert not allows((await web.robots(sites.url("a.test/"))).rules, "http://a.test/private")
