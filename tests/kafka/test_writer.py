"""The transactional writer, the traps in aiokafka that it steps round, and each change in patches.py."""

import asyncio
import gc
import random
import uuid
from contextlib import closing
from unittest.mock import Mock

import aiokafka.producer.sender
import pytest
from aiokafka import AIOKafkaProducer, errors
from aiokafka.protocol.transaction import EndTxnRequest
from confluent_kafka import Producer

from fetchline.kafka import patches
from fetchline.kafka.errors import RetriableError
from fetchline.kafka.markers import MarkerRepair
from fetchline.kafka.patches import drop_producer
from fetchline.kafka.reader import KafkaReader
from fetchline.kafka.writer import KafkaWriter
from fetchline.messages.records import Record
from tests.support.deployment import until
from tests.support.judge import read_topic

noise = random.Random(1).randbytes
SMALL = {"max.message.bytes": "2000"}


@pytest.fixture
async def new_writer(cluster):
    """Each has the same transactional id, and so fences the last."""
    writers, transactional_id = [], uuid.uuid4().hex

    async def make(*topics, limit=10**6):
        async def note(topic, refused):
            writer.refusals.append((topic, refused))

        writer = KafkaWriter(
            cluster, MarkerRepair(cluster, transactional_id), dict.fromkeys(topics, limit), note
        )
        writer.refusals = []
        writers.append(writer)
        await writer.start()
        return writer

    yield make
    for writer in writers:
        await writer.close()


async def commit(writer, records):
    end = await writer.send(records)
    await writer.commit()
    await writer.confirm()
    return end


def committed(bootstrap, topic, count):
    def enough():
        values = [message.value() for message in read_topic(bootstrap, topic)]
        return len(values) >= count and values

    return until(enough)


async def test_aiokafka_commits_a_transaction_with_a_failed_send(bootstrap, new_topic):
    """The trap itself. If this fails, a later aiokafka has mended it."""
    roomy, small = await new_topic(), await new_topic(config=SMALL)
    producer = AIOKafkaProducer(bootstrap_servers=bootstrap, transactional_id=roomy)
    async with producer, producer.transaction():
        await producer.send(roomy, b"half")
        refused = await producer.send(small, noise(5000))
    assert isinstance(refused.exception(), errors.MessageSizeTooLargeError)
    assert committed(bootstrap, roomy, 1) == [b"half"]


@pytest.mark.parametrize("batches", [1, 30])
async def test_a_refused_batch_commits_nothing_and_is_named(bootstrap, new_topic, new_writer, batches):
    """The batches after it are out of sequence, and that error must not hide the cause."""
    roomy, small = await new_topic(), await new_topic(config=SMALL)
    writer = await new_writer(roomy, small, limit=6000)
    await commit(writer, [Record(small, 0, None, b"fits")])
    records = [Record(roomy, 0, None, noise(5000)) for _ in range(batches)]
    records += [Record(small, 0, None, noise(5000 if n == 0 else 1500)) for n in range(batches)]
    with pytest.raises(RetriableError, match="too large"):
        await commit(writer, records)
    assert writer.refusals == [(small, 6000)]

    await commit(await new_writer(roomy), [Record(roomy, 0, None, b"next")])
    assert committed(bootstrap, roomy, 1) == [b"next"]


async def test_a_new_writer_ends_the_open_transaction_before_it_starts(cluster, new_topic, new_writer):
    """So the changelog's end, read after the fence, is final."""
    topic = await new_topic()
    old = await new_writer(topic)
    await old._producer.begin_transaction()
    await old._producer.send_and_wait(topic, b"open", partition=0)
    await new_writer(topic)

    with closing(KafkaReader(cluster, topic, 0)) as reader:
        assert await reader.bounds() == (0, 2, 2)
        assert await reader.fetch(0, 0) == ([], 2)


async def test_a_fenced_writer_fails_and_leaves_no_task(bootstrap, new_topic, new_writer):
    topic = await new_topic()
    before = asyncio.all_tasks()
    old, new = await new_writer(topic), await new_writer(topic)
    for _ in range(2):
        with pytest.raises(RetriableError):
            await commit(old, [Record(topic, 0, None, b"zombie")])
    await commit(new, [Record(topic, 0, None, b"owner")])
    assert committed(bootstrap, topic, 1) == [b"owner"]

    await old.close()
    await new.close()
    await asyncio.sleep(0.05)
    assert len(asyncio.all_tasks() - before) == 0


async def test_a_commit_that_is_retried_for_ever_times_out(admin, new_topic, new_writer, monkeypatch):
    topic = await new_topic()
    writer = await new_writer(topic)
    admin.delete_topics([topic])[topic].result()
    monkeypatch.setattr("fetchline.kafka.writer.COMMIT_TIMEOUT_S", 0.5)

    async def commit_until_it_fails():
        while True:
            await commit(writer, [Record(topic, 0, None, b"x")])

    with pytest.raises(RetriableError):
        await asyncio.wait_for(commit_until_it_fails(), 10)
    await new_topic(topic)


async def test_the_position_follows_the_last_record_over_many_batches(bootstrap, new_topic, new_writer):
    other, changelog = await new_topic(partitions=3), await new_topic(partitions=2)
    writer = await new_writer(other, changelog, limit=3000)
    rows = [Record(changelog, 1, b"%d" % n, noise(500)) for n in range(40)]
    records = [Record(other, None, b"%d" % n, noise(500)) for n in range(40)] + rows

    assert await commit(writer, records) == 40
    assert await commit(writer, records) == 81
    assert committed(bootstrap, changelog, 80) == [row.value for row in rows] * 2


