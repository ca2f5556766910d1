import json
from pathlib import Path

import pytest

from fetchline.fetchers.direct.redirects import location_of
from fetchline.fetchers.direct.target import target_of
from fetchline.fetchers.direct.wire import ResponseHead
from fetchline.fetchers.failure import FetchError
from fetchline.messages.urls import mask_password, origin_of, parse_url
from tests.support.fetching import fetching

VECTORS = Path(__file__).parents[4] / "shared/spec/urltestdata.json"
# Valid to WHATWG, but an empty label is a name that DNS cannot ask for.
UNRESOLVABLE = {"http://./", "http://../", "http://foo.09.."}


@pytest.fixture(scope="module")
def vectors():
    if not VECTORS.exists():
        pytest.skip(f"the web-platform-tests vectors are not at {VECTORS}")
    return [vector for vector in json.loads(VECTORS.read_text()) if isinstance(vector, dict)]


def expected_href(vector):
    fetchable = vector.get("protocol") in ("http:", "https:") and vector["input"] not in UNRESOLVABLE
    return vector["href"] if fetchable else None


def test_absolute_vectors_parse_as_in_browsers_and_the_rest_are_refused(vectors):
    absolute = [vector for vector in vectors if vector["base"] is None]
    assert len(absolute) > 400
    for vector in absolute:
        try:
            href = parse_url(vector["input"]).href
        except ValueError:
            href = None
        assert href == expected_href(vector), vector


def test_relative_vectors_resolve_as_redirects_do_in_browsers(vectors):
    relative = [v for v in vectors if (v["base"] or "").startswith(("http:", "https:")) and v["input"]]
    assert len(relative) > 150
    for vector in relative:
        base = target_of(parse_url(vector["base"]).href)
        location = vector["input"].encode().decode("latin-1")
        try:
            href = location_of(
                ResponseHead(302, {"location": location}, [], "1.1"), base._replace(fragment="")
            )
        except FetchError:
            href = None
        expected = expected_href(vector)
        if expected and base.userinfo:  # A redirect's URL does not inherit credentials.
            expected = expected.replace(f"{base.userinfo}@", "")
        assert href == expected, vector


def test_every_vector_gives_the_host_and_request_target_that_a_browser_sends(vectors):
    for vector in filter(expected_href, vectors):
        target = target_of(vector["href"])
        assert target.authority == vector["host"]
        assert target.origin.host == vector["hostname"].strip("[]")
        assert target.origin.port == int(vector["port"] or (443 if target.origin.secure else 80))
        assert target.path.removesuffix("?") == (vector["pathname"] + vector["search"]).removesuffix("?")
        assert origin_of(vector["href"]) == f"{vector['protocol']}//{vector['host']}"


@pytest.mark.parametrize(
    ("host", "domain"),
    [
        ("a_b.test", "a_b.test"),
        ("i❤.test", "xn--i-7iq.test"),
        ("hg--69.test", "hg--69.test"),
        ("faß.test", "xn--fa-hia.test"),
        ("XN--FA-HIA.Test", "xn--fa-hia.test"),
    ],
)
async def test_a_host_that_browsers_take_is_fetched_under_its_ascii_name(sites, host, domain):
    async with fetching(network={"hosts": {host: "127.0.0.1"}}) as web:
        assert (await web.get(sites.url(host))).status == 200
    assert parse_url(sites.url(host)).domain == domain == sites.log[0].host


@pytest.mark.parametrize("host", ["a..test", "a" * 64 + ".test", ".test", "a." * 127 + "test", "a b.test"])
def test_a_host_that_nobody_can_resolve_is_refused(host):
    with pytest.raises(ValueError, match=r"label|not an absolute URL"):
        parse_url(f"http://{host}/")


@pytest.mark.parametrize(
    ("given", "sent"),
    [
        ("a%2Fb/%7euser?x=%2f&y=a+b&y=&z", "/a%2Fb/%7euser?x=%2f&y=a+b&y=&z"),
        ("/a//b;p=1|[2]?q={1}|%zz#frag", "//a//b;p=1|[2]?q={1}|%zz"),
        ("a b/é?q=é é", "/a%20b/%C3%A9?q=%C3%A9%20%C3%A9"),
        ("a/../b/./c?", "/b/c?"),
        ("x\r\nX-Evil: 1", "/xX-Evil:%201"),
    ],
)
async def test_a_url_is_sent_as_a_browser_would_and_not_escaped_again(sites, web, given, sent):
    await web.get(sites.url(f"a.test/{given}"))
    assert [hit.path for hit in sites.log] == [sent]


@pytest.mark.parametrize(
    ("text", "masked"),
    [
        ("http://ann:hunter2@a.test/", "http://ann:***@a.test/"),
        ("https://ann:p@ss@a.test/x@y", "https://ann:***@a.test/x@y"),
        ("HTTP:\\\\ann:12 34@a.test", "HTTP:\\\\ann:***@a.test"),
        (" ht\ttp://a n:hun\nter2@a.test", " ht\ttp://a n:***@a.test"),
        ("http://:hunter2@a.test", "http://:***@a.test"),
        ("http://ann:12345@a.test", "http://ann:***@a.test"),
        ("bad: http://ann:hun/te#r2@a.test/", "bad: http://ann:***@a.test/"),
        ("ftp://ann:hunter2@a.test", "ftp://ann:***@a.test"),
        ('{"url": "http:\\/\\/ann:hun\\"ter2@a.test"', '{"url": "http:\\/\\/ann:***@a.test"'),
        ("http://a:x@a.test/?to=https://b:y@b.test", "http://a:***@a.test/?to=https://b:***@b.test"),
    ],
)
def test_a_password_is_masked_however_the_url_is_written(text, masked):
    assert mask_password(text) == masked


@pytest.mark.parametrize(
    "text",
    [
        "http://a.test:8080/@ann",
        "http://[::1]:80/?to=ann@a.test",
        "http://ann@a.test/a:b@c",
        "see http://a.test:8080, or ask ann@a.test",
        '{"url":"http://a.test","meta":"ann@a.test"}',
        '{"url":"http://a.test:80","meta":"ann@a.test"}',
        pytest.param("http:" * 100_000 + "/\n@", id="a long run of schemes"),
    ],
)
def test_text_with_no_password_is_left_alone(text):
    assert mask_password(text) == text
