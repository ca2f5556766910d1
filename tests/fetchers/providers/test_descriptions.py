"""Providers that users add with a file or a class, and the settings and requests that are refused."""

import gzip
import hashlib
import hmac
import re
import sys
from pathlib import Path
from types import SimpleNamespace

import msgspec
import pytest
from aiohttp import web

from fetchline.demo.providers import GenericMock
from fetchline.demo.providers.base import ProviderMock, reply
from fetchline.errors import UsageError
from fetchline.fetchers.providers import Adapter
from fetchline.messages.request import Request
from tests.support.providers import KEY_ENV, URL, build, code_of, driving, page_of

DOCS = Path(__file__).parents[3] / "docs" / "provider-descriptions.md"
SECTION = {"base_url": "http://127.0.0.1:9", "api_key_env": KEY_ENV}

# The id comes in a header, progress by HTTP status alone, and the records by next URLs.
UNLOCKER = """
title = "Unlocker"
auth = { type = "query", name = "token" }
submit = { method = "POST", path = "/start", body = { url = "{{ url }}", note = "for {{ url }}" } }
poll = { path = "/answer/{{ id }}" }
replies = { rules = [{ status = [202], then = "done" }] }
result = { records = { items = "body.rows", next_url = "body.next" } }
formats = { data = { inline = "item", encoding = "json" } }

[job]
id = 'headers."x-response-id"'
state = "to_string(status)"
unknown_state = "provider.job_failed"
rules = [{ state = ["202"], then = "running" }, { state = ["200"], then = "done" }]
"""


class UnlockerMock(ProviderMock):
    kind = "unlocker"

    def routes(self):
        yield "submit", "POST", "/start", self._start
        yield "poll", "GET", "/answer/{id}", self._answer

    def authorised(self, call):
        return call.query.get("token") == self.key

    def _start(self, call, _):
        return web.Response(status=202, headers={"X-Response-Id": self.start_job(call).id})

    def _answer(self, call, job):
        if job.running:
            return reply({}, 203) if job.script.state else web.Response(status=202)
        page = int(call.query.get("page", 0))
        following = self.advertised_url(
            f"/answer/{job.id}?page={1 if job.script.error else page + 1}&token=old"
        )
        return reply({"rows": [page], "next": following if page < 2 else None})


@pytest.fixture
def described(tmp_path):
    def write(text):
        (tmp_path / "mine.toml").write_text(text)
        return str(tmp_path / "mine.toml")

    return write


async def test_a_file_adds_a_provider_whose_next_urls_are_pinned_to_its_origin(described):
    async with driving(UnlockerMock(), kind=described(UNLOCKER)) as driver:
        driver.mock.advertised_origin = "http://127.0.0.1:9"
        driver.mock.script(URL, pending_polls=1)
        assert page_of(await driver.run()).supplied == {"data": [0, 1, 2]}
        assert driver.mock.calls[0].body == {"url": URL, "note": f"for {URL}"}


async def test_a_next_urls_query_is_sent_as_it_was_written(described):
    query, sent = "after=%FF%20a+b,c&flag&page=2", []

    class Opaque(UnlockerMock):
        def advertised_url(self, path):
            return f"{path.partition('?')[0]}?token=old&{query}"

    async with driving(Opaque(), kind=described(UNLOCKER), on_step=sent.append) as driver:
        assert page_of(await driver.run()).supplied == {"data": [0, 2]}
    assert sent[-1].url.partition("?")[2].rpartition("&token=")[0] == query


@pytest.mark.parametrize(
    ("script", "code"),
    [
        ({"error": "stuck"}, "provider.bad_reply"),
        ({"pending_polls": 9, "state": "odd"}, "provider.job_failed"),
    ],
)
async def test_paging_that_does_not_advance_or_an_unknown_state_can_fail_the_call(described, script, code):
    async with driving(UnlockerMock(), kind=described(UNLOCKER)) as driver:
        driver.mock.script(URL, **script)
        assert code_of(await driver.run()) == code


async def test_the_examples_in_the_docs_load_and_the_first_runs(described):
    first, *others = re.findall(r"```toml\n((?:title|extends) =.*?)```", DOCS.read_text(), re.DOTALL)
    async with driving("generic", kind=described(first)) as driver:
        assert page_of(await driver.run()).status == 200
    (apify,) = others
    async with driving("apify", kind=described(apify)) as driver:
        driver.mock.script(URL, data=[{"html": "<p>Gone", "crawl": {"httpStatusCode": 404}}])
        page = page_of(await driver.run())
        assert (page.status, page.body) == (404, b"<p>Gone")


class Signing(Adapter):
    def prepare(self, request):
        request.headers["x-signature"] = hmac.new(
            self.key.encode(), request.target.encode(), "sha256"
        ).hexdigest()

    def translate(self, request, reply):
        reply.body = reply.body.replace(b"Kettle", b"Teapot")


