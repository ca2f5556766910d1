"""Reading in a consumer group, on records that another client library wrote."""

import asyncio
import json
import subprocess
import sys
from contextlib import aclosing
from datetime import UTC, datetime

import pytest
from confluent_kafka import Consumer, ConsumerGroupTopicPartitions, TopicPartition
from confluent_kafka.admin import NewPartitions

from fetchline import BlockingClient, Client, UsageError
from fetchline.kafka.reader import KafkaReader
from tests.kafka.test_reader import transactional
from tests.support.deployment import until
from tests.support.faults import done


@pytest.fixture
def topics(deploy):
    """A deployment with no worker."""
    deployment = deploy({"kafka": {"session_timeout_s": 3}})
    deployment.create_topics()
    deployment.group = deployment.topic("readers")
    return deployment


@pytest.fixture
async def client(topics):
    async with Client(config=topics.config) as client:
        yield client


def remove(deployment, partition, *urls, watch="docs"):
    for url in urls:
        deployment.produce("pages", None, key=f"{watch}/{url}", headers={"url": url}, partition=partition)


def reject(topics, *ids):
    for job_id in ids:
        absent = dict.fromkeys(["batch", "source", "domain", "url", "provider", "provider_job_id", "meta"])
        times = dict.fromkeys(["created_at", "finished_at"], "2026-01-01T00:00:00.000Z")
        origin = {"topic": "requests", "partition": 0, "offset": 0}
        outcome = {"v": 1, "id": job_id, "state": "rejected", "tenant": "acme", "origin": origin}
        value = outcome | absent | times | {"attempts": 0, "polls": 0, "history": []}
        topics.produce("rejected", json.dumps(value), key=f"acme/{job_id}", partition=0)


def committed(deployment):
    answer = deployment.admin.list_consumer_group_offsets([ConsumerGroupTopicPartitions(deployment.group)])
    return {p.partition: p.offset for p in answer[deployment.group].result().topic_partitions}


def shares(deployment):
    """How many partitions each member has, once the group is stable."""
    group = deployment.admin.describe_consumer_groups([deployment.group])[deployment.group].result()
    is_stable = group.state.name in ("STABLE", "EMPTY")
    return sorted(len(member.assignment.topic_partitions) for member in group.members) if is_stable else None


async def eventually(condition):
    await asyncio.to_thread(until, condition)


async def urls_in(stream):
    return [change.url async for change in stream]


def test_a_record_is_committed_when_the_next_is_asked_for_and_a_restart_goes_on_there(topics):
    remove(topics, 0, "a", "b", "c")
    with BlockingClient(config=topics.config) as client:
        changes = client.pages(group=topics.group)
        assert (next(changes).url, committed(topics)[0]) == ("a", 0)
        assert (next(changes).url, committed(topics)[0]) == ("b", 1)
    assert shares(topics) == []
    with BlockingClient(config=topics.config) as client:
        for change in client.pages(group=topics.group):
            assert change.url == "b"
            break
        assert [change.url for change in client.pages(group=topics.group, follow=False)] == ["b", "c"]
        assert list(client.pages(group=topics.group, follow=False)) == []


async def test_only_committed_records_come_and_the_lag_ends_at_zero(topics, client):
    producer = transactional(topics.bootstrap)

    def begin(url):
        producer.begin_transaction()
        producer.produce(topics.topic("pages"), None, f"docs/{url}", 0, headers={"url": url})
        producer.flush()

    remove(topics, 1, "passed over", watch="other")
    begin("aborted")
    producer.abort_transaction()
    begin("open")
    assert await urls_in(client.pages(watch="docs", group=topics.group, follow=False)) == []
    producer.commit_transaction()
    async with aclosing(client.pages(watch="docs", group=topics.group)) as changes:
        assert (await anext(changes)).url == "open"
        waiting = asyncio.ensure_future(anext(changes))
        await eventually(lambda: committed(topics) == {0: 4, 1: 1})
        remove(topics, 1, "last")
        assert (await waiting).url == "last"


