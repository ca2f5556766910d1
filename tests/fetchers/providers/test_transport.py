"""What a provider's server sees of the connections, and what is made of their faults."""

import asyncio
import gzip
import logging
import os
import sys
import time
import tracemalloc
import zlib

import brotli
import pytest

from fetchline.core.calls import Running
from fetchline.fetchers.providers import Outgoing, transport
from tests.support.fetching import Authority
from tests.support.providers import code_of, driving
from tests.support.sites import Sites, endless, hang, head, raw, reset, status, tunnel_to

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

PENDING_BODY = b'{"job_id": "1", "status": "pending"}'
PENDING = status(200, body=PENDING_BODY)
COMPRESSORS = {
    "gzip": gzip.compress,
    "deflate": zlib.compress,
    "br": lambda data: brotli.compress(data, quality=2),
    "zstd": zstd.compress,
}


def after_the_body(reply):
    async def read_and_reply(peer):
        await peer.reader.readexactly(int(peer.hit.headers.get("content-length", 0)))
        await reply(peer)

    return read_and_reply


def api(sites, *replies, **network):
    sites.serve("api.test/*", *map(after_the_body, replies))
    tables = {"network": {"hosts": {"api.test": "127.0.0.1"}, **network}}
    return driving("generic", base_url=sites.url("api.test"), tables=tables)


def always_send(monkeypatch, outgoing):
    monkeypatch.setattr(
        "fetchline.fetchers.providers.context.CallContext._build_request", lambda *_: outgoing
    )


@pytest.fixture(autouse=True)
def no_proxy_variables(monkeypatch):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)


@pytest.fixture
def sites():
    with Sites() as sites:
        yield sites


async def test_a_kept_connection_that_drops_repeats_a_poll_and_never_a_submit(sites):
    async with api(sites, PENDING, raw(), PENDING, raw()) as driver:
        await driver.submit()
        assert isinstance(await driver.poll(), Running)
        assert code_of(await driver.submit()) == "provider.submit_unknown"
    assert [hit.path for hit in sites.log] == ["/jobs", "/jobs/1", "/jobs/1", "/jobs"]


async def test_only_a_submit_avoids_a_connection_that_has_been_idle(sites, monkeypatch):
    monkeypatch.setattr(transport, "SAFE_IDLE_S", 0)
    async with api(sites, PENDING) as driver:
        for call in (driver.submit, driver.poll, driver.submit):
            await call()
    assert [hit.connection for hit in sites.log] == [1, 1, 2]


async def test_the_key_goes_only_to_a_server_whose_certificate_is_trusted(tmp_path):
    authority = Authority(tmp_path)
    with Sites(authority.server("api.test")) as secure:
        async with api(secure, PENDING) as driver:
            refused = await driver.submit()
        assert (code_of(refused), secure.log) == ("provider.unavailable", [])
        assert "network.ca_file" in refused.detail
        async with api(secure, PENDING, ca_file=authority.file) as driver:
            assert isinstance(await driver.submit(), Running)


async def test_a_reply_that_is_not_http_is_not_quoted(sites):
    async with api(sites, raw(b"You sent: Bearer mock-secret-key")) as driver:
        failed = await driver.submit()
    assert code_of(failed) == "provider.submit_unknown"
    assert "mock" not in failed.detail


@pytest.mark.parametrize(
    "outgoing",
    [
        Outgoing("POST", "/jobs", {"x-url": "a\r\nx-evil: 1"}),
        Outgoing("POST", "/jobs HTTP/1.1\r\nx-evil: 1", {}),
        Outgoing("POST", "@other.test/jobs", {}),
    ],
)
async def test_a_request_that_would_say_more_than_it_should_is_not_sent(sites, monkeypatch, outgoing):
    always_send(monkeypatch, outgoing)
    async with api(sites, PENDING) as driver:
        assert code_of(await driver.submit()) == "provider.bad_request"
    assert sites.connections == 0


