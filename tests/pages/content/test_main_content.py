import pytest

from fetchline.messages.reasons import Code
from fetchline.messages.request import Extract
from tests.support.pages import SENTENCE, page, prose, read

NEWS = "https://daily.test/2031/04/the-spring-flood"
LINKS = "".join(f"<li><a href=/{n}>Elsewhere number {n}</a>" for n in range(6))
TEASERS = "".join(
    f"<div class=card><img src=/{n}.jpg><h3><a href=/{n}>Elsewhere, story {n}</a></h3><p>{SENTENCE}</p></div>"
    for n in range(5)
)


def markdown(body, *, url=NEWS, head="", **extract):
    result = read(
        page(body, "The spring flood", head),
        url=url,
        formats=("markdown",),
        extract=Extract(**extract),
        is_clearly_good=True,
    )
    return result.rejection or result.content["markdown"]


def story(inside="", after=""):
    return f"<div><div><h1>The spring flood</h1>{prose(3)}{inside}{prose(3)}</div>{after}</div>"


@pytest.mark.parametrize(
    "name", ["comments", "cookies", "share-mode", "related-tables", "pagination", "sidebar", "footer", "ads"]
)
@pytest.mark.parametrize(
    "content", ["<p>Kept, see <a href=/x>this</a>.</p>", "<ul><li><a href=/x>Kept</a></ul>"]
)
def test_a_section_is_not_judged_by_the_id_that_its_heading_gave_it(name, content):
    section = f"<section id={name}><h2>{name.replace('-', ' ').title()}</h2>{content}</section>"
    assert "Kept" in markdown(story(section))


@pytest.mark.parametrize(
    "content",
    [
        "<div class=dinner-menu><h2>Kept</h2><ul><li>Trout 14.00<li>Tart 5.50</ul></div>",
        "<div class=share-price><table><tr><th>Kept<td>102.5<tr><th>Close<td>99.1</table></div>",
        "<div class=cookie-recipe><p>Kept: two eggs, and a cup of sugar.</p></div>",
        "<aside><p>Kept, as the author's aside.</p></aside>",
        "<aside class='sidebar admonition warning'><a href=/x>Kept</a></aside>",
        "<aside role=doc-footnote><a href=#r>1</a> <a href=/x>Kept</a></aside>",
        "<div class=social-nav><pre class=comment>Kept()</pre><a href=/x>Run it somewhere else</a></div>",
        "<blockquote>Wet.<footer><a href=/x>Kept</a></footer></blockquote>",
        f"<h2>Books</h2><div><ul><li><a href=/k>Kept</a>{LINKS.replace('Elsewhere', 'Book')}</ul></div>",
        "<div class=tsd-comment><p>Kept, as <a href=/x>X</a>.</p><button>Copy</button><pre>a</pre></div>",
        "<div class=tags><p>Parameters</p><ul><li>Kept (<a href=/x>Int</a>): the level in metres</ul></div>",
        "<div class=card><p>Oars</p><div class=card-footer>Kept 12.00 <a href=/x>Buy</a></div></div>",
        "<div class=menu><div class=menu-item><b>Pie</b><div class=menu-note>Kept</div></div></div>",
        "<ul class=menu><li><a href=/pie>Kept pie of the day</a> 9.00 <button>Order</button></ul>",
        "<div class=promo-code>Kept</div>",
        "<form><p>Kept for €12</p><button>Buy</button></form>",
        "<p>Then press <button>Kept</button> to go on.</p>",
    ],
)
def test_a_name_or_a_tag_alone_drops_nothing(content):
    assert "Kept" in markdown(story(content))


