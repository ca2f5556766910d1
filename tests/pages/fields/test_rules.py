import json

import msgspec
import pytest

from fetchline.messages.request import Expect, Extract
from fetchline.pages import find_rules_error
from fetchline.pages.fields.prices import amount_in
from fetchline.pages.fields.rules import MAX_FIELDS_BYTES
from tests.support.pages import SENTENCE, article, page, read, verdict

KETTLE = {"id": "K1", "currency": "EUR", "price": "1024.90"}


def json_ld(text):
    return f'<script type="application/ld+json">{text}</script>'


PRODUCTS = {
    "JSON-LD": json_ld("{broken")
    + json_ld(
        '{"@graph": [{"@type": "WebSite"}, {"@type": ["Product"], "sku": "K1",'
        '"offers": [{"price": 1024.90, "priceCurrency": "EUR"}]}]}'
    ),
    "variants": json_ld(
        '{"@type": "ProductGroup", "hasVariant": [{"sku": "K1",'
        '"offers": {"priceSpecification": {"price": "1024.90", "priceCurrency": "eur"}}}]}'
    ),
    "microdata": '<div itemscope itemtype="https://schema.org/Product">'
    "<p itemprop=isRelatedTo itemscope><b itemprop=sku>other</b></p><b itemprop=sku>K1</b>"
    "<p itemprop=offers itemscope><i itemprop=price>1.024,90</i>"
    "<meta itemprop=priceCurrency content=EUR></div>",
    "Open Graph": '<meta property="product:retailer_item_id" content="K1">'
    '<meta property="product:price:amount" content="1024.90">'
    '<meta property="og:price:currency" content="EUR">',
    "plain markup": "<p class=sku>SKU: K1</p><p class=old-price>€2,000</p><p class=price>1 024,90 €</p>",
}


@pytest.mark.parametrize("notation", PRODUCTS)
def test_a_product_is_read_in_each_notation(notation):
    reading = read(page(f"<h1>Kettle</h1>{PRODUCTS[notation]}"), expect={"kind": "product"})
    assert reading.rejection is None and KETTLE.items() <= reading.fields.items()


def test_a_product_without_a_price_says_what_is_missing():
    rejection = read(
        page("<p class=sku>K1</p><p class=price>Ask us</p>"), expect={"kind": "product"}
    ).rejection
    assert (rejection.code, rejection.detail) == (
        "content.missing_field",
        "the product has no currency, price",
    )


def test_a_shell_that_carries_the_whole_product_is_enough():
    shell = page(f"<div id=root></div><script src=a.js></script>{PRODUCTS['JSON-LD']}")
    assert (verdict(shell), verdict(shell, expect={"kind": "product"})) == ("js_shell", "accepted")


def test_an_accepted_shell_gives_its_links_and_still_meets_the_other_checks():
    shell = page(f"<div id=root></div><a href=/more></a><script src=a.js></script>{PRODUCTS['JSON-LD']}")
    product = {"expect": {"kind": "product"}}
    assert read(shell, finds_links=True, **product).found.urls == ["https://shop.test/more"]
    assert verdict(shell, url="https://shop.test/", asked="https://shop.test/p/1", **product) == "soft_404"
    part = {"formats": ("markdown",), "extract": Extract(main="#absent")}
    assert (verdict(shell, **part), verdict(shell, **part, **product)) == ("js_shell", "missing_field")


def test_a_stated_body_loses_its_tags_but_not_its_comparisons():
    stated = json_ld(
        '{"@type": "Article", "headline": "Trial",'
        '"articleBody": "<p>BMI <18 or >30</p><!-- x -->1 &lt; 2 &gt; 0"}'
    )
    assert read(article(stated), expect={"kind": "article"}).fields["body"] == "BMI <18 or >30 1 < 2 > 0"


def test_an_article_comes_from_metadata_or_from_the_main_content():
    stated = json_ld(
        '{"@type": "NewsArticle", "headline": "A &amp; B \\ud800",'
        '"articleBody": "Text", "author": [{"name": "Desk"}]}'
    )
    assert read(article(stated), expect={"kind": "article"}).fields == {
        "title": "A & B ?",
        "body": "Text",
        "author": "Desk",
    }
    plain = read(article("<footer>Imprint</footer>", paragraphs=1), expect={"kind": "article"}).fields
    assert plain == {"title": "The spring flood", "body": (SENTENCE * 3).strip()}
    assert (
        verdict(page("<h1>News</h1>" + "<a href=/a>A headline here</a>" * 30), expect={"kind": "article"})
        == "missing_field"
    )


