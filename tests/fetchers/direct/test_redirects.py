import pytest

from fetchline.core.calls import Redirected
from fetchline.fetchers.direct.cookies import MAX_COOKIES, MAX_JAR_CHARS, CookieJar
from fetchline.fetchers.direct.target import target_of
from fetchline.messages.reasons import Code
from tests.support.fetching import fetching
from tests.support.sites import article, by_request, endless, head, page, redirect, status


@pytest.mark.parametrize("code", [300, 301, 302, 303, 307, 308])
async def test_a_redirect_is_handed_back_and_not_followed(sites, web, code):
    result = await web.get(sites.serve("a.test/x/y", redirect("../z?q", code)))
    assert result.url == sites.url("a.test/z?q")
    assert len(sites.log) == 1


@pytest.mark.parametrize(
    ("location", "url"),
    [
        ("///b.test:81/y", "http://b.test:81/y#top"),
        ("\\\\B.test\\y#own", "http://b.test/y#own"),
        ("https://b.test/a b", "https://b.test/a%20b#top"),
        ("//faß.test/é?é".encode().decode("latin-1"), "http://xn--fa-hia.test/%C3%A9?%C3%A9#top"),
        ("//b.test/caf\xe9", "http://b.test/caf%E9#top"),
    ],
)
async def test_an_odd_location_resolves_as_in_a_browser(sites, web, location, url):
    assert (await web.get(sites.serve("a.test/", redirect(location)) + "#top")).url == url


@pytest.mark.parametrize(
    "reply",
    [
        *map(
            redirect, ["http://[bad/", "mailto:x@a.test", "file:///x", "//a..test/", "", "/" + "x" * 20_000]
        ),
        redirect("ftp://ann:hunter2@b.test/"),
        redirect("http://b.test/", 305),
        status(302),
    ],
)
async def test_a_redirect_that_leads_nowhere_fails_with_a_short_reason(sites, web, reply):
    failed = await web.get(sites.serve("a.test/", reply))
    assert failed.code is Code.REDIRECT
    assert len(failed.detail) < 400
    assert "hunter2" not in failed.detail


async def test_a_redirect_with_an_endless_body_is_still_a_redirect(sites, web):
    result = await web.get(sites.serve("a.test/", endless(head(302, {"Location": "/next"}))))
    assert result.url == sites.url("a.test/next")


async def test_a_loop_ends_the_first_time_round(sites, web):
    sites.serve("a.test/2", redirect("/1#again"))
    failed = await web.follow(sites.serve("a.test/1", redirect("/2")))
    assert (failed.code, len(sites.log)) == (Code.REDIRECT, 2)
    assert "loop" in failed.detail


async def test_a_loop_that_sets_the_same_cookie_again_ends_the_second_time_round(sites, web):
    failed = await web.follow(sites.serve("a.test/", redirect("/", cookies=["seen=1"])))
    assert (failed.code, len(sites.log)) == (Code.REDIRECT, 2)


async def test_a_bounce_that_sets_a_cookie_gets_the_page_and_the_next_job_starts_with_none(sites, web):
    sites.serve("a.test/set", redirect("/", cookies=["seen=1"]))
    url = sites.serve(
        "a.test/", by_request(lambda hit: page() if "cookie" in hit.headers else redirect("/set"))
    )
    for _ in range(2):
        assert (await web.follow(url)).body == article()
    assert [hit.headers.get("cookie") for hit in sites.log] == [None, None, "seen=1"] * 2


async def test_max_redirects_is_the_number_that_are_followed(sites):
    sites.serve("a.test/*", by_request(lambda hit: redirect(f"/{int(hit.path[1:]) - 1}")))
    sites.serve("a.test/0", page())
    async with fetching(defaults={"max_redirects": 3}) as web:
        assert (await web.follow(sites.url("a.test/3"))).status == 200
        assert "max_redirects" in (await web.follow(sites.url("a.test/4"))).detail


def refreshing(content, wrap="{}"):
    return page(body=wrap.format(f'<META content="{content}" HTTP-EQUIV=Refresh>').encode())


@pytest.mark.parametrize(
    "reply",
    [
        page(headers={"Refresh": "0; url=/next?a&b"}),
        refreshing("0;URL='/next?a&amp;b'"),
        refreshing(" 1.5 , next?a&b"),
    ],
)
async def test_an_immediate_refresh_is_a_redirect(sites, web, reply):
    result = await web.get(sites.serve("a.test/", reply))
    assert isinstance(result, Redirected)
    assert result.url == sites.url("a.test/next?a&b")


