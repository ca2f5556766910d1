"""Workers that join, leave and freeze, and what Faust must get right for that."""

import asyncio
import signal
import threading
from pathlib import Path

from confluent_kafka import Consumer, ConsumerGroupTopicPartitions, Producer

from fetchline.demo.providers import FirecrawlMock
from tests.support.deployment import until
from tests.support.faults import (
    FORGETFUL,
    HOSTS,
    PROVIDER_ENV,
    is_frozen,
    last_words,
    provider_tables,
    retry_on_each_partition,
    running,
    spread,
    start_faulty,
)
from tests.support.judge import assert_promise_kept
from tests.support.raw_kafka import send_batch, with_broken_header_name
from tests.support.sites import held, page

# Longer than any test waits, so only a worker that leaves by itself can hand over.
ENDLESS = {"session_timeout_s": 600}
# On a slow machine, held calls would time out while workers start, and open their breakers.
PATIENT = {"defaults": {"read_timeout_s": 200, "attempt_timeout_s": 200}}


class SlowToAnswer(FirecrawlMock):
    """It takes the job at once and answers late. It never replays a key, so a submit cut off is lost."""

    def _handler(self, phase, view):
        handle = super()._handler(phase, view)

        async def late(request):
            response = await handle(request)
            await asyncio.sleep(1.5 if phase == "submit" else 0)
            return response

        return late


def hold_open(deployment, sites, release):
    for host in HOSTS:
        sites.serve(f"{host}/*", held(release))
    ids = deployment.send_all(spread(sites, "held", 100))
    until(lambda: len(sites.log) >= 100, what="100 calls in flight")
    return ids


def listening_ports(pid):
    ours = {link.readlink().name for link in Path(f"/proc/{pid}/fd").iterdir() if link.exists()}
    tables = (Path(f"/proc/{pid}/net/{name}") for name in ("tcp", "tcp6"))
    sockets = [
        line.split() for table in tables if table.exists() for line in table.read_text().splitlines()[1:]
    ]
    return [fields[1] for fields in sockets if fields[3] == "0A" and f"socket:[{fields[9]}]" in ours]


def test_workers_join_and_leave_with_calls_in_flight(deploy, sites):
    """Only the partitions that must move do, and a worker with none stands by."""
    release = threading.Event()
    deployment = deploy(FORGETFUL | PATIENT | {"kafka": ENDLESS}, hosts=HOSTS)
    first = deployment.start_worker()
    ids = hold_open(deployment, sites, release)
    second = deployment.start_worker()
    spare = deployment.start_worker()
    assert [len(worker.assigned) for worker in (first, second, spare)] == [1, 1, 0]
    assert listening_ports(spare.pid) == []

    handed_over = first.assigned
    assert first.stop() == 0
    deployment.wait_until_settled()
    assert spare.assigned == handed_over
    assert len(second.logged("partition_taken")) == 1
    release.set()
    assert assert_promise_kept(deployment) == dict.fromkeys(ids, "accepted")
    retry_on_each_partition(deployment, sites, "after")


def test_a_rolling_restart_cuts_off_no_paid_submit_and_repeats_none(deploy):
    with running(SlowToAnswer()) as (provider,):
        tables = FORGETFUL | provider_tables(p=provider) | {"kafka": ENDLESS | {"partitions": 4}}
        deployment = deploy(tables, env=PROVIDER_ENV)
        workers = {name: deployment.start_worker(name, wait=False) for name in "ab"}
        deployment.wait_until_settled()
        ids, done = [], threading.Event()

        def keep_submitting():
            while not done.wait(0.1):
                ids.append(deployment.send(f"https://{HOSTS[len(ids) % 40]}/{len(ids)}", provider="p"))

        (sender := threading.Thread(target=keep_submitting)).start()
        try:
            for name, worker in workers.items():
                before = len(provider.jobs)
                until(lambda: len(provider.jobs) >= before + 8)  # noqa: B023
                assert worker.stop() == 0
                deployment.start_worker(name)
        finally:
            done.set()
            sender.join()

        assert assert_promise_kept(deployment) == dict.fromkeys(ids, "accepted")
        assert len([call for call in provider.calls if call.phase == "submit"]) == len(ids)