@pytest.mark.parametrize(
    ("expect", "expected"),
    [
        ({"contains": ["SPRING  flood", "lower meadow", "Kettle"]}, "accepted"),
        ({"contains": ["secret"]}, "missing_field"),
        ({"not_contains": ["secret"]}, "accepted"),
        ({"not_contains": ["meadow"]}, "wrong_page"),
        ({"min_text_chars": 1000}, "accepted"),
        ({"min_text_chars": 10_000}, "empty"),
        ({"content_type": "text/*"}, "accepted"),
        ({"content_type": "application/pdf, text/html; charset=utf-8"}, "accepted"),
        ({"content_type": "application/json"}, "wrong_type"),
        ({"canonical": True}, "wrong_page"),
        ({"fields": {"x": ".absent"}}, "missing_field"),
        ({"fields": {"x": "items[0].id"}}, "missing_field"),
    ],
)
def test_each_rule_has_its_code(expect, expected):
    markup = article("<p>Ket<b>tle</b><script>secret</script><p hidden>secret")
    assert verdict(markup, expect=expect, media_type="text/html") == expected


@pytest.mark.parametrize(
    ("href", "expected"),
    [("/p/1/", "accepted"), ("http://www.shop.test/p/1?utm_source=x", "accepted"), ("/p/2", "wrong_page")],
)
def test_the_canonical_link_must_name_the_url_asked_for(href, expected):
    assert (
        verdict(article(head=f'<link rel=canonical href="{href}">'), expect={"canonical": True}) == expected
    )


def test_selectors_give_text_or_an_attribute():
    markup = article(
        '<p class=a></p><p class=a> two\n words </p><a href="/x">X</a>', head="<meta name=n content=v>"
    )
    fields = {
        "text": "p.a",
        "meta": "meta[name=n]",
        "at": "a@href",
        "attr": "a::attr(href)",
        "title": "title",
    }
    assert read(markup, expect={"fields": fields}).fields == {
        "text": "two words", "meta": "v", "at": "/x", "attr": "/x", "title": "The spring flood",
    }  # fmt: skip


@pytest.mark.parametrize(
    ("path", "value"),
    [
        ("items.0.id", 0),
        ("$.items[-1].id", 7),
        ("items[?id > `1`].id", [7]),
        ("in-stock", False),
        ("@type", "T"),
    ],
)
def test_a_path_finds_a_json_value_and_zero_is_one(path, value):
    body = json.dumps({"items": [{"id": 0}, {"id": 7}], "in-stock": False, "@type": "T"})
    reading = read(body, kind="json", expect={"fields": {"x": path}})
    assert (reading.rejection, reading.fields) == (None, {"x": value})


@pytest.mark.parametrize(
    "body", ['{"a": ', "[" * 100_000, "[" * 200 + "]" * 200], ids=["cut", "endless", "deep"]
)
def test_json_that_cannot_be_read_is_undecodable(body):
    assert verdict(body, kind="json", expect={"fields": {"x": "a"}}) == "undecodable"


def test_text_is_found_in_json_whatever_its_escapes():
    assert verdict(json.dumps({"a": "Привет"}), kind="json", expect={"contains": ["Привет"]}) == "accepted"


def test_selectors_read_a_feed():
    feed = "<rss><item><guid/><title><![CDATA[A & B]]></title><link>https://a.test/1</link></item></rss>"
    fields = read(feed, kind="xml", expect={"fields": {"t": "item > title", "l": "item link"}}).fields
    assert fields == {"t": "A & B", "l": "https://a.test/1"}


FEED = """
<?xml version="1.0" encoding="koi8-r"?>
<feed xmlns="http://www.w3.org/2005/Atom" xmlns:dc="urn:dc" xml:lang="fr"><entry>
  <title>Thé <b>vert</b><!-- & --> &amp; caf&eacute;</title><pubDate>today</pubDate>
  <link href="/a?b=1&copy=2"/><dc:creator dc:Role="editor">Desk</dc:creator><media:credit>Wire</media:credit>
  <table><price>5</price></table><template><id>7</id></template><summary><![CDATA[&amp; <p>]]></summary>
</entry></feed>"""


@pytest.mark.parametrize(
    ("selector", "value"),
    [
        ("feed > entry > title", "Thé vert & café"),
        ("title > b", "vert"),
        ("pubDate", "today"),
        ("pubdate", "today"),
        ("link@href", "/a?b=1&copy=2"),
        ("dc\\:creator", "Desk"),
        ("dc\\:creator@dc:role", "editor"),
        ("media\\:credit", "Wire"),
        ("feed@xml:lang", "fr"),
        ("table > price", "5"),
        ("template > id", "7"),
        ("summary", "&amp; <p>"),
    ],
)
def test_xml_is_read_as_xml_with_the_slips_that_feeds_have(selector, value):
    assert read(FEED, kind="xml", expect={"fields": {"x": selector}}).fields == {"x": value}