@pytest.mark.parametrize(
    "clutter",
    [
        f"<nav><ul>{LINKS}</ul></nav>",
        f"<div class=mainMenu><ul>{LINKS}</ul></div>",
        "<div class=share-bar><a href=/f>Elsewhere</a></div>",
        f"<div class=newsletter><p>Elsewhere: {SENTENCE}</p><input name=mail></div>",
        "<div id=cookie-bar>Elsewhere we use cookies. <button>Fine</button></div>",
        f"<div class=x7>{TEASERS}</div>",
        "<div class=ad-slot>Advertisement</div>",
        "<p>Read more: <a href=/x>Elsewhere the river has also burst its banks</a></p>",
        "<form><label>Elsewhere <input name=q></label></form>",
        "<a class=edit href=https://git.test/docs/edit/main/a.md>Edit this page</a>",
    ],
)
def test_clutter_is_dropped_by_its_name_and_its_structure(clutter):
    made = markdown(story(prose(2) + clutter))
    assert made.count("was a lake.") == 24
    assert [word for word in ("Elsewhere", "Edit", "Advertisement") if word in made] == []


def test_permalinks_and_copy_buttons_are_dropped():
    section = "<h2 id=a>Levels<a href=#a>¶</a></h2><div><pre>gauge()</pre><button>Copy</button></div>"
    assert "## Levels\n\n```\ngauge()\n```\n\nThe river" in markdown(story(section))


def comments(count, name="comment"):
    return "".join(
        f"""<div class={name}><div class=profile><p><a href=/user/{n}>Writer{n}</a></p>
        <p>Joined 2019</p></div>
        <div class=text>Answer {n}. {SENTENCE * 2}</div><div class=signature>Motto. {SENTENCE}</div>
        <ul><li><a href=/quote/{n}>Quote</a></ul></div>"""
        for n in range(count)
    )


@pytest.mark.parametrize("count", [1, 30])
def test_the_comments_under_an_article_are_dropped(count):
    made = markdown(story(after=f"<div id=comments><h2>Comments</h2>{comments(count)}</div>"))
    assert made.count("was a lake.") == 18


@pytest.mark.parametrize(
    ("url", "name"), [("https://forum.test/t/flood/1", "comment"), ("https://anglers.test/p?x=1", "post")]
)
def test_a_forum_keeps_every_reply_with_its_author(url, name):
    made = markdown(f"<h1>The spring flood</h1><div id=comments>{comments(4, name)}</div>", url=url)
    for n in range(4):
        assert f"[Writer{n}](https://{url.split('/')[2]}/user/{n})\n\nAnswer {n}." in made
    assert [word for word in ("Joined", "Motto", "Quote") if word in made] == []


def test_a_product_keeps_its_rating_and_not_its_reviews():
    body = story("<div class=reviews><a href=#r>4.5 of 5</a></div>", f"<div id=reviews>{comments(3)}</div>")
    made = markdown(body, url="https://shop.test/products/oars")
    assert "4.5 of 5" in made
    assert "Answer" not in made


def test_teasers_are_the_content_of_a_listing():
    body = f"<main><h1>Floods</h1>{prose(2)}<div>{TEASERS}</div></main>"
    assert markdown(body, url="https://daily.test/category/floods/").count("Elsewhere") == 5


def test_the_items_of_a_listing_stay_whatever_they_are_named():
    items = "".join(
        f"<li class=ad-item><h2><a href=/{n}>Rowing boat {n}</a></h2>Hardly used" for n in range(9)
    )
    assert markdown(f"<h1>Boats</h1><ul>{items}</ul>", url="https://market.test/s").count("Hardly used") == 9


def test_a_page_of_nothing_but_links_keeps_them():
    assert markdown(f"<nav><ul>{LINKS}</ul></nav>").count("Elsewhere") == 6


def test_short_sections_stay_beside_a_long_one():
    parts = ["<h2>Name</h2><p>First.</p>", f"<h2>Options</h2>{prose(20)}", "<h2>Notes</h2><p>Last.</p>"]
    body = "".join(f"<div class=part{n}>{part}</div>" for n, part in enumerate(parts))
    made = markdown(f"<div>{body}</div>", url="https://tool.test/dump.html")
    assert made.startswith("## Name\n\nFirst.")
    assert made.endswith("## Notes\n\nLast.")


