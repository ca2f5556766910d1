"""What a client needs to know of the cluster, and how its errors are put."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Awaitable

from aiokafka import AIOKafkaConsumer, AIOKafkaProducer, TopicPartition
from aiokafka.admin import AIOKafkaAdminClient
from aiokafka.errors import KafkaConnectionError, KafkaError

from fetchline.errors import FetchlineError
from fetchline.ledger.connection import client_options
from fetchline.settings import Settings

# aiokafka retries for ever, so every wait on the broker needs a limit of ours.
ANSWER_TIMEOUT_S = 60
_CLOSE_TIMEOUT_S = 5

Partitions = dict[str, list[TopicPartition]]


@contextlib.asynccontextmanager
async def answering(settings: Settings, doing: str) -> AsyncIterator[None]:
    """Bounds a wait on the broker, and turns its failure into one line."""
    where = f"Kafka at {settings.kafka.bootstrap}"
    try:
        async with asyncio.timeout(ANSWER_TIMEOUT_S):
            yield
    except TimeoutError:
        raise FetchlineError(f"cannot {doing}: {where} did not answer in {ANSWER_TIMEOUT_S} s") from None
    except KafkaConnectionError:
        raise FetchlineError(
            f"cannot reach {where}; check `kafka.bootstrap`, or start a broker with `fetchline broker`"
        ) from None
    except KafkaError as error:
        raise FetchlineError(f"cannot {doing} on {where}: {error}") from None


async def start_or_stop(client: AIOKafkaConsumer | AIOKafkaProducer, settings: Settings) -> None:
    try:
        async with answering(settings, "connect"):
            await client.start()
    except BaseException:
        await close_quietly(client.stop())
        raise


async def close_quietly(closing: Awaitable[None]) -> None:
    with contextlib.suppress(TimeoutError, KafkaError):
        await asyncio.wait_for(closing, _CLOSE_TIMEOUT_S)


@contextlib.asynccontextmanager
async def _admin(settings: Settings, doing: str) -> AsyncIterator[AIOKafkaAdminClient]:
    admin = AIOKafkaAdminClient(**client_options(settings.kafka))
    try:
        async with answering(settings, doing):
            await admin.start()
            yield admin
    finally:
        await close_quietly(admin.close())


async def find_partitions(settings: Settings) -> Partitions:
    """The partitions of each of the deployment's topics that exists."""
    async with _admin(settings, "list the topics") as admin:
        # Asking for a topic by name would let the broker create it, with the wrong settings.
        topics = await admin.describe_topics()
    return {
        topic["topic"]: [TopicPartition(topic["topic"], number) for number in range(len(topic["partitions"]))]
        for topic in topics
        if topic["topic"].startswith(f"{settings.names.prefix}.") and topic["partitions"]
    }


async def ensure_partitions(settings: Settings) -> Partitions:
    """Creates the topics only if a public one is missing: a client need not know the workers' layout."""
    names = settings.names
    needed = {names.requests, names.accepted, names.rejected, names.events}
    partitions = await find_partitions(settings)
    if needed - partitions.keys():
        from fetchline.ledger.topics import ensure_topics

        await ensure_topics(settings)
        async with answering(settings, "see the new topics"):
            while needed - (partitions := await find_partitions(settings)).keys():
                await asyncio.sleep(0.1)
    return partitions


async def count_workers(settings: Settings) -> int:
    """A worker that was killed counts until its session times out."""
    async with _admin(settings, "look for workers") as admin:
        while True:
            try:
                (reply,) = await admin.describe_consumer_groups([settings.names.workers_group])
                return len(reply.to_object()["groups"][0]["members"])
            except KafkaError as error:
                if not error.retriable:
                    raise
                await asyncio.sleep(0.2)
