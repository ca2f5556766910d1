import asyncio
import gzip
import random
import time
import tracemalloc
import zlib

import brotli
import pytest

from fetchline.fetchers.codings import zstd
from fetchline.fetchers.direct.spool import MemoryBudget, Spool
from fetchline.messages.reasons import Code
from tests.support.fetching import fetching, until
from tests.support.sites import article, endless, hang, head, page, raw, reset, status

BODY = article() + random.Random(1).randbytes(3000)
CHUNKED = head(200, {"Transfer-Encoding": "chunked"})
MEGABYTE = 1024 * 1024
SMALL_LIMIT = {"max_body_bytes": MEGABYTE}
COMPRESSORS = {
    "gzip": lambda data: gzip.compress(data, 1),
    "deflate": lambda data: zlib.compress(data, 1),
    "br": lambda data: brotli.compress(data, quality=1),
    "zstd": zstd.compress,
}
each_coding = pytest.mark.parametrize("coding", COMPRESSORS)


def encoded(coding, body):
    return page(headers={"Content-Encoding": coding}, body=body)


@each_coding
@pytest.mark.parametrize("repeats", [1, 1000])
async def test_each_advertised_coding_is_decoded(sites, web, coding, repeats):
    response = await web.get(sites.serve("a.test/", encoded(coding, COMPRESSORS[coding](BODY * repeats))))
    assert response.body == BODY * repeats
    assert sites.log[0].headers["accept-encoding"] == ", ".join(COMPRESSORS)


ODD_CODINGS = {
    "two gzip members": ("gzip", gzip.compress(BODY[:100]) + gzip.compress(BODY[100:])),
    "two zstd frames": ("zstd", zstd.compress(BODY[:100]) + zstd.compress(BODY[100:])),
    "padding after gzip": ("gzip", gzip.compress(BODY) + b"\0\0\n"),
    "bare deflate": ("deflate", zlib.compress(BODY, wbits=-15)),
    "gzip called deflate": ("deflate", gzip.compress(BODY)),
    "stacked": ("gzip, br", brotli.compress(gzip.compress(BODY))),
    "an old name": ("X-GZIP", gzip.compress(BODY)),
    "identity": ("identity", BODY),
    "a charset for a coding": ("UTF-8", BODY),
}


@pytest.mark.parametrize("case", ODD_CODINGS)
async def test_codings_as_real_servers_send_them_are_decoded(sites, web, case):
    assert (await web.get(sites.serve("a.test/", encoded(*ODD_CODINGS[case])))).body == BODY


CUT = {
    "short of its length": raw(head(200, {"Content-Length": 1000}) + b"x" * 500),
    "no last chunk": raw(CHUNKED + b"5\r\nhello\r\n"),
    "within a chunk": raw(CHUNKED + b"5\r\nhel"),
    "within the headers": raw(b"HTTP/1.1 200 OK\r\nContent-Le"),
    "before any reply": raw(),
    "reset, with no length": reset(head(200) + BODY),
    "within a second gzip member": encoded("gzip", gzip.compress(BODY) + gzip.compress(BODY)[:30]),
    "an unasked range": status(206, {"Content-Range": "bytes 0-4/100"}, b"hello"),
}


@pytest.mark.parametrize("case", CUT)
async def test_a_cut_response_is_incomplete_and_is_asked_for_once(sites, web, case):
    assert (await web.get(sites.serve("a.test/", CUT[case]))).code is Code.INCOMPLETE
    assert len(sites.log) == 1
    assert (await web.get(sites.url("a.test/healthy"))).body == article()


@each_coding
@pytest.mark.parametrize("missing", [1, 40])
async def test_a_cut_stream_under_a_matching_length_is_incomplete(sites, web, coding, missing):
    url = sites.serve("a.test/", encoded(coding, COMPRESSORS[coding](BODY)[:-missing]))
    assert (await web.get(url)).code is Code.INCOMPLETE


@each_coding
async def test_a_body_that_is_not_in_its_coding_is_undecodable(sites, web, coding):
    assert (await web.get(sites.serve("a.test/", encoded(coding, b"\xff" * 99)))).code is Code.UNDECODABLE


async def test_a_range_that_covers_the_whole_page_is_taken(sites, web):
    url = sites.serve("a.test/", status(206, {"Content-Range": "bytes 0-4/5"}, b"hello"))
    assert (await web.get(url)).body == b"hello"


