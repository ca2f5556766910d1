"""The history that `domains` shows."""

import time

from fetchline.messages.events import Event
from fetchline.messages.stored import encode
from fetchline.messages.times import format_time


def publish(forger, kind, **fields):
    event = Event(v=1, type=kind, at=format_time(time.time()), domain="shop.test", **fields)
    forger.deployment.produce("events", encode(event), partition=0)


def test_a_history_that_is_cut_short_says_so(forger, operator):
    for _ in range(31):
        publish(forger, "breaker_opened")

    def shown(*options):
        out = operator.run("domains", *options).out
        return out.count("breaker_opened"), [line for line in out.splitlines() if "newest" in line]

    assert shown("--history") == (30, ["These are the newest 30; --limit shows more."])
    assert shown() == (10, ["These are the newest 10; --history shows more."])
    assert shown("--history", "--limit", 31) == shown("--history", "--limit", 0) == (31, [])
    assert len(operator.json("domains", "--history")) == 31
