"""What a real worker shows: health, metrics, logs and alerts."""

import json
from types import SimpleNamespace

import pytest

from tests.support.deployment import Deployment, until
from tests.support.sites import Sites, page, status
from tests.support.watching import ANY_PORT, Port, Receiver, viewers
from tests.worker.test_reload import reload

HOSTS = ["plain.test", "walled.test", "shop.test"]
HOSTILE_NOTE = 'done\n{"event": "forged"}\x1b[2J'


@pytest.fixture(scope="module")
def live(bootstrap, tmp_path_factory):
    with Sites() as sites, Receiver() as receiver:
        tables = ANY_PORT | {
            "alerts": {"webhook_url_env": "HOOK"},
            "sources": {"shop": {"domains": ["shop.test", "walled.test"], "owner": "pricing-team"}},
            "providers": {
                "mine": {"kind": "generic", "base_url": sites.url("127.0.0.1"), "api_key_env": "KEY"}
            },
        }
        folder, env = tmp_path_factory.mktemp("watch"), {"HOOK": receiver.url, "KEY": "wrong"}
        with Deployment(bootstrap, folder, tables, hosts=HOSTS, env=env) as deployment:
            worker = deployment.start_worker()
            yield SimpleNamespace(
                sites=sites, receiver=receiver, deployment=deployment, worker=worker, port=Port(worker)
            )


def fetch(live, host, names):
    return live.deployment.outcomes(live.deployment.send_all(live.sites.url(f"{host}/{n}") for n in names))


def posted(live, domain, how_many):
    def alerts():
        found = [post["event"] for post in live.receiver.posts if post["event"]["domain"] == domain]
        return len(found) >= how_many and found

    return [(e["alert"], e["status"], e["owner"]) for e in until(alerts, what=f"{how_many} posts")]


def test_metrics_agree_with_the_topics_and_no_page_is_logged(live, promtool):
    live.port.wait_until_ready()
    assert live.port.get("/healthz")[:2] == (200, "alive\n")
    live.sites.serve("plain.test/gone", status(404))
    live.sites.serve("plain.test/flaky", status(503), page())
    live.deployment.send(
        live.sites.url("plain.test/later"), not_before="2999-01-01T00:00:00Z", deadline="2999-01-02T00:00:00Z"
    )
    fetch(live, "plain.test", ["gone", "flaky", *range(8)])
    metric = live.port.metric
    until(lambda: metric("fetchline_job_seconds_count") == 10)
    assert metric("fetchline_outcomes_total", source="(other)", state="accepted") == 9
    assert (
        metric("fetchline_rejections_total")
        == metric("fetchline_rejections_total", reason="http.not_found")
        == 1
    )
    assert metric("fetchline_call_seconds_count", provider="direct", kind="fetch") == 11
    assert metric("fetchline_retries_total") == 1
    assert metric("fetchline_partitions") == metric("fetchline_partitions_served") == 2
    until(lambda: metric("fetchline_backlog_jobs") == 1)
    assert metric("fetchline_backlog_age_seconds") == 0  # the one job left is not due yet
    promtool("check", "metrics", stdin=live.port.get("/metrics").text)
    assert "plain.test" not in live.worker.output


def test_nothing_reads_for_the_dashboard_while_nobody_looks(live):
    assert viewers(live.worker.pid) == []
    assert not (live.worker.state_dir / "dashboard").exists()


def test_a_breaker_is_posted_counted_and_logged_with_the_command_that_mends_it(live):
    live.sites.serve("walled.test/*", status(403))
    fetch(live, "walled.test", range(3))
    assert posted(live, "walled.test", 1) == [("breaker_open", "firing", "pricing-team")]
    assert live.port.metric("fetchline_troubled_domains", alert="breaker_open") == 1

    live.sites.serve("walled.test/*", page())
    live.deployment.command("resume", domain="walled.test", by="ana", note=HOSTILE_NOTE)
    fetch(live, "walled.test", ["probe"])
    assert posted(live, "walled.test", 2)[1:] == [("breaker_open", "cleared", "pricing-team")]
    assert live.port.metric("fetchline_troubled_domains", alert="breaker_open") == 0

    lines = [json.loads(line) for line in live.worker.output.splitlines()]
    story = [(line["event"], line["level"]) for line in lines if line.get("domain") == "walled.test"]
    assert story == [
        ("breaker_opened", "info"),
        ("alert", "warning"),
        ("resumed", "info"),
        ("breaker_probing", "info"),
        ("breaker_closed", "info"),
        ("alert", "info"),
    ]
    assert live.worker.logged("resumed")[0]["note"] == HOSTILE_NOTE
    assert Receiver.SECRET not in live.worker.output + live.port.get("/metrics").text


def test_a_refused_key_is_posted(live):
    live.sites.serve("127.0.0.1/jobs", status(401))
    live.deployment.send("https://paid.example/", provider="mine")
    assert posted(live, "provider:mine", 1) == [("provider_account", "firing", "operator")]
    assert live.port.metric("fetchline_provider_breaker_open", provider="mine") == 1


def test_a_port_in_use_is_one_line(live):
    config = live.deployment.folder / "taken.toml"
    config.write_text(
        live.deployment.config.read_text().replace("127.0.0.1:0", f"127.0.0.1:{live.port.number}")
    )
    [line] = live.deployment.run("worker", "--config", config, status=1).stderr.splitlines()
    assert f"127.0.0.1:{live.port.number} is in use" in line and "worker.listen" in line


def test_a_drop_in_yield_fires_once_and_clears_once_across_a_change_of_worker(live):
    fetch(live, "shop.test", range(60))
    live.sites.serve("shop.test/*", status(404))
    fetch(live, "shop.test", range(100, 180))
    assert posted(live, "shop.test", 1) == [("yield_dropped", "firing", "pricing-team")]

    assert live.worker.stop() == 0
    live.worker = live.deployment.start_worker()
    live.port = Port(live.worker)
    fetch(live, "shop.test", range(200, 280))
    assert live.port.metric("fetchline_troubled_domains", alert="yield_dropped") == 1

    live.sites.serve("shop.test/*", page())
    fetch(live, "shop.test", range(300, 460))
    assert [status for _, status, _ in posted(live, "shop.test", 2)] == ["firing", "cleared"]
    live.deployment.event("alert", domain="shop.test", status="cleared")
    assert (
        len(live.deployment.events("alert", domain="shop.test", source="shop", reason="http.not_found")) == 2
    )
    assert live.port.metric("fetchline_troubled_domains") == 0


def test_the_dashboard_follows_a_reload(live):
    def owners():
        reply = live.port.get("/api/figures?domain=walled.test")
        return reply.status == 200 and [one["owner"] for one in json.loads(reply.text)["troubles"]["rows"]]

    live.sites.serve("walled.test/*", status(403))
    fetch(live, "walled.test", ["refused"])
    assert until(owners) == ["pricing-team"]
    reload(live.worker, {"sources": {"shop": {"owner": "night-shift"}}})
    until(lambda: owners() == ["night-shift"], what="the new owner")


def test_a_worker_that_cannot_take_requests_is_alive_and_not_ready(live):
    requests = live.deployment.topic("requests")
    live.deployment.admin.delete_topics([requests])[requests].result()
    until(lambda: requests in live.port.get("/readyz").text, what="a readiness message that names the topic")
    assert (live.port.get("/readyz").status, live.port.get("/healthz").status) == (503, 200)
    assert live.port.metric("fetchline_ready") == 0
