"""Whatever value a reply holds in whatever place, the engine answers with a result that can be stored."""

from random import Random

import msgspec
import pytest

from fetchline.core.calls import Failed, Response, Running, SitePages
from fetchline.demo.providers import MOCKS, Script
from fetchline.fetchers.providers.http import ProviderClient
from fetchline.pages.untyped_json import parse_lenient_json
from tests.support.providers import URL, driving

ODD = [
    None,
    True,
    False,
    0,
    -1,
    1.5,
    1e308,
    10**30,
    "",
    "..",
    "nan",
    "\0\n",
    "x" * 70_000,
    [],
    [[]],
    [None],
    {},
    {"a": {}},
]
ROUNDS = 120
FORMATS = {"nstdata": ("links", "pdf", "raw"), "anakin": ("links", "data", "screenshot")}


def places(value):
    for key in range(len(value)) if isinstance(value, list) else value if isinstance(value, dict) else ():
        yield value, key
        yield from places(value[key])


@pytest.mark.parametrize("kind", sorted(MOCKS))
async def test_no_value_in_a_reply_makes_the_engine_raise(kind, monkeypatch):
    rng, send = Random(kind), ProviderClient.send

    async def garbling(*arguments, **options):
        reply = await send(*arguments, **options)
        root = [parse_lenient_json(reply.body)]
        if root[0] is not None and rng.random() < 0.5:
            holder, key = rng.choice(list(places(root)))
            holder[key] = rng.choice(ODD)
            reply.body = msgspec.json.encode(root[0])
        return reply

    monkeypatch.setattr(ProviderClient, "send", garbling)
    seen = set()
    async with driving(kind, reads_per_min=0) as driver:
        for _ in range(ROUNDS):
            how = {"quirks": rng.choice([set(), {"refs"}]), "error": rng.choice([None, None, "no"])}
            driver.mock.default = Script(files={"a": b"a"}, pages=[(URL, Script(**how))] * 2, **how)
            crawl = {"crawl": {}} if kind == "nstdata" and rng.random() < 0.5 else {}
            result = await driver.run(formats=FORMATS.get(kind, ("html",)), **crawl)
            assert isinstance(result, Response | Running | SitePages | Failed)
            assert len(getattr(result, "detail", "")) <= 400
            msgspec.msgpack.encode(
                (result.cost, getattr(result, "captured", None), getattr(result, "counts", None))
            )
            seen.add(isinstance(result, Failed))
    assert seen == {True, False}
