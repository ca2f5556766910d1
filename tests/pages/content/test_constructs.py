"""How each construct of a page comes out in Markdown, text and clean HTML."""

import pytest

from fetchline.messages.request import Extract
from tests.support.pages import page, prose, read

LINES = "if wet:\n\n    stay()"


def convert(markup, name="markdown", **extract):
    """The format of some markup that stands between two paragraphs of an article."""
    html = page(f"<main><h1>Gauges</h1>{prose(3)}<p>Start</p>{markup}<p>End</p>{prose(3)}</main>")
    content = read(html, formats=(name,), extract=Extract(**extract)).content[name]
    start, end = ("<p>Start</p>", "<p>End</p>") if name == "clean_html" else ("\nStart\n", "\nEnd\n")
    return content.partition(start)[2].rpartition(end)[0].strip("\n")


def each_line(template, blank=None, between=""):
    lines = enumerate(LINES.split("\n"), 1)
    return between.join((template if line else blank or template).format(n=n, line=line) for n, line in lines)


HIGHLIGHTERS = {
    "pygments": "<div class='highlight-python'><div class=highlight><pre>"
    + each_line("<span class=linenos>{n}</span>{line}\n")
    + "</pre></div></div>",
    "pygments table": "<div class='language-python'><table class=highlighttable><tr><td class=linenos>"
    f"<pre>1\n2\n3</pre><td class=code><div><pre>{LINES}</pre></div></table></div>",
    "chroma": "<pre><code data-lang=python>"
    + each_line("<span class=line><span class=ln>{n}</span><span class=cl>{line}\n</span></span>")
    + "</code></pre>",
    "chroma without classes": "<pre><code data-lang=python>"
    + each_line("<span style='display:flex'><span style='user-select:none'>{n}</span>{line}\n</span>")
    + "</code></pre>",
    "chroma table": "<table><tr><td><pre>1\n2\n3\n</pre>"
    f"<td><pre><code data-lang=python>{LINES}</code></pre></table>",
    "rouge": "<div class=language-python><pre><code><table><tr><td class='rouge-gutter gl'><pre>1\n2\n3</pre>"
    f"<td class=rouge-code><pre>{LINES}\n</pre></table></code></pre></div>",
    "prism": f"<pre class='line-numbers language-python'><code>{LINES}"
    "<span aria-hidden=true class=line-numbers-rows><span></span></span></code><button>Copy</button></pre>",
    "prism with breaks": "<pre class=language-python>"
    + each_line("<span class=token-line>{line}<br></span>")
    + "</pre>",
    "prism with blocks": "<pre class=language-python>"
    + each_line("<div class=token-line>{line}</div>", "<div class=token-line>\n</div>")
    + "</pre>",
    "highlight.js": "<pre><code class='hljs python'><table>"
    + each_line(
        "<tr><td class='hljs-ln-line hljs-ln-numbers'>{n}<td class='hljs-ln-line hljs-ln-code'>{line}"
    )
    + "</table></code></pre>",
    "shiki": "<pre data-language=python>"
    + each_line("<span class=line>{line}</span>", between="\n")
    + "</pre>",
    "shiki minified": f"<pre data-language=python>{each_line('<span class=line>{line}</span>')}</pre>",
    "gutter beside": f"<div class=language-python><pre>{LINES}</pre><div>1<br>2<br>3</div></div>",
    "codemirror 5": "<div class=CodeMirror data-lang=python>"
    "<div class=CodeMirror-measure><pre>xxx</pre></div>"
    + each_line(
        "<div><div class=CodeMirror-linenumber>{n}</div><pre class=CodeMirror-line>{line}\u200b</pre></div>"
    )
    + "</div>",
    "codemirror 6": "<div class=cm-editor><div class=cm-gutters><div>1</div><div>2</div></div>"
    "<div class=cm-content data-language=python>"
    + each_line("<div class=cm-line>{line}</div>", "<div class=cm-line><br></div>")
    + "</div></div>",
    "github": "<table data-tagsearch-lang=Python>"
    + each_line("<tr>\n <td class=blob-num> </td>\n <td class='blob-code js-file-line'>{line}</td>\n</tr>")
    + "</table>",
    "syntaxhighlighter": "<div class='syntaxhighlighter py'><div class=toolbar>?</div>"
    "<table><tr><td class=gutter>"
    + each_line("<div class=line>{n}</div>")
    + "<td class=code>"
    + each_line("<div class=line><code>{line}</code></div>").replace("    ", "&nbsp;" * 4)
    + "</table></div>",
    "prettify": f"<pre class=lang-python><ol class=linenums>{each_line('<li>{line}</li>')}</ol></pre>",
    "code with breaks": f"<code class=language-python>{LINES.replace(chr(10), '<br>')}</code>",
}


