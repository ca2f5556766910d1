"""Three brokers that lose a leader and a coordinator, and proof that the relays fail as they claim to."""

import os
import socket
from concurrent.futures import ThreadPoolExecutor

import pytest
from aiokafka.client import CoordinationType
from aiokafka.protocol.coordination import FindCoordinatorRequest

from tests.support.deployment import Deployment, until
from tests.support.faults import (
    FORGETFUL,
    HOSTS,
    host_on,
    is_frozen,
    own_brokers,
    retry_on_each_partition,
    spread,
    start_faulty,
)
from tests.support.judge import assert_promise_kept
from tests.support.raw_kafka import ask
from tests.support.relay import HOST, Relay


def test_a_cluster_loses_a_leader_and_then_a_transaction_coordinator_in_mid_commit(tmp_path, sites):
    with own_brokers(tmp_path, 3) as brokers:
        bootstrap = ",".join(broker.bootstrap for broker in brokers)
        with Deployment(bootstrap, tmp_path, FORGETFUL, hosts=HOSTS) as deployment:

            def topics():
                return deployment.admin.list_topics(timeout=60).topics

            def leader():
                return topics()[deployment.topic("state")].partitions[0].leader

            def coordinator():
                question = FindCoordinatorRequest(deployment.topic("ledger.0"), CoordinationType.TRANSACTION)
                return ask(brokers[0].bootstrap, question).coordinator_id

            def in_sync():
                return all(len(p.isrs) == 3 for topic in topics().values() for p in topic.partitions.values())

            ids = []
            for step, find in (("partly_sent", leader), ("sent", coordinator)):
                worker = start_faulty(deployment, "only", STRIKE=f"SIGSTOP {step} fatal-{step}")
                until(in_sync)
                victim = brokers[find() - 1]
                ids += deployment.send_all(spread(sites, step, 200))
                ids.append(deployment.send(sites.url(f"{host_on(0)}/fatal"), id=f"fatal-{step}"))
                until(lambda: is_frozen(worker))  # noqa: B023
                victim.kill()
                worker.thaw()
                ids += deployment.send_all(spread(sites, f"without-{step}", 100))
                deployment.outcomes(ids)
                retry_on_each_partition(deployment, sites, step)
                if find is leader:
                    victim.start()
                    assert worker.stop() == 0

            assert set(assert_promise_kept(deployment).values()) == {"accepted"}


@pytest.fixture
def relayed():
    """A relay, and a function that connects through it and returns the client's and the server's socket."""
    with socket.create_server((HOST, 0)) as listener, Relay(listener.getsockname()[1]) as relay:
        opened = []

        def connect():
            opened.extend((socket.create_connection((HOST, relay.port)), listener.accept()[0]))
            return opened[-2:]

        yield relay, connect
        for end in opened:
            end.close()


def received(end, timeout_s=30):
    """The next bytes, which are empty after a close, or None if nothing comes in time."""
    end.settimeout(timeout_s)
    try:
        return end.recv(100)
    except TimeoutError:
        return None


def test_a_relay_passes_more_than_its_buffers_hold_and_then_the_close(relayed):
    _, connect = relayed
    client, server = connect()
    data = os.urandom(32 * 2**20)
    with ThreadPoolExecutor(1) as thread, server.makefile("rb") as stream:
        thread.submit(lambda: (client.sendall(data), client.close()))
        assert stream.read() == data


def test_a_cut_relay_resets_and_refuses_until_it_heals(relayed):
    relay, connect = relayed
    client, server = connect()
    client.sendall(b"before")
    assert received(server) == b"before"
    relay.cut()
    for end in (client, server):
        with pytest.raises(ConnectionResetError):
            received(end)
    with pytest.raises(ConnectionRefusedError):
        connect()
    relay.heal()
    client, server = connect()
    server.sendall(b"after")
    assert received(client) == b"after"


@pytest.mark.parametrize("new_connections", [False, True])
def test_a_silent_relay_holds_back_bytes_and_closes_until_it_heals(relayed, new_connections):
    relay, connect = relayed
    client, server = connect()
    relay.silence(new_connections=new_connections)
    client.sendall(b"late")
    client.close()
    new_client, new_server = connect()
    new_client.sendall(b"new")
    assert received(server, 0.3) is None
    if new_connections:
        assert received(new_server, 0.3) is None
        relay.heal()
    assert received(new_server) == b"new"
    relay.heal()
    assert (received(server), received(server)) == (b"late", b"")