@pytest.mark.parametrize(
    ("content_type", "start", "encoding"),
    [
        ("text/html; charset=ISO-8859-1", "", "latin-1"),
        ("text/html", "<meta charset=windows-1252>", "cp1252"),
        ("text/html", "", "utf-8"),
    ],
)
async def test_a_meta_refresh_is_read_in_the_pages_encoding(sites, web, content_type, start, encoding):
    body = f'{start}<meta http-equiv=refresh content="0; url=/café">'.encode(encoding)
    result = await web.get(sites.serve("a.test/", status(200, {"Content-Type": content_type}, body)))
    assert result.url == sites.url("a.test/caf%C3%A9")


@pytest.mark.parametrize(
    "reply",
    [
        *map(
            refreshing, ["30; url=/next", "10;url=/next", "0", "0; ", "0; url=", "0; url=/", "0;url=app:open"]
        ),
        refreshing("0; url=/next", "<noscript>{}</noscript>"),
        refreshing("0; url=/next", "<!-- {} -->"),
        refreshing("0; url=/next", "<script>'{}'</script>"),
        status(200, {"Content-Type": "text/plain"}, b'<meta http-equiv=refresh content="0;url=/next">'),
    ],
)
async def test_a_refresh_that_would_not_take_a_browser_away_at_once_leaves_the_page(sites, web, reply):
    assert (await web.get(sites.serve("a.test/", reply))).status == 200


@pytest.mark.parametrize(
    ("set_at", "lines", "asked", "sent"),
    [
        ("http://a.test/", ["x=1"], "http://a.test:81/p", "x=1"),
        ("http://a.test/", ["x=1"], "http://www.a.test/", ""),
        ("http://a.test/", ["x=1"], "http://b.test/", ""),
        ("http://www.a.test/", ["x=1; Domain=.A.test"], "http://shop.a.test/", "x=1"),
        ("http://a.test/", ["x=1; Domain=a.test"], "http://nota.test/", ""),
        ("http://a.test/", ["x=1; Domain=b.test"], "http://b.test/", ""),
        ("http://a.test/", ["x=1; Domain=www.a.test"], "http://www.a.test/", ""),
        ("http://a.co.uk/", ["x=1; Domain=co.uk"], "http://b.co.uk/", ""),
        ("http://a.github.io/", ["x=1; Domain=github.io"], "http://b.github.io/", ""),
        ("http://1.2.3.4/", ["x=1; Domain=3.4"], "http://5.6.3.4/", ""),
        ("http://a.test/a/b", ["x=1"], "http://a.test/a?q", "x=1"),
        ("http://a.test/a/b", ["x=1"], "http://a.test/ab", ""),
        ("http://a.test/", ["x=1", "y=2; path=/a"], "http://a.test/a/b", "y=2; x=1"),
        ("https://a.test/", ["x=1; Secure"], "https://a.test/", "x=1"),
        ("https://a.test/", ["x=1; Secure"], "http://a.test/", ""),
        ("http://a.test/", ["x=1; Secure"], "https://a.test/", ""),
        ("http://a.test/", ["x=1", "x=2"], "http://a.test/", "x=2"),
        ("http://a.test/", ["x=1", "x=; Max-Age=0"], "http://a.test/", ""),
        ("http://a.test/", ["x=1", "x=; expires=Thu, 01-Jan-1970 00:00:00 GMT"], "http://a.test/", ""),
        (
            "http://a.test/",
            ["x=1; Max-Age=9; Expires=Thu, 01 Jan 1970 00:00:01 GMT"],
            "http://a.test/",
            "x=1",
        ),
        ("http://a.test/", ['j={"a": [1]}=', "bare", "c=\x01"], "http://a.test/", 'j={"a": [1]}=; bare'),
    ],
)
def test_a_cookie_goes_only_where_a_browser_would_send_it(set_at, lines, asked, sent):
    jar = CookieJar()
    jar.store(lines, target_of(set_at), 0, now=1e9)
    assert CookieJar(jar.encode()).header_for(target_of(asked)) == sent


@pytest.mark.parametrize("size", [1, 4000])
def test_a_flood_of_cookies_leaves_a_small_jar_with_the_newest(size):
    jar = CookieJar()
    jar.store([f"c{n}={'x' * size}" for n in range(1000)], target_of("http://a.test/"), 0, now=0)
    _, *entries = jar.encode()
    assert len(entries) <= MAX_COOKIES
    assert sum(map(len, entries)) <= MAX_JAR_CHARS
    assert entries[-1].startswith("c999\t")