@pytest.mark.parametrize("markup", HIGHLIGHTERS.values(), ids=HIGHLIGHTERS)
def test_code_keeps_its_lines_and_language_and_loses_its_gutter(markup):
    assert convert(markup) == f"```python\n{LINES}\n```"
    assert convert(markup, "text") == LINES
    assert convert(markup, "clean_html") == f'<pre><code class="language-python">{LINES}</code></pre>'


@pytest.mark.parametrize(
    ("markup", "code"),
    [
        ("<pre><span class='code-line line-number'>41\n</span><span class=mi>42</span></pre>", "41\n42"),
        ("<pre>at main.c:<span class=line>12</span>: here</pre>", "at main.c:12: here"),
        ("<pre><span aria-hidden=true>  </span>10<sup>3</sup></pre>", "  10^3"),
        ("<pre>seq 2\necho</pre><pre>1\n2</pre>", "seq 2\necho\n1\n2"),
    ],
)
def test_numbers_that_belong_to_the_code_stay(markup, code):
    assert convert(markup, "text") == code


SPANS = (
    "<table><caption>Levels</caption><thead><tr><th rowspan=2>River<th colspan=2>Metres<tr><th>High<th>Low"
    "<tbody><tr><td rowspan=2>Aire<td>1<td>2<tr><td><td>4<tr><th colspan=99>South"
    "<tr><td>Exe<td colspan=2>5</table>"
)


def test_every_value_of_a_table_stays_in_its_column():
    assert convert(SPANS).split("\n") == [
        "Levels",
        "",
        "| River | Metres / High | Metres / Low |",
        "| --- | --- | --- |",
        "| Aire | 1 | 2 |",
        "| Aire |  | 4 |",
        "| South |  |  |",
        "| Exe | 5 | 5 |",
    ]
    assert convert(SPANS, "text") == (
        "Levels\nRiver\tMetres\t\n\tHigh\tLow\nAire\t1\t2\n\t\t4\nSouth\t\t\nExe\t5\t"
    )
    assert '<tr><td rowspan="2">Aire</td><td>1</td><td>2</td></tr>' in convert(SPANS, "clean_html")


@pytest.mark.parametrize(
    ("markup", "markdown", "text"),
    [
        (
            "<table><tr><th>Depth<td>5<tr><th>Banks<td><p>a|b<ul><li>c</ul></table>",
            "|  |  |\n| --- | --- |\n| Depth | 5 |\n| Banks | a\\|b<br>• c |",
            "Depth\t5\nBanks\ta|b c",
        ),
        (
            "<div role=table><div role=row><b role=columnheader>A</b><b role=columnheader>B</b></div>"
            "<div role=row><span role=cell>1</span><span role=cell>2</span></div></div>",
            "| A | B |\n| --- | --- |\n| 1 | 2 |",
            "A\tB\n1\t2",
        ),
        (
            "<table><tr><td>River<td>High<td>Low<tr><td>Exe<td>1<td>2</table>",
            "| River | High | Low |\n| --- | --- | --- |\n| Exe | 1 | 2 |",
            "River\tHigh\tLow\nExe\t1\t2",
        ),
        (
            "<table><tr><th>A<th>B<tr><td><svg aria-label=Yes></svg><td><pre>x | y\n  z</pre></table>",
            "| A | B |\n| --- | --- |\n| Yes | `x \\| y`<br>`  z` |",
            "A\tB\nYes\tx | y\n\t  z",
        ),
        (
            "<table><tr><td>Side<td><table><tr><th>A<th>B<tr><td>1<td>2</table></table>",
            "Side\n\n| A | B |\n| --- | --- |\n| 1 | 2 |",
            "Side\nA\tB\n1\t2",
        ),
        ("<table><tr><td><b>A</b><td><b>B</b></table>", "|  |  |\n| --- | --- |\n| **A** | **B** |", "A\tB"),
        ("<table><tr><td class=gutter><td><p>A<pre>b</pre></table>", "A\n\n```\nb\n```", "A\nb"),
        ("<table role=presentation><tr><td>1<td>2</table>", "1\n\n2", "1\n2"),
    ],
)
def test_kinds_of_table(markup, markdown, text):
    assert (convert(markup), convert(markup, "text")) == (markdown, text)