@pytest.mark.parametrize("codings", [*COMPRESSORS, "gzip, gzip"])
async def test_a_bomb_is_too_large_and_memory_stays_near_the_limit(sites, codings):
    bomb = bytes(50 * MEGABYTE)
    for coding in codings.split(", "):
        bomb = COMPRESSORS[coding](bomb)
    url = sites.serve("a.test/", encoded(codings, bomb))
    async with fetching(defaults=SMALL_LIMIT) as web:
        tracemalloc.start()
        failed = await web.get(url)
        _, peak = tracemalloc.get_traced_memory()
        tracemalloc.stop()
    assert failed.code is Code.CONTENT_TOO_LARGE
    assert peak < 5 * MEGABYTE


@pytest.mark.parametrize("coding", ["identity", "gzip"])
async def test_the_limit_is_exact(sites, coding):
    noise = random.Random(2).randbytes(MEGABYTE + 1)
    compress = COMPRESSORS.get(coding, bytes)
    url = sites.serve("a.test/", encoded(coding, compress(noise[:-1])), encoded(coding, compress(noise)))
    async with fetching(defaults=SMALL_LIMIT) as web:
        assert (await web.get(url)).body == noise[:-1]
        assert (await web.get(url)).code is Code.CONTENT_TOO_LARGE


@pytest.mark.parametrize(
    "reply",
    [
        hang(head(200, {"Content-Length": 10**12})),
        endless(head(200), b"x" * 65536, every_s=0),
        endless(CHUNKED, b"ffff\r\n" + b"x" * 65535 + b"\r\n", every_s=0),
    ],
)
async def test_a_huge_or_endless_body_is_too_large_and_its_socket_closes(sites, reply):
    async with fetching(defaults=SMALL_LIMIT) as web:
        assert (await web.get(sites.serve("a.test/", reply))).code is Code.CONTENT_TOO_LARGE
        await until(lambda: sites.open_connections == 0)


@pytest.mark.parametrize(
    "reply",
    [
        endless(head(200), every_s=0.05),
        endless(b"HTTP/1.1 200 OK\r\nX-Drip: ", every_s=0.05),
        endless(b"", head(102), every_s=0.05),
        hang(),
    ],
)
async def test_a_drip_ends_with_the_attempt_and_its_socket_closes(sites, web, reply):
    started = time.monotonic()
    failed = await web.get(sites.serve("a.test/", reply), timeout_s=0.5)
    assert failed.code is Code.TIMEOUT
    assert 0.45 < time.monotonic() - started < 10
    await until(lambda: sites.open_connections == 0)


async def test_silence_ends_at_the_read_timeout_and_steady_progress_does_not(sites):
    async with fetching(defaults={"read_timeout_s": 1}) as web:
        silent, steady = await asyncio.gather(
            web.get(sites.serve("a.test/silent", hang(head(200) + b"abc"))),
            web.get(sites.serve("a.test/steady", endless(head(200), every_s=0.05, for_s=1.5))),
        )
    assert silent.code is Code.TIMEOUT
    assert "read_timeout_s" in silent.detail
    assert steady.status == 200


async def test_endless_empty_gzip_members_end_with_the_attempt_and_hold_up_nobody(sites, web):
    slow = asyncio.create_task(
        web.get(sites.serve("a.test/", encoded("gzip", gzip.compress(b"") * 1_000_000)), timeout_s=0.3)
    )
    assert (await web.get(sites.url("b.test/"))).status == 200
    assert (await slow).code is Code.TIMEOUT


@pytest.mark.parametrize(
    "reply",
    [
        raw(head(429, {"Retry-After": 7, "Content-Length": 1000}) + b"cut"),
        status(429, {"Retry-After": 7, "Content-Encoding": "gzip"}, b"not gzip"),
        endless(head(429, {"Retry-After": 7})),
    ],
)
async def test_an_error_status_counts_even_when_its_body_is_bad(sites, web, reply):
    response = await web.get(sites.serve("a.test/", reply))
    assert (response.status, response.retry_after_s, response.body) == (429, 7, b"")


def test_bodies_beyond_the_shared_allowance_wait_on_disk_and_come_back_whole():
    budget = MemoryBudget(MEGABYTE)
    spools = [Spool(budget) for _ in range(10)]
    tracemalloc.start()
    for _ in range(500):
        for spool in spools:
            spool.write(BODY)
    held, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert held < 1.5 * MEGABYTE
    for spool in spools:
        assert spool.read() == BODY * 500
        spool.close()
    assert budget.free_bytes == MEGABYTE


async def test_no_room_for_a_large_body_is_the_operators_fault_and_not_the_sites(
    sites, monkeypatch, tmp_path
):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path / "gone"))
    monkeypatch.setattr("fetchline.fetchers.direct.client.MemoryBudget", lambda: MemoryBudget(0))
    async with fetching() as web:
        failed = await web.get(sites.serve("a.test/", page(body=BODY * 100)))
    assert failed.code is Code.STORE_FAILED
    assert "TMPDIR" in failed.detail
