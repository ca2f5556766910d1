"""An operator's night: questions and actions, with a real worker."""

import pytest

from fetchline.demo.providers.generic import GenericMock
from fetchline.errors import FetchlineError
from fetchline.kafka.errors import RetriableError
from fetchline.kafka.reader import KafkaReader
from tests.queries.operating import Operator, has
from tests.support.deployment import Deployment, until
from tests.support.faults import PROVIDER_ENV, provider_tables, running
from tests.support.sites import Sites, page, status

HOSTS = [f"{name}.test" for name in ("ok", "flaky", "calm", "held", "shut", "gone", "mixed", "storm")]
SOURCES = {
    "shut": {"domains": ["shut.test"], "owner": "pricing", "breaker_failures": 1, "max_in_flight": 1},
    "flaky": {"domains": ["flaky.test"], "retry_base_s": 600, "retry_cap_s": 600},
    "storm": {"domains": ["storm.test"], "breaker_failures": 0},
}


@pytest.fixture(scope="module")
def sites():
    with Sites() as started:
        yield started


@pytest.fixture(scope="module")
def provider():
    with running(GenericMock()) as (mock,):
        yield mock


@pytest.fixture(scope="module")
def deployment(bootstrap, tmp_path_factory, provider):
    tables = provider_tables(api=provider) | {"sources": SOURCES, "defaults": {"max_polls": 2}}
    with Deployment(bootstrap, tmp_path_factory.mktemp("ops"), tables, hosts=HOSTS, env=PROVIDER_ENV) as made:
        made.start_worker()
        yield made


@pytest.fixture
def operator(deployment):
    yield (made := Operator(deployment))
    assert made.total()["adds_up"]


def test_a_jobs_story_has_its_failures_and_its_next_time(deployment, operator, sites):
    job_id = deployment.send(sites.serve("flaky.test/p", status(503)), tenant="acme")
    deferred = deployment.event("deferred", id=job_id)
    (story,) = operator.json("job", job_id)
    assert has(story, state="retry_pending", tenant="acme", attempts=1, next_at=deferred["until"])
    assert [failure["code"] for failure in story["history"]] == ["http.server_error"]
    told = operator.run("job", job_id).out
    assert all(words in told for words in ("still processing", "503", "for its retry", "deadline"))
    assert operator.ids("jobs", "--state", "open", "--tenant", "acme") == [job_id]


def test_an_unknown_id_says_how_far_back_it_looked(deployment, operator, sites):
    deployment.outcome(deployment.send(sites.url("ok.test/p")))
    assert "requests are known back to" in operator.run("job", "never-sent", status=1).err


def test_a_pause_holds_a_domain_until_its_resume_and_both_are_on_record(deployment, operator, sites):
    assert "Paused" in operator.run("pause", "calm.test", "--by", "ana", "--why", "their sale").out
    job_id = deployment.send(sites.url("calm.test/p"))
    until(lambda: operator.ids("jobs", "--stuck-for", "1s", "--domain", "calm.test") == [job_id])
    assert "ana paused" in operator.json("job", job_id)[0]["waiting_for"]
    assert has(operator.json("domains", "calm.test")[0], backlog=1, breaker="closed")
    assert not sites.hits("calm.test")

    assert "Resumed" in operator.run("resume", "calm.test", "--by", "ben").out
    assert deployment.outcome(job_id)["state"] == "accepted"
    history = operator.json("domains", "calm.test", "--history")
    assert {(one["type"], one["by"], one["note"]) for one in history} == {
        ("paused", "ana", "their sale"),
        ("resumed", "ben", None),
    }


def test_a_cancel_counts_and_ends_only_the_jobs_that_match(deployment, operator, sites):
    operator.run("pause", "held.test")
    doomed = deployment.send_all((sites.url(f"held.test/{n}") for n in range(3)), batch="wrong")
    spared = deployment.send(sites.url("held.test/spared"), batch="right")
    until(lambda: [domain["backlog"] for domain in operator.json("domains", "held.test")] == [4])
    (confirmation,) = operator.json("cancel", "--batch", "wrong", "--by", "ana", "--why", "a typo")
    assert has(confirmation, status="applied", count=3)
    reasons = {(one["reason"]["code"], one["reason"]["detail"]) for one in deployment.outcomes(doomed)}
    assert reasons == {("policy.cancelled", "cancelled by ana: a typo")}
    later = deployment.send(sites.url("held.test/later"), batch="wrong")
    operator.run("resume", "held.test")
    assert [one["state"] for one in deployment.outcomes([spared, later])] == ["accepted"] * 2


def test_a_breaker_under_review_waits_for_a_resume_and_then_probes(deployment, operator, sites):
    sites.serve("shut.test/refused", status(403))
    deployment.outcome(deployment.send(sites.url("shut.test/refused")))
    waiting = deployment.send_all(sites.url(f"shut.test/{n}") for n in range(3))
    until(lambda: operator.json("domains", "shut.test")[0]["backlog"] == 3)
    (domain,) = operator.json("domains", "--troubled", "--source", "shut")
    assert has(domain, breaker="open", reason="http.forbidden", needs_review=True, probe_at=None)
    assert "needs a review" in operator.run("domains").out

    operator.run("resume", "shut.test", "--by", "ana", "--why", "they allow us again")
    assert {one["state"] for one in deployment.outcomes(waiting)} == {"accepted"}
    deployment.event("breaker_closed", domain="shut.test")
    assert len(deployment.events("breaker_probing", domain="shut.test")) == 1
    assert has(operator.json("domains", "shut.test")[0], breaker="closed", resumed_by="ana")


