"""A broker that has lost the controller, but not its clients, still serves its old log as the leader.

Every assertion is made while that broker is still cut off. A process may ask any broker for metadata, so the
tests use enough partitions, or ask often enough, that the deposed broker is all but sure to be asked.
"""

import shutil
from types import SimpleNamespace

import pytest
from anyio.from_thread import start_blocking_portal

from fetchline import BlockingClient
from fetchline.queries.jobs import find_job
from fetchline.queries.queries import Queries
from fetchline.queries.report import reconcile
from fetchline.queries.view import Selection
from tests.queries.operating import Operator, has
from tests.support.cluster import COORDINATOR_TOPICS, Cluster
from tests.support.deployment import until
from tests.support.faults import FORGETFUL, HOSTS, collect_outcomes, retry_on_each_partition, spread
from tests.support.judge import assert_promise_kept
from tests.support.sites import Sites

PARTITIONS = 8
TRIES = 8


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("kafka")) as started:
        yield started


@pytest.fixture(scope="module")
def victim(cluster):
    return cluster.brokers[1]


def deploy_on(cluster, folder, first, partitions=PARTITIONS):
    kafka = {"bootstrap": cluster.bootstrap(first), "partitions": partitions}
    return cluster.deployment(folder, FORGETFUL | {"kafka": kafka}, hosts=HOSTS)


def finish_jobs(deployment, sites, name):
    """Takes a job through every site, and so through every partition. Returns the ids."""
    partitions = deployment.tables["kafka"]["partitions"]
    urls = spread(sites, name, len(HOSTS))
    ids = [deployment.send(url, partition=n % partitions, flush=False) for n, url in enumerate(urls)]
    deployment.flush()
    deployment.outcomes(ids)
    return ids


def assert_each_accepted_once(deployment, ids):
    assert assert_promise_kept(deployment) == dict.fromkeys(ids, "accepted")
    assert deployment.events("alert") == []


@pytest.mark.parametrize("local_store", ["good", "empty"])
def test_a_worker_that_starts_at_a_deposed_changelog_leader_doubles_nothing(
    cluster, victim, tmp_path, sites, local_store
):
    with deploy_on(cluster, tmp_path, victim) as deployment:
        # The first worker cannot reach a stale broker, so that only the restart is under test.
        worker = deployment.start_worker("only", {"kafka": {"bootstrap": deployment.bootstrap}})
        cluster.lead_only(victim, [deployment.topic("state")])
        ids = finish_jobs(deployment, sites, "before")
        with cluster.deposed(victim):
            ids += finish_jobs(deployment, sites, "unknown-to-the-victim")
            assert worker.stop() == 0
            assert_each_accepted_once(deployment, ids)
            if local_store == "empty":
                shutil.rmtree(worker.state_dir)
            deployment.start_worker("only")
            ids += finish_jobs(deployment, sites, "after")
            assert_each_accepted_once(deployment, ids)


@pytest.mark.parametrize("roles", ["requests", "state", "jobs control polls"])
def test_a_running_worker_leaves_a_deposed_leader(cluster, victim, tmp_path, sites, roles):
    with deploy_on(cluster, tmp_path, victim, partitions=2) as deployment:
        deployment.start_worker()
        cluster.lead_only(victim, [deployment.topic(role) for role in roles.split()])
        ids = finish_jobs(deployment, sites, "before")
        with cluster.deposed(victim):
            ids += finish_jobs(deployment, sites, "after")
            assert_each_accepted_once(deployment, ids)
            retry_on_each_partition(deployment, sites, "retry")
            deployment.command("pause", domain=HOSTS[0])
            deployment.event("paused", domain=HOSTS[0])


def test_workers_leave_a_deposed_coordinator(cluster, victim, tmp_path, sites):
    with deploy_on(cluster, tmp_path, victim, partitions=2) as deployment:
        first = deployment.start_worker()
        cluster.lead_only(victim, COORDINATOR_TOPICS)
        ids = finish_jobs(deployment, sites, "before")
        with cluster.deposed(victim):
            ids += finish_jobs(deployment, sites, "alone")
            second = deployment.start_worker()
            assert first.assigned and second.assigned
            ids += finish_jobs(deployment, sites, "together")
            assert_each_accepted_once(deployment, ids)


@pytest.fixture(scope="class")
def fault(cluster, victim, tmp_path_factory):
    """The leader of all of a deployment's topics is deposed under open readers, and then more jobs end."""
    folder = tmp_path_factory.mktemp("readers")
    with Sites() as sites, deploy_on(cluster, folder, victim, partitions=2) as deployment:
        # This worker cannot reach a stale broker, so that only the readers are under test.
        deployment.start_worker(tables={"kafka": {"bootstrap": deployment.bootstrap}})
        topics = {topic for topic, _ in cluster.partitions() if topic.startswith(deployment.prefix)}
        cluster.lead_only(victim, topics)
        queries = Queries(deployment.settings, folder / "cache")
        with (
            BlockingClient(config=deployment.config) as client,
            start_blocking_portal() as portal,
            portal.wrap_async_context_manager(queries),
        ):
            followed = collect_outcomes(client)
            ids = finish_jobs(deployment, sites, "before")
            assert client.fetch(sites.url(f"{HOSTS[0]}/first"), timeout_s=90).accepted
            until(lambda: set(followed) >= set(ids))
            assert portal.call(queries.ask, lambda view: find_job(view, ids[0]))
            with cluster.deposed(victim):
                ids += finish_jobs(deployment, sites, "unknown-to-the-victim")
                yield SimpleNamespace(
                    deployment=deployment,
                    sites=sites,
                    ids=ids,
                    client=client,
                    followed=followed,
                    ask=lambda question: portal.call(queries.ask, question),
                )


class TestClientsAndQueries:
    """These tests share one fault."""

    def test_a_running_query_sees_every_job(self, fault):
        count = count_requests(fault.deployment)
        for _ in range(TRIES):
            total = fault.ask(lambda view: reconcile(view, Selection(), "tenant").total)
            assert (total.received, total.accepted, total.adds_up) == (count, count, True)
            stories = fault.ask(lambda view: find_job(view, fault.ids[-1]))
            assert [story.state for story in stories] == ["accepted"]

    def test_new_queries_see_every_job(self, fault, tmp_path, monkeypatch):
        count, operator = count_requests(fault.deployment), Operator(fault.deployment)
        for number in range(TRIES):
            # Every other try starts with no cache.
            monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / str(number // 2)))
            assert has(operator.total(), received=count, accepted=count, adds_up=True)
            assert operator.states(fault.ids[-1]) == ["accepted"]

    def test_a_running_client_is_sent_every_outcome_once(self, fault):
        until(lambda: set(fault.followed) >= set(fault.ids), what="the arrival of every outcome")
        assert len(fault.followed) == len(set(fault.followed))

    def test_new_clients_list_every_outcome(self, fault):
        for _ in range(TRIES):
            with BlockingClient(config=fault.deployment.config) as client:
                assert {outcome.id for outcome in client.outcomes(follow=False)} >= set(fault.ids)

    def test_a_running_client_fetches(self, fault):
        for url in spread(fault.sites, "running", TRIES):
            assert fault.client.fetch(url).accepted

    def test_new_clients_fetch(self, fault):
        for url in spread(fault.sites, "new", TRIES):
            with BlockingClient(config=fault.deployment.config) as client:
                assert client.fetch(url).accepted


def count_requests(deployment):
    """Counts them once each has its outcome."""
    return len(assert_promise_kept(deployment))
