import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from selectolax.lexbor import LexborHTMLParser

from fetchline.pages.fields.json_ld import json_ld_items
from tests.support.pages import page, read

LAMP = '{"@type": "Product", "name": "Lamp", "sku": "L1", "offers": {"price": 42.50, "priceCurrency": "EUR"}}'
FIELDS = {"id": "L1", "name": "Lamp", "price": "42.50", "currency": "EUR"}


def script(text):
    return f'<script type="application/ld+json">{text}</script>'


def fields(text, kind="product"):
    return read(page(script(text)), expect={"kind": kind}).fields


BROKEN = {
    "line comment": f"// the lamp's data\n{LAMP}",
    "comment inside": LAMP.replace('"sku"', '/* "sku": "L0", */ "sku"').replace('"L1",', '"L1", // ours\n'),
    "HTML comment": f"<!--\n{LAMP}\n-->",
    "CDATA": f"/*<![CDATA[*/{LAMP}/*]]>*/",
    "CDATA on one line": f"//<![CDATA[ {LAMP} //]]>",
    "escaped CDATA end": f"<![CDATA[{LAMP}]]&gt;",
    "last commas": LAMP.replace("}", ",\n}"),
    "doubled comma": LAMP.replace('"L1",', '"L1",,'),
    "missing comma": LAMP.replace('"L1",', '"L1"\n'),
    "missing value": LAMP.replace('"sku"', '"brand": , "sku"'),
    "HTML escapes": LAMP.replace('"', "&quot;"),
    "numeric HTML escapes": LAMP.replace('"', "&#034;"),
    "single quotes": LAMP.replace('"', "'"),
    "bare keys": LAMP.replace('"sku"', "sku").replace('"price"', "price"),
    "inch mark": LAMP.replace('"sku"', '"description": "A 12" shade, a 3", brass foot", "sku"'),
    "bad escape": LAMP.replace('"sku"', r'"description": "It\'s C:\lamps", "sku"'),
    "URL with slashes": LAMP.replace('"L1",', '"L1", "image": "https://shop.test//a.jpg",') + ";",
    "two values": '{"@type": "WebSite"}\n' + LAMP,
    "extra brace": LAMP + "}",
    "byte-order mark": "\ufeff" + LAMP,
    "nested lists": f"[[{LAMP}]]",
    "prefixed type": LAMP.replace('"Product"', '"schema:Product"'),
    "value object": LAMP.replace('"Lamp"', '{"@value": "Lamp", "@language": "en"}'),
}


@pytest.mark.parametrize("fault", BROKEN)
def test_json_ld_is_read_as_sites_write_it(fault):
    assert fields(BROKEN[fault]) == FIELDS


@pytest.mark.parametrize(("written", "price"), [("42,50", "42.50"), ("1,042.50", "1042.50")])
def test_a_comma_in_an_unquoted_price_does_not_cut_it_short(written, price):
    assert fields(LAMP.replace("42.50", written))["price"] == price


def test_a_script_that_is_cut_short_gives_no_price():
    assert "price" not in fields(LAMP[: LAMP.index("2.50")])


def test_references_are_followed_across_scripts_and_may_form_a_cycle():
    product = '{"@type": "Product", "@id": "#p", "name": "Lamp", "sku": "L1", "offers": "#o"}'
    offer = '{"@id": "#o", "price": "42.50", "priceCurrency": "EUR", "itemOffered": {"@id": "#p"}}'
    assert fields(product + "</script>" + script(offer).removesuffix("</script>")) == FIELDS


def test_an_article_is_read_from_broken_json_ld_with_its_author_by_reference():
    graph = """{"@graph": [{"@type": "BlogPosting", "headline": "Tides", "articleBody": "They turn.",
        "author": {"@id": "#me"},}, {"@type": "Person", "@id": "#me", "name": "Desk"},]}"""
    assert fields(graph, "article") == {"title": "Tides", "body": "They turn.", "author": "Desk"}


TEXT = st.text("ab \"'\\/*,:{}[]\né", max_size=8)


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.dictionaries(TEXT, st.recursive(TEXT, lambda inner: st.lists(inner, max_size=3), max_leaves=5)))
def test_a_repair_changes_no_value(item):
    assert json_ld_items(LexborHTMLParser(script(f"// data\n{json.dumps(item)};"))) == [item]