MATHML = "<math><msup><mn>2</mn><mn>8</mn></msup></math>"
GLYPH = "<mjx-mn><mjx-c class=mjx-c3{}></mjx-c></mjx-mn>"


@pytest.mark.parametrize(
    ("markup", "markdown", "text"),
    [
        ("2<sup>8</sup> 2<sup>-n</sup>", "2<sup>8</sup> 2<sup>-n</sup>", "2^8 2^-n"),
        ("2<sup>n+1</sup> 2<sup>2<sup>3</sup></sup>", "2<sup>n+1</sup> 2<sup>2^3</sup>", "2^(n+1) 2^(2^3)"),
        ("2<span style='vertical-align:super'>8</span>", "2<sup>8</sup>", "2^8"),
        ("11<sub>2</sub> log<sub>2</sub>8", "11<sub>2</sub> log<sub>2</sub>8", "11_2 log2 8"),
        ("4<sup>th</sup> CO<sub>2</sub>", "4<sup>th</sup> CO<sub>2</sub>", "4th CO2"),
        ("in 1947.<sup>12</sup>", "in 1947.<sup>12</sup>", "in 1947.^12"),
        (
            "1947<sup><a href=#n>3</a></sup> rain<a href=#m><sup>4</sup></a>",
            "1947[3] rain[4]",
            "1947[3] rain4",
        ),
        ("1947<a href=#n role=doc-noteref>3</a>", "1947[3]", None),
        ("2<sup>3</sup>/<sub>4</sub>", "2 3/4", None),
        ("2<span class=num>3</span><span class=sr-only>/</span><span class=den>4</span>", "2 3/4", None),
        ("£24<sup>95</sup> 1.024<sup>50</sup> € $7.<sup>25</sup>", "£24.95 1.024,50 € $7.25", None),
        ("<span>24</span> <span class=price-cents>95</span>", "24.95", None),
        ("$24<small>95</small> $1<span style='font-size:60%'>05</span>", "$24.95 $1.05", None),
        ("<span class=c1>19</span><span class=c2>47</span>", "1947", None),
        ("$10<sup>12</sup>", "$10<sup>12</sup>", "$10^12"),
        (
            "<del>£30</del><ins>£24</ins> <i class=old-price>31</i>25",
            "~~£30~~ £24 *~~31~~* 25",
            "~~£30~~ £24 ~~31~~ 25",
        ),
        ("<span class=strike-price-box>£30 now £24</span>", "£30 now £24", None),
        ("<s>dry</s> wet", "~~dry~~ wet", "dry wet"),
        ("<span>7</span><span>30</span> 4<svg></svg>12 <a>1</a><a>2</a>", "7 30 4 12 1 2", None),
        (
            "1<span>0</span> <span lang=en>19</span><span lang=en>47</span> 1<!---->0 1<wbr>0",
            "10 1947 10 10",
            None,
        ),
        ("<span class=sr-only>$8.50</span><span aria-hidden=true>$<b>8</b><b>50</b></span>", "$8.50", None),
        ("<ruby>川<rt>3</rt></ruby>4 <ruby>1<rp>(<rt>2<rp>)</ruby> 1&shy;000", "川(3)4 1(2) 1000", None),
        ("<m:math><m:msup><m:mn>2</m:mn><m:mn>8</m:mn></m:msup></m:math>", "$2^{8}$", None),
        (r"<span class=arithmatex>\[2^8\]</span>", "$$2^8$$", r"\[2^8\]"),
        (MATHML, "$2^{8}$", None),
        (
            "<math><mn>2</mn><mfrac><mn>3</mn><msqrt><mn>4</mn></msqrt></mfrac></math>",
            r"$2\frac{3}{\sqrt{4}}$",
            None,
        ),
        ("<math><mn>2</mn><mn>3</mn><mo>%</mo></math>", r"$2\ 3\%$", None),
        (f"<span class=katex><span>{MATHML}</span><span aria-hidden=true>28</span></span>", "$2^{8}$", None),
        (
            "<span class=MathJax_Preview>28</span><span class=MathJax>28</span>"
            "<script type=math/tex>2^8</script>",
            "$2^8$",
            None,
        ),
        (f"<script type=math/mml>{MATHML}</script>", "$2^{8}$", None),
        (
            f"<mjx-container><mjx-math><mjx-msup>{GLYPH.format(2)}"
            f"<mjx-script>{GLYPH.format(8)}</mjx-container>",
            "$2^{8}$",
            None,
        ),
        (
            "<mjx-container display=true><svg><g data-mml-node=mfrac>"
            "<g data-mml-node=mn><use data-c=31 /></g>"
            "<g data-mml-node=mn><use data-c=32 /></g><rect /></g></svg></mjx-container>",
            r"$$\frac{1}{2}$$",
            None,
        ),
        (
            "<span class=mwe-math-element><span style='display:none'>"
            "<math alttext='{\\displaystyle 2^8}'></math></span><img src=f.svg alt=28></span>",
            "$2^8$",
            None,
        ),
        (r"<span class=math>\(2*3&lt;b\)</span>", "$2 * 3< b$", r"\(2*3<b\)"),
    ],
)
def test_no_number_reads_as_another(markup, markdown, text):
    assert convert(f"<p>{markup}</p>") == markdown
    assert convert(f"<p>{markup}</p>", "text") == (text or markdown)


