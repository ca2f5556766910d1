"""Ledgers start their steps in turn, when the event loop is idle or when they have waited long enough."""

import asyncio

import pytest

from fetchline.ledger.step_gate import StepGate

LONGEST_S = 0.03


class BusyLoop:
    """A clock that moves only while its task works, by a millisecond in each iteration of the loop."""

    def __init__(self, iterations):
        self.now = 0.0
        self.task = asyncio.create_task(self._work(iterations))

    def clock(self):
        return self.now

    async def _work(self, iterations):
        for _ in range(iterations):
            self.now += 0.001
            await asyncio.sleep(0)


@pytest.mark.parametrize(("iterations", "waits_s"), [(0, 0), (10, 0.01), (1000, LONGEST_S)])
async def test_a_step_waits_for_an_idle_loop_but_not_for_ever(iterations, waits_s):
    loop = BusyLoop(iterations)
    await StepGate().wait(loop.clock, 0, LONGEST_S)
    assert loop.now == pytest.approx(waits_s, abs=0.0015)
    await loop.task


async def test_ledgers_pass_in_the_order_in_which_they_came():
    loop, gate, passed = BusyLoop(5), StepGate(), []

    async def step(partition):
        await gate.wait(loop.clock, 0, LONGEST_S)
        passed.append(partition)

    await asyncio.gather(*map(step, range(8)))
    assert passed == list(range(8))


async def test_a_clock_that_was_set_back_does_not_prolong_the_wait():
    loop = BusyLoop(1000)
    await StepGate().wait(loop.clock, 3600, LONGEST_S)
    assert loop.now == 0
    await loop.task
