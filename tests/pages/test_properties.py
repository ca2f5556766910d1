"""What holds for any input. FUZZ_EXAMPLES=20000 makes a longer run of it."""

import codecs
import json
import os

import msgspec
from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st
from selectolax.lexbor import LexborHTMLParser

from fetchline.messages.identity import canonical_url, web_url
from fetchline.messages.request import Expect
from fetchline.pages import find_rules_error
from fetchline.pages.body import read_body
from fetchline.pages.fields.prices import amount_in
from fetchline.pages.verdict.fast_check import fast_check
from tests.support.pages import ENCODINGS, SENTENCE, URL, read

seeded = settings(
    max_examples=int(os.environ.get("FUZZ_EXAMPLES", 200)),
    derandomize=True,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)


def soup(pieces, most=40):
    return st.lists(st.sampled_from(pieces) | st.text(max_size=3), max_size=most).map("".join)


TAGS = [
    *(
        "a",
        "b",
        "p",
        "div",
        "h1",
        "h2",
        "title",
        "script",
        "noscript",
        "template",
        "svg",
        "math",
        "table",
        "tr",
        "td",
    ),
    *(
        "ul",
        "li",
        "pre",
        "code",
        "br",
        "nav",
        "main",
        "form",
        "button",
        "select",
        "iframe",
        "frameset",
        "body",
    ),
]
MARKUP = soup(
    [
        *(f"<{slash}{tag}>" for tag in TAGS for slash in ("", "/")),
        *("<!--", "-->", "<", ">", '"', "&#xD800;", "&lt;", "\0", "\\", "Page not found", SENTENCE * 8),
        *(
            "<div hidden>",
            "<div class=cookie>cookie",
            "<p class=share>",
            "<a href='javascript:x'>",
            "<a href=//[>",
        ),
        *(
            "<a href>",
            "<a href=x onclick=y>",
            "<img src=x onerror=y>",
            "<base href=data:,>",
            "<td colspan=99999>",
        ),
        *("<div itemscope itemtype=Product>", "<b itemprop=price class=price>1,2.3", "<input type=password>"),
        "<meta http-equiv=refresh content='0;x'>",
    ]
)
KEYS = [
    "@type",
    "@graph",
    "offers",
    "price",
    "sku",
    "author",
    "name",
    "hasVariant",
    "articleBody",
    "mainEntity",
]
JSON = st.recursive(
    st.sampled_from(["Product", "Article", "\ud800", None, True, 10**30]) | st.floats() | st.text(max_size=4),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(KEYS), inner, max_size=4),
    max_leaves=12,
)
KINDS = st.sampled_from(["article", "product"])
DECLARATIONS = [
    "<meta ",
    "charset",
    "=",
    '"',
    "'",
    ">",
    "<!--",
    "-->",
    "content",
    "http-equiv=content-type ",
    ";",
]
FORMATS = ("clean_html", "markdown", "text", "links")


@seeded
@given(
    soup([*DECLARATIONS, *ENCODINGS]),
    st.binary(max_size=40),
    soup(["text/html", ";charset=", '"', *ENCODINGS], 5),
)
def test_any_bytes_under_any_header_decode_to_text_that_can_be_sent(markup, tail, header):
    body = read_body(markup.encode() + tail, header)
    assert body.utf8 == body.text.encode()
    assert read_body(codecs.BOM_UTF8 + markup.encode(), f"text/html;{header}").text == markup


@seeded
@given(MARKUP, KINDS)
def test_any_markup_gets_one_verdict_whatever_the_formats(markup, kind):
    assert read(markup, formats=FORMATS, hash_text=True).rejection == read(markup).rejection
    assert len(fast_check(markup.encode()).title or "") <= 500
    assert msgspec.json.encode(read(markup, formats=FORMATS, expect={"kind": kind, "canonical": True}))


@seeded
@given(MARKUP)
def test_clean_html_never_holds_anything_that_runs(markup):
    cleaned = read(markup, formats=("clean_html",), is_clearly_good=True).content["clean_html"]
    for node in LexborHTMLParser(cleaned).css("body *"):
        assert node.tag not in ("script", "iframe", "svg", "math", "form", "base", "meta")
        assert set(node.attributes) <= {"href", "src", "alt", "class", "colspan", "rowspan", "start"}
        assert all(node.attributes.get(name, "http").startswith("http") for name in ("href", "src"))


@seeded
@given(JSON, KINDS)
def test_any_json_gives_fields_that_can_be_sent(value, kind):
    item = json.dumps({"@type": kind.title(), **value} if isinstance(value, dict) else value)
    embedded = read(f"<script type=application/ld+json>{item}</script>x", expect={"kind": kind})
    alone = read(item, kind="json", formats=("data", "links"), hash_text=True, expect={"kind": kind})
    assert msgspec.json.decode(msgspec.json.encode([embedded, alone]))


@seeded
@given(
    soup(
        [*"a.*[]()#>~,$@|&?`'\"0-: \\", ":has(", ":not(", ":nth-child(", " of ", "::attr(", "length(", "::"],
        10,
    )
)
@example("&a")
@example("[not_null(&a)]")
def test_a_selector_is_refused_or_can_be_applied_to_anything(selector):
    if find_rules_error(Expect(fields={"x": selector}), None) is None:
        for kind, body in (("html", "<a>1<a a=0>2"), ("xml", "<a>1</a>"), ("json", '{"a": [0, {"a": "x"}]}')):
            reading = read(body, kind=kind, expect={"fields": {"x": selector}})
            assert ("x" in reading.fields) == (reading.rejection is None)


@seeded
@given(soup([*"/?&=#%.;@:", "%2e", "%41", "%25", "utm_a=1", ";jsessionid=1", "a"], 12))
def test_a_canonical_url_is_a_url_on_the_same_host(tail):
    canonical = canonical_url(web_url(URL + tail))
    assert web_url(canonical).startswith("https://shop.test/") and "#" not in canonical


@seeded
@given(st.integers(0, 10**9), st.integers(0, 99), st.sampled_from([",.", ".,", " ,", "'."]))
def test_an_amount_survives_each_way_of_writing_it(units, cents, marks):
    written = f"{units:,}".replace(",", marks[0]) + f"{marks[1]}{cents:02}"
    assert amount_in(f"from {written} €") == f"{units}.{cents:02}"