@pytest.mark.parametrize(
    "beside",
    [
        "Kept as loose text.",
        "<ul><li>Kept<li>Two</ul>",
        "<div><ul><li>Kept<li>Two</ul></div>",
        "<div><table><tr><td>Kept<td>2</table></div>",
        "<div><img src=/a.png alt=Kept></div>",
    ],
)
def test_what_has_no_prose_stays_between_the_title_and_the_text(beside):
    assert "Kept" in markdown(f"<div><h1>The spring flood</h1>{beside}<div class=text>{prose(8)}</div></div>")


def test_the_title_and_the_introduction_stay_when_they_stand_apart():
    body = f"""<div><header><div><a href=/>Elsewhere</a></div><h1>The spring flood</h1>
        <p>In short.</p></header>
        <div class=article-body>{prose(6)}</div><div>Elsewhere. {SENTENCE}</div></div>"""
    made = markdown(body)
    assert made.startswith("# The spring flood\n\nIn short.\n\nThe river")
    assert "Elsewhere" not in made


def test_an_article_that_is_split_in_two_stays_whole():
    body = f"<div class=free><h1>The spring flood</h1>{prose(9)}</div><div class=paid>{prose(3)}</div>"
    assert markdown(body).count("was a lake.") == 36


def test_a_title_may_be_made_of_blocks():
    assert markdown(f"<h1><div>The spring flood</div></h1><div>{prose(6)}</div>").startswith(
        "# The spring flood"
    )


def test_marked_content_is_trusted_over_longer_text_beside_it():
    made = markdown(f"<main><h1>The spring flood</h1>{prose(2)}</main><div>{prose(4)}</div>")
    assert made.count("was a lake.") == 6


@pytest.mark.parametrize(
    ("head", "wrapper"),
    [
        ("", "<div>Elsewhere</div><div class=theme-doc-markdown>{}</div>"),
        ("<meta name=generator content='mkdocs-9'>", "<p>Elsewhere</p><div role=main>{}</div>"),
        (
            "<meta name=generator content='DocBook XSL'>",
            "<div class=navheader><table><tr><th>Elsewhere</table></div>{}",
        ),
    ],
)
def test_a_manual_keeps_all_that_its_generator_marks(head, wrapper):
    content = "<h1>Index</h1><div class=related-links><a href=/a>Kept</a></div>"
    assert markdown(wrapper.format(content), head=head) == "# Index\n\n[Kept](https://daily.test/a)"


def test_every_match_of_main_is_the_content_in_document_order():
    body = story("<nav class=b><a href=/x>One</a></nav>", "<div class=a>Two <p class=b>Three</div>")
    assert markdown(body, main=".a, .b, nav") == "[One](https://daily.test/x)\n\nTwo\n\nThree"


def test_exclude_applies_with_and_without_main():
    body = story("<p class=a>Secret <b>word</b></p><p class=a>Other")
    assert markdown(body, main=".a", exclude=("b", ".a + .a")) == "Secret"
    assert "Secret" not in markdown(body, exclude=(".a",))
    assert markdown(body, exclude=("body",)) == ""


@pytest.mark.parametrize(
    ("extract", "detail"),
    [
        ({"main": "#absent"}, "extract.main (#absent) matches no visible element"),
        ({"main": "h1", "exclude": ("div",)}, "extract.main (h1) matches only what extract.exclude removes"),
    ],
)
def test_a_main_that_matches_nothing_is_a_rejection(extract, detail):
    rejection = markdown(story(), **extract)
    assert (rejection.code, rejection.detail, rejection.own_rule) == (Code.MISSING_FIELD, detail, True)


@pytest.mark.parametrize("opening", ["<div class=post>", "<div role=tabpanel hidden>", "<nav>", "<aside>"])
def test_deep_nesting_loses_nothing(opening):
    assert markdown(opening * 1500 + story()).count("was a lake.") == 18
