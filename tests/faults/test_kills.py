"""kill -9, at each step of a commit and with calls in flight."""

import shutil
import signal
import threading

import pytest

from fetchline.demo.providers import FirecrawlMock, GenericMock
from tests.faults.faulty_worker import STEPS
from tests.support.deployment import until
from tests.support.faults import (
    FORGETFUL,
    HOSTS,
    PROVIDER_ENV,
    host_on,
    provider_tables,
    running,
    spread,
    start_faulty,
)
from tests.support.judge import assert_promise_kept, read_topic
from tests.support.sites import held, redirect, status

# A worker takes about this long to start, so its successor need not wait for the group.
BRIEF = {"kafka": {"session_timeout_s": 2}}


@pytest.mark.parametrize("disk", ["kept", "wiped"])
def test_a_kill_at_each_step_of_a_commit_loses_and_doubles_nothing(deploy, sites, disk):
    """Each worker finishes what the last one left, and then dies at the next step."""
    with running(GenericMock()) as (provider,):
        deployment = deploy(BRIEF | FORGETFUL | provider_tables(p=provider), hosts=HOSTS, env=PROVIDER_ENV)
        ids = []
        for step in STEPS:
            worker = start_faulty(deployment, "only", STRIKE=f"SIGKILL {step} /fatal-{step}", FLUSH="1")
            deployment.outcomes(ids)
            away = sites.serve(f"{host_on(0)}/{step}", redirect(sites.url(f"{host_on(1)}/landing")))
            ids += deployment.send_all(spread(sites, f"paid/{step}", 5), provider="p")
            ids += [deployment.send(url, flush=False) for url in (away, *spread(sites, step, 20))]
            ids += [deployment.send(sites.url(f"{HOSTS[0]}/fatal"), id=f"fatal-{step}")]
            assert worker.process.wait(90) == -signal.SIGKILL
            if disk == "wiped":
                shutil.rmtree(worker.state_dir)
        deployment.start_worker("only")

        assert assert_promise_kept(deployment) == dict.fromkeys(ids, "accepted")
        assert len(provider.jobs) == 5 * len(STEPS)
    # The kills landed where they were meant to: between the sends and the commit, an outcome was aborted.
    written = read_topic(deployment.bootstrap, deployment.topic("accepted"), "read_uncommitted")
    keys = [message.key().decode() for message in written]
    copies = {step: keys.count(f"default/fatal-{step}") for step in STEPS}
    assert [copies[step] for step in ("applied", "sent", "committed", "stored")] == [1, 2, 1, 1]


def test_jobs_held_open_at_a_kill_end_once_and_keep_their_attempts(deploy, sites):
    """A submit that may have been paid for is sent again only where the provider replays its key."""
    release = threading.Event()
    with running(GenericMock(), FirecrawlMock()) as (replaying, strict):
        tables = BRIEF | provider_tables(replaying=replaying, strict=strict)
        patient = {"breaker_failures": 0, "retry_ratio": 1}
        deployment = deploy(tables | {"defaults": patient}, hosts=HOSTS, env=PROVIDER_ENV)
        worker = deployment.start_worker()
        urls = [sites.serve(f"{HOSTS[n % 40]}/{n}", status(503), held(release)) for n in range(100)]
        ids = deployment.send_all(urls)
        for name, mock in (("replaying", replaying), ("strict", strict)):
            mock.fault("submit", "hang")
            deployment.send("https://shop.test/", id=name, provider=name)
        until(lambda: len(sites.log) == 200 and replaying.jobs and strict.jobs)
        worker.kill()
        release.set()
        deployment.start_worker()

        endings = assert_promise_kept(deployment)
        assert (endings["replaying"], endings["strict"]) == ("accepted", "provider.submit_unknown")
        assert (len(replaying.jobs), len(strict.jobs)) == (1, 1)
    for outcome in deployment.outcomes(ids):
        assert outcome["state"] == "accepted"
        assert outcome["attempts"] >= 2
        assert outcome["history"][0]["code"] == "http.server_error"


def test_a_repeat_is_known_before_and_after_the_outcome_across_a_kill(deploy, sites):
    release = threading.Event()
    deployment = deploy(BRIEF, hosts=HOSTS)
    worker = deployment.start_worker()
    ended, open_ = sites.url(f"{HOSTS[0]}/ended"), sites.serve(f"{HOSTS[0]}/open", held(release))
    deployment.outcome(deployment.send(ended, id="ended"))
    deployment.send(open_, id="open")
    until(lambda: sites.hits(f"{HOSTS[0]}/open"))
    worker.kill()
    deployment.send(ended, id="ended")
    deployment.send(open_, id="open")
    deployment.start_worker()

    until(lambda: len(deployment.events("duplicate")) == 2)
    release.set()
    deployment.outcome("open")
    assert sorted(outcome["id"] for outcome in deployment.ended()) == ["ended", "open"]
