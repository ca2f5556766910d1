"""A worker is restarted with new settings while jobs are open, and an operator looks on."""

import tomli_w

from fetchline.demo.providers.generic import GenericMock
from tests.queries.operating import Operator, has
from tests.support.deployment import until
from tests.support.faults import PROVIDER_ENV, host_on, provider_tables, running
from tests.support.sites import robots, status

ONE, OTHER = host_on(0), host_on(1)


def restart(deployment, **tables):
    """Replaces these tables, for the worker and for the operator's commands."""
    assert deployment.workers[-1].stop() == 0
    deployment.tables |= tables
    deployment.config.write_text(tomli_w.dumps(deployment.tables))
    deployment.start_worker("only")


def test_a_paused_source_that_is_renamed_and_loses_a_domain_stays_paused(deploy, sites):
    deployment = deploy({"sources": {"shop": {"domains": [ONE, OTHER]}}}, hosts=[ONE, OTHER, "free.test"])
    deployment.start_worker("only")
    operator = Operator(deployment)
    operator.run("pause", "--source", "shop", "--by", "ana")
    ids = [deployment.send(sites.url(f"{host}/paused")) for host in (ONE, OTHER)]
    until(lambda: len(operator.json("domains")) == 2)

    restart(deployment, sources={"store": {"domains": [ONE]}})
    ids += [deployment.send(sites.url(f"{host}/paused/again")) for host in (ONE, OTHER)]
    deployment.outcome(deployment.send(sites.url("free.test/p")))
    until(lambda: [row["backlog"] for row in operator.json("domains", "--troubled")] == [2, 2])
    rows = operator.json("domains", "--troubled")
    assert {row["domain"]: (row["source"], row["paused"]["source"]) for row in rows} == {
        ONE: ("store", "shop"),
        OTHER: (OTHER, "shop"),
    }
    assert [row["domain"] for row in operator.json("domains", "--source", "store")] == [ONE]
    waits = {operator.json("job", job_id)[0]["waiting_for"] for job_id in ids}
    assert (waits, len(deployment.ended())) == ({"a resume: ana paused source shop"}, 1)

    assert "Resumed" in operator.run("resume", OTHER).out
    deployment.outcomes(ids[1::2])
    assert [row["domain"] for row in operator.json("domains", "--troubled")] == [ONE]
    assert "Resumed" in operator.run("resume", "--source", "shop").out
    assert [outcome["state"] for outcome in deployment.outcomes(ids)] == ["accepted"] * 4
    assert "Paused" not in operator.run("domains").out
    assert "there is no source 'shop'" in operator.run("resume", "--source", "shop", status=2).err


def test_a_renamed_providers_jobs_are_held_until_it_is_back(deploy):
    with running(GenericMock()) as (mock,):
        slow = {"first_poll_s": 600, "poll_cap_s": 600}
        deployment = deploy(provider_tables(api=mock) | {"defaults": slow}, env=PROVIDER_ENV)
        deployment.start_worker("only")
        operator = Operator(deployment)
        paid = deployment.send("http://shop.test/paid", provider="api")
        deployment.event("submitted", id=paid)
        operator.run("pause", "--provider", "api")
        unwanted = deployment.send("http://shop.test/unwanted", provider="api", batch="unwanted")
        until(lambda: operator.json("domains")[0]["backlog"] == 2)

        restart(deployment, defaults={"first_poll_s": 0.2}, **provider_tables(renamed=mock))
        assert has(deployment.event("alert", alert="provider_missing"), status="firing", provider="api")
        assert "Resumed" in operator.run("resume", "--provider", "api").out
        waits = {operator.json("job", job_id)[0]["waiting_for"] for job_id in (paid, unwanted)}
        assert waits == {"its provider: the workers' settings have no [providers.api]"}
        assert "there is no provider 'apj'" in operator.run("cancel", "--provider", "apj", status=2).err
        assert (
            "Cancelled 1 open job" in operator.run("cancel", "--provider", "api", "--batch", "unwanted").out
        )
        assert deployment.outcome(unwanted)["reason"]["code"] == "policy.cancelled"
        assert operator.states(paid) == ["polling"]

        restart(deployment, **provider_tables(api=mock))
        assert has(deployment.outcome(paid), state="accepted", attempts=1)
        deployment.event("alert", alert="provider_missing", status="cleared")
        assert len(mock.jobs) == 1


def test_a_corrected_rate_breaker_and_user_agent_take_effect_at_once(deploy, sites):
    sources = {
        "slow": {"domains": ["slow.test"], "rate_per_s": 0.0001},
        "shut": {"domains": ["shut.test"], "breaker_failures": 1},
        "picky": {"domains": ["picky.test"], "robots": True, "user_agent": "OldBot/1"},
    }
    deployment = deploy({"sources": sources}, hosts=[f"{name}.test" for name in sources])
    deployment.start_worker("only")
    sites.serve("picky.test/robots.txt", robots("User-agent: OldBot\nDisallow: /\n"))
    first = [sites.url("slow.test/1"), sites.serve("shut.test/1", status(403)), sites.url("picky.test/1")]
    codes = [one.get("reason", {}).get("code") for one in deployment.outcomes(deployment.send_all(first))]
    assert codes == [None, "http.forbidden", "policy.robots"]
    ids = deployment.send_all(sites.url(f"{name}.test/2") for name in ("slow", "shut"))
    deployment.event("deferred", id=ids[1])

    sources["slow"]["rate_per_s"], sources["shut"]["breaker_failures"] = 10, 0
    sources["picky"]["user_agent"] = "NewBot/1"
    restart(deployment, sources=sources)
    ids.append(deployment.send(sites.url("picky.test/2")))
    assert [outcome["state"] for outcome in deployment.outcomes(ids)] == ["accepted"] * 3
