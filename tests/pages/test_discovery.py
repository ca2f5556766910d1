"""The URLs that a crawl finds in pages and sitemaps."""

import gzip

import pytest

from fetchline.messages.reasons import Code
from fetchline.pages import discovery
from fetchline.pages.reading import read_page
from fetchline.pages.task import PageTask
from tests.support.sites import article

URL = "https://a.test/docs/page"
LINKS = (
    '<a href="next?utm_source=x&b=2&a=1#part">next</a> <a href="#/route">route</a>'
    '<a href="mailto:a@b">mail</a>'
    '<nav hidden><a href="/menu">menu</a></nav> <a rel="ugc NOFOLLOW" href="/paid">paid</a>'
)
FOLLOWED = ["https://a.test/docs/next?a=1&b=2", "https://a.test/menu"]


def found_in(head="", **options):
    html = article().replace(b"<title>", head.encode() + b"<title>") + LINKS.encode()
    task = PageTask(kind="html", utf8=html, final_url=URL, finds_links=True, formats=("markdown",), **options)
    return read_page(task).found


def sitemap(body, url="https://a.test/sitemap.xml"):
    return read_page(PageTask(kind="binary", utf8=body, is_sitemap=True, final_url=url, requested_url=url))


def urlset(*entries):
    return f"<urlset>{''.join(f'<url>{entry}</url>' for entry in entries)}</urlset>".encode()


def test_links_are_canonical_and_include_those_of_hidden_menus():
    found = found_in()
    assert set(FOLLOWED) <= set(found.urls) and found.nofollow == 1
    assert not [url for url in found.urls if "#" in url or "paid" in url]


def test_a_route_is_a_link_only_where_a_browser_renders_it():
    assert f"{URL}#/route" in found_in(is_rendered=True).urls


@pytest.mark.parametrize(
    ("head", "header", "is_followed"),
    [
        ('<meta name="ROBOTS" content="index,NoFollow">', None, False),
        ('<meta name="robots" content="none">', None, False),
        ('<meta name="robots" content="noindex, max-image-preview:none">', None, True),
        ('<meta name="robots" content="max-image-preview: none">', None, True),
        ('<meta name="robots" content="max-snippet: 20, nofollow">', None, False),
        ('<meta name="robots" content="noarchive"><meta name="robots" content="nofollow">', None, False),
        ("", "max-image-preview: none", True),
        ("", "noarchive, nofollow", False),
        ("", "otherbot: nofollow", True),
    ],
)
def test_a_page_can_ask_that_none_of_its_links_be_followed(head, header, is_followed):
    assert bool(found_in(head, robots_header=header).urls) is is_followed


def test_a_wall_gives_no_links():
    wall = (
        b"<title>Access Denied</title><h1>Access Denied</h1><p>You have been blocked. <a href=/help>Help</a>"
    )
    result = read_page(PageTask(kind="html", utf8=wall, final_url=URL, finds_links=True))
    assert result.rejection and result.found is None


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
@pytest.mark.parametrize(
    "body",
    [
        urlset("<loc>https://a.test/1#top</loc>", "<loc>https://a.test/2</loc>", "<loc>ftp://a.test/</loc>"),
        b"\xef\xbb\xbfhttps://a.test/1\r\n\r\nhttps://a.test/2",
        b"<rss><channel><item><link>/1</link></item><item><link>/2</link></item></channel></rss>",
    ],
)
def test_each_form_of_sitemap_gives_its_pages(pack, body):
    assert sitemap(pack(body)).found.urls == ["https://a.test/1", "https://a.test/2"]


def test_an_index_and_robots_txt_give_sitemaps():
    index = sitemap(b"<sitemapindex><sitemap><loc>https://a.test/1.xml</loc></sitemap></sitemapindex>")
    robots = sitemap(b"User-agent: x\nSITEMAP: /1.xml # the only one\n", "https://a.test/robots.txt")
    assert index.found == robots.found
    assert (index.found.sitemaps, index.found.urls) == (["https://a.test/1.xml"], [])


def test_a_lastmod_in_the_future_counts_as_now():
    entries = (f"<loc>https://a.test/{year}</loc><lastmod>{year}-01-01</lastmod>" for year in (2020, 2999))
    past, future = sitemap(urlset(*entries)).found.lastmods
    assert past == 1_577_836_800 < future < 4e9


@pytest.mark.parametrize(
    ("body", "code", "cause"),
    [
        (article(), Code.SOFT_404, "no sitemap"),
        (b"<urlset><url><loc>https://a.test/", Code.UNDECODABLE, "not valid XML"),
        (gzip.compress(b"<urlset>" + b" " * 53_000_000, 1), Code.UNDECODABLE, "50 MB"),
        (b"https://a.test/\n" * 50_001, Code.UNDECODABLE, "50,000 entries"),
    ],
)
def test_a_bad_sitemap_is_refused_with_its_cause(body, code, cause):
    rejection = sitemap(body).rejection
    assert rejection.code is code and cause in rejection.detail


def test_a_sitemap_whose_urls_would_not_fit_a_transaction_is_refused(monkeypatch):
    monkeypatch.setattr(discovery, "MAX_FOUND_CHARS", 100)
    assert "100 characters" in sitemap(b"https://a.test/page\n" * 6).rejection.detail
