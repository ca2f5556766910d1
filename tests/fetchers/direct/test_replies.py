"""What real servers put on the wire."""

import pytest

from fetchline.core.calls import Validators
from fetchline.messages.reasons import Code
from tests.support.replies import CHUNKED, ODD, OK, SIZED
from tests.support.sites import by_request, endless, hang, head, page, raw, status

BROKEN = {
    "another protocol": raw(b"SSH-2.0-OpenSSH_9\r\n"),
    "no status line": raw(b"<html>hello</html>"),
    "a status that is no number": raw(b"HTTP/1.1 OK\r\n\r\n"),
    "a status of four digits": raw(b"HTTP/1.1 2000 OK\r\n\r\n"),
    "an upgrade": hang(head(101)),
    "lengths that disagree": raw(OK + b"Content-Length: 1\r\n" + SIZED),
    "a chunk size that is no number": raw(CHUNKED + b"-2\r\nok\r\n0\r\n\r\n"),
    "a chunk over its size": raw(CHUNKED + b"1\r\nok\r\n0\r\n\r\n"),
    "an endless header": endless(OK + b"X: ", b"a" * 9999, every_s=0),
    "endless interim replies": endless(b"", head(100) * 999, every_s=0),
    "a flood of tiny chunks": endless(CHUNKED, b"1\r\nx\r\n" * 9999, every_s=0),
    "an endless chunk size": endless(CHUNKED, b"0" * 9999, every_s=0),
}


@pytest.mark.parametrize("case", ODD)
async def test_an_odd_reply_gives_its_page(sites, web, case):
    response = await web.get(sites.serve("a.test/", raw(ODD[case])))
    assert (response.status, response.body) == (200, b"ok")


@pytest.mark.parametrize("case", BROKEN)
async def test_a_broken_reply_is_a_protocol_failure(sites, web, case):
    assert (await web.get(sites.serve("a.test/", BROKEN[case]))).code is Code.PROTOCOL


async def test_repeated_headers_are_combined_by_their_meaning(sites, web):
    headers = [
        *(("Vary", "a"), ("VARY", "b"), ("ETag", '"1"'), ("ETag", '"2"'), ("Set-Cookie", "session=1")),
        *(("Content-Type", "text/plain"), ("Content-Type", "text/html; charset=gbk")),
        ("Content-Type", "text/html"),
    ]
    assert (await web.get(sites.serve("a.test/", status(200, headers)))).headers == {
        "vary": "a, b",
        "etag": '"1"',
        "content-type": "text/html; charset=gbk",
        "content-length": "0",
    }


@pytest.mark.parametrize("code", [204, 304])
async def test_a_status_with_no_body_does_not_wait_for_the_length_it_declares(sites, web, code):
    response = await web.get(sites.serve("a.test/", hang(head(code, {"Content-Length": 500}))))
    assert (response.status, response.body) == (code, b"")


async def test_validators_go_back_byte_for_byte_and_get_a_304(sites, web):
    etag, date = 'W/"caf\xe9"', "Sun, 06 Nov 1994 08:49:37 GMT"
    fresh = page(headers={"ETag": etag, "Last-Modified": date})
    url = sites.serve(
        "a.test/", by_request(lambda hit: status(304) if hit.headers.get("if-none-match") == etag else fresh)
    )
    first = await web.get(url)
    second = await web.get(url, validators=Validators(first.headers["etag"], first.headers["last-modified"]))
    assert (first.status, second.status) == (200, 304)
    assert sites.log[1].headers["if-modified-since"] == date


async def test_a_validator_cannot_add_a_header(sites, web):
    await web.get(sites.url("a.test/"), validators=Validators('"1"\r\nX-Evil: 1', "❤"))
    assert sites.log[0].headers.keys() == {"host", "user-agent", "accept", "accept-encoding"}
    assert sites.log[0].headers["user-agent"].startswith("fetchline/")