@pytest.mark.parametrize(
    "body",
    ["<a>1", "<a>1<b></a>", "words", "<a>" * 300 + "1" + "</a>" * 300, "<a>" + "<x:b/>" * 200 + "1 < 2</a>"],
    ids=["cut", "unclosed", "no element", "deep", "after many harmless errors"],
)
def test_malformed_xml_is_undecodable_only_if_fields_are_wanted(body):
    rejection = read(body, kind="xml", expect={"fields": {"x": "a"}}).rejection
    assert rejection.code == "content.undecodable" and "not valid XML" in rejection.detail
    assert verdict(body, kind="xml", formats=("text",)) == "accepted"


def test_xml_entities_are_not_expanded_and_no_file_is_loaded(tmp_path):
    (file := tmp_path / "outside").write_text("not a DTD")
    declarations = f'<!ENTITY own "text"><!ENTITY out SYSTEM "{file}"><!ENTITY % p SYSTEM "{file}">%p;'
    body = f'<!DOCTYPE a SYSTEM "{file}" [{declarations}]><a>&own; &out;</a>'
    assert read(body, kind="xml", expect={"fields": {"x": "a"}}).fields == {"x": "&own; &out;"}


@pytest.mark.parametrize("number", [2**64 - 1, 2**64, -(2**63) - 1, 10**40 + 1])
def test_a_json_integer_keeps_every_digit(number):
    value = read(f'{{"a": {number}}}', kind="json", expect={"fields": {"x": "a"}}).fields["x"]
    product = page(json_ld(f'{{"@type": "Product", "sku": {number}}}'))
    assert repr(value) == read(product, expect={"kind": "product"}).fields["id"] == str(number)


def test_the_text_hash_of_json_is_the_released_one():
    body = '{"b": [1e16, 24.90, 1e-7], "a": "\\u00e9"}'
    assert (
        read(body, kind="json", hash_text=True).text_sha256
        == "d7410e91b0858011913e0d180c99d60584414f0e9a9c0ef723929b468cc7760a"
    )


@pytest.mark.parametrize(
    ("written", "price"),
    [('"1.234"', "1.234"), ("1.234", "1.234"), ("1234.5", "1234.5"), ("24", "24"), ("1.5e-1", "0.15")],
)
def test_a_machine_readable_price_is_not_read_by_a_guess_at_the_locale(written, price):
    product = f'{{"@type": "Product", "offers": {{"price": {written}}}}}'
    assert read(page(json_ld(product)), expect={"kind": "product"}).fields["price"] == price
    assert read(product, kind="json", expect={"kind": "product"}).fields["price"] == price


def test_json_ld_may_have_a_raw_line_break_in_a_string():
    product = page(json_ld('{"@type": "Product", "name": "Tea\nkettle"}'))
    assert read(product, expect={"kind": "product"}).fields["name"] == "Tea kettle"


def test_fields_are_bounded_and_small_ones_stay_whole():
    fields = read(
        article(f"<pre>{'é' * 200_000}</pre>"), expect={"fields": {"a": "pre", "b": "body", "c": "h1"}}
    ).fields
    assert len(msgspec.json.encode(fields)) < MAX_FIELDS_BYTES + 100
    assert fields["a"].endswith("é…") and fields["c"] == "The spring flood"


@pytest.mark.parametrize(
    ("text", "amount"),
    [
        ("$1,299", "1299"),
        ("1.299,00 €", "1299.00"),
        ("CHF 1'299.50", "1299.50"),
        ("0,999", "0.999"),
        ("9,5", "9.5"),
        ("Save 20% now €15.99", "15.99"),
        ("12,5 % off: 9 €", "9"),
        ("CHF 1’299.50", "1299.50"),
        ("1\u202f299,00\u00a0€", "1299.00"),
        ("KWD 1,234.567", "1234.567"),
        ("Rs.99", "99"),
        ("$.75", "0.75"),
        ("35€99", "35.99"),
        ("9,99 € 10 Stück", "9.99"),
        ("9,99€10 Stück", "9.99"),
        ("19.99 24.99", "19.99"),
        ("１２００円", "1200"),
        ("Free shipping", None),
        ("50% off", None),
        ("1.2.3", None),
    ],
)
def test_amounts_are_read_as_shops_write_them(text, amount):
    assert amount_in(text) == amount


@pytest.mark.parametrize(
    "selector", ["div[", "", " ", "p:nonsense(", "a >> b", "###", ":not(" * 50 + "a" + ")" * 50]
)
def test_a_bad_selector_is_named(selector):
    assert "expect.fields.price" in find_rules_error(Expect(fields={"price": selector}), None)


@pytest.mark.parametrize("expect", [Expect(contains=("",)), Expect(content_type="not a type")])
def test_other_unusable_rules_are_refused(expect):
    assert "`expect." in find_rules_error(expect, None)
