"""What must hold of each of the fetchers' parsers, whatever bytes it is given.

The property tests feed these with seeded input. For a coverage-guided run, install atheris and:

    python -m tests.support.fuzzing -max_total_time=60
"""

import inspect
import json
import math
import re
import sys
import zlib

import msgspec

from fetchline.core.domains.robots import crawl_delay, rules_for
from fetchline.core.domains.robots_rules import compiled_rules
from fetchline.fetchers.codings import STEP_BYTES, decode
from fetchline.fetchers.direct.cookies import CookieJar
from fetchline.fetchers.direct.redirects import location_of, refresh_of
from fetchline.fetchers.direct.target import target_of
from fetchline.fetchers.direct.wire import ResponseHead, ResponseReader
from fetchline.fetchers.failure import FetchError
from fetchline.fetchers.retry_after import MAX_WAIT_S, parse_retry_after
from fetchline.messages.urls import mask_password, parse_url
from fetchline.pages.untyped_json import parse_lenient_json

CODINGS = ("gzip", "deflate", "br", "zstd")
OUTPUT_LIMIT = 4_000_000


def read_response(data, step):
    """The status, headers and body, or the failure's code, with the bytes arriving `step` at a time."""
    body = bytearray()
    reader = ResponseReader(body.extend)
    try:
        for at in range(0, len(data), step):
            reader.feed(data[at : at + step])
            if reader.done:
                break
        else:
            reader.feed_eof()
    except FetchError as error:
        return error.code
    return reader.head.status, reader.head.headers, bytes(body)


def response(data):
    """How the bytes are cut into packets changes nothing, and no header holds a line break."""
    whole = read_response(data, len(data) + 1)
    assert whole == read_response(data, 1) == read_response(data, 7)
    if isinstance(whole, tuple):
        assert not re.search("[\r\n\0]", "".join([*whole[1], *whole[1].values()]))


def codings(data):
    for coding in CODINGS:
        output = bytearray()
        try:
            for piece in decode(coding, data):
                assert len(piece) <= 4 * STEP_BYTES
                output += piece
                if len(output) > OUTPUT_LIMIT:
                    return
        except FetchError:
            continue
        if coding == "gzip" and data:
            assert output.startswith(zlib.decompress(data, 47))


def cookies(data):
    here, jar = target_of("https://www.a.test/x/y"), CookieJar()
    jar.store(data.decode("latin-1").split("\n"), here, 0, now=1e9)
    stored = CookieJar(tuple(json.loads(json.dumps(jar.encode()))))
    assert stored.header_for(here) == jar.header_for(here)
    assert not re.search("[\0-\x1f]", stored.header_for(here))
    assert stored.header_for(target_of("https://b.test/x/y")) == ""


def redirects(data):
    """A next hop is always a URL that parses to itself, and that is safe on a request line."""
    base, text = target_of("http://a.test/x/y#z"), data.decode("latin-1")
    urls = [
        refresh_of(ResponseHead(200, headers, [], "1.1"), data, base) for headers in ({}, {"refresh": text})
    ]
    try:
        urls.append(location_of(ResponseHead(302, {"location": text}, [], "1.1"), base))
    except FetchError as error:
        assert len(error.detail) < 1000
    for url in filter(None, urls):
        href, domain = parse_url(url)
        target = target_of(url)
        assert href == url
        assert target.origin.host.removesuffix(".") == domain.strip("[]")
        assert re.fullmatch("[!-~]+", target.authority + target.path)


def robots(data):
    rules = rules_for(b"User-agent: *\n" + data, "fetchline/1")
    assert rules_for(rules.encode(), "fetchline/1") == rules
    assert compiled_rules(rules).allows("http://a.test/robots.txt")
    assert compiled_rules(rules).allows("http://a.test/a/%FF?b=*$") in (True, False)
    assert 0 <= (crawl_delay(rules) or 0) < math.inf


def retry_after(data):
    value, _, date = data.decode("latin-1").partition("|")
    assert 0 <= (parse_retry_after(value, 1e9, date) or 0) <= MAX_WAIT_S


def passwords(data):
    """If the text is a URL with a password, stars stand between the user and the host."""
    text = data.decode("utf-8", "replace")
    masked = mask_password(text)
    try:
        has_password = ":" in target_of(parse_url(text).href).userinfo
    except ValueError:
        return
    if has_password:
        _, _, after_scheme = masked.partition(":")
        assert after_scheme.partition(":")[2].startswith("***@")


def provider_json(data):
    """Whatever is read from a provider's reply can be written to Kafka."""
    msgspec.json.encode(parse_lenient_json(data))


# Each parser's check, with the pieces that its inputs are made of.
WORDS = {
    response: b"HTTP/1.1 200 OK\r\n|HTTP/1.1 100 Go\r\n\r\n|http/1.0 304\n|Content-Length: |2|0|"
    b"Transfer-Encoding: chunked\r\n|\r\n|\r\n\r\n|\n|\r| |:|,|;|ok".split(b"|"),
    codings: [zlib.compress(b"ok" * 99, wbits=wbits) for wbits in (31, 15, -15)]
    + [b"\x1f\x8b", b"\x0b\x01\x80ok!\x03", b"\x28\xb5\x2f\xfd", b"\x20\x02\x11\x00\x00ok"],
    cookies: [
        *(b"a=b", b";", b"\n", b"\t", b"=", b"; Domain=", b".", b"a.test", b"b.test", b"test", b"; Path=/"),
        *(b"; Secure", b"; Max-Age=", b"-1", b"; Expires=", b"Thu, 01 Jan 1970 00:00:00 GMT"),
    ],
    redirects: [
        *rb"""http: // \ b.test [::1] :80 @ # ? .. % ' " 0;url= "> <noscript>""".split(),
        *(b" ", b'<meta http-equiv=refresh content="', "ß".encode()),
    ],
    robots: [
        b"User-agent: fetchline",
        b"\nDisallow: /",
        b"\nAllow:",
        b"\nCrawl-delay: ",
        *b"* $ % 1 . # a".split(),
    ],
    retry_after: [
        *b"Sun, 06 Nov 1994 08:49:37 GMT +9999 1994-11-06T 0001 9999 - . , | 1800000000".split(),
        b" ",
    ],
    provider_json: [
        *rb'{"a": [ ] } " , \ud83d \ude00 NaN -Infinity 1e999 99999999999999999999'.split(),
        b"\xef\xbb\xbf",
    ],
    passwords: [b"http://", b"https:", b"a.test", b"\t", b" ", *b'ann : pw @ / \\ # ? [ ] 80 "'.split()],
}


def main():
    import atheris

    for name, module in list(sys.modules.items()):
        for value in vars(module).values() if name.startswith("fetchline") else ():
            for function in vars(value).values() if inspect.isclass(value) else [value]:
                if inspect.isfunction(function) and function.__module__ == name:
                    atheris.instrument_func(function)
    checks = list(WORDS)

    def one_input(data):
        """The first byte picks the parser. A byte over 191 stands for one of its words."""
        if data:
            check = checks[data[0] % len(checks)]
            words = WORDS[check]
            check(b"".join(words[b % len(words)] if b > 191 else bytes([b]) for b in data[1:]))
            check(data[1:])

    atheris.Setup(sys.argv, one_input)
    atheris.Fuzz()


if __name__ == "__main__":
    main()
