"""What the commands say of mistyped names, URLs and pauses, and when a run gives its first outcome."""

import asyncio

import pytest
import tomli_w

from fetchline.cli.batch import sending
from fetchline.cli.batch.follow import BatchRun
from fetchline.cli.batch.hosting import run_alongside
from fetchline.cli.batch.pauses import KnownPauses
from fetchline.cli.lists.rows import ListRow
from fetchline.client import Client, FetchTimeout
from fetchline.client.session import Session
from fetchline.kafka.sender import Sender
from fetchline.local.broker import free_port
from fetchline.queries.jobs import list_jobs
from fetchline.queries.view import Selection
from fetchline.settings import settings_from
from tests.cli.commands import count_requests, in_process
from tests.queries.operating import Operator, has
from tests.support.deployment import Deployment, until
from tests.support.sites import Sites

TABLES = {
    "sources": {"shop": {"domains": ["shop.test"]}, "idle": {"domains": ["idle.test"]}},
    "providers": {"scraper": {"base_url": "http://127.0.0.1:1", "api_key_env": "DUMMY_KEY"}},
}


@pytest.fixture(scope="module")
def sites():
    with Sites() as sites:
        yield sites


@pytest.fixture(scope="module")
def operator(bootstrap, tmp_path_factory, sites):
    folder = tmp_path_factory.mktemp("answers")
    with (
        pytest.MonkeyPatch.context() as patch,
        Deployment(bootstrap, folder, TABLES, hosts=["shop.test"], env={"DUMMY_KEY": "k"}) as deployment,
    ):
        patch.setenv("XDG_CACHE_HOME", str(folder / "cache"))
        deployment.start_worker()
        deployment.outcome(deployment.send(sites.url("shop.test/first"), tenant="acme", batch="monday"))
        operator = Operator(deployment)
        operator.run("watch", "prices", sites.url("shop.test/watched"), "--every", "1d")
        yield operator


@pytest.mark.parametrize(
    ("command", "nearest", "status"),
    [
        ("report --source shp", "shop", 0),
        ("jobs --tenant acne", "acme", 0),
        ("sample --batch mondy", "monday", 0),
        ("redrive --domain shop.tset", "shop.test", 0),
        ("domains shop.tset", "shop.test", 0),
        ("job 1 --tenant Acme", "acme", 1),
        ("results --tenant acne", "acme", 0),
        ("results --batch mondy", "monday", 0),
        ("jobs --reason forbidden", "http.forbidden", 2),
        ("pause shop.tset", "shop.test", 0),
        ("pause --source shp", "shop", 2),
        ("pause --provider scrapper", "scraper", 2),
        ("resume --tenant acne", "acme", 0),
        ("resume --watch pirces", "prices", 0),
        ("cancel --batch mondy", "monday", 0),
        ("watches pirces", "prices", 1),
        ("submit shop.test/typo --provider scrapper", "scraper", 0),
    ],
)
def test_a_mistyped_name_gets_its_near_match(operator, command, nearest, status):
    assert f"the nearest is {nearest!r}" in operator.run(*command.split(), status=status).err


@pytest.mark.parametrize(
    "command",
    [
        "report --source shop --tenant acme --batch monday --domain shop.test",
        "jobs --source idle",
        "pause idle.test",
    ],
)
def test_a_name_from_a_job_or_the_settings_gets_no_warning(operator, command):
    assert "no known job" not in operator.run(*command.split()).err


def test_a_mistyped_topic_prefix_gets_the_deployment_that_is_near(operator, deploy):
    meant, mistyped = operator.deployment.prefix, deploy()
    mistyped.prefix = mistyped.tables["kafka"]["topic_prefix"] = meant.replace("test", "tset")
    mistyped.config.write_text(tomli_w.dumps(mistyped.tables))
    for command, status in ((["jobs"], 1), (["results"], 1), (["submit", "shop.test"], 0)):
        done = in_process(*command, "--config", mistyped.config, status=status)
        assert f"the nearest other topic prefix is {meant!r}" in done.stderr


def test_a_url_finds_its_jobs_at_every_stage_however_it_is_spelled(operator, sites):
    deployment, url = operator.deployment, sites.url("shop.test/found") + "?a=1&b=2"
    deployment.outcome(deployment.send(url, id="ended"))
    deployment.send(url, id="ended")
    deployment.send(f"{url}&utm_source=mail", id="open", tenant="later", not_before="2099-01-01T00:00:00Z")
    deployment.send(f"{url}&c=3", id="other")
    typed = url.replace("http://shop", "SHOP").replace("a=1&b=2", "b=2&a=1#top")

    def states():
        return sorted(job["state"] for job in operator.json("jobs", "--url", f" {typed} "))

    until(lambda: states() == ["accepted", "pending", "repeat"])
    assert sorted(operator.ids("job", typed)) == ["ended", "ended", "open"]
    assert operator.ids("job", url, "--tenant", "later") == ["open"]
    assert "no request has the id or URL" in operator.run("job", f"{url}&d=4", status=1).err

    def plans(view):
        queries = []
        view.db.set_trace_callback(queries.append)
        list(list_jobs(view, Selection(), url=url))
        view.db.set_trace_callback(None)
        searches = [query.replace("Inf", "9e999") for query in queries if "url_key" in query]
        return [row["detail"] for query in searches for row in view.db.execute(f"EXPLAIN QUERY PLAN {query}")]

    steps = operator.ask(plans)
    assert {"answers", "jobs", "requests"} <= {step.split()[1] for step in steps if "_by_url" in step}
    assert not [step for step in steps if step.startswith(("SCAN answers", "SCAN jobs", "SCAN requests"))]