@pytest.mark.parametrize(
    ("markup", "markdown", "html"),
    [
        ("<ol start=120><li>a<li>b</ol>", "120. a\n121. b", '<ol start="120">'),
        ("<ol><li>a</ol><ol><li>b</ol>", "1. a\n\n1) b", "</ol>\n<ol>"),
        ("<ol reversed><li>a<li>b</ol>", "- 2\\. a\n- 1\\. b", '<ol start="2">\n<li>a</li>\n<li value="1">'),
        ("<ol><li>a<li><li>b<li value=9>c</ol>", "- 1\\. a\n- 3\\. b\n- 9\\. c", '<li value="3">b'),
        ("<ol type=I start=4><li>a</ol>", "- IV. a", '<ol start="4" type="I">'),
        ("<ol style='list-style:lower-alpha' start=27><li>a</ol>", "- aa. a", 'type="a"'),
        ("<ul><li>a</li><ol start=3><li>b</ol></ul>", "- a\n\n  3. b", '<li><p>a</p>\n<ol start="3">'),
        ("<ol><li>Run<pre>a\n```</pre></ol>", "1. Run\n\n   ````\n   a\n   ```\n   ````", "<pre>"),
        ("<p>1947. A flood<br>- 3 m", "1947\\. A flood  \n\\- 3 m", "<p>1947. A flood<br>- 3 m</p>"),
        ("<dl><dt>Weir<dd>A low dam</dl>", "**Weir**\n\nA low dam", "<dt>Weir</dt>\n<dd>A low dam</dd>"),
        ("<details><summary>Why?</summary>Rain</details>", "**Why?**\n\nRain", "<strong>Why?</strong>"),
    ],
)
def test_lists_keep_their_numbers_and_terms(markup, markdown, html):
    assert convert(markup) == markdown
    assert html in convert(markup, "clean_html")


@pytest.mark.parametrize(
    "markup",
    [
        "<img src='data:image/gif;base64,R0' data-src=weir.jpg alt=Weir>",
        "<img src=/img/placeholder.png data-srcset='small,1.jpg 300w, weir.jpg 900w' alt=Weir>",
        "<img srcset='small.jpg, weir.jpg 2x' alt=Weir>",
        "<picture><source srcset=weir.jpg><img src=blank.gif alt=Weir></picture>",
        "<img class=lazy src=blur.jpg alt=Weir><noscript><img src=weir.jpg></noscript>",
        "<noscript><img src=weir.jpg alt=Weir></noscript><img src=count.gif width=1 height=1>",
    ],
)
def test_an_image_has_its_real_url_once(markup):
    assert convert(f"<p>{markup}</p>") == "![Weir](https://shop.test/p/weir.jpg)"


