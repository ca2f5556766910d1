import gzip
from datetime import UTC, datetime

import pytest

from fetchline.pages import sitemaps
from fetchline.pages.sitemaps import SitemapError, is_sitemap, parse_sitemap

A, B = "https://a.test/café", "https://a.test/b?x=1&copy=2"
DAY = datetime(2026, 3, 1, tzinfo=UTC)
SITEMAP = f"""<?xml version="1.0" encoding="UTF-8"?>
<?xml-stylesheet href="s.xsl"?><!-- generated -->
<urlset xmlns="http://www.sitemaps.org/schemas/sitemap/0.9" xmlns:i="urn:image" xmlns:x="urn:xhtml">
<url><i:image><i:loc>https://a.test/a.png</i:loc></i:image><x:link rel="alternate" href="https://a.test/de"/>
  <loc>
    {A}
  </loc><lastmod>2026-03-01</lastmod></url>
<url><loc>{B.replace("&", "&amp;")}</loc><lastmod>soon</lastmod></url>
</urlset>"""
RSS = f"""<rss version="2.0"><channel><link>https://a.test/</link><image><url>https://a.test/a.png</url></image>
<item><title>A&nbsp;B</title><link>{A}</link><pubDate>Sun, 01 Mar 2026 01:00:00 +0100</pubDate></item>
<item><guid><![CDATA[{B}]]></guid></item></channel></rss>"""
ATOM = """<feed xmlns="http://www.w3.org/2005/Atom" xml:base="https://a.test/"><link href="/"/>
<entry><link rel="edit" href="/edit"/><link href="https://a.test/café"/><updated>2026-03-01T00:00:00Z</updated>
</entry><entry><source><link href="/other"/></source>
<link rel="alternate" href="b?x=1&amp;copy=2"/></entry></feed>"""


@pytest.mark.parametrize(
    ("data", "kind"),
    [
        (SITEMAP.encode(), "urlset"),
        (gzip.compress(SITEMAP.encode()), "urlset"),
        (("\r\n" + SITEMAP.replace("&amp;", "&")).encode("utf-8-sig"), "urlset"),
        (SITEMAP.encode("utf-16"), "urlset"),
        (SITEMAP.replace("UTF-8", "ISO-8859-1").encode("latin-1"), "urlset"),
        (SITEMAP.replace("urlset", "sitemapindex").replace("url>", "sitemap>").encode(), "index"),
        (RSS.encode(), "feed"),
        (ATOM.encode(), "feed"),
    ],
    ids=range(8),
)
def test_each_form_gives_its_entries_and_their_dates(data, kind):
    assert is_sitemap(data) and parse_sitemap(data) == (kind, [(A, DAY), (B, None)])


@pytest.mark.parametrize(
    "data", [b"", b"<https://a.test/>", b"<html><feed>", gzip.compress(b"a.test"), b"\x1f\x8bxx"]
)
def test_other_data_is_no_sitemap(data):
    assert not is_sitemap(data)
    with pytest.raises(SitemapError):
        parse_sitemap(data)


def test_a_relative_entry_is_resolved_and_a_missing_one_is_empty():
    data = b"<urlset><url><loc>/a</loc><lastmod>2026-03</lastmod></url><url/></urlset>"
    assert parse_sitemap(data, "https://a.test/s.xml").entries == [("https://a.test/a", DAY), ("", None)]


def test_no_entity_is_expanded(tmp_path):
    (tmp_path / "file").write_text("private")
    entities = f'<!ENTITY a "text"><!ENTITY b SYSTEM "{(tmp_path / "file").as_uri()}">'
    data = f"<!DOCTYPE urlset [{entities}]><urlset><url><loc>{A}&a;&b;</loc></url></urlset>".encode()
    assert is_sitemap(data) and parse_sitemap(data).entries == [(f"{A}&a;&b;", None)]


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (SITEMAP.encode()[:-30], "is not valid XML"),
        (gzip.compress(SITEMAP.encode())[:-30], "damaged gzip"),
        (b"<urlset>" + b"<url/>" * 50_001, "more than 50,000 entries"),
        (b"<urlset>" + b"<a>" * 300, "nested|depth"),
        (gzip.compress(b"<urlset>" + b" " * 2**20), "over 1 MB unpacked"),
    ],
    ids=range(5),
)
def test_a_broken_or_oversized_sitemap_is_refused(data, message, monkeypatch):
    monkeypatch.setattr(sitemaps, "MAX_BYTES", 2**20)
    with pytest.raises(SitemapError, match=message):
        parse_sitemap(data)