def test_a_redrive_sends_once_with_a_fresh_deadline_and_a_dry_run_sends_nothing(deployment, operator, sites):
    late = deployment.send(
        sites.url("gone.test/late"), batch="night", deadline="2020-01-01T00:00:00Z", meta=[1]
    )
    missing = deployment.send(sites.serve("gone.test/missing", status(404)), batch="night")
    deployment.outcomes([late, missing])
    assert operator.ids("redrive", "--batch", "night", "--reason", "policy", "--dry-run") == [late]
    assert has(operator.total("--batch", "night"), received=2)

    assert set(operator.ids("redrive", "--batch", "night", "--by", "ana")) == {late, missing}
    assert operator.ids("redrive", "--batch", "night") == []
    until(lambda: operator.total("--batch", "night")["open"] == 0)
    assert "Nothing to redrive" in operator.run("redrive", "--batch", "night").out
    assert has(operator.total("--batch", "night"), received=4, accepted=1, rejected=2, failed=1)
    newest = operator.json("job", late)[0]
    assert (newest["state"], newest["redrive"]["by"]) == ("accepted", "ana")
    assert until(lambda: [one["meta"] for one in deployment.values("accepted") if one["id"] == late]) == [[1]]
    assert operator.ids("redrive", "--batch", "night", "--again") == [missing]


def test_a_redrive_polls_the_job_that_was_paid_for(deployment, operator, provider):
    url = "https://shop.test/slow"
    provider.script(url, pending_polls=2)
    job_id = deployment.send(url, provider="api")
    outcome = deployment.outcome(job_id)
    assert outcome["reason"]["code"] == "provider.unfinished"
    assert operator.json("job", job_id)[0]["provider_job_id"] == outcome["provider_job_id"]
    assert "instead of paying" in operator.run("redrive", job_id).out
    until(lambda: operator.states(job_id)[0] == "accepted")
    assert len(provider.calls_for(url, "submit")) == 1


def test_a_redrive_warns_once_if_the_settings_cannot_say_whether_a_job_was_cancelled(forger):
    operator, job = Operator(forger.deployment), {"provider": "theirs", "provider_job_id": "7"}
    forger.answer(forger.requests(1), reason="provider.credits", **job)
    assert not operator.run("redrive", "--dry-run").err
    forger.answer(forger.requests(2), reason="policy.cancelled", **job)
    for option in ("--dry-run", "--json"):
        warning = operator.run("redrive", "--all", option).err
        assert warning.count("[providers.theirs]") == 1 and "--config" in warning


def test_the_report_puts_the_tenant_of_a_retry_storm_first(deployment, operator, sites):
    sites.serve("storm.test/*", status(503))
    deployment.outcomes(deployment.send_all((sites.url(f"storm.test/{n}") for n in range(3)), tenant="loud"))
    assert has(operator.json("report")[0], name="loud", failed=3, retries=9, reasons={"http.server_error": 3})
    assert has(operator.json("report", "--by", "source")[0], name="storm", retries=9)


def test_a_sample_shows_both_kinds_and_a_pages_words_cannot_drive_the_terminal(deployment, operator, sites):
    urls = [
        sites.serve("mixed.test/good", page("Kettle \x1b]0;x\x07[red]")),
        sites.serve("mixed.test/bad", status(404)),
    ]
    deployment.outcomes(deployment.send_all(urls))
    found = operator.json("sample", "--domain", "mixed.test")
    assert [(one["job"]["state"], one["job"]["url"]) for one in found] == [
        ("accepted", urls[0]),
        ("rejected", urls[1]),
    ]
    shown = operator.run("sample", "--domain", "mixed.test").out
    assert "[red]" in shown and "http.not_found" in shown and "\x1b" not in shown


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["cancel"], "say what to cancel"),
        (["redrive"], "say what to redrive"),
        (["pause", "--source", "shutt"], "shutt"),
        (["pause", "a..b"], "empty or overlong label"),
        (["jobs", "--reason", "http.forbiden"], "http.forbidden"),
        (["jobs", "--stuck", "--reason", "content"], "stuck jobs are open"),
        (["jobs", "--stuck-for", "1s", "--reason", "content"], "stuck jobs are open"),
        (["report", "--since", "lately"], "lately"),
    ],
)
def test_a_wrong_call_names_its_fault(operator, arguments, cause):
    (line,) = operator.run(*arguments, status=2).err.splitlines()
    assert cause in line


def test_with_no_worker_questions_are_answered_and_actions_wait(deploy, sites):
    deployment = deploy(hosts=HOSTS)
    deployment.create_topics()
    operator = Operator(deployment)
    job_id = deployment.send(sites.url("ok.test/unread"))
    assert operator.states(job_id) == ["not_read"]
    assert "No worker is running" in operator.run("cancel", job_id).out
    deployment.start_worker()
    assert deployment.outcome(job_id)["reason"]["code"] == "policy.cancelled"
    assert not sites.hits("ok.test/unread")


@pytest.mark.parametrize(
    "error", [RetriableError("it has no leader"), FetchlineError("Kafka denies reading it")]
)
def test_a_command_whose_confirmations_cannot_be_read_gives_the_cause(operator, monkeypatch, error):
    class Unreadable(KafkaReader):
        async def fetch(self, offset, wait_s):
            raise error

    monkeypatch.setattr("fetchline.queries.control.KafkaReader", Unreadable)
    assert str(error) in operator.run("resume", "unheard.test", "--wait", 1, status=1).err