def test_links_and_images_can_be_left_out():
    markup = "<p><a href=/a>Weir</a><img src=w.jpg alt=W>"
    markup += "<table><tr><th>A<th>B<tr><td>1<td><img src=y.png alt=Yes></table>"
    assert convert(markup, links="text", images=False) == "Weir\n\n| A | B |\n| --- | --- |\n| 1 | Yes |"
    assert convert(markup, "clean_html", links="text", images=False).startswith("<p>Weir</p>")


def test_code_that_a_selector_takes_from_its_block_keeps_its_lines():
    html = page(f"{prose(3)}<pre><code>{LINES}</code></pre>")
    content = read(html, formats=("markdown",), extract=Extract(main="pre code")).content
    assert content["markdown"] == f"```\n{LINES}\n```"


def test_a_link_around_several_blocks_is_written_once():
    assert convert("<a href=/a><h2>Weir</h2><p>A dam</p></a>") == "## [Weir](https://shop.test/a)\n\nA dam"


def test_a_signature_is_code():
    markup = (
        "<dl class='py function'><dt class='sig sig-object'><span>gauge.</span><b>read</b>(<em>*ids</em>,\n"
        "<a href=/int>unit=1</a>)<span class=viewcode-link>[source]</span>"
        "<a class=headerlink href=#read>¶</a></dt><dd><p>Reads it.</dd></dl>"
    )
    assert convert(markup) == "```python\ngauge.read(*ids, unit=1)\n```\n\nReads it."


@pytest.mark.parametrize(
    ("markup", "title"),
    [
        ("<div class='admonition warning'><p class=admonition-title>Warning<p>Deep.</div>", "Warning"),
        ("<div class=caution><h3 class=title>Caution</h3><p>Deep.</div>", "Caution"),
        ("<div class='custom-block tip'><p class=custom-block-title>TIP<p>Deep.</div>", "Tip"),
        ("<div class='alert alert-danger' role=alert>Deep.</div>", "Danger"),
        ("<div class='admonitionblock note'><table><tr><td class=icon><td>Deep.</table></div>", "Note"),
        ("<details class=warning><summary>At the weir</summary>Deep.</details>", "Warning: At the weir"),
        (
            "<aside class='starlight-aside starlight-aside--caution'><p>Caution<div>Deep.</div></aside>",
            "Caution",
        ),
        ("<aside role=note class=warning><b>Warning:</b> Deep.</aside>", "Warning"),
    ],
)
def test_admonitions_have_one_form(markup, title):
    assert convert(markup) == f"> **{title}**\n>\n> Deep."
    assert convert(markup, "clean_html") == (
        f"<blockquote><p><strong>{title}</strong></p>\n<p>Deep.</p></blockquote>"
    )


def test_a_footnote_keeps_its_mark_and_loses_its_link_back():
    markup = "<aside class=footnote><span class=label>[2]</span><p>At noon. <a href=#r2>↩</a></p></aside>"
    assert convert(markup) == "[2] At noon."
    assert convert("<p><a href=#r2><sup>[2] </sup></a>At noon.") == "[2] At noon."


def test_chunks_are_made_of_the_markdown():
    html = page(f"<main><h1>Gauges</h1>{prose(1)}<h2>Weirs</h2>{prose(2)}</main>")
    content = read(html, formats=("chunks", "markdown"), extract=Extract(chunk_chars=300)).content
    assert "\n\n".join(chunk["text"] for chunk in content["chunks"]) == content["markdown"]
    assert [chunk["headings"][-1] for chunk in content["chunks"]] == ["Gauges", "Weirs", "Weirs"]


@pytest.mark.parametrize(
    "opening",
    [
        "<ul><li>",
        "<blockquote>",
        "<table><tr><td>1<td>",
        "<b><sup>",
        "<div class=note>",
        "<pre><span>",
        "<math><mrow>",
    ],
)
def test_deep_nesting_loses_no_text(opening):
    content = read(
        page(f"<main>{prose(3)}{opening * 1100}bottom"), formats=("markdown", "clean_html", "text")
    ).content
    assert [name for name, text in content.items() if "bottom" not in text or len(text) > 60_000] == []


def test_huge_spans_do_not_multiply_the_output():
    row = "<tr>" + "<td colspan=1000 rowspan=1000>7" * 20
    markdown = convert(f"<table>{row * 50}</table>")
    assert markdown.count("7") == 1000
    assert len(markdown) < 10_000
