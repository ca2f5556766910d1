"""How leased calls reach the submit agent."""

import asyncio
from types import SimpleNamespace

from fetchline.agents.app import Agents


def agents_with(started, *, rebalancing=False):
    agents = Agents(None, None, None, None, started.extend, None, drain_s=1)
    agents._app, agents._submissions = SimpleNamespace(rebalancing=rebalancing), asyncio.Queue()
    return agents


async def test_calls_join_a_message_that_is_still_queued():
    agents = agents_with([])
    agents.submit(["a"])
    agents.submit(["b"])
    first = agents._submissions.get_nowait()
    agents.submit(["c"])
    assert (first, agents._submissions.get_nowait()) == (["a", "b"], ["c"])


async def test_calls_start_although_faust_never_delivers_them():
    agents = agents_with(started := [])
    agents.submit(["a"])
    agents.submit(["b"])
    assert started == []
    async with asyncio.timeout(30):
        while len(started) < 2:
            await asyncio.sleep(0.01)
    assert sorted(started) == ["a", "b"]


async def test_calls_do_not_wait_for_a_rebalance():
    agents_with(started := [], rebalancing=True).submit(["a"])
    assert started == ["a"]
