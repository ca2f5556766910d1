"""The reader that stands in for aiokafka's consumer, on records that another client wrote."""

import asyncio
import random
import uuid
from contextlib import closing

import pytest
import uvloop
from confluent_kafka import Producer

from fetchline.kafka.cluster import Cluster
from fetchline.kafka.errors import OutOfRange, RetriableError
from fetchline.kafka.reader import FETCH_BYTES, MAX_MESSAGES, KafkaReader
from fetchline.local.broker import free_port
from fetchline.settings.kafka import KafkaSettings
from tests.support.judge import read_topic
from tests.support.raw_kafka import LimitFetchRate, ask, send_batch, with_broken_header_name

noise = random.Random(1).randbytes


def send(bootstrap, topic, values, options=None):
    producer = Producer({"bootstrap.servers": bootstrap, "linger.ms": 50, **(options or {})})
    for value in values:
        producer.produce(topic, value, b"key", headers=[("trace", b"1"), ("none", None)], timestamp=1500)
    assert producer.flush(60) == 0


def transactional(bootstrap):
    options = {"transactional.id": uuid.uuid4().hex, "linger.ms": 0, "retry.backoff.ms": 5, "log_level": 0}
    producer = Producer({"bootstrap.servers": bootstrap, **options})
    producer.init_transactions(60)
    return producer


async def read_all(cluster, topic, offset=0):
    """The fetches, up to the end of the last transaction that has closed."""
    fetches = []
    with closing(KafkaReader(cluster, topic, 0)) as reader:
        end = (await reader.bounds()).stable
        async with asyncio.timeout(60):
            while offset < end:
                messages, offset = await reader.fetch(offset, 0.1)
                fetches.append(messages)
    return fetches


async def values(cluster, topic, offset=0):
    return [message.value for fetch in await read_all(cluster, topic, offset) for message in fetch]


async def bounds_when(cluster, topic, condition):
    """Markers are written after the producer has had its answer."""
    with closing(KafkaReader(cluster, topic, 0)) as reader:
        async with asyncio.timeout(60):
            while not condition(bounds := await reader.bounds()):
                await asyncio.sleep(0.01)
    return bounds


@pytest.mark.parametrize("codec", ["none", "gzip", "snappy", "lz4", "zstd"])
async def test_every_codec_is_read(bootstrap, cluster, new_topic, codec):
    topic, sent = await new_topic(), [b"text " * 100, b"", None]
    send(bootstrap, topic, sent, {"compression.type": codec})

    (messages,) = await read_all(cluster, topic)
    assert [message.value for message in messages] == sent
    assert messages[0] == (0, 1.5, b"key", sent[0], (("trace", b"1"), ("none", None)))


