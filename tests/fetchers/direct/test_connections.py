import asyncio
import socket
import threading

import pytest

from fetchline.fetchers.direct import dialer, pool
from fetchline.fetchers.direct import resolver as dns
from fetchline.messages.reasons import Code
from tests.support.fetching import fetching, until
from tests.support.sites import article, hang, head, page, raw, reset, slow, status


async def test_a_connection_is_used_again_whatever_the_framing_or_status(sites, web):
    chunked = raw(head(200, {"Transfer-Encoding": "chunked"}), b"2\r\nok\r\n", b"0\r\n\r\n", close=False)
    url = sites.serve("a.test/", page(), chunked, status(404, body=b"no"), page())
    assert [(await web.get(url)).status for _ in range(4)] == [200, 200, 404, 200]
    assert sites.connections == 1


async def test_a_connection_that_went_stale_is_replaced_at_no_cost_to_the_job(sites, web):
    url = sites.serve("a.test/", page(), raw(), page(), reset(), page())
    assert [(await web.get(url)).status for _ in range(3)] == [200] * 3
    assert sites.connections == 3


async def test_a_408_is_asked_again_only_on_a_kept_connection(sites, web):
    """Some servers say it as they close an idle connection, and it may cross the next request."""
    farewell = status(408, {"Connection": "close"}, b"idle for too long")
    url = sites.serve("a.test/", farewell, page(), farewell, page())
    assert [(await web.get(url)).status for _ in range(2)] == [408, 200]
    assert (await web.get(url)).body == article()
    assert [hit.connection for hit in sites.log] == [1, 2, 2, 3]


async def test_a_reply_that_began_is_never_asked_for_again(sites, web):
    url = sites.serve("a.test/", page(), raw(b"HTTP/1.1 2"), page())
    await web.get(url)
    assert (await web.get(url)).code is Code.INCOMPLETE
    assert len(sites.log) == 2


async def test_a_second_reply_that_nobody_asked_for_is_not_given_to_the_next_job(sites, web):
    one = head(200, {"Content-Length": 3})
    for pieces in ([one + b"one" + one + b"bad"], [one + b"one", one + b"bad"]):
        assert (await web.get(sites.serve("a.test/1", raw(*pieces, close=False)))).body == b"one"
        await until(lambda: sites.open_connections == 0)
        assert (await web.get(sites.url("a.test/2"))).body == article()


async def test_a_cancelled_call_closes_its_socket(sites, web):
    call = asyncio.create_task(web.get(sites.serve("a.test/", hang())))
    await until(lambda: sites.log)
    call.cancel()
    await until(lambda: sites.open_connections == 0)
    assert call.cancelled()


async def test_calls_cancelled_at_any_moment_leave_no_socket_and_harm_no_other(sites):
    async def two_addresses(host):
        return ["127.0.0.1", "::ffff:127.0.0.1"]

    async with fetching(two_addresses) as web:
        for turns in range(40):
            call = asyncio.create_task(web.get(sites.serve(f"a{turns}.test/", hang())))
            for _ in range(turns):
                await asyncio.sleep(0)
            call.cancel()
            assert (await web.get(sites.url(f"b{turns}.test/"))).status == 200
    await until(lambda: sites.open_connections == 0)


async def test_idle_connections_are_bounded_and_expire(sites, monkeypatch):
    monkeypatch.setattr(pool, "MAX_IDLE", 5)
    async with fetching() as web:
        for number in range(30):
            await web.get(sites.url(f"a{number}.test/"))
        await until(lambda: sites.open_connections == 5)
    monkeypatch.setattr(pool, "IDLE_S", 0.1)
    async with fetching() as web:
        await web.get(sites.url("a.test/"))
        await until(lambda: sites.open_connections == 0)


