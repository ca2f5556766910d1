"""The process that runs the dashboard's queries."""

import asyncio
import contextlib
from types import SimpleNamespace

from fetchline.monitoring.dashboard_reader import DashboardReader
from fetchline.settings import Settings


async def test_a_reply_that_another_request_prunes_still_reaches_its_own(monkeypatch):
    others = []

    async def ask(*_, **__):
        others.append(asyncio.create_task(reader.reply_to((Settings(), "job", {}))))
        return "the answer"

    queries = SimpleNamespace(ask=ask)
    monkeypatch.setattr(
        "fetchline.monitoring.dashboard_reader.Queries", lambda *_: contextlib.nullcontext(queries)
    )
    monkeypatch.setattr("fetchline.monitoring.dashboard_reader._CACHE_S", 0)
    async with contextlib.AsyncExitStack() as stack:
        reader = DashboardReader(Settings(), stack)
        assert await reader.reply_to((Settings(), "job", {"id": "a"})) == (200, b'"the answer"')
        assert (await others[0])[0] == 400