@pytest.mark.parametrize("method", ["POST", "GET", "PUT", "DELETE"])
@pytest.mark.parametrize("drop", [raw(), reset()])
async def test_a_dropped_submit_is_never_resent_whatever_its_method(sites, monkeypatch, method, drop):
    always_send(monkeypatch, Outgoing(method, "/jobs", {}))
    async with api(sites, drop, PENDING, drop, PENDING) as driver:
        on_new_connection, _, on_kept_connection = [await driver.submit() for _ in range(3)]
    assert code_of(on_new_connection) == code_of(on_kept_connection) == "provider.submit_unknown"
    assert [hit.connection for hit in sites.log] == [1, 2, 2]


async def test_a_submit_takes_a_new_connection_once_the_server_has_closed_the_kept_one(sites):
    async with api(sites, raw(head(200, {"Content-Length": len(PENDING_BODY)}) + PENDING_BODY)) as driver:
        for _ in range(2):
            assert isinstance(await driver.submit(), Running)
            while sites.open_connections:
                await asyncio.sleep(0.01)
            await asyncio.sleep(0.01)
    assert [hit.connection for hit in sites.log] == [1, 2]


@pytest.mark.parametrize("loop_blocked_s", [0, 0.5])
async def test_a_submit_whose_time_ends_in_the_handshake_was_not_sent(sites, loop_blocked_s):
    # The server waits for a plain request, so the TLS handshake never ends.
    async with driving("generic", base_url=f"https://127.0.0.1:{sites.port}") as driver:
        asyncio.get_running_loop().call_later(0.05, time.sleep, loop_blocked_s)
        failed = await driver.submit(timeout_s=0.4)
    assert code_of(failed) == "provider.unavailable"
    assert "took too long" in failed.detail


@pytest.mark.parametrize("reply", [hang(), endless(head(200), b" ", every_s=0.05)])
async def test_a_submit_whose_time_ends_after_it_was_sent_is_unknown(sites, reply):
    async with api(sites, reply) as driver, asyncio.timeout(20):
        assert code_of(await driver.submit(timeout_s=1)) == "provider.submit_unknown"
    assert len(sites.log) == 1


@pytest.mark.parametrize(
    ("reply", "code"),
    [
        (raw(head(200, {"Content-Length": 999}) + PENDING_BODY), "provider.submit_unknown"),
        (raw(head(200, {"Transfer-Encoding": "chunked"}), b"1\r\n{\r\n"), "provider.submit_unknown"),
        (hang(head(200, {"Content-Length": 2**40})), "provider.bad_reply"),
        (raw(head(429, {"Content-Length": 999}) + b"{"), "provider.rate_limited"),
        (status(401, {"Content-Encoding": "gzip"}, b"not gzip"), "provider.credentials"),
        (status(302, {"Location": "http://api.test:mock-secret/"}), "provider.bad_reply"),
    ],
)
async def test_a_broken_reply_is_judged_by_what_is_known_of_it(sites, reply, code):
    async with api(sites, reply) as driver:
        failed = await driver.submit()
    assert code_of(failed) == code
    assert "mock" not in failed.detail


@pytest.mark.parametrize("encoding", COMPRESSORS)
async def test_a_compressed_reply_must_be_whole_and_a_bomb_takes_bounded_memory(sites, encoding):
    whole, bomb = map(COMPRESSORS[encoding], (PENDING_BODY, b" " * 64 * 2**20))
    bodies = whole, whole[:-2], bomb
    sites.serve(
        "127.0.0.1/*", *(after_the_body(status(200, {"Content-Encoding": encoding}, b)) for b in bodies)
    )
    async with driving("generic", base_url=sites.url("127.0.0.1"), max_reply_bytes=2**20) as driver:
        assert isinstance(await driver.submit(), Running)
        assert "incomplete" in (await driver.poll()).detail
        tracemalloc.start()
        failed = await driver.poll()
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert "max_reply_bytes" in failed.detail
    assert peak < 8 * 2**20