class SignedMock(GenericMock):
    def authorised(self, call):
        return (
            call.headers["x-signature"]
            == hmac.new(self.key.encode(), call.path.encode(), hashlib.sha256).hexdigest()
        )


async def test_a_class_behind_an_entry_point_signs_requests_and_changes_replies(
    described, tmp_path, monkeypatch
):
    monkeypatch.setattr(
        Signing, "description", Path(described('extends = "generic"\nauth.type = "adapter"')), False
    )
    monkeypatch.setitem(sys.modules, "signing", SimpleNamespace(Signing=Signing))
    info = tmp_path / "signing-1.0.dist-info"
    info.mkdir()
    (info / "METADATA").write_text("Name: signing\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text("[fetchline.providers]\nsigned = signing:Signing\n")
    monkeypatch.syspath_prepend(tmp_path)
    async with driving(SignedMock(), kind="signed") as driver:
        assert b"Teapot" in page_of(await driver.run()).body
        assert driver.mock.key not in repr(driver.mock.calls)


@pytest.mark.parametrize(
    ("change", "told"),
    [
        ("[job", "is not valid TOML"),
        ("pol = 1", "unknown key `pol`; the nearest is 'poll'"),
        ("job.id = 'body.['", "`job.id`: 'body.[' is not JMESPath"),
        ("job.id = 'bdy.id'", "`job.id`: there is no 'bdy' to select; the nearest is 'body'"),
        ("job.id = 5", "`job.id`: expected a selector"),
        ("job.cost = 'body.paid == true'", "`job.cost`: a literal needs backticks"),
        ("job.cost = 'to_numbr(body.a)'", "the nearest is 'to_number'"),
        ("job.cost = 'if(body.a)'", "if() takes 2 arguments, not 1"),
        ("job.cost = \"match(body.a, '(')\"", "match() needs a regular expression"),
        ("job.capture.run = 'bdy'", "`job.capture.run`: there is no 'bdy'"),
        ("job.rules = [{ then = 'provider.job_faild' }]", "`job.rules[0]`: `then` is running, done or a"),
        ("job.rules = [{ then = 'running' }]", "no rule whose `then` is done"),
        ("poll.path = 'http://127.0.0.1:9/{{ id }}'", "`poll.path`: expected a path that starts with /"),
        ("poll.path = '/jobs?id={{ id }}'", "give the query as `query`"),
        ("poll.path = '/jobs/{id}'", "`poll.path`: a placeholder has two braces"),
        ("poll.query.id = '{{ id'", "`poll.query.id`: '{{ id' has a {{ that is not closed"),
        ("poll.headers.'a b' = 'c'", "`poll`: 'a b' is not a header name"),
        ("submit.body.a = [{ b = '{{ ur }}' }]", "`submit.body`: in a.b: there is no 'ur'"),
        ("formats.htm.inline = 'item.a'", "unknown key `formats.htm`; the nearest is 'html'"),
        ("formats.pdf.encoding = 'hex'", "`formats.pdf.encoding`"),
        ("formats.pdf.ref = 'item.a'", "`formats.pdf.ref` needs `result.reference`"),
        ("auth.type = 'header'", "`auth`: `name` goes with"),
        ("limits.max_jobs = -1", "`limits.max_jobs`"),
        ("variants = [{ when = 'options.a', set.poll.pth = '/' }]", "variants[0]: unknown key `poll.pth`"),
    ],
)
def test_a_wrong_file_is_refused_with_its_key_and_the_cause(described, change, told):
    with pytest.raises(UsageError) as raised:
        build(SECTION | {"kind": described(f'extends = "generic"\n{change}')})
    assert "mine.toml" in str(raised.value)
    assert told in str(raised.value)


@pytest.mark.parametrize(
    ("section", "key", "told"),
    [
        ({"kind": "firecrawler"}, "k", "the nearest is 'firecrawl'"),
        ({"kind": "absent.toml"}, "k", "cannot read absent.toml"),
        ({"base_url": None}, "k", "`providers.p.base_url` is required"),
        ({"base_url": "ftp://127.0.0.1"}, "k", "`providers.p.base_url` is not usable"),
        ({"base_url": "http://me:s3cret@127.0.0.1"}, "k", "takes no credentials"),
        ({"api_key_env": None}, "k", "`providers.p.api_key_env` is required"),
        ({}, "", f"{KEY_ENV}, which `providers.p.api_key_env` names, is not set"),
        ({}, "s3cret\nmore", "has a line break"),
        ({"kind": "oxylabs"}, "s3cret", "must be USERNAME:PASSWORD"),
        ({"kind": "apify"}, "k", "`providers.p.options.actor` is required"),
        ({"kind": "nstdata", "options": {"route": "older"}}, "k", "Nstdata Crawl takes routes, sync"),
        ({"kind": "nstdata", "options": {"routes": "new"}}, "k", "is current or older, not 'new'"),
        ({"kind": "nstdata", "options": {"sync": "yes"}}, "k", "`providers.p.options.sync`: expected `bool`"),
    ],
)
def test_wrong_settings_are_refused_in_one_line_without_the_key(section, key, told):
    with pytest.raises(UsageError) as raised:
        build(SECTION | section, key)
    assert told in str(raised.value)
    assert "s3cret" not in str(raised.value)


@pytest.mark.parametrize(
    ("kind", "fields", "told"),
    [
        ("generic", {}, "needs a `url`"),
        ("generic", {"url": URL, "crawl": {}}, "has no site jobs"),
        ("generic", {"url": URL, "formats": ["screenshot"]}, "cannot give the format screenshot"),
        ("generic", {"url": URL, "params": [1]}, "as an object"),
        ("generic", {"url": URL, "params": {"url": "https://other.test/"}}, "takes no `params.url`"),
        ("firecrawl", {"url": URL, "params": {"urls": [URL, URL]}}, "takes no `params.urls`"),
        ("nstdata", {"url": URL, "crawl": {}, "params": {"maxPages": 9999}}, "takes no `params.maxPages`"),
        ("scraperapi", {"url": URL, "params": {"apiKey": "theirs"}}, "takes no `params.apiKey`"),
        ("wire", {"url": URL}, "takes no `url`"),
        ("wire", {}, "needs `params`"),
        ("wire", {"params": {"q": 1}}, "needs `params.action_id`"),
        ("wire", {"params": {"action_id": "a"}, "render": True}, "has no `render`"),
        ("wire", {"params": {"action_id": "a"}, "formats": ["links"]}, "cannot give the format links"),
    ],
)
def test_a_request_that_a_provider_cannot_take_is_refused_before_it_is_paid_for(kind, fields, told):
    request = msgspec.convert(fields, Request)
    assert told in build(SECTION | {"kind": kind}).refusal("p", request, request.formats or ("html",))


class RawMock(GenericMock):
    """Answers each poll with the given bytes."""

    def __init__(self, body, **headers):
        super().__init__()
        self._poll = lambda *_: web.Response(
            body=body, headers={k.replace("_", "-"): v for k, v in headers.items()}
        )


DONE = b'{"status": "completed", "result": {"html": "%s"}}'


@pytest.mark.parametrize(
    ("mock", "html"),
    [
        (RawMock(DONE % b"half \\ud83d"), "half \ufffd"),
        (RawMock(b"\xef\xbb\xbf" + DONE % b"caf\xe9"), "caf\ufffd"),
        (RawMock(gzip.compress(DONE % b"small"), content_encoding="gzip"), "small"),
    ],
)
async def test_a_paid_page_is_not_lost_to_a_stray_byte(mock, html):
    async with driving(mock) as driver:
        assert page_of(await driver.run()).body.decode() == html


@pytest.mark.parametrize(
    "mock",
    [
        RawMock(gzip.compress(b" " * 5_000_000 + DONE), content_encoding="gzip"),
        RawMock(gzip.compress(DONE)[:-6], content_encoding="gzip"),
        RawMock(b"[" * 100_000),
        RawMock(b'{"status": "completed"}'),
        RawMock(b'{"status": "completed", "result": {"html": 5}}'),
        RawMock(b'{"status": "completed", "result": []}'),
    ],
)
async def test_a_reply_that_cannot_be_a_result_is_a_bad_reply(mock):
    async with driving(mock, max_reply_bytes=200_000) as driver:
        assert code_of(await driver.run()) == "provider.bad_reply"


async def test_calls_go_through_the_proxy_of_the_environment_unless_it_is_waived(monkeypatch):
    async with GenericMock() as proxy:
        monkeypatch.setenv("http_proxy", proxy.base_url)
        for waived, through_proxy in (("other.test", 2), ("127.0.0.1", 0)):
            monkeypatch.setenv("no_proxy", waived)
            proxy.calls.clear()
            async with driving("generic") as driver:
                page_of(await driver.run())
                assert (len(proxy.calls), len(driver.mock.calls)) == (through_proxy, 2 - through_proxy)


async def test_network_hosts_maps_a_providers_name():
    async with GenericMock() as mock:
        tables = {"network": {"hosts": {"api.test": "127.0.0.1"}}}
        async with driving("generic", base_url=f"http://api.test:{mock.port}", tables=tables) as driver:
            page_of(await driver.run())
        assert mock.calls[0].headers["host"] == f"api.test:{mock.port}"


async def test_generic_reads_the_replies_that_the_docs_show():
    section = DOCS.with_name("providers.md").read_text().partition("### The generic API")[2]
    results = []
    for line in re.findall(r'^\{"status".*', section, re.MULTILINE):
        async with driving(RawMock(line.encode())) as driver:
            await driver.submit()
            results.append(await driver.poll())
    running, page, failed = results
    assert (running.provider_job_id, page_of(page).status, code_of(failed)) == (
        "job_1",
        200,
        "provider.job_failed",
    )
