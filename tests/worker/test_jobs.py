"""A real worker's jobs, as the provider, the sites and a read_committed client see them."""

import json
import math
import time
from itertools import pairwise
from pathlib import Path

import jsonschema
import pytest

from fetchline.messages.times import format_time, parse_time
from tests.support.deployment import Deployment, until
from tests.support.sites import page, redirect, status

SCHEMAS = Path(__file__).parents[2] / "schemas"
HOSTS = [f"{name}.test" for name in ("shop", "down", "other", "later", "moved")]
COOLOFF_S = 4


@pytest.fixture(scope="module")
def deployment(bootstrap, tmp_path_factory, provider):
    tables = {
        "defaults": {"first_poll_s": 0.25, "first_poll_render_s": 1, "poll_cap_s": 2, "max_polls": 6},
        "sources": {"down": {"domains": ["down.test"], "max_attempts": 1, "breaker_cooloff_s": COOLOFF_S}},
        "providers": {"good": provider.section("GOOD_KEY"), "locked": provider.section("WRONG_KEY")},
    }
    env = {"GOOD_KEY": provider.key, "WRONG_KEY": "not-the-key"}
    with Deployment(bootstrap, tmp_path_factory.mktemp("jobs"), tables, hosts=HOSTS, env=env) as deployment:
        deployment.start_worker()
        yield deployment


def reason_of(outcome):
    reason = outcome["reason"]
    return outcome["state"], reason["code"], reason["owner"], reason["exhausted"]


def test_an_outcome_returns_meta_and_headers_untouched(deployment, sites):
    meta = '{"big":123456789012345678901234567890,"price":1.10,"text":"\\u00e9<b>"}'
    request = f'{{"url": "{sites.url("shop.test/meta")}", "id": 7, "tenant": "acme", "meta": {meta}}}'
    headers = [("traceparent", b"00-abc-def-01"), ("twice", b"\xff"), ("twice", None)]
    deployment.produce("requests", request, key=b"\x00any key", headers=headers)
    assert deployment.outcome("7")["page"]["title"] == "A good page"
    (record,) = [record for record in deployment.records("accepted") if record.key() == b"acme/7"]
    assert meta.encode() in record.value()
    assert record.headers() == headers


def test_polls_double_to_the_cap_and_stop_at_the_limit(deployment, provider):
    url = "https://app.test/never"
    provider.script(url, takes_s=math.inf)
    outcome = deployment.outcome(deployment.send(url, provider="good"))
    assert reason_of(outcome) == ("failed_terminal", "provider.unfinished", "provider", "polls")
    calls = provider.calls_for(url)
    assert [call.phase for call in calls] == ["submit"] + ["poll"] * 6
    assert outcome["provider_job_id"] == calls[0].job_id
    # A loaded machine makes polls late but never early, so the upper bounds are checked on their due times.
    delays = [0.25, 0.5, 1, 2, 2, 2]
    assert all(b.at - a.at >= 0.8 * delay for (a, b), delay in zip(pairwise(calls), delays, strict=True))
    due = sorted({parse_time(due["at"]) for due in deployment.values("polls") if due["id"] == outcome["id"]})
    assert len(due) == 6
    assert min(at - call.at for at, call in zip(due[3:], calls[3:-1], strict=True)) < 3


def test_a_rendered_job_waits_longer_for_its_first_poll(deployment, provider):
    url = "https://app.test/rendered"
    assert deployment.outcome(deployment.send(url, provider="good", render=True))["state"] == "accepted"
    submit, poll = provider.calls_for(url)
    assert submit.body == {"url": url, "render": True}
    assert poll.at - submit.at >= 0.8


def test_a_failed_poll_polls_again_and_never_submits_again(deployment, provider):
    url = "https://app.test/flaky"
    provider.fault("poll", "unavailable", "bad_gateway", "not_json", target=url)
    outcome = deployment.outcome(deployment.send(url, provider="good"))
    assert (outcome["state"], outcome["attempts"], outcome["polls"]) == ("accepted", 1, 4)
    assert len(provider.calls_for(url, "submit")) == 1


