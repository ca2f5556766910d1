"""What a provider's server sees of the connections, and what is made of their faults."""

import pytest

from fetchline.core.calls import Running
from fetchline.fetchers.direct import client
from fetchline.fetchers.providers import Outgoing
from tests.support.fetching import Authority
from tests.support.providers import code_of, driving
from tests.support.sites import Sites, raw, status

PENDING = status(200, body=b'{"job_id": "1", "status": "pending"}')


def after_the_body(reply):
    async def read_and_reply(peer):
        await peer.reader.readexactly(int(peer.hit.headers.get("content-length", 0)))
        await reply(peer)

    return read_and_reply


def api(sites, *replies, **network):
    sites.serve("api.test/*", *map(after_the_body, replies))
    tables = {"network": {"hosts": {"api.test": "127.0.0.1"}, **network}}
    return driving("generic", base_url=sites.url("api.test"), tables=tables)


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
    monkeypatch.setattr(client, "SURELY_OPEN_S", 0)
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
    monkeypatch.setattr("fetchline.fetchers.providers.exchange.Exchange._build", lambda *_: outgoing)
    async with api(sites, PENDING) as driver:
        assert code_of(await driver.submit()) == "provider.bad_request"
    assert sites.connections == 0