def test_a_worker_frozen_in_mid_commit_is_fenced_and_then_joins_again(deploy, sites):
    """It wakes with an open transaction, and with results for calls that another worker has ended."""
    release = threading.Event()
    deployment = deploy(FORGETFUL | {"kafka": {"session_timeout_s": 3}}, hosts=HOSTS)
    zombie = start_faulty(deployment, STRIKE="SIGSTOP sent fatal")
    ids = hold_open(deployment, sites, release)
    ids.append(deployment.send(sites.serve(f"{HOSTS[0]}/fatal", page()), id="fatal"))
    until(lambda: is_frozen(zombie))
    release.set()
    successor = deployment.start_worker(wait=False)
    deployment.outcomes(ids)

    zombie.thaw()
    until(lambda: len(zombie.assigned) == len(successor.assigned) == 1)
    deployment.wait_until_settled()
    retry_on_each_partition(deployment, sites, "after")
    assert set(assert_promise_kept(deployment).values()) == {"accepted"}
    assert zombie.logged("ledger_interrupted")


def test_junk_on_the_polls_topic_is_passed_over(deploy, sites):
    deployment = deploy(hosts=HOSTS)
    worker = deployment.start_worker()
    nested = b'{"x":' + b"[" * 100_000
    for partition in range(2):
        for junk in (None, b"", b"{", b"[]", b'{"v":1,"job":"\xff"}', nested, b'{"__faust":{"ns":"x"}}'):
            deployment.produce("polls", junk, partition=partition, flush=False)
    deployment.flush()
    retry_on_each_partition(deployment, sites, "after-junk")
    send_batch(deployment.bootstrap, deployment.topic("polls"), with_broken_header_name(b"x"))
    retry_on_each_partition(deployment, sites, "after-header")
    assert worker.logged("group_interrupted") == []


def test_a_burst_of_poll_events_is_read_whole_and_leaves_no_lag(deploy):
    deployment = deploy()
    deployment.start_worker()
    group = ConsumerGroupTopicPartitions(deployment.topic("workers"))

    def committed():
        (answer,) = deployment.admin.list_consumer_group_offsets([group]).values()
        return sum(max(place.offset, 0) for place in answer.result().topic_partitions)

    for sent in (5000, 10_000):
        for number in range(5000):
            deployment.produce("polls", "{}", partition=number % 2, flush=False)
        deployment.flush()
        until(lambda sent=sent: committed() == sent)


def test_an_app_that_crashes_or_sticks_is_built_again(deploy, sites):
    deployment = deploy({"kafka": ENDLESS}, hosts=HOSTS)
    worker = start_faulty(deployment, SABOTAGE="1")
    for count, signal_number in enumerate((signal.SIGUSR1, signal.SIGUSR2), 1):
        joins = len(worker.logged("partitions_assigned"))
        worker.process.send_signal(signal_number)
        until(lambda: len(worker.logged("partitions_assigned")) > joins)  # noqa: B023
        retry_on_each_partition(deployment, sites, f"after-{count}")
    crash, stuck = (entry["cause"] for entry in worker.logged("group_interrupted"))
    assert crash == "sabotage"
    assert "has not got back into its group" in stuck
    assert worker.stop() == 0


def test_a_group_that_refuses_the_worker_stops_it_with_the_cause(deploy):
    """Faust alone would wait for ever, and say nothing."""
    deployment = deploy()
    deployment.create_topics()
    stranger = Consumer({**deployment.client_options, "group.id": deployment.topic("workers")})
    try:
        stranger.subscribe([deployment.topic("polls")])
        until(lambda: stranger.poll(0.05) or stranger.assignment())
        assert "other than a fetchline worker" in last_words(deployment.start_worker(wait=False))
    finally:
        stranger.close()


def test_an_idle_ledger_that_was_fenced_takes_over_again_at_the_next_rebalance(deploy):
    deployment = deploy()
    first = deployment.start_worker()
    for partition in first.assigned:
        transactional_id = deployment.settings.names.transactional_id(partition)
        Producer({**deployment.client_options, "transactional.id": transactional_id}).init_transactions(60)

    deployment.start_worker()
    (kept,) = first.assigned
    until(lambda: [line["partition"] for line in first.logged("partition_taken")].count(kept) == 2)
