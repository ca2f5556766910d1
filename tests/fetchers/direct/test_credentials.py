import pytest

from fetchline.errors import UsageError
from fetchline.fetchers.direct.headers import SourceHeaders
from fetchline.fetchers.direct.target import target_of
from fetchline.messages.reasons import Code
from fetchline.settings import Policy
from tests.support.fetching import fetching
from tests.support.sites import Sites, raw, redirect

TOKEN = "Bearer s3cret/t0ken"
SHOP = {
    "domains": ["shop.test", "*.shop.test"],
    "user_agent": "AcmeBot/1",
    "headers": {"X-Team": "prícing", "Accept-Language": "de"},
    "headers_env": {"Authorization": "SHOP_TOKEN"},
}


@pytest.fixture
async def web(monkeypatch):
    monkeypatch.setenv("SHOP_TOKEN", TOKEN)
    async with fetching(sources={"shop": SHOP}) as web:
        yield web


def authorizations(sites):
    return [hit.headers.get("authorization") for hit in sites.log]


async def test_a_sources_headers_go_to_its_origin_on_every_hop_and_for_robots_txt(sites, web):
    await web.follow(sites.serve("shop.test/", redirect(sites.url("shop.test/next"))))
    await web.robots(sites.url("shop.test/"))
    assert authorizations(sites) == [TOKEN] * 3
    assert sites.log[1].headers["x-team"].encode("latin-1").decode() == "prícing"


@pytest.mark.parametrize("host", ["other.test", "www.shop.test"])
async def test_a_sources_headers_do_not_follow_a_redirect_to_another_host(sites, web, host):
    await web.follow(sites.serve("shop.test/", redirect(sites.url(host))))
    sites.serve("shop.test/robots.txt", redirect(sites.url(f"{host}/robots.txt")))
    await web.robots(sites.url("shop.test/"))
    assert authorizations(sites) == [TOKEN, None] * 2
    assert "x-team" not in sites.log[1].headers


async def test_a_sources_headers_do_not_follow_a_redirect_to_another_port(sites, web):
    with Sites() as other:
        await web.follow(sites.serve("shop.test/", redirect(other.url("shop.test/"))))
    assert authorizations(other) == [None]


async def test_another_site_cannot_steer_a_sources_credentials(sites, web):
    sites.serve("other.test/", redirect(sites.serve("shop.test/admin", redirect("/admin/export"))))
    await web.follow(sites.serve("shop.test/", redirect(sites.url("other.test/"))))
    await web.follow(sites.url("other.test/"))
    assert authorizations(sites) == [TOKEN] + [None] * 6
    assert (sites.log[-1].headers["user-agent"], sites.log[-1].headers["accept-language"]) == (
        "AcmeBot/1",
        "de",
    )


@pytest.mark.parametrize(
    ("first", "second", "kept"),
    [
        ("http://a.test/", "https://a.test/", True),
        ("https://a.test/", "http://a.test/", False),
        ("http://a.test:81/", "https://a.test/", False),
        ("http://a.test/", "https://a.test:444/", False),
        ("http://a.test/", "https://b.test/", False),
    ],
)
def test_only_the_standard_upgrade_to_https_keeps_credentials(first, second, kept):
    headers = SourceHeaders(Policy(headers={"X-Key": "1"}), "defaults")
    assert (b"X-Key" in headers.lines([target_of(first), target_of(second)])) is kept


async def test_url_credentials_stay_with_their_origin_and_out_of_results(sites, web):
    sites.serve("a.test/2", redirect(sites.serve("a.test/3", redirect(sites.url("b.test/")))))
    url = sites.serve("a.test/1", redirect("/2")).replace("//", "//ann:p%40ss@")
    await web.follow(url)
    assert authorizations(sites) == ["Basic YW5uOnBAc3M="] * 3 + [None]
    assert (await web.get(url)).url == sites.url("a.test/2")
    assert (await web.get(url.replace("/1", "/page"))).url == sites.url("a.test/page")
    await web.robots(url)
    assert authorizations(sites)[-1] is None


async def test_a_secret_that_the_site_echoes_is_in_no_result(sites, web):
    in_cookie = await web.get(sites.serve("shop.test/1", redirect("/", cookies=["t=s3cret/t0ken", "a=1"])))
    in_url = await web.get(sites.serve("shop.test/2", redirect("/?t=s3cret%2Ft0ken")))
    in_garbage = await web.get(sites.serve("shop.test/3", raw(TOKEN.encode())))
    assert (len(in_cookie.cookies), in_url.code, in_garbage.code) == (2, Code.REDIRECT, Code.PROTOCOL)
    assert "s3cret" not in repr([in_cookie, in_url, in_garbage])


async def test_a_configured_cookie_is_sent_with_the_sites_own(sites):
    async with fetching(defaults={"headers": {"Cookie": "lang=de; visit=0"}}) as web:
        await web.follow(sites.serve("a.test/", redirect("/next", cookies=["visit=1"])))
    assert sites.log[1].headers["cookie"] == "lang=de; visit=1"


@pytest.mark.parametrize(
    ("value", "change", "message"),
    [
        ("", {}, "SHOP_TOKEN, which `sources.shop.headers_env` names, is not set"),
        ("s3cret\r\nX: 1", {}, "SHOP_TOKEN has a line break"),
        (TOKEN, {"headers": {"Content-Length": "5"}}, "Content-Length"),
    ],
)
async def test_a_header_that_cannot_be_sent_stops_the_start(monkeypatch, value, change, message):
    monkeypatch.setenv("SHOP_TOKEN", value)
    with pytest.raises(UsageError, match=message) as raised:
        async with fetching(sources={"shop": SHOP | change}):
            pass
    assert "s3cret" not in str(raised.value)
