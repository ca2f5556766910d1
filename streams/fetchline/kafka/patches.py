"""Changes to aiokafka that it offers no setting for. Its version is pinned, and tests cover each."""

import asyncio
from functools import cache, partial
from typing import Any, NoReturn

import aiokafka.client
import aiokafka.producer.sender
from aiokafka.protocol.metadata import MetadataRequest
from aiokafka.record import default_records
from aiokafka.record._crecords import default_records as compiled_records
from cramjam import zstd


@cache
def tune_aiokafka() -> None:
    # A topic that the broker creates by itself has the wrong partitions and the wrong cleanup.
    aiokafka.client.MetadataRequest = partial(MetadataRequest, allow_auto_topic_creation=False)
    # The wait when a transaction begins while the last one's markers are being written. It is 20 ms.
    aiokafka.producer.sender.BACKOFF_OVERRIDE = 0.002
    # Level 1 takes 40% less time than the default, for pages a tenth larger.
    default_records.zstd_encode = compiled_records.zstd_encode = _quick_zstd


def drop_client(client: Any) -> None:
    """Closes a client at once. Its own `close` waits, swallows a cancel, and lets its users connect again."""
    client._get_conn = _end_caller
    if client._sync_task is not None:
        client._sync_task.cancel()
    for connection in list(client._conns.values()):
        connection.close()


async def _end_caller(*_: object, **__: object) -> NoReturn:
    raise asyncio.CancelledError


def _quick_zstd(data: bytes) -> bytes:
    return bytes(zstd.compress(data, level=1))
