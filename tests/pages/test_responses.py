"""How a response becomes a page: its real type, the source of its chunks, and its identity."""

import msgspec
import pytest

from fetchline.client.values import public_outcome
from fetchline.messages.outcome import Outcome
from fetchline.pages.body import read_body
from fetchline.pages.content.formats import collect_formats
from fetchline.pages.reading import read_if_cheap, read_page
from fetchline.pages.responses import build_task, identify_page
from fetchline.settings import Policy, settings_from
from tests.cli.test_output import record
from tests.pages.documents.files import SCAN, docx, pdf, run, text
from tests.support.pages import LOGIN_FORM, URL, article, call_for, finish, page, response_of

FEES = pdf(text(50, 70, "Fees", 20) + text(50, 100, "The fee is 5 euros."))
PNG = b"\x89PNG\r\n\x1a\n\0"


def task_for(response, *formats, policy=None, **call):
    call = call_for(formats=formats, **call)
    body = read_body(response.body, response.headers.get("content-type"))
    return build_task(
        call, response, msgspec.convert(policy or {}, Policy), body, identify_page(call, response, "", "")
    )


def read(data, content_type, *formats, **call):
    return read_page(task_for(response_of(data, content_type=content_type), *formats, **call))


@pytest.mark.parametrize("before", [b"", b"\r\n", b"\xef\xbb\xbf", b"<b>Warning</b>: no cache<br>\n"])
@pytest.mark.parametrize("content_type", ["text/html", "application/octet-stream", None])
def test_a_pdf_is_known_by_its_bytes(before, content_type):
    assert read_body(before + FEES, content_type).media_type == "application/pdf"
    assert read(before + FEES, content_type, "markdown").content == {
        "markdown": "# Fees\n\nThe fee is 5 euros."
    }


def test_other_bodies_are_known_by_their_bytes_too():
    letter = docx(f"<w:p>{run('Dear reader')}</w:p>")
    assert read_body(letter, "text/html").media_type.endswith("wordprocessingml.document")
    assert read(letter, "application/pdf", "text").content == {"text": "Dear reader"}
    assert read_body(page("A PDF starts with %PDF-1.7").encode(), "text/html").kind == "html"
    for content_type in ("application/vnd.ms-excel", "application/octet-stream"):
        assert read(b"item,price\ncup,4", content_type, "text").content == {"text": "item,price\ncup,4"}


@pytest.mark.parametrize("name", ["raw", "markdown"])
def test_a_login_page_that_is_sent_as_a_pdf_is_judged_as_a_page(name):
    login = page(f"<h1>Sign in</h1>{LOGIN_FORM}", "Sign in")
    assert read(login, "application/pdf", name).rejection.code == "content.login"


@pytest.mark.parametrize(
    "asked", [{"formats": ["text"]}, {"expect": {"contains": ["fee"]}}, {"track_changes": True}]
)
def test_a_document_is_never_converted_on_the_event_loop(asked):
    asked = dict(asked)
    assert read_if_cheap(task_for(response_of(FEES), *asked.pop("formats", ()), **asked)) is None


@pytest.mark.parametrize("name", ["html", "raw"])
def test_a_document_that_is_wanted_as_bytes_is_not_converted(name):
    found = read_if_cheap(task_for(response_of(b"%PDF-broken"), name, track_changes=True))
    assert (found.rejection, found.text_sha256) == (None, None)


@pytest.mark.parametrize(
    ("data", "expect", "code"),
    [
        (FEES, {"contains": ["fee is 5"], "content_type": "pdf", "fields": {"heading": "h1"}}, None),
        (FEES, {"contains": ["fee is 9"]}, "content.missing_field"),
        (FEES, {"not_contains": ["euros"]}, "content.wrong_page"),
        (pdf(SCAN), {"contains": ["fee"]}, "content.unsupported"),
        (pdf(SCAN), {"not_contains": ["fee"]}, None),
        (PNG, {"contains": ["fee"], "content_type": "pdf"}, "content.wrong_type"),
    ],
    ids=range(6),
)
def test_rules_apply_to_a_documents_text(data, expect, code):
    rejection = read(data, None, "raw", expect=expect).rejection
    assert (rejection and rejection.code) == code


