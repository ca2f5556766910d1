import gzip
from collections import Counter

import pytest

from fetchline.messages.reasons import Code
from fetchline.pages.body import read_body
from fetchline.pages.verdict.fast_check import fast_check
from fetchline.pages.verdict.signals import WordMatcher
from tests.support.pages import (
    APP,
    BANNER,
    CAPTCHA,
    FOOTER,
    LOGIN_FORM,
    MENU,
    SENTENCE,
    URL,
    WALL_SCRIPT,
    article,
    page,
    prose,
    read,
    samples,
    shared,
    verdict,
)

BAD = [
    ("challenge", page("<p>Something about your browser is odd.</p>", "Pardon Our Interruption")),
    ("challenge", page(WALL_SCRIPT, "")),
    ("challenge", page("<p>Bitte bestätigen Sie, dass Sie kein Roboter sind.</p>")),
    ("challenge", page("<h1>Вы не робот?</h1>")),
    ("challenge", page("<p>请完成安全验证</p>")),
    ("challenge", page("<div class='g-recaptcha'></div><button>Continue</button>")),
    ("denied", page("<h1>Sorry, you have been blocked</h1>" + prose(2))),
    ("denied", page("<p>This content is not available in your region.</p>")),
    ("denied", page("<h1>Accès refusé</h1>")),
    ("login", page(MENU + LOGIN_FORM + FOOTER, "Sign in | Riverside")),
    ("login", page(LOGIN_FORM)),
    ("login", page("<h1>ログイン</h1><input type=email>")),
    ("consent", page(BANNER)),
    (
        "consent",
        page("<p>Wir und unsere Partner nutzen Cookies und Tracking.</p><button>Alle akzeptieren</button>"),
    ),
    ("js_shell", page(f"<div id=root></div>{APP}")),
    ("js_shell", page(f"{MENU}<div id=app></div>{FOOTER}{BANNER}{APP}")),
    ("js_shell", page(f"<p>Chargement…</p>{APP}")),
    ("js_shell", page(f"<p>Please enable JavaScript to see this page.</p>{APP}")),
    ("js_shell", page("<p>{{ item.name }}</p>" * 20 + APP)),
    ("empty", ""),
    ("empty", page(" <div>&nbsp;</div> ")),
    ("placeholder", page("<p>The domain river.test may be for sale.</p>", "river.test")),
    ("placeholder", page("<h1>Welcome to nginx!</h1>")),
    ("placeholder", page("<p>Hier entsteht eine neue Internetpräsenz.</p>")),
    ("maintenance", page(f"{MENU}<h2>We’ll be right back</h2>{FOOTER}")),
    ("maintenance", page("<h1>Error establishing a database connection</h1>")),
    ("maintenance", page("<p>Estamos en mantenimiento.</p>")),
    ("soft_404", page("Page not found")),
    ("soft_404", page(f"{MENU}<h1>Oops! That page can’t be found.</h1>{prose(3)}{FOOTER}")),
    ("soft_404", page(f"<h1>404</h1>{prose(12)}", "Seite nicht gefunden – Riverside")),
    ("soft_404", page("<h1>お探しのページは見つかりませんでした</h1>")),
    ("soft_404", page("<p>A página que você procura não existe.</p>")),
    ("soft_404", page("<h2>Aradığınız sayfa bulunamadı</h2>")),
    ("wrong_page", page("Moved.", head='<meta http-equiv="Refresh" content="0; url=/elsewhere">')),
]

