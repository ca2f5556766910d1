"""The history that `domains` shows."""

import json
import time

from fetchline.messages.events import Event
from fetchline.messages.outcome import Origin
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


def test_only_the_confirmations_of_a_command_are_merged(forger, operator):
    crawl, cancel = (Origin(forger.deployment.topic(role), 0, 0) for role in ("requests", "control"))
    for number in (1, 2):
        publish(forger, "sitemap_failed", origin=crawl, id="crawl", detail=f"sitemap {number}")
    for number in (1, 2):
        publish(forger, "cancelled", origin=cancel, count=number)
    assert [(one["type"], one["detail"], one["count"]) for one in operator.json("domains", "--history")] == [
        ("cancelled", None, 3),
        ("sitemap_failed", "sitemap 2", None),
        ("sitemap_failed", "sitemap 1", None),
    ]


def test_since_also_applies_to_commands_that_no_worker_has_read(forger, operator):
    for by, age_s in (("ana", 7200), ("ben", 0)):
        command = json.dumps({"type": "pause", "domain": "shop.test", "by": by})
        forger.deployment.produce("control", command, timestamp=round((time.time() - age_s) * 1000))
    assert [one["by"] for one in operator.json("domains", "--history")] == ["ben", "ana"]
    assert [one["by"] for one in operator.json("domains", "--history", "--since", "1h")] == ["ben"]
