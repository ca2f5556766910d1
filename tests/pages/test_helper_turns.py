"""Whose page a helper reads next."""

import asyncio

import pytest

from fetchline.pages.helper_pool import HelperTurns


class Pages:
    def __init__(self):
        self.turns, self.reading, self.tasks = HelperTurns(share=1), [], []

    async def add(self, tenant, domains):
        async def read(domain):
            async with self.turns.turn(tenant, domain):
                self.reading.append(entry := (tenant, domain, asyncio.current_task()))
                try:
                    await asyncio.Event().wait()
                finally:
                    self.reading.remove(entry)

        self.tasks += [asyncio.create_task(read(domain)) for domain in domains]
        await asyncio.sleep(0)

    async def end_oldest(self):
        task = self.reading[0][2]
        task.cancel()
        await asyncio.wait([task])

    @property
    def tenants(self):
        return [tenant for tenant, *_ in self.reading]


@pytest.fixture
async def pages():
    yield (pages := Pages())
    for task in pages.tasks:
        task.cancel()
    await asyncio.gather(*pages.tasks, return_exceptions=True)
    assert not pages.turns._reading and not pages.turns._waiting


async def test_a_page_does_not_wait_behind_another_tenants_pages_of_the_same_domain(pages):
    await pages.add("big", ["a", "b"] * 100)
    await pages.add("live", ["a"])
    assert pages.tenants == ["big", "big", "live"]


async def test_two_busy_tenants_leave_a_helper_free(pages):
    await pages.add("first", "abc" * 10)
    await pages.add("second", "def" * 10)
    for _ in range(4):
        await pages.end_oldest()
    assert sorted(pages.tenants) == ["first", "second"]


async def test_among_many_busy_tenants_a_newcomer_waits_one_round(pages):
    for tenant in "12345":
        await pages.add(tenant, [tenant] * 50)
    await pages.add("live", ["live"])
    for _ in range(6):
        await pages.end_oldest()
    assert "live" in pages.tenants


async def test_one_domain_cannot_hold_every_helper_through_several_tenants(pages):
    for tenant in "123":
        await pages.add(tenant, ["hostile"] * 5)
    await pages.add("live", ["good"])
    assert pages.tenants == ["1", "2", "live"]