def test_a_document_can_be_an_article():
    data = pdf(
        text(50, 70, "Fees", 20) + "".join(text(50, y, "The fee is 5 euros.") for y in range(100, 300, 12))
    )
    fields = read(data, None, expect={"kind": "article"}).fields
    assert fields["title"] == "Fees" and fields["body"].startswith("The fee is 5 euros.")


def test_a_document_changes_only_if_its_text_does():
    versions = (
        FEES,
        FEES + b"% saved again\n",
        pdf(text(50, 70, "Fees", 20) + text(50, 100, "The fee is 9 euros.")),
    )
    first, saved, edited = (read(data, None, "chunks", track_changes=True).text_sha256 for data in versions)
    assert first == saved != edited
    assert read(PNG, None, track_changes=True).rejection is None


def test_a_sources_main_selector_does_not_apply_to_its_documents():
    found = read(FEES, None, "markdown", policy={"extract": {"main": "#content", "exclude": ["h1"]}})
    assert found.content == {"markdown": "The fee is 5 euros."}


async def test_a_helper_process_converts_a_document_and_large_chunks_go_to_the_store(tmp_path):
    call = call_for(formats=("markdown", "chunks", "raw"))
    _, seen = await finish(tmp_path, response_of(FEES), call, store={"inline_max_bytes": 100})
    assert (seen["title"], seen["content"]) == ("Fees", {"markdown": "# Fees\n\nThe fee is 5 euros."})
    assert sorted(seen["refs"]) == ["chunks", "raw"]
    ended = msgspec.json.decode(record(**seen), type=Outcome)
    resolved = await public_outcome(ended, settings_from({"store": {"url": str(tmp_path)}}), resolve=True)
    assert [chunk["headings"] for chunk in resolved.page.content["chunks"]] == [["Fees"]]


@pytest.mark.parametrize(
    ("body", "content_type", "start"),
    [
        (article(), "text/html", "# The spring flood"),
        ("# Notes\n\n" + "Go on. " * 99, "text/markdown", "# Notes"),
    ],
    ids=["html", "text"],
)
def test_chunks_have_the_size_that_the_request_sets(body, content_type, start):
    found = read(body, content_type, "chunks", request={"extract": {"chunk_chars": 300}}).content["chunks"]
    assert found[0]["text"].startswith(start) and 200 < max(len(chunk["text"]) for chunk in found) <= 300


@pytest.mark.parametrize(
    ("body", "extract", "start"),
    [
        (article(), {"chunk_chars": 5000}, "# Their own"),
        (b"", None, "# Their own"),
        (pdf(SCAN), None, "# Their own"),
        (article(), {"exclude": ["h1"]}, "The river"),
    ],
    ids=range(4),
)
def test_a_providers_markdown_is_chunked_unless_extract_must_shape_it(body, extract, start):
    response = response_of(
        body, supplied={"markdown": "# Their own\n\n" + "The provider wrote this text. " * 20}
    )
    made = read_page(task_for(response, "markdown", "chunks", request={"extract": extract})).content
    content = collect_formats(("markdown", "chunks"), response, read_body(response.body, None), made)
    assert content["markdown"].startswith(start) and content["chunks"][0]["text"].startswith(start)


def identity(fragment, *, render=True, final=None):
    call = call_for(URL + fragment, request={"render": render})
    return identify_page(call, response_of("", url=final or URL + fragment), "shop.test", "")


def test_each_rendered_route_has_its_own_key():
    routes = ["", "#/item/kettle", "#/item/teapot", "#!item/kettle", "#/?page=2"]
    assert len({identity(route).record_key for route in routes}) == len(routes)
    assert identity("#/%61?b=1&utm_source=x&a=2#top").canonical_url == f"{URL}#/a?a=2&b=1"
    assert identity("#/item/kettle", final=URL).record_key == identity("#/item/kettle").record_key
    assert identity("#/old", final=f"{URL}#/new").canonical_url == f"{URL}#/new"


@pytest.mark.parametrize(
    ("fragment", "render"), [("#reviews", True), ("#/", True), ("#!/", True), ("#/a", False)]
)
def test_other_fragments_count_for_nothing(fragment, render):
    assert identity(fragment, render=render)[1:] == identity("", render=False)[1:]
