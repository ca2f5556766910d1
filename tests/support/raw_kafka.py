"""Requests that client libraries will not make."""

import asyncio
import struct
from concurrent.futures import ThreadPoolExecutor

from aiokafka.conn import create_conn
from aiokafka.protocol.api import Request, RequestStruct, Response
from aiokafka.protocol.produce import ProduceRequest
from aiokafka.protocol.types import Array, Boolean, Float64, Int16, Int32, Schema, String
from aiokafka.record.default_records import DefaultRecordBatchBuilder
from aiokafka.record.util import calc_crc32c

_TEXT = String("utf-8")
_ENTITY = ("entity", Array(("type", _TEXT), ("name", _TEXT)))
_CRC_AT, _CHECKED_FROM = 17, 21


def ask(bootstrap, request):
    async def exchange():
        host, _, port = bootstrap.rpartition(":")
        connection = await create_conn(host, int(port))
        try:
            return await connection.send(request)
        finally:
            connection.close()

    with ThreadPoolExecutor(1) as thread:  # the caller may have a loop running
        return thread.submit(asyncio.run, exchange()).result()


def with_broken_header_name(*values):
    """A batch whose first record has a header named b"bad\\xff"."""
    builder = DefaultRecordBatchBuilder(2, 0, False, -1, -1, -1, 2**20)
    for offset, value in enumerate(values):
        builder.append(offset, None, None, value, [] if offset else [("bad?", b"value")])
    batch = bytearray(builder.build().replace(b"bad?", b"bad\xff"))
    struct.pack_into(">I", batch, _CRC_AT, calc_crc32c(bytes(batch[_CHECKED_FROM:])))
    return bytes(batch)


def send_batch(bootstrap, topic, batch):
    reply = ask(bootstrap, ProduceRequest(None, -1, 10_000, [(topic, [(0, batch)])]))
    assert reply.topics[0][1][0][1] == 0, reply


class _QuotaReply(Response):
    API_KEY, API_VERSION = 49, 0
    SCHEMA = Schema(("throttle", Int32), ("entries", Array(("error", Int16), ("message", _TEXT), _ENTITY)))


class _QuotaChange(RequestStruct):
    API_KEY, API_VERSION, RESPONSE_TYPE = 49, 0, _QuotaReply
    SCHEMA = Schema(
        (
            "entries",
            Array(_ENTITY, ("changes", Array(("key", _TEXT), ("value", Float64), ("remove", Boolean)))),
        ),
        ("validate_only", Boolean),
    )


class LimitFetchRate(Request[_QuotaChange]):
    API_KEY = 49

    def __init__(self, client_id, bytes_per_s):
        self._entry = ([("client-id", client_id)], [("consumer_byte_rate", bytes_per_s, False)])

    def build(self, struct_class):
        return struct_class([self._entry], False)