def test_a_paused_tenants_jobs_say_so_and_go_when_it_is_resumed(operator, sites):
    url = sites.url("shop.test/bulk")
    operator.run("pause", "--tenant", "bulk", "--by", "ann")
    operator.run("submit", url, url, "--tenant", "bulk")
    waits = ["a resume: ann paused tenant bulk"] * 2
    until(lambda: [job["waiting_for"] for job in operator.json("jobs", "--tenant", "bulk")] == waits)
    assert "which has 2 open jobs" in operator.run("pause", "--tenant", "bulk").out
    assert "Paused: tenant bulk" in operator.run("domains").out

    async def fetch():
        async with Client(operator.deployment.settings) as client:
            await client.fetch(url, tenant="bulk", timeout_s=0.3, deadline_s=1000)

    with pytest.raises(FetchTimeout, match="workers are running, but are busy"):
        asyncio.run(fetch())
    assert not sites.hits("shop.test/bulk")
    assert "Resumed tenant bulk." in operator.run("resume", "--tenant", "bulk").out
    until(lambda: len(operator.ids("jobs", "--tenant", "bulk", "--state", "accepted")) == 3)


def test_a_runs_progress_names_a_pause_of_its_tenant_from_before_or_during_the_run(operator, sites, tmp_path):
    settings = operator.deployment.settings
    batch = BatchRun(settings, [ListRow("list", {"url": sites.url("shop.test/held")})], {"tenant": "night"})

    def shows(words):
        until(lambda: batch.progress.wait_lines(0) == [f"shop.test: 1 to go, {words}"])

    def operate():
        shows("paused by ann (tenant night)")
        operator.deployment.command("pause", tenant="night", domain="shop.test", by="bob")
        shows("paused by bob (shop.test, tenant night)")
        operator.deployment.command("resume", tenant="night")

    async def follow():
        async with Session(settings) as session:
            await session.find_public_topics()
            following = batch.follow(session, tmp_path / "journal.json", lambda *_: None, lambda _: None)
            await asyncio.wait_for(asyncio.gather(following, asyncio.to_thread(operate)), 60)

    for tenant, by in (("day", "eve"), ("night", "ann")):
        operator.run("pause", "--tenant", tenant, "--by", by)
    asyncio.run(follow())
    assert batch.progress.states == {"accepted": 1}
    operator.run("resume", "--tenant", "day")


async def test_a_run_says_so_if_kafka_fails_while_it_reads_the_earlier_pauses(capsys):
    settings = settings_from({"kafka": {"bootstrap": f"127.0.0.1:{free_port()}"}})
    await KnownPauses(settings).read_earlier(Session(settings))
    assert "will not name pauses from before this run: " in capsys.readouterr().err


def test_submit_sets_the_priority(operator, sites):
    (receipt,) = operator.json("submit", sites.url("shop.test/urgent"), "--priority", "-3", "--render")
    assert operator.deployment.outcome(receipt["id"])["request"]["priority"] == -3


def test_a_domains_pause_for_one_provider_is_shown_as_that(operator):
    assert "which has 0 open jobs" in operator.run("pause", "shop.test", "--provider", "scraper").out
    (domain,) = operator.json("domains", "shop.test", "--troubled")
    assert has(domain["paused"], domain="shop.test", provider="scraper", tenant=None)
    assert "paused for provider scraper" in operator.run("domains", "shop.test").out


def test_a_run_gives_outcomes_before_it_has_sent_every_row_and_resumes(
    operator, sites, tmp_path, monkeypatch
):
    deployment, send = operator.deployment, Sender.send
    rows = [ListRow("list", {"url": sites.url(f"shop.test/run/{number}")}) for number in range(6)]
    monkeypatch.setattr(sending, "CHUNK_ROWS", 2)

    async def follow(wanted):
        ended, enough = [], asyncio.Event()

        def on_outcome(row, *_):
            ended.append(row)
            if len(ended) == wanted:
                enough.set()

        async with Session(deployment.settings) as session:
            await session.find_public_topics()
            batch = BatchRun(deployment.settings, rows, {})
            following = batch.follow(session, tmp_path / "journal.json", on_outcome, lambda _: None)
            await asyncio.wait_for(run_alongside(enough.wait(), following) if wanted else following, 60)
        return sorted(ended)

    async def confirm_late_and_then_stall(sender, records):
        """The first chunk's outcomes come before its confirmation. The second chunk is never confirmed."""
        origins = await send(sender, records)
        if count_requests(deployment) > before + 2:
            await asyncio.Event().wait()
        await asyncio.to_thread(
            until, lambda: sites.hits("shop.test/run/0") and sites.hits("shop.test/run/1")
        )
        await asyncio.sleep(0.3)
        return origins

    before = count_requests(deployment)
    with monkeypatch.context() as stalling:
        stalling.setattr(Sender, "send", confirm_late_and_then_stall)
        assert asyncio.run(follow(1))[0] in (0, 1)
    assert count_requests(deployment) < before + 6
    assert asyncio.run(follow(None)) == list(range(6))
    assert count_requests(deployment) == before + 6