def test_a_providers_429_waits(deployment, provider):
    url = "https://app.test/throttled"
    provider.fault("submit", "throttled", target=url)
    assert deployment.outcome(deployment.send(url, provider="good"))["state"] == "accepted"
    first, second = provider.calls_for(url, "submit")
    assert second.at - first.at >= provider.retry_after_s


def test_a_providers_400_aborts(deployment, provider):
    url = "https://app.test/refused"
    provider.fault("submit", "bad_request", target=url)
    outcome = deployment.outcome(deployment.send(url, provider="good"))
    assert reason_of(outcome) == ("rejected", "provider.bad_request", "provider", None)
    assert len(provider.calls_for(url)) == 1


def test_a_providers_401_aborts_and_alerts(deployment):
    outcome = deployment.outcome(deployment.send("https://app.test/locked", provider="locked"))
    assert reason_of(outcome) == ("rejected", "provider.credentials", "operator", None)
    assert deployment.event("alert", provider="locked")["status"] == "firing"


def test_an_open_breaker_sends_nothing_while_other_domains_flow(deployment, sites):
    sites.serve("down.test/*", status(503), status(503), status(503), page())
    deployment.outcomes(deployment.send_all([sites.url(f"down.test/{n}") for n in range(3)]))
    opened = deployment.event("breaker_opened", domain="down.test")
    waiting = deployment.send_all([sites.url(f"down.test/waiting-{n}") for n in range(4)])
    other = deployment.outcome(deployment.send(sites.url("other.test/flows")))
    assert {outcome["state"] for outcome in (other, *deployment.outcomes(waiting))} == {"accepted"}

    probe, *rest = sites.hits("down.test")[3:]
    assert probe.at >= parse_time(opened["at"]) + COOLOFF_S - 0.001
    assert sites.hits("other.test/flows")[0].at < probe.at
    assert len(rest) == 3 and all(hit.at >= probe.ended_at - 0.05 for hit in rest)
    until(lambda: deployment.values("breakers")[-1]["state"] == "closed")
    assert [row["state"] for row in deployment.values("breakers")][-3:] == ["open", "half_open", "closed"]


def test_not_before_holds_a_job_back(deployment, sites):
    moment = math.ceil(time.time()) + 1
    deployment.outcome(deployment.send(sites.url("later.test/"), not_before=format_time(moment)))
    assert sites.hits("later.test")[0].at >= moment


def test_a_repeat_gets_an_event_that_points_at_the_first_outcome(deployment, sites):
    url = sites.url("shop.test/repeated")
    first = deployment.outcome(deployment.send(url, id="repeated"))
    deployment.send(url, id="repeated")
    pointer = deployment.event("duplicate", id="repeated")["first"]
    assert (pointer["origin"], pointer["outcome"]["finished_at"]) == (first["origin"], first["finished_at"])
    assert len(sites.hits("shop.test/repeated")) == 1


def test_real_records_fit_the_schemas(deployment, sites, provider):
    sites.serve("moved.test/gone", redirect(sites.serve("shop.test/gone", status(503), status(404))))
    ids = [
        deployment.send(sites.url("moved.test/gone"), meta=[1], tenant=None, expect={"contains": ["river"]}),
        deployment.send(sites.url("shop.test/formats"), formats=["text", "links", "raw"], track_changes=True),
        deployment.send("https://app.test/schemas", provider="good"),
        deployment.send("not a URL"),
    ]
    deployment.command("pause", domain="unused.test", note="for the schemas")
    deployment.event("paused")
    outcomes = deployment.outcomes(ids)
    until(lambda: deployment.values("polls") and deployment.values("breakers"))
    records = {
        "outcome": deployment.ended(),
        "event": deployment.values("events"),
        "breaker": deployment.values("breakers"),
        "poll": deployment.values("polls"),
        "request": [outcomes[0]["request"], {"url": "https://a.test/", "tenant": None, "meta": {"a": 1}}],
        "command": [{"type": "cancel", "batch": "b", "note": None}],
    }
    for name, values in records.items():
        validator = jsonschema.Draft202012Validator(json.loads((SCHEMAS / f"{name}.json").read_text()))
        for value in values:
            validator.validate(value)
        assert not validator.is_valid(values[0] | {"v": 2})