async def test_a_key_goes_where_kafkas_own_clients_put_it(bootstrap, new_topic, new_writer):
    topic, keys = await new_topic(partitions=7), [f"acme/é-{n}".encode() for n in range(50)]
    await commit(
        await new_writer(topic), [*(Record(topic, None, k, b"") for k in keys), Record(topic, 0, None, b"")]
    )
    producer = Producer({"bootstrap.servers": bootstrap, "partitioner": "murmur2"})
    for key in keys:
        producer.produce(topic, b"", key)
    producer.flush()

    committed(bootstrap, topic, 101)
    places = {(message.key(), message.partition()) for message in read_topic(bootstrap, topic)}
    assert len(places) == len(keys) + 1


async def test_no_client_makes_the_broker_create_a_topic(bootstrap, cluster, new_topic):
    name = f"test-{uuid.uuid4().hex[:12]}"
    producer = AIOKafkaProducer(bootstrap_servers=bootstrap)
    await producer.start()
    await producer.client.add_topic(name)
    await drop_producer(producer)
    await cluster.describe(name)

    await new_topic()  # a later change has arrived, so an earlier one would have
    assert await cluster.describe(name) == {}


async def test_batches_get_the_quick_zstd_and_other_clients_read_it(
    bootstrap, new_topic, new_writer, monkeypatch
):
    monkeypatch.setattr(patches, "zstd", spy := Mock(wraps=patches.zstd))
    topic = await new_topic()
    await commit(await new_writer(topic), [Record(topic, 0, None, b"page " * 1000)])

    assert spy.compress.call_args.kwargs == {"level": 1}
    assert committed(bootstrap, topic, 1) == [b"page " * 1000]


async def test_a_transaction_that_comes_too_soon_waits_only_briefly(new_topic, new_writer, monkeypatch):
    handler = aiokafka.producer.sender.AddPartitionsToTxnHandler
    handle, waits = handler.handle_response, set()

    def noting(self, response):
        wait_s = handle(self, response)
        if response.errors[0][1][0][1] == errors.ConcurrentTransactions.errno:
            waits.add(wait_s)
        return wait_s

    monkeypatch.setattr(handler, "handle_response", noting)
    topic = await new_topic(partitions=20)
    writer = await new_writer(topic)
    async with asyncio.timeout(60):
        while not waits:
            await commit(writer, [Record(topic, partition, None, b"x") for partition in range(20)])
    assert waits == {0.002}


async def test_a_dropped_producer_cannot_connect_again(bootstrap, cluster):
    producer = AIOKafkaProducer(bootstrap_servers=bootstrap)
    await producer.start()
    await drop_producer(producer)

    late = asyncio.ensure_future(producer.client.ready(producer.client.get_random_node()))
    await asyncio.wait([late])
    assert late.cancelled()


async def test_a_failed_commit_names_the_brokers_error(new_topic, new_writer):
    """aiokafka reports this one as "Unexpected error during batch delivery"."""
    topic = await new_topic()
    writer = await new_writer(topic)
    manager = writer._producer._txn_manager
    manager._pid_and_epoch = manager._pid_and_epoch._replace(pid=2**40)
    with pytest.raises(RetriableError, match="InvalidProducerIdMapping") as raised:
        await commit(writer, [Record(topic, 0, None, b"x")])
    assert "Unexpected" not in str(raised.value)


async def test_a_commit_that_times_out_names_the_error_that_was_being_retried(
    admin, cluster, new_topic, new_writer, monkeypatch
):
    topic = await new_topic()
    writer = await new_writer(topic)
    admin.delete_topics([topic])[topic].result()
    while await cluster.describe(topic):
        await asyncio.sleep(0.02)
    monkeypatch.setattr("fetchline.kafka.writer.COMMIT_TIMEOUT_S", 2)
    with pytest.raises(
        RetriableError, match=f"in time; the last error was .*UnknownTopicOrPartitionError: {topic}"
    ):
        await commit(writer, [Record(topic, 0, None, b"x")])
    await new_topic(topic)


async def test_a_writer_closed_in_mid_commit_leaves_no_error_for_asyncio_to_log(new_topic, new_writer):
    topic, asked, complaints = await new_topic(), asyncio.Event(), []
    writer = await new_writer(topic)
    await writer.send([Record(topic, 0, None, b"x")])

    async def fail_when_closed(*_, **__):
        asked.set()
        while not writer._producer._closed:
            await asyncio.sleep(0)
        raise errors.KafkaConnectionError

    writer._producer.send_unhooked = fail_when_closed
    committing = asyncio.ensure_future(writer.commit())
    await asked.wait()
    committing.cancel()
    await asyncio.wait([committing])
    await writer.close()
    await asyncio.sleep(0.01)

    asyncio.get_running_loop().set_exception_handler(lambda _, context: complaints.append(context))
    del committing
    writer._producer._txn_manager._transaction_waiter = None
    gc.collect()
    assert [c for c in complaints if "end of the transaction" in str(c.get("exception"))] == []


async def test_an_unanswered_end_of_transaction_is_not_sent_again(new_topic, new_writer):
    """The first request could arrive late, and commit half of the next transaction."""
    topic = await new_topic()
    writer = await new_writer(topic)
    send, ends = writer._producer.send_unhooked, []

    async def lose_the_end(node, request, **options):
        if isinstance(request, EndTxnRequest):
            ends.append(request)
            raise errors.RequestTimedOutError
        return await send(node, request, **options)

    writer._producer.send_unhooked = lose_the_end
    with pytest.raises(RetriableError, match="the end of the transaction got no answer"):
        await commit(writer, [Record(topic, 0, None, b"x")])
    assert len(ends) == 1
