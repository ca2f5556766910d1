"""Declaring, listing and stopping watches."""

import pytest

from fetchline import Client, UsageError
from fetchline.client.reader import read
from fetchline.client.session import Session
from fetchline.client.watches import read_watches, stop_watches, write_watches

WATCH = {"url": "http://shop.test/", "every_s": 60}


async def test_the_topic_gives_current_stopped_and_invalid_watches(deploy):
    deployment = deploy()
    async with Session(deployment.settings) as session:
        await write_watches(session, dict.fromkeys(["shop/1", "shop/2", "shopping", "docs"], WATCH))
        await write_watches(session, {"docs": WATCH | {"every_s": 5}})
        deployment.produce("watches", "{}", key="shopping")
        deployment.produce("watches", "{}")
        assert (await stop_watches(session, "shop")).names == ["shop/1", "shop/2"]
        assert (await stop_watches(session, "shop")).names == []
        assert (await stop_watches(session, "shop/2", purge=True)).names == ["shop/2"]
        with pytest.raises(UsageError, match=r"watch 'bad': .*every_s"):
            await write_watches(session, {"good": WATCH, "bad": WATCH | {"every_s": 0}})
        current, stopped, invalid = await read_watches(session)
    assert {name: watch.every_s for name, watch in current.items()} == {"shopping": 60, "docs": 5}
    assert (stopped, list(invalid)) == ({"shop/1", "shop/2"}, ["shopping"])


async def test_a_purge_finds_a_lists_pages_after_its_tombstones_are_compacted_away(deploy):
    deployment = deploy()
    deployment.create_topics()
    for key, value in (("shop/1/a", "{}"), ("shop/2/b", "{}"), ("shop/2/b", None), ("shopping/c", "{}")):
        deployment.produce("pages", value, key=key)
    async with Client(config=deployment.config) as client:
        assert await client.unwatch("shop", purge=True) == ["shop/1"]
    async with Session(deployment.settings) as session:
        await session.find_topics(session.names.watches)
        starts = await session.starts(session.partitions(session.names.watches))
        (record,) = [record async for record in read(session, starts, tombstones=True)]
    assert (record.key, record.is_tombstone) == (b"shop/1", True)
    assert dict(record.headers) == {"fetchline-purge": b"true"}
