import pytest

from fetchline.messages.identity import canonical_url, web_url
from tests.support.pages import article, page, prose, read

GUIDE = page(
    f"""<header><a href="/">Riverside</a></header><nav><a href="/menu#top">Menu</a></nav>
    <main><h1>Reading a gauge</h1>{prose(2)}
      <h2>Steps</h2><ol><li>Find the <a href="../gauges?a=1&amp;b=2" onclick="x()">gauge</a>
        <ul><li>Upstream</ul><li>Read it</ol>
      <table><tr><th>Level<th>Risk<tr><td>2 m<td>low</table>
      <pre class="language-python">if level &gt; 2:\n    warn("*")</pre>
      <p><img data-src="gauge.png" src="data:," alt="A gauge">
      <a href="javascript:x()">Print</a><script>x()</script>
      <div class="share-buttons"><a href="https://u:p@social.test/">Share</a></div>
    </main><aside>Other stories</aside>
    <div class="cookie-bar">We use cookies <button>OK</button></div><footer>Imprint</footer>"""
)


def made(markup, name, **task):
    return read(markup, formats=(name,), **task).content[name]


def test_markdown_keeps_the_structure_of_the_main_content():
    markdown = made(GUIDE, "markdown")
    assert markdown.startswith("# Reading a gauge\n")
    for piece in (
        "## Steps",
        "1. Find the [gauge](https://shop.test/gauges?a=1&b=2)\n   - Upstream\n2. Read it",
        "| Level | Risk |\n| --- | --- |\n| 2 m | low |",
        '```python\nif level > 2:\n    warn("*")\n```',
        "![A gauge](https://shop.test/p/gauge.png)",
    ):
        assert piece in markdown


@pytest.mark.parametrize("name", ["markdown", "clean_html"])
def test_furniture_and_scripts_are_left_out(name):
    content = made(GUIDE, name)
    assert [word for word in ("Menu", "Imprint", "cookies", "Share", "Other", "x()") if word in content] == []


def test_text_that_looks_like_markup_stays_text():
    markup = page(r"<p>&lt;img src=x&gt; \&lt;b&gt; [a](b) 2*3 a &lt; b well-known <code>&lt;i&gt;*</code>")
    assert made(markup, "markdown").endswith(r"\<img src=x> \\\<b> [a]\(b) 2\*3 a < b well-known `<i>*`")
    assert "&lt;img src=x&gt;" in made(markup, "clean_html")


def test_short_sections_stay_with_the_long_one():
    sections = f"<section>{prose(20)}</section><section><h2>Also</h2><p>Brief.</section>"
    assert made(page(f"<main>{sections}</main>"), "markdown").endswith("## Also\n\nBrief.")


def test_a_table_that_lays_out_the_page_is_no_table():
    assert "|" not in made(page(f"<table><tr><td><h1>Floods</h1>{prose(3)}<td>Side</table>"), "markdown")


def test_text_has_a_line_for_each_block():
    markup = page(
        "<h1>A</h1><p>b<b>c</b>\n d<br>e</p><table><tr><td>1</td> <td>2</table><pre> x\n  y</pre>z<!--c-->"
    )
    assert made(markup, "text") == "A\nbc d\ne\n1\t2\n x\n  y\nz"


def test_links_are_absolute_and_unique_and_carry_no_password():
    assert made(GUIDE, "links") == [
        "https://shop.test/",
        "https://shop.test/menu",
        "https://shop.test/gauges?a=1&b=2",
        "https://social.test/",
    ]
    assert made(article("<a href=x>x</a><a href=x#y>y</a>", head="<base href=/docs/>"), "links") == [
        "https://shop.test/docs/x"
    ]


def test_only_what_was_asked_for_is_made():
    assert list(read(GUIDE, formats=("links",)).content) == ["links"]


def test_a_nonce_or_a_timestamp_in_the_markup_is_no_change_and_a_word_is():
    def version(n, word="dry"):
        extra = f"<script nonce={n}>t={n}</script><!-- {n} --><input type=hidden value={n}>"
        extra += f"<p data-at={n}>{word}{' ' * n}"
        return read(article(f"{extra}<span hidden>{n}</span>"), hash_text=True).text_sha256

    assert version(1) == version(2) != version(1, "wet")


def test_the_order_of_json_keys_is_no_change():
    a, b, c = (
        read(text, kind="json", hash_text=True).text_sha256
        for text in ('{"a":1,"b":2}', '{"b": 2, "a": 1}', '{"a":2}')
    )
    assert a == b != c


@pytest.mark.parametrize(
    ("url", "canonical"),
    [
        ("HTTPS://u:p@Shop.Test.:443/a/../%7Ep%2f#x", "https://shop.test/~p%2F"),
        ("https://shop.test/p;jsessionid=9?utm_source=x&gclid=1", "https://shop.test/p"),
        ("https://shop.test/p?b=2&a=9&a=1&", "https://shop.test/p?a=9&a=1&b=2"),
    ],
)
def test_spellings_of_one_url_have_one_canonical_form(url, canonical):
    assert canonical_url(web_url(url)) == canonical