async def test_interleaved_transactions_read_as_in_another_client_from_any_offset(
    bootstrap, cluster, new_topic
):
    """The records are large, so that an aborted transaction spans several fetches."""
    topic, rng = await new_topic(), random.Random(2)
    producers, open_ = [transactional(bootstrap) for _ in range(3)], set()
    for _ in range(60):
        producer = rng.choice(producers)
        if producer not in open_:
            producer.begin_transaction()
            open_.add(producer)
        producer.produce(topic, noise(rng.choice([10, FETCH_BYTES // 3])))
        producer.flush()
        if rng.random() < 0.4:
            rng.choice([producer.commit_transaction, producer.abort_transaction])()
            open_.remove(producer)
    for producer in open_:
        producer.abort_transaction()
    end = (await bounds_when(cluster, topic, lambda bounds: bounds.stable == bounds.end)).end

    committed = {message.offset(): message.value() for message in read_topic(bootstrap, topic)}
    assert 10 < len(committed) < 50
    for start in range(0, end, 3):
        assert await values(cluster, topic, start) == [
            v for offset, v in committed.items() if offset >= start
        ]


async def test_an_open_transaction_holds_the_reader_and_its_marker_is_passed(bootstrap, cluster, new_topic):
    topic, producer = await new_topic(), transactional(bootstrap)
    producer.begin_transaction()
    producer.produce(topic, b"open")
    producer.flush()
    with closing(KafkaReader(cluster, topic, 0)) as reader:
        assert await reader.bounds() == (0, 0, 1)
        assert await reader.fetch(0, 0) == ([], 0)
        producer.commit_transaction()
        messages, position = await reader.fetch(0, 10)
    assert ([message.value for message in messages], position) == ([b"open"], 2)


async def test_a_header_name_that_is_not_utf8_costs_no_record(bootstrap, cluster, new_topic):
    topic = await new_topic()
    send_batch(bootstrap, topic, with_broken_header_name(b"first", b"second"))

    ((first, second),) = await read_all(cluster, topic)
    assert (first.value, first.headers) == (b"first", (("bad\ufffd", b"value"),))
    assert (second.offset, second.value) == (1, b"second")


async def test_a_batch_larger_than_a_fetch_comes_whole(bootstrap, cluster, new_topic):
    topic, sent = await new_topic(), [noise(FETCH_BYTES) for _ in range(6)]
    send(bootstrap, topic, sent)

    assert await values(cluster, topic) == sent
    assert await values(cluster, topic, 4) == sent[4:]


async def test_records_that_compress_well_are_unpacked_a_few_at_a_time(bootstrap, cluster, new_topic):
    topic = await new_topic()
    send(bootstrap, topic, [b"x" * 100] * 5000, {"compression.type": "zstd", "batch.num.messages": 100})

    sizes = [len(fetch) for fetch in await read_all(cluster, topic)]
    assert sum(sizes) == 5000
    assert max(sizes) < MAX_MESSAGES + 100


async def test_an_offset_out_of_range_is_never_reset(bootstrap, cluster, new_topic):
    topic = await new_topic()
    send(bootstrap, topic, [b"a", b"b", b"c"])
    await cluster.delete_before(topic, 0, 2)
    with closing(KafkaReader(cluster, topic, 0)) as reader:
        for offset in (1, 4):
            with pytest.raises(OutOfRange):
                await reader.fetch(offset, 0)
        assert await reader.bounds() == (2, 3, 3)


async def test_a_topic_recreated_between_two_fetches_is_not_read(bootstrap, cluster, new_topic):
    """The connection lives on, and the old offset is in the new topic's range."""
    topic = await new_topic()
    send(bootstrap, topic, [b"old"])
    with closing(KafkaReader(cluster, topic, 0, cluster.topics[topic].id)) as reader:
        assert (await reader.fetch(0, 0)).next_offset == 1
        await new_topic(topic)
        send(bootstrap, topic, [b"new", b"newer"])
        await asyncio.sleep(0.2)
        for _ in range(2):
            with pytest.raises(RetriableError, match="was recreated"):
                await reader.fetch(1, 0)


async def test_a_throttled_fetch_is_empty_and_keeps_its_place(bootstrap, cluster, new_topic):
    """Over its quota, a client gets an answer with no topic in it."""
    topic, sent = await new_topic(), noise(FETCH_BYTES)
    send(bootstrap, topic, [sent])
    assert ask(bootstrap, LimitFetchRate(cluster.options["client_id"], 500_000)).entries[0][0] == 0

    with closing(KafkaReader(cluster, topic, 0)) as reader:
        async with asyncio.timeout(60):
            while (fetched := await reader.fetch(0, 0)).messages:
                assert fetched.messages[0].value == sent
    assert fetched == ([], 0)


async def test_a_throttled_reply_hides_no_aborted_or_open_transaction(bootstrap, cluster, new_topic):
    topic, producer = await new_topic(), transactional(bootstrap)
    producer.begin_transaction()
    producer.produce(topic, noise(FETCH_BYTES))
    producer.flush()
    producer.abort_transaction()
    producer.begin_transaction()
    producer.produce(topic, b"open")
    producer.flush()
    assert ask(bootstrap, LimitFetchRate(cluster.options["client_id"], 500_000)).entries[0][0] == 0

    class Watched(KafkaReader):
        was_throttled = False

        async def _request(self, *arguments):
            reply = await super()._request(*arguments)
            self.was_throttled |= reply is None
            return reply

    with closing(Watched(cluster, topic, 0)) as reader:
        await reader.fetch(0, 0)
        async with asyncio.timeout(60):
            while not reader.was_throttled:
                assert await reader.is_aborted(0)
            while (await reader.fetch(0, 0)).next_offset:
                pass
        assert reader.has_open_transaction
    producer.abort_transaction()


def test_a_request_on_a_socket_that_was_just_reset_is_tried_again_under_uvloop(bootstrap):
    async def describe_after_a_reset():
        async with Cluster(KafkaSettings(bootstrap=bootstrap), "test") as cluster:
            await cluster.describe()
            for connection in cluster.brokers._connections.values():
                # The connection's own task has not yet noticed the reset.
                connection._reader.feed_eof = lambda: None
                connection._writer.transport.abort()
            await asyncio.sleep(0.01)
            return await cluster.describe("no-such-topic")

    assert uvloop.run(describe_after_a_reset()) == {}


async def test_a_dead_bootstrap_address_is_passed_over(bootstrap, new_topic):
    topic = await new_topic()
    async with Cluster(KafkaSettings(bootstrap=f"127.0.0.1:{free_port()},{bootstrap}"), "test") as cluster:
        assert list(await cluster.describe(topic, "no-such-topic")) == [topic]
