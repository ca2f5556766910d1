"""Faults of our own proxy or resolver are told from a site's."""

import asyncio
import socket

import pytest

from fetchline.core.calls import RobotsRead
from fetchline.fetchers.direct import proxy_check, resolver
from fetchline.local.broker import free_port
from fetchline.messages.reasons import Code
from tests.support.deployment import until
from tests.support.fetching import fetching
from tests.support.sites import Sites, hang, page, robots, status

CHECK = "fetchline-proxy-check.invalid/*"


async def no_such_name(host):
    raise socket.gaierror(socket.EAI_NONAME, "Name or service not known")


@pytest.fixture
def proxy(sites, monkeypatch):
    monkeypatch.setenv("all_proxy", f"http://127.0.0.1:{sites.port}")
    monkeypatch.setattr(proxy_check, "TIMEOUT_S", 1)
    return sites


@pytest.mark.parametrize("address", ["127.0.0.1:{}", "proxy.test:{}"])
@pytest.mark.parametrize("scheme", ["http", "https"])
async def test_a_proxy_that_cannot_be_reached_is_our_fault(monkeypatch, address, scheme):
    monkeypatch.setenv("all_proxy", address.format(free_port()))
    async with fetching(no_such_name) as web:
        assert (await web.get(f"{scheme}://a.test/")).code is Code.EGRESS


@pytest.mark.parametrize(
    ("for_site", "for_check", "expected"),
    [
        (status(407), status(407), Code.EGRESS),
        (status(403), status(403), Code.EGRESS),
        (status(403, {"Proxy-Status": "gateway; error=http_request_denied"}), status(502), Code.EGRESS),
        (hang(), hang(), Code.EGRESS),
        (hang(), status(502), Code.TIMEOUT),
        (status(502), status(502), Code.SERVER_ERROR),
        (status(403), status(502), RobotsRead("", is_doubtful=True)),
        (status(403, {"Server": "AmazonS3"}), status(403), RobotsRead("", is_doubtful=True)),
        (status(404), status(403), RobotsRead("")),
    ],
)
async def test_a_forwarded_failure_is_the_proxys_if_it_does_the_same_for_no_site(
    proxy, for_site, for_check, expected
):
    proxy.serve("a.test/*", for_site)
    proxy.serve(CHECK, for_check)
    async with fetching(no_such_name) as web:
        result = await web.robots("http://a.test/", timeout_s=1)
    assert getattr(result, "code", result) == expected


@pytest.mark.parametrize(("answer", "code"), [(407, Code.EGRESS), (403, Code.EGRESS), (503, Code.CONNECT)])
async def test_only_a_5xx_for_a_tunnel_is_the_sites_fault(proxy, answer, code):
    proxy.serve("a.test:443/*", status(answer))
    async with fetching(no_such_name) as web:
        assert (await web.get("https://a.test/")).code is code


async def test_each_of_two_proxies_is_checked_over_its_own_connection(proxy, monkeypatch):
    proxy.serve("a.test/*", status(403))
    proxy.serve(CHECK, status(502))
    with Sites() as other:
        other.serve("a.test:443/*", status(503))
        other.serve(CHECK, hang())
        monkeypatch.setenv("https_proxy", f"http://ann:s3cret@127.0.0.1:{other.port}")
        async with fetching(no_such_name) as web:
            assert (await web.get("http://a.test/")).status == 403
            failed = await web.get("https://a.test/")
    assert [hit.headers.get("proxy-authorization") for hit in proxy.log] == [None, None]
    assert failed.code is Code.EGRESS


@pytest.mark.parametrize("hangs", [False, True])
@pytest.mark.parametrize(("broken", "code"), [("", Code.EGRESS), ("a.test", Code.DNS)])
async def test_a_failed_lookup_is_our_fault_only_if_no_name_gets_an_answer(monkeypatch, hangs, broken, code):
    async def look_up(host):
        if not host.endswith(broken):
            await no_such_name(host)
        if hangs:
            await asyncio.Future()
        raise socket.gaierror(socket.EAI_AGAIN, "Temporary failure in name resolution")

    monkeypatch.setattr(resolver, "CHECK_TIMEOUT_S", 0.3)
    async with fetching(look_up) as web:
        assert (await web.get("http://a.test/", timeout_s=0.2)).code is code


async def test_a_redirect_carries_its_retry_after(sites, web):
    sites.serve("a.test/", status(302, {"Location": "/later", "Retry-After": 7}))
    assert (await web.get(sites.url("a.test/"))).retry_after_s == 7


async def test_the_retry_after_of_a_redirect_of_robots_txt_is_obeyed(sites, web):
    sites.serve(
        "a.test/robots.txt", *(status(302, {"Location": "/real", "Retry-After": s}) for s in (0.3, 99))
    )
    sites.serve("a.test/real", robots(""))
    assert await web.robots(sites.url("a.test/")) == RobotsRead("")
    first, second = sites.hits("a.test", robots=True)
    assert second.at - first.at >= 0.3
    assert (await web.robots(sites.url("a.test/"))).retry_after_s == 99


def test_a_worker_behind_a_refusing_proxy_alerts_once_and_its_jobs_wait(sites, deploy):
    hosts = [f"site-{number}.test" for number in range(6)]
    for host in hosts:
        sites.serve(f"{host}/*", status(407))
    deployment = deploy(hosts=hosts, env={"http_proxy": f"http://127.0.0.1:{sites.port}"})
    deployment.start_worker()
    jobs = [deployment.send(f"http://{host}/") for host in hosts]

    def alerts():
        return [(event["alert"], event["status"]) for event in deployment.events("alert")]

    until(alerts)
    until(lambda: "wants other credentials" in deployment.run("job", jobs[0]).stdout)
    for host in hosts:
        sites.serve(f"{host}/*", page())
    assert [(o["state"], o["attempts"]) for o in map(deployment.outcome, jobs)] == [("accepted", 1)] * 6
    until(lambda: alerts()[-1][1] == "cleared")
    assert alerts() == [("egress_failing", "firing"), ("egress_failing", "cleared")]
