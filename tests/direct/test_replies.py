"""What real servers put on the wire."""

import pytest

from fetchline.core.calls import Validators
from fetchline.messages.reasons import Code
from tests.support.sites import by_request, endless, hang, head, page, raw, status

OK = b"HTTP/1.1 200 OK\r\n"
SIZED = b"Content-Length: 2\r\n\r\nok"
CHUNKED = OK + b"Transfer-Encoding: chunked\r\n\r\n"

ODD = {
    "a space in a name": OK + b"X Foo: 1\r\n" + SIZED,
    "a space before the colon": OK + b"Content-Length : 2\r\n\r\nok",
    "a line with no colon": OK + b"garbage\r\n" + SIZED,
    "an empty name": OK + b": x\r\n" + SIZED,
    "control characters": OK + b"X: a\x01b\0c\rd\r\n" + SIZED,
    "a folded line": OK + b"X: a\r\n Content-Length: 9\r\n" + SIZED,
    "bytes over 127": OK + b"X\xe9: \xe9\xff\r\n" + SIZED,
    "a 70 KB header": OK + b"X: " + b"a" * 70_000 + b"\r\n" + SIZED,
    "500 headers": OK + b"X: 1\r\n" * 500 + SIZED,
    "two status lines": OK + OK + SIZED,
    "bare line feeds": b"HTTP/1.1 200 OK\nContent-Length: 2\n\nok",
    "no reason phrase": b"HTTP/1.1 200\r\n" + SIZED,
    "a blank line first": b"\r\n" + OK + SIZED,
    "interim replies": head(100) + head(103, {"Link": "</a.css>"}) + OK + SIZED,
    "a repeated length": OK + b"Content-Length: 2\r\n" + SIZED,
    "a length that is no number": OK + b"Content-Length: x\r\n\r\nok",
    "bytes after the body": OK + SIZED + b"JUNK",
    "HTTP/1.0 with no length": b"HTTP/1.0 200 OK\r\n\r\nok",
    "a length and chunks": OK
    + b"Content-Length: 9\r\nTransfer-Encoding: Chunked\r\n\r\n2\r\nok\r\n0\r\n\r\n",
    "chunk extensions": CHUNKED + b"1;a=b\r\no\r\n001 \r\nk\r\n0\r\n\r\n",
    "trailers": CHUNKED + b"2\r\nok\r\n0\r\nX-Sum: 1\r\n\r\n",
}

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
