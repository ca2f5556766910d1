"""The format of the messages between a worker and its child processes: a length, and then a pickle."""

import pickle
import struct
from typing import TYPE_CHECKING, Any, BinaryIO

if TYPE_CHECKING:  # a page helper starts faster without asyncio
    from asyncio import StreamReader

_LENGTH = struct.Struct("!Q")


def frame(message: object) -> bytes:
    data = pickle.dumps(message)
    return _LENGTH.pack(len(data)) + data


async def read_frame(stream: "StreamReader") -> Any:
    """The next message. Raises EOFError if the other process has gone."""
    (length,) = _LENGTH.unpack(await stream.readexactly(_LENGTH.size))
    return pickle.loads(await stream.readexactly(length))


def read_frame_blocking(stream: BinaryIO) -> Any:
    """The next message, or None if the other process has gone."""
    header = stream.read(_LENGTH.size)
    return pickle.loads(stream.read(*_LENGTH.unpack(header))) if header else None
