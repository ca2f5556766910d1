"""Large downloads take turns, and lose neither bytes nor time by it."""

import asyncio
from random import Random

import pytest

from fetchline.fetchers.direct.read_turns import ReadTurns
from tests.support.fetching import fetching
from tests.support.sites import Sites, head, page, raw

BODY = Random(0).randbytes(1_500_000)


@pytest.fixture
def slow_turns(monkeypatch):
    """Each turn comes after 0.1 s. Returns the list of the turns."""
    turns = []

    def wait(self, resume):
        turns.append(asyncio.get_running_loop().call_later(0.1, resume))

    monkeypatch.setattr(ReadTurns, "wait", wait)
    return turns


@pytest.mark.parametrize("secure", [False, True])
async def test_a_body_is_whole_although_the_server_closes_while_it_waits(slow_turns, authority, secure):
    with Sites(authority.server("a.test") if secure else None) as sites:
        async with fetching(network={"ca_file": authority.file}) as web:
            response = await web.get(sites.serve("a.test/", raw(head(200) + BODY)))
    assert response.body == BODY and slow_turns


async def test_the_wait_for_a_turn_does_not_count_towards_the_timeouts(sites, web, monkeypatch):
    delays_s = iter([1.2])

    def wait(self, resume):
        asyncio.get_running_loop().call_later(next(delays_s, 0), resume)

    monkeypatch.setattr(ReadTurns, "wait", wait)
    response = await web.get(sites.serve("a.test/", page(body=BODY)), timeout_s=1)
    assert response.body == BODY and next(delays_s, None) is None


async def test_many_downloads_all_get_their_turns_and_their_connections_are_used_again(sites, web):
    url = sites.serve("a.test/", page(body=BODY))
    for _ in range(2):
        responses = await asyncio.gather(*(web.get(url) for _ in range(10)))
        assert all(response.body == BODY for response in responses)
    assert sites.connections == 10