async def test_a_request_goes_out_as_built_with_no_cookie_and_no_log_line(sites, monkeypatch, caplog):
    caplog.set_level(logging.DEBUG)
    target = "/jobs/a%2Fb%3A%7e?key=mock-secret-key&url=https%3A%2F%2Fshop.test%2F"
    always_send(monkeypatch, Outgoing("POST", target, {"host": "other.test"}, b"{}"))
    async with api(sites, status(200, {"Set-Cookie": "session=1"}, PENDING_BODY)) as driver:
        for _ in range(2):
            assert isinstance(await driver.submit(), Running)
    assert sites.log[1].path == target
    host = f"api.test:{sites.port}"
    assert sites.log[1].headers == {"host": host, "accept-encoding": "gzip", "content-length": "2"}
    assert "mock-secret-key" not in caplog.text


@pytest.mark.parametrize(
    ("target", "sent"),
    [
        ("/a.b/c%2Fd~?e=f+g&h=-", "/a.b/c%2Fd~?e=f+g&h=-"),
        ("/v1/../jobs", "/jobs"),
        ("/my jobs?name=é#top", "/my%20jobs?name=%C3%A9"),
    ],
)
async def test_a_target_is_escaped_only_where_it_must_be(sites, monkeypatch, target, sent):
    always_send(monkeypatch, Outgoing("POST", target, {}))
    async with api(sites, PENDING) as driver:
        await driver.submit()
    assert sites.log[0].path == sent


async def test_a_mapped_name_is_the_one_that_tls_asks_for(tmp_path):
    authority, names = Authority(tmp_path), []
    context = authority.server("api.test")
    context.sni_callback = lambda _socket, name, _context: names.append(name)
    with Sites(context) as secure:
        async with api(secure, PENDING, ca_file=authority.file) as driver:
            assert isinstance(await driver.submit(), Running)
    assert names == ["api.test"]


async def test_plain_http_gives_the_proxy_its_credentials_on_every_request(sites, monkeypatch):
    monkeypatch.setenv("HTTP_PROXY", f"ann:p%40ss@127.0.0.1:{sites.port}")
    async with api(sites, PENDING) as driver:
        await driver.run()
    assert sites.log[0].path == sites.url("api.test/jobs")
    assert {hit.headers["proxy-authorization"] for hit in sites.log} == {"Basic YW5uOnBAc3M="}


@pytest.mark.parametrize("proxy_tls", [False, True])
async def test_a_refused_tunnel_sent_nothing_and_an_open_one_hides_both_secrets(
    tmp_path, monkeypatch, proxy_tls
):
    authority = Authority(tmp_path)
    proxy_context = authority.server("127.0.0.1") if proxy_tls else None
    with Sites(authority.server("api.test")) as secure, Sites(proxy_context) as proxy:
        monkeypatch.setenv("all_proxy", proxy.url("ann:hunter2@127.0.0.1"))
        proxy.serve(f"api.test:{secure.port}/*", status(403), raw(), tunnel_to(secure.port))
        async with api(secure, PENDING, ca_file=authority.file) as driver:
            refused, dropped, tunnelled = [await driver.submit() for _ in range(3)]
    assert code_of(refused) == code_of(dropped) == "provider.unavailable"
    assert "403" in refused.detail
    assert "hunter2" not in refused.detail + dropped.detail
    assert isinstance(tunnelled, Running)
    assert [
        hit.headers.keys() & {"authorization", "proxy-authorization"} for hit in (proxy.log[-1], *secure.log)
    ] == [
        {"proxy-authorization"},
        {"authorization"},
    ]


async def test_a_repeated_retry_after_header_still_gives_its_wait(sites):
    async with api(sites, status(429, [("Retry-After", 7), ("Retry-After", 7)])) as driver:
        assert (await driver.submit()).retry_after_s == 7
