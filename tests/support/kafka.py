"""Fixtures and helpers for tests that use the Kafka layer directly."""

import asyncio
import uuid

import pytest
from confluent_kafka.admin import AdminClient, NewTopic

from fetchline.kafka.cluster import Cluster
from fetchline.kafka.errors import RetriableError
from fetchline.kafka.patches import tune_aiokafka
from fetchline.kafka.reader import KafkaReader
from fetchline.kafka.topics import prepare_topics
from fetchline.local.java import java_command
from fetchline.settings.kafka import KafkaSettings


@pytest.fixture
async def cluster(bootstrap):
    tune_aiokafka()
    async with Cluster(KafkaSettings(bootstrap=bootstrap), f"test-{uuid.uuid4().hex}") as connected:
        yield connected


@pytest.fixture
def admin(bootstrap):
    return AdminClient({"bootstrap.servers": bootstrap, "log_level": 0})


@pytest.fixture
def new_topic(admin, cluster):
    """Makes a topic, in place of any that has the name, and returns its name once it has leaders."""
    made = set()

    async def make(name=None, partitions=1, config=None):
        name = name or f"test-{uuid.uuid4().hex[:12]}"
        old = (await cluster.describe(name)).get(name)
        if old:
            admin.delete_topics([name])[name].result()
        admin.create_topics([NewTopic(name, partitions, config=config or {})])[name].result()
        made.add(name)
        async with asyncio.timeout(60):
            while not await _is_served(cluster, name, old):
                await asyncio.sleep(0.02)
        return name

    yield make
    for deletion in admin.delete_topics(list(made)).values() if made else ():
        deletion.result()


def tool_command(main_class, *arguments):
    """The command line of one of Kafka's own tools, such as `consumer.ConsoleConsumer`.

    A class name that does not start with `kafka.` or `org.` is taken under `org.apache.kafka.tools`.
    """
    if not main_class.startswith(("kafka.", "org.")):
        main_class = f"org.apache.kafka.tools.{main_class}"
    return java_command(main_class, *arguments, tools=True)


async def ensure_topics(settings):
    """Prepares the deployment's topics as a worker would, and returns the layout."""
    async with Cluster(settings.kafka, f"{settings.names.prefix}.admin") as cluster:
        return await prepare_topics(cluster, settings)


async def _is_served(cluster, name, old):
    reader = KafkaReader(cluster, name, 0)
    try:
        await reader.bounds()
    except RetriableError:
        return False
    finally:
        reader.close()
    return old is None or cluster.topics[name].id != old.id
