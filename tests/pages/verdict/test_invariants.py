"""What must hold of the verdict as a whole, whatever the signals and the weights are."""

import gzip
import re
from pathlib import Path

import pytest

from fetchline.messages.reasons import Code
from fetchline.pages.body import read_body
from fetchline.pages.verdict import judge
from fetchline.pages.verdict.fast_check import fast_check
from fetchline.pages.verdict.signals import fold
from tests.support.pages import APP, LOGIN_FORM, SENTENCE, URL, page, prose, read, samples, shared, verdict

SAMPLES = {sample.id: sample.values[1] for sample in samples("bad") + samples("good")}


@pytest.mark.parametrize(
    "asked",
    [{"formats": ("markdown", "clean_html", "text", "links")}, {"formats": ("chunks",), "hash_text": True}],
    ids=["formats", "chunks"],
)
def test_the_verdict_does_not_depend_on_the_formats_asked_for(asked):
    for name, markup in list(SAMPLES.items())[::3]:
        assert read(markup, **asked).rejection == read(markup).rejection, name


def test_the_fast_check_clears_no_bad_sample():
    assert [each.id for each in samples("bad") if fast_check(SAMPLES[each.id].encode()).is_clearly_good] == []


def test_the_fast_check_clears_no_real_page_that_the_full_verdict_stops():
    for path in shared("pages").glob("*.html.gz"):
        body = read_body(gzip.decompress(path.read_bytes()), "text/html")
        if fast_check(body.utf8).is_clearly_good:
            assert read(body.text, url=None, is_clearly_good=False).rejection is None, path.name


def test_each_weight_is_named_in_the_code_that_collects_evidence():
    source = "".join(path.read_text("utf-8") for path in Path(judge.__file__).parent.glob("*.py"))
    assert set(judge.stored_weights()) <= set(re.findall(r'"(\w+)"', source))


@pytest.mark.parametrize("paragraphs", range(7))
def test_a_wall_is_stopped_at_every_length_of_its_small_print(paragraphs):
    wall = "<p>We detected unusual traffic from your network. Show that you are not a robot.</p>"
    assert verdict(page(wall + prose(paragraphs))) == "challenge"


def test_a_long_code_or_url_does_not_count_as_text():
    assert verdict(page("<p>You have been blocked.</p>" + f"<p>{'x7Kq' * 40}</p>" * 80)) == "denied"


@pytest.mark.parametrize(
    "body",
    [
        "<h1>Mill Pottery</h1><div role=dialog><input type=password></div><p>See you in May.</p>",
        f"<main><h1>Mill Pottery</h1>{prose(3)}<input type=password></main>",
    ],
    ids=["dialog", "prose"],
)
def test_a_redirect_to_a_closed_shops_password_page_is_stopped(body):
    assert verdict(page(body, "Mill Pottery"), asked=URL, url="https://shop.test/password") == "login"


def test_a_redirect_to_a_login_url_needs_no_form():
    markup = page(f"<p>{SENTENCE * 8}</p>{APP}")
    assert verdict(markup, asked=URL, url="https://shop.test/login") == "login"


def test_the_words_of_an_allowed_page_do_not_give_it_another_code():
    markup = page(f"<h1>Log in</h1><p>Access to this site is restricted to staff.</p>{LOGIN_FORM}", "Log in")
    assert verdict(markup) == "login"
    assert verdict(markup, url="https://shop.test/login") == "accepted"
    assert verdict(markup, skipped_codes=frozenset({Code.LOGIN})) == "accepted"


def test_a_challenge_in_front_of_a_login_page_that_was_asked_for_is_stopped():
    markup = page("<h1>Log in</h1><div id='x' class=\"px-captcha\"></div>", "Log in")
    assert verdict(markup, url="https://shop.test/login") == "challenge"


@pytest.mark.parametrize(
    ("markdown", "expected"),
    [
        ("# Access denied\n\nAsk the owner of the site.", "denied"),
        ("Доступ к этому сайту ограничен по решению суда.", "denied"),
        ("# 502 Bad Gateway\n\nnginx", "maintenance"),
        ("Loading...", "js_shell"),
        ("# How to fix 502 Bad Gateway\n\nRestart the program behind the proxy.", "accepted"),
        (f"# The spring flood\n\n{SENTENCE}", "accepted"),
    ],
)
def test_a_providers_markdown_is_judged_as_a_page_is(markdown, expected):
    assert verdict(markdown, kind="text", is_page_rendering=True) == expected


def test_ascii_text_is_folded_as_any_other_is():
    text = "".join(map(chr, range(128))) + " It's  HERE "
    assert f"{fold(text)} e" == fold(f"{text}é")
