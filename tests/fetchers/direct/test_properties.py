import zlib

import brotli
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from fetchline.fetchers.codings import decode, zstd
from fetchline.fetchers.failure import FetchError
from fetchline.messages.reasons import Code
from tests.support.fuzzing import WORDS, read_response
from tests.support.sites import head

seeded = settings(
    derandomize=True, database=None, deadline=None, max_examples=200, suppress_health_check=list(HealthCheck)
)


@pytest.mark.parametrize("check", WORDS, ids=lambda check: check.__name__)
@seeded
@given(data=st.data())
def test_a_parser_keeps_its_promise_on_any_input(check, data):
    pieces = st.lists(st.sampled_from(WORDS[check]) | st.binary(max_size=3), max_size=20)
    start = data.draw(st.sampled_from([b"", WORDS[check][0]]))
    check(start + b"".join(data.draw(pieces)))


@seeded
@given(st.lists(st.binary(min_size=1), min_size=1, max_size=4), st.booleans(), st.integers(1, 40))
def test_a_framed_body_comes_back_whole_and_no_part_of_it_is_accepted(chunks, chunked, step):
    body = b"".join(chunks)
    if chunked:
        framed = b"".join(b"%x\r\n%s\r\n" % (len(chunk), chunk) for chunk in chunks) + b"0\r\n"
        message = head(200, {"Transfer-Encoding": "chunked"}) + framed
    else:
        message = head(200, {"Content-Length": len(body)}) + body
    assert read_response(message, step)[2] == body
    assert {read_response(message[:end], step) for end in range(len(message))} == {Code.INCOMPLETE}


@pytest.mark.parametrize(
    ("coding", "compress"),
    [
        ("gzip", lambda body: zlib.compress(body, wbits=31)),
        ("deflate", zlib.compress),
        ("deflate", lambda body: zlib.compress(body, wbits=-15)),
        ("br", lambda body: brotli.compress(body, quality=2)),
        ("zstd", zstd.compress),
    ],
)
@settings(seeded, max_examples=20)
@given(piece=st.binary(min_size=1), repeats=st.sampled_from([1, 100, 65_536]))
def test_a_compressed_body_comes_back_whole_and_no_part_of_it_is_accepted(coding, compress, piece, repeats):
    data = compress(piece * repeats)
    assert b"".join(decode(coding, data)) == piece * repeats
    for end in {*range(1, len(data), len(data) // 10 + 1), len(data) - 1}:
        with pytest.raises(FetchError) as raised:
            list(decode(coding, data[:end]))
        assert raised.value.code is Code.INCOMPLETE