async def test_members_share_partitions_and_a_slow_one_keeps_its_record(topics, client, monkeypatch):
    monkeypatch.setattr("fetchline.kafka.brokers.REQUEST_TIMEOUT_S", 2)  # so that the join must be repeated
    seen = {"slow": [], "second": []}

    async def collect(name, stream):
        async for change in stream:
            seen[name].append(change.url)

    def everything():
        return sorted(seen["slow"] + seen["second"])

    remove(topics, 0, "a", "b")
    slow = client.pages(group=topics.group)
    assert (await anext(slow)).url == "a"
    second = asyncio.create_task(collect("second", client.pages(group=topics.group)))
    await eventually(lambda: shares(topics) is None)
    await asyncio.sleep(topics.settings.kafka.session_timeout_s + 1)
    assert everything() == []

    first = asyncio.create_task(collect("slow", slow))
    await eventually(lambda: shares(topics) == [1, 1])
    remove(topics, 1, "c")
    await eventually(lambda: committed(topics) == {0: 2, 1: 1})
    assert sorted(seen.values()) == [["b"], ["c"]]

    first.cancel()
    remove(topics, 0, "d")
    remove(topics, 1, "e")
    await eventually(lambda: committed(topics) == {0: 3, 1: 2})
    assert everything() == ["b", "c", "d", "e"]

    done(topics.admin.create_partitions([NewPartitions(topics.topic("pages"), 3)]))
    await eventually(lambda: shares(topics) == [3])
    second.cancel()


async def test_a_caller_that_blocks_the_loop_past_its_session_gets_no_record_twice(topics, client):
    remove(topics, 0, "a", "b")
    changes = client.pages(group=topics.group, follow=False)
    assert (await anext(changes)).url == "a"
    until(lambda: shares(topics) == [], what="the member's eviction")
    assert await urls_in(changes) == ["b"]
    assert committed(topics)[0] == 2


async def test_another_librarys_consumer_can_share_the_group(topics, client):
    options = {"group.id": topics.group, "auto.offset.reset": "earliest", "heartbeat.interval.ms": 200}
    other = Consumer(topics.client_options | options)
    try:
        other.subscribe([topics.topic("pages")])
        until(lambda: other.poll(0.05) or other.assignment())
        async with aclosing(client.pages(group=topics.group)) as changes:
            ours = asyncio.ensure_future(anext(changes))
            await eventually(lambda: other.poll(0.05) or shares(topics) == [1, 1])
            remove(topics, 0, "a")
            remove(topics, 1, "b")
            (theirs,) = await asyncio.to_thread(until, lambda: other.consume(1, 0.05))
            assert {theirs.key().decode(), (await ours).key} == {"docs/a", "docs/b"}
    finally:
        other.close()


async def test_records_that_expired_unread_are_reported(topics, client, caplog):
    async def ids_since_now():
        await asyncio.sleep(0.01)
        outcomes = client.outcomes(group=topics.group, tenant="acme", since=datetime.now(UTC), follow=False)
        return [outcome.id async for outcome in outcomes]

    reject(topics, "before the start")
    assert await ids_since_now() == []
    reject(topics, "expired", "kept")
    done(topics.admin.delete_records([TopicPartition(topics.topic("rejected"), 0, 2)]))
    assert await ids_since_now() == ["kept"]
    assert caplog.text.count("rejected partition 0: offsets 1 to 1 expired") == 1


@pytest.mark.parametrize("in_group", [True, False])
async def test_a_reader_that_retention_overtakes_is_warned(topics, client, caplog, monkeypatch, in_group):
    fetch = KafkaReader.fetch

    async def slow_fetch(reader, offset, wait_s):
        if offset == 1:
            reject(topics, "expired", "kept")
            done(topics.admin.delete_records([TopicPartition(topics.topic("rejected"), 0, 2)]))
        return await fetch(reader, offset, wait_s)

    monkeypatch.setattr(KafkaReader, "fetch", slow_fetch)
    reject(topics, "first")
    async with aclosing(client.outcomes(group=topics.group if in_group else None, follow=True)) as outcomes:
        assert [(await anext(outcomes)).id for _ in range(2)] == ["first", "kept"]
    assert "rejected partition 0: offsets 1 to 1 expired" in caplog.text


async def test_a_wrong_group_name_is_refused(topics, client):
    for group, cause in (("", "printable"), (topics.topic("workers"), "the workers' own")):
        with pytest.raises(UsageError, match=cause):
            await anext(client.outcomes(group=group))


ABANDONING = """
import asyncio, sys, fetchline

async def main():
    async with fetchline.Client() as client:
        async for change in client.pages(group=sys.argv[1]):
            break
        kept.append(client.pages(group=sys.argv[1]))
        print(change.url, (await anext(kept[0])).url)

kept = []
asyncio.run(main())
with fetchline.BlockingClient() as client:
    kept.append(client.pages(group=sys.argv[1]))
    print(next(kept[1]).url)
"""


def test_a_program_that_abandons_its_streams_leaves_the_group_and_ends_quietly(topics):
    remove(topics, 0, "a")
    command = [sys.executable, "-c", ABANDONING, topics.group]
    ran = subprocess.run(
        command, capture_output=True, text=True, cwd=topics.folder, env=topics.env, timeout=90
    )
    assert (ran.stdout, ran.stderr, shares(topics)) == ("a a\na\n", "", [])