async def test_hundreds_of_slow_calls_are_in_flight_at_once(sites, web):
    release = threading.Event()

    async def when_all_are_in(peer):
        if peer.hit.in_flight == 300:
            release.set()
        await until(release.is_set)
        await slow(0)(peer)

    url = sites.serve("a.test/", when_all_are_in)
    responses = await asyncio.gather(*(web.get(url) for _ in range(300)))
    assert {response.status for response in responses} == {200}


async def test_a_closed_port_is_a_connect_failure(web):
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        failed = await web.get(f"http://a.test:{reserved.getsockname()[1]}/")
    assert failed.code is Code.CONNECT
    assert "refused" in failed.detail


async def test_an_address_that_never_answers_costs_a_moment_if_there_is_another(sites, monkeypatch):
    connect_to = dialer._connect_to

    async def black_hole_at_2(address, port):
        return await (asyncio.Future() if address == "127.0.0.2" else connect_to(address, port))

    async def resolver(host):
        return {"a.test": ["127.0.0.2", "127.0.0.1"], "dead.test": ["127.0.0.2"]}[host]

    monkeypatch.setattr(dialer, "_connect_to", black_hole_at_2)
    async with fetching(resolver) as web:
        assert (await web.get(sites.url("a.test/"))).status == 200
    async with fetching(resolver, defaults={"connect_timeout_s": 0.3}) as web:
        failed = await web.get(sites.url("dead.test/"))
    assert failed.code is Code.TIMEOUT
    assert "connect_timeout_s" in failed.detail


async def test_a_failed_lookup_is_a_dns_failure_and_is_not_remembered(sites):
    answers = [socket.gaierror(socket.EAI_NONAME, "Name or service not known"), [], ["127.0.0.1"]]

    async def resolver(host):
        if isinstance(answer := answers.pop(0), OSError):
            raise answer
        return answer

    async with fetching(resolver) as web:
        unknown, empty, found = [await web.get(sites.url("a.test/")) for _ in range(3)]
    assert (unknown.code, empty.code, found.status) == (Code.DNS, Code.DNS, 200)
    assert unknown.detail == "cannot resolve a.test: Name or service not known"


async def test_a_site_with_a_dead_name_server_holds_few_lookups_and_delays_no_other(sites):
    asked = []

    async def resolver(host):
        asked.append(host)
        return ["127.0.0.1"] if host == "fast.test" else await asyncio.Future()

    async with fetching(resolver) as web:
        stuck = [web.get(sites.url(f"h{n % 100}.dead.test/"), timeout_s=0.5) for n in range(200)]
        *failures, fast = await asyncio.gather(*stuck, web.get(sites.url("fast.test/")))
    assert fast.status == 200
    assert {failed.code for failed in failures} == {Code.DNS}
    assert len(asked) == dns.LOOKUPS_PER_SITE + 1


async def test_answers_are_shared_and_cached_up_to_a_bound(monkeypatch):
    monkeypatch.setattr(dns, "CACHED_NAMES", 2)
    asked = []

    async def resolver(host):
        asked.append(host)
        return ["127.0.0.1"]

    cache = dns.CachingResolver({}, resolver)
    await asyncio.gather(*(cache.addresses("a") for _ in range(5)))
    for host in "abcca":
        await cache.addresses(host)
    assert asked == list("abca")


async def test_the_system_resolver_is_not_held_up_by_slow_names(monkeypatch):
    release = threading.Event()

    def getaddrinfo(host, *_, **__):
        if host != b"a_b.test":
            release.wait(20)
            raise socket.gaierror(socket.EAI_AGAIN, "Temporary failure")
        return [(0, 0, 0, "", ("127.0.0.1", 0))] * 2

    monkeypatch.setattr(socket, "getaddrinfo", getaddrinfo)
    stuck = [asyncio.create_task(dns.system_resolver(f"slow{n}.test")) for n in range(50)]
    await asyncio.sleep(0)
    assert await dns.system_resolver("a_b.test") == ("127.0.0.1",)
    assert not any(task.done() for task in stuck)
    release.set()
    for task in stuck:
        with pytest.raises(socket.gaierror):
            await task