GOOD = {
    "an article with a wall's script and a captcha": article(WALL_SCRIPT + CAPTCHA),
    "a short article with them": article(WALL_SCRIPT + CAPTCHA, paragraphs=1),
    "a short article with a cookie banner": article(BANNER, paragraphs=1),
    "a short article with an unnamed banner": article(
        "<div>We use cookies. <button>Accept</button></div>", paragraphs=1
    ),
    "a short article with a login box": article(f"<h2>Log in</h2>{LOGIN_FORM}", paragraphs=1),
    "a login box before the article": page(f"<h3>Log in</h3>{LOGIN_FORM}<h1>Floods</h1>{prose(3)}"),
    "a contact form with a captcha": page(f"<h1>Contact</h1>{CAPTCHA}"),
    "one word": page("ok"),
    "one line and a script": page(f"<h1>Opening hours</h1><p>Nine to five.</p>{APP}"),
    "a picture": page("<img src=flood.jpg>"),
    "a list of links": page("<a href=/a>Minutes of the May meeting</a>" * 30 + APP),
    "an article about an error": article(
        title="404 Not Found: what it means and how to mend it", paragraphs=3
    ),
    "an article that quotes one": article(title='Why you see "Access Denied"', paragraphs=2),
    "an entry on an error": page(
        "<h1>404 Not Found</h1>" + f"<p>A 404 is common. {SENTENCE}</p>" * 20, "404 Not Found"
    ),
    "a story with a wall's name": article(title="Just a moment", paragraphs=8),
    "a trade called maintenance": article(title="Maintenance", paragraphs=2),
    "a recipe for cookies": page(
        "<h1>Oat cookies</h1><div class=cookie>Bake the cookies for ten minutes.</div>"
    ),
    "a page that scripts reveal": page(f"<div style='display:none'><h1>Floods</h1>{prose(3)}</div>{APP}"),
    "a fallback for crawlers": page(f"<div id=app></div><noscript>{prose(4)}</noscript>{APP}"),
    "an unclosed menu": page(f"<nav><a href=/>Home</a>{prose(6)}{APP}"),
}


@pytest.mark.parametrize(("code", "markup"), BAD, ids=[f"{code}-{n}" for n, (code, _) in enumerate(BAD)])
def test_a_page_that_stands_in_for_another_gets_its_code(code, markup):
    assert verdict(markup) == code


@pytest.mark.parametrize("name", GOOD)
def test_a_good_page_is_kept(name):
    assert read(GOOD[name]).rejection is None


@pytest.mark.parametrize(("code", "markup"), samples("bad"))
def test_each_kind_of_wall_and_error_gets_its_code(code, markup):
    assert verdict(markup) == code


@pytest.mark.parametrize(("group", "markup"), samples("good"))
def test_each_kind_of_good_page_that_resembles_one_is_kept(group, markup):
    assert read(markup).rejection is None


@pytest.mark.parametrize(
    "path", ["/catalog-online", "/blog-interview", "/design-in-wood", "/p/1?next=/login"]
)
def test_a_url_that_only_resembles_a_login_pages_does_not_excuse_one(path):
    assert verdict(page(LOGIN_FORM, "Log in"), url=f"https://shop.test{path}") == "login"


@pytest.mark.parametrize(("path", "expected"), [("/cookies", "accepted"), ("/consent", "consent")])
def test_only_the_page_on_cookies_may_be_all_about_them(path, expected):
    markup = page("<p>We and our partners use cookies.</p><button>Accept</button>")
    assert verdict(markup, url=f"https://shop.test{path}") == expected


@pytest.mark.parametrize(
    ("markup", "is_clearly_good"),
    [
        (article(paragraphs=3), True),
        (page(f"{MENU}<main>{prose(3)}</main>{FOOTER}"), True),
        (page(f"<div>{prose(12)}</div><main><p>Hello</p></main>{prose(12)}"), False),
        (page(f"<h1>Hello</h1><div class=site-footer>{prose(8)}</div>"), False),
        (page(f"<h1>Hello</h1><p>The page you asked for does not exist.</p>{prose(3)}"), False),
        (page(f"<h1>Hello</h1><p>Forgotten your password?</p>{LOGIN_FORM}{prose(3)}"), False),
        (page(f"<script>show('<h1>{SENTENCE * 40}')</script>"), False),
        (page(f"<h1><a href=/>Riverside</a></h1>{prose(12)}<main><h1>Not found</h1></main>"), False),
    ],
    ids=range(8),
)
def test_the_fast_check_clears_only_a_page_with_text_of_its_own_and_no_sign(markup, is_clearly_good):
    assert fast_check(markup.encode()).is_clearly_good == is_clearly_good


