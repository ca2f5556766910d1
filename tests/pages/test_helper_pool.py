import asyncio
import signal

import psutil
import pytest
from structlog.testing import capture_logs

from fetchline.messages.request import Expect
from fetchline.pages.helper_pool import RETIRE_AFTER_BYTES, HelperPool
from fetchline.pages.reading import read_if_cheap
from fetchline.pages.task import PageTask
from tests.support.pages import article

GOOD = PageTask(kind="html", utf8=article().encode(), formats=("text",))
HOSTILE = {
    "deep nesting": PageTask(kind="html", utf8=b"<div>" * 100_000),
    "many attributes": PageTask(
        kind="html", utf8=b"<p " + b" ".join(b"a%d" % n for n in range(100_000)) + b">"
    ),
    "a costly selector": PageTask(
        kind="html",
        utf8=b"<div>" * 500,
        request_rules=Expect(fields={"x": "div:has(div:has(div:has(div:has(div:has(p)))))"}),
    ),
}


@pytest.fixture
async def readers():
    before = set(psutil.Process().children())
    pool = HelperPool(cpu_s=0.5)
    pool.helpers = lambda: set(psutil.Process().children()) - before
    yield pool
    await pool.aclose()
    assert pool.helpers() == set()


@pytest.mark.parametrize("name", HOSTILE)
async def test_hostile_work_ends_with_a_verdict_and_the_next_page_is_read(readers, name):
    assert read_if_cheap(HOSTILE[name]) is None
    assert (await readers.read(HOSTILE[name], "a.test", "t")).rejection.code in (
        "content.too_large",
        "content.empty",
    )
    assert (await readers.read(GOOD, "a.test", "t")).rejection is None


async def test_a_costly_selector_is_the_callers_fault(readers):
    rejection = (await readers.read(HOSTILE["a costly selector"], "a.test", "t")).rejection
    assert (rejection.code, rejection.own_rule) == ("content.too_large", True)


async def test_a_hostile_domain_cannot_hold_every_helper(readers):
    hostile = [asyncio.create_task(readers.read(HOSTILE["deep nesting"], "a.test", "t")) for _ in range(40)]
    await asyncio.sleep(0)
    assert (await readers.read(GOOD, "b.test", "t")).rejection is None
    assert sum(task.done() for task in hostile) < 20
    for task in hostile:
        task.cancel()
    await asyncio.gather(*hostile, return_exceptions=True)


async def test_a_helper_that_died_while_idle_costs_no_page(readers):
    await readers.read(GOOD, "a.test", "t")
    (helper,) = readers.helpers()
    helper.kill()
    assert (await readers.read(GOOD, "a.test", "t")).rejection is None


async def test_a_large_page_gets_a_helper_that_ends_with_it_and_the_idle_one_stays(readers):
    await readers.read(GOOD, "a.test", "t")
    idle, readers._cpu_s = readers.helpers(), 60
    large = PageTask(kind="html", utf8=GOOD.utf8 + b" " * RETIRE_AFTER_BYTES, formats=("text",))
    assert (await readers.read(large, "a.test", "t")).rejection is None
    assert readers.helpers() == idle


async def test_a_native_crash_ends_only_its_page(readers):
    readers._cpu_s = 60
    reading = asyncio.create_task(readers.read(HOSTILE["a costly selector"], "a.test", "t"))
    while not readers.helpers():
        await asyncio.sleep(0.02)
    readers.helpers().pop().send_signal(signal.SIGSEGV)
    with capture_logs() as logs:
        assert (await reading).rejection.code == "content.undecodable"
    assert [(line["event"], line["signal"]) for line in logs] == [("page_helper_crashed", "SIGSEGV")]


async def test_a_helper_that_crashes_on_every_page_is_not_the_pages_fault(readers, monkeypatch):
    crash = "import os, resource; resource.setrlimit(resource.RLIMIT_CORE, (0, 0)); os.abort()"
    monkeypatch.setattr("fetchline.pages.helper_pool._SERVE", crash)
    with pytest.raises(RuntimeError, match="cannot read any page: it was killed by SIGABRT"):
        await readers.read(GOOD, "a.test", "t")


async def test_a_helper_that_hangs_is_not_said_to_have_been_killed(readers, monkeypatch):
    monkeypatch.setattr("fetchline.pages.helper_pool._SERVE", "import time; time.sleep(60)")
    monkeypatch.setattr("fetchline.pages.helper_pool.WALL_FACTOR", 0.1)
    with pytest.raises(RuntimeError, match="gave no answer in time"):
        await readers.read(GOOD, "a.test", "t")
