"""The budget of memory for bodies, and their wait on disk."""

import asyncio
import tracemalloc
from random import Random
from types import SimpleNamespace

import pytest

from fetchline.core.calls import Call, CallKind, Response
from fetchline.fetchers.failure import FetchError
from fetchline.messages.request import Request
from fetchline.worker.admission import BodyAdmission
from fetchline.worker.body_budget import BodyBudget, MemoryClaim

MB = 2**20
CALL = Call(kind=CallKind.FETCH, request=Request(), domain="a.test", url=None, hop_domain="a.test")


def admission(claim):
    return BodyAdmission(CALL, SimpleNamespace(claim=claim, report_answer=lambda: None))


async def ask(budget, tenant, size):
    """Returns the claim, and its wait if it has one."""
    claim = MemoryClaim(budget, tenant)
    waiting = None if claim.try_reserve(size) else asyncio.create_task(claim.reserve(size, size // 8))
    await asyncio.sleep(0)
    return claim, waiting


async def test_small_pages_pass_large_ones_and_another_tenants_small_ones():
    budget = BodyBudget(256 * MB)
    asked = [await ask(budget, "big", size) for size in [120 * MB] * 5 + [3 * MB] * 50]
    assert budget.used == 120 * MB + 54 * MB
    assert MemoryClaim(budget, "live").try_reserve(8 * MB)
    for _, waiting in asked:
        if waiting:
            waiting.cancel()


async def test_tenants_take_turns_and_a_claim_over_the_whole_budget_runs_alone():
    budget = BodyBudget(64 * MB)
    asked = [(await ask(budget, tenant, 100 * MB))[0] for tenant in "aaaab"]
    order = []
    for _ in asked:
        (holder,) = [claim for claim in asked if claim.size]
        order.append(holder.tenant)
        holder.resize(0)
        await asyncio.sleep(0)
    assert "".join(order) == "aabaa"


async def test_a_tenant_is_held_back_while_its_waiting_bodies_would_fill_the_budget():
    budget, told = BodyBudget(32 * MB), []
    budget.on_hold_back = lambda *news: told.append(news)
    asked = [await ask(budget, "big", 128 * MB) for _ in range(3)]
    assert told == [("big", True)]
    asked[0][0].resize(0)
    await asked[1][1]
    assert told == [("big", True), ("big", False)]
    asked[2][1].cancel()


@pytest.mark.parametrize("seed", range(20))
async def test_claims_that_grow_or_are_cancelled_never_deadlock_or_leak(seed):
    rng, budget = Random(seed), BodyBudget(64 * MB)

    async def call():
        claim, size = MemoryClaim(budget, rng.choice("abc")), 0
        try:
            for _ in range(rng.randint(1, 4)):
                size += rng.choice((MB // 16, MB // 2, MB, 10 * MB, 70 * MB))
                if not claim.try_reserve(size):
                    await claim.reserve(size, size)
                await asyncio.sleep(0)
        finally:
            claim.resize(0)

    calls = [asyncio.create_task(call()) for _ in range(60)]
    for _ in range(15):
        await asyncio.sleep(0)
        rng.choice(calls).cancel()
    _, stuck = await asyncio.wait(calls, timeout=30)
    assert (stuck, budget.used, budget._waiting_bytes) == (set(), 0, {})
    assert not any(call.exception() for call in calls if not call.cancelled())


async def test_bodies_that_wait_take_no_memory_and_come_back_whole():
    budget = BodyBudget(8 * MB)
    holder, _ = await ask(budget, "big", 8 * MB)

    async def fetch(number):
        claim, parts = MemoryClaim(budget, "big"), {"supplied": {"data": [number]}, "files": {"f": b"file"}}
        response = Response(url=None, status=200, body=bytes([number]) * MB, **parts)
        await admission(claim).admit_responses([response])
        assert response == Response(url=None, status=200, body=bytes([number]) * MB, **parts)
        claim.resize(0)

    tracemalloc.start()
    fetches = asyncio.gather(*map(fetch, range(20)))
    await asyncio.sleep(0)
    holder.resize(0)
    await fetches
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 4 * MB


async def test_a_body_that_can_wait_nowhere_fails_as_the_operators_fault(monkeypatch, tmp_path):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path / "gone"))
    budget = BodyBudget(8 * MB)
    await ask(budget, "big", 8 * MB)
    with pytest.raises(FetchError, match="TMPDIR"):
        await admission(MemoryClaim(budget, "big")).admit_responses(
            [Response(url=None, status=200, body=bytes(MB))]
        )