def test_the_detail_names_the_evidence():
    assert 'the title is "Pardon Our Interruption"' in read(BAD[0][1]).rejection.detail


def test_a_source_can_switch_a_code_off():
    assert verdict(page("Page not found"), skipped_codes=frozenset({Code.SOFT_404})) == "accepted"


@pytest.mark.parametrize(
    "path", ["/login", "/users/sign_in", "/wp-login.php", "/ucp.php?mode=login", "/register"]
)
def test_a_login_page_that_was_asked_for_is_good(path):
    assert verdict(page(LOGIN_FORM, "Log in"), url=f"https://shop.test{path}") == "accepted"


@pytest.mark.parametrize(
    ("asked", "final", "expected"),
    [
        ("shop.test/product/9", "shop.test/", "soft_404"),
        ("shop.test/product/9", "www.shop.test/en-gb/index.html?from=9", "soft_404"),
        ("shop.test/product/9", "shop.test/errors/404.html", "soft_404"),
        ("shop.test/orders", "shop.test/account/login?next=/orders", "login"),
        ("shop.test/news", "consent.shop.test/?to=/news", "consent"),
        ("shop.test/", "shop.test/", "accepted"),
        ("shop.test/", "shop.test/de/", "accepted"),
        ("shop.test/index.php", "shop.test/", "accepted"),
        ("shop.test/product/9", "shop.test/kettles/9", "accepted"),
        ("shop.test/product/9", "shop.test/?p=9", "accepted"),
        ("short.test/x7Yq", "shop.test/", "accepted"),
        ("shop.test/login", "sso.shop.test/authorize", "accepted"),
    ],
)
def test_where_a_redirect_leads_is_evidence(asked, final, expected):
    assert verdict(article(paragraphs=2), asked=f"https://{asked}", url=f"https://{final}") == expected


def test_a_rich_home_page_is_still_not_the_page_asked_for():
    assert verdict(article(), asked=URL, url="https://shop.test/") == "soft_404"


def test_a_vendors_header_stops_a_thin_page_and_not_an_article():
    headers = {"cf-mitigated": "challenge"}
    assert verdict(page("Hello"), headers=headers) == "challenge"
    assert verdict(article(), headers=headers) == "accepted"


@pytest.mark.parametrize("kind", ["json", "xml", "text"])
def test_other_kinds_are_not_judged_as_html(kind):
    assert verdict("<title>Page not found</title>", kind=kind) == "accepted"


@pytest.mark.parametrize(
    "wrapper", ["<script>{}</script>", "<!--{}-->", "<template>{}</template>", "<a b='>{}>'>"]
)
def test_the_fast_check_takes_no_unseen_text_for_prose(wrapper):
    assert fast_check(page(SENTENCE * 40).encode()).is_clearly_good
    assert not fast_check(page(wrapper.format(SENTENCE * 40)).encode()).is_clearly_good


def test_real_pages_are_kept_and_stopped():
    folder = shared("pages")
    wrong = Counter()
    for line in (folder / "index.tsv").read_text().splitlines()[1:]:
        name, label = line.split("\t")[:2]
        body = read_body(gzip.decompress((folder / name).read_bytes()), "text/html")
        if (verdict(body.text, kind=body.kind, url=None) == "accepted") != (label == "good"):
            wrong[label == "good"] += 1
    assert wrong[True] <= 1 and wrong[False] <= 1, wrong


def test_sorting_patterns_by_their_first_letter_changes_no_match():
    finder = WordMatcher(["(?:big|b?old) cat", "(?:a )?dog", "ox(?:en)?|yak", "e?mu", "猫", "héron"])
    text = "old cat big cat a dog yak mu emu bobcat foxes 白猫 heron"
    assert finder.find(text) == ["old cat", "big cat", "a dog", "yak", "mu", "emu", "heron", "猫"]
