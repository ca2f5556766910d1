"""Runs one request at a time on a connection, within its size and time limits."""

import asyncio
import ssl
from collections.abc import Awaitable, Callable
from typing import cast

from msgspec import Struct

from fetchline.fetchers.direct.read_turns import FREE_BYTES, TURN_BYTES, ReadTurns
from fetchline.fetchers.direct.spool import Spool
from fetchline.fetchers.direct.tls import describe_error
from fetchline.fetchers.direct.wire import ResponseReader
from fetchline.fetchers.failure import FetchError, too_large
from fetchline.messages.reasons import Code

# Once the status is known, the body of a redirect or of an error is worth only a short wait.
REDIRECT_BODY_S = 0.1
ERROR_BODY_S = 2.0
_PAUSED_RECHECK_S = 0.1

WaitForMemory = Callable[[int], Awaitable[None]]
"""Returns when a body of this size, which has arrived whole, may be loaded."""


class FetchLimits(Struct, gc=False):
    """The limits that the settings and the attempt's remaining time put on one request."""

    deadline: float
    """The time on the event loop's clock at which the attempt ends."""
    connect_timeout_s: float
    read_timeout_s: float
    max_body_bytes: int
    truncate_body: bool = False
    """Whether a body over the limit is truncated instead of refused."""
    wait_for_memory: WaitForMemory | None = None

    @property
    def max_encoded_bytes(self) -> int:
        """The limit before decompression. It is higher, because compression enlarges random bytes."""
        return self.max_body_bytes + self.max_body_bytes // 100 + 1024


class Connection(asyncio.Protocol):
    """An HTTP/1.1 connection, which passes what it receives to its current transfer."""

    transport: asyncio.Transport
    _socket: asyncio.Transport
    """The transport below any TLS. Only it may be paused: TLS drops what it holds if the peer then closes."""

    def __init__(self) -> None:
        self.read_turns: ReadTurns | None = None
        self.closed = False
        self._transfer: Transfer | None = None

    async def transfer(
        self, request: bytes, limits: FetchLimits, body: Spool, *, head_only: bool = False
    ) -> "Transfer":
        """Sends a request, and returns when its response is complete or has failed."""
        transfer = self._transfer = Transfer(limits, body, head_only)
        try:
            if self.closed:
                transfer.lost(None)
            else:
                self.transport.write(request)
            await transfer.ended
        finally:
            self._transfer = None
            transfer.timer.cancel()
        return transfer

    def close(self) -> None:
        self.closed = True
        # Under TLS, close() would keep the socket open until the peer answers.
        self.transport.abort()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = self._socket = cast(asyncio.Transport, transport)

    def data_received(self, data: bytes) -> None:
        if self._transfer is None or self._transfer.ended.done():
            self.close()  # Unsolicited bytes must not be taken for the next response.
        else:
            self._transfer.received(data)
            if self.read_turns and self._transfer.pause_if_turn_ended():
                self._socket.pause_reading()
                self.read_turns.wait(self._resume)

    def _resume(self) -> None:
        if self._transfer is not None:
            self._transfer.resume()
        if not self._socket.is_closing():
            self._socket.resume_reading()

    def eof_received(self) -> None:
        self._lost(None, abruptly=False)

    def connection_lost(self, exc: Exception | None) -> None:
        # Under TLS, uvloop reports an EOF first only if the peer sent its closure alert.
        self._lost(exc, abruptly=True)

    def _lost(self, cause: Exception | None, *, abruptly: bool) -> None:
        self.closed = True
        if self._transfer is not None and not self._transfer.ended.done():
            self._transfer.ended_abruptly = abruptly
            self._transfer.lost(cause)


class Transfer:
    """A response that is being received. It ends with a complete response or with an `error`."""

    def __init__(self, limits: FetchLimits, body: Spool, head_only: bool) -> None:
        self._loop = asyncio.get_running_loop()
        self._limits = limits
        self._body = body
        self._head_only = head_only
        self._deadline = limits.deadline
        self._last_read_at = self._loop.time()
        self._turn_ends_at_bytes = FREE_BYTES
        self._is_paused = False
        self.reader = ResponseReader(body.write)
        self.error: FetchError | None = None
        self.ended_abruptly = False
        self.ended: asyncio.Future[None] = self._loop.create_future()
        self.timer = self._loop.call_at(self._due_at(), self._check_time)

    @property
    def met_stale_connection(self) -> bool:
        """Whether the server may have closed a reused connection as the request left (RFC 9112 §9.3.1)."""
        if self.reader.head is not None:
            return self.reader.head.status == 408
        return not self.reader.started and not (self.error and self.error.code is Code.TIMEOUT)

    def received(self, data: bytes) -> None:
        reader, limits = self.reader, self._limits
        had_head = reader.head is not None
        try:
            reader.feed(data)
        except FetchError as error:
            self._end(error.with_traceback(None))
            return
        size = self._body.size if limits.truncate_body else reader.length or self._body.size
        if size > limits.max_encoded_bytes:
            self._end(too_large(limits.max_body_bytes))
        elif reader.done or (self._head_only and reader.head is not None):
            self._end(None)
        else:
            self._last_read_at = self._loop.time()
            if not had_head and reader.head is not None and reader.head.status >= 300:
                grace_s = REDIRECT_BODY_S if reader.head.status < 400 else ERROR_BODY_S
                self._deadline = min(self._deadline, self._last_read_at + grace_s)
                self.timer.cancel()
                self.timer = self._loop.call_at(self._due_at(), self._check_time)

    def pause_if_turn_ended(self) -> bool:
        """Returns whether the body must now wait for its next turn. Its clocks stop until `resume`."""
        if self._body.size < self._turn_ends_at_bytes or self._is_paused or self.ended.done():
            return False
        self._is_paused = True
        return True

    def resume(self) -> None:
        if self._is_paused:
            paused_s = self._loop.time() - self._last_read_at
            self._is_paused, self._turn_ends_at_bytes = False, self._body.size + TURN_BYTES
            self._last_read_at += paused_s
            self._deadline += paused_s
            self._limits.deadline += paused_s

    def lost(self, cause: Exception | None) -> None:
        if isinstance(cause, ssl.SSLError) and "ALERT" in (cause.reason or "") and not self.reader.started:
            # In TLS 1.3 a server refuses the client only after the handshake has ended on our side.
            self._end(FetchError(Code.TLS, f"the server refused the TLS session: {describe_error(cause)}"))
            return
        if cause is not None:
            self._end(self.reader.incomplete("reset" if isinstance(cause, ConnectionError) else "broken"))
            return
        try:
            self.reader.feed_eof()
        except FetchError as error:
            self._end(error.with_traceback(None))
        else:
            self._end(None)

    def _due_at(self) -> float:
        return min(self._deadline, self._last_read_at + self._limits.read_timeout_s)

    def _check_time(self) -> None:
        """Ends the transfer if a time limit has passed. To save CPU, reads do not move the timer."""
        if self.ended.done():
            return
        due_at = self._loop.time() + _PAUSED_RECHECK_S if self._is_paused else self._due_at()
        if due_at - self._loop.time() > 0.002:
            self.timer = self._loop.call_at(due_at, self._check_time)
            return
        if self.reader.head is not None:
            stage = f"{self._body.size:,} bytes into the body"
        else:
            stage = "in the middle of the headers" if self.reader.started else "before any response"
        if due_at < self._deadline:
            cause = f"the server was silent for {self._limits.read_timeout_s:g} s (`read_timeout_s`)"
        else:
            cause = "the attempt's time ran out"
        self._end(FetchError(Code.TIMEOUT, f"{cause}, {stage}"))

    def _end(self, error: FetchError | None) -> None:
        self.error = error
        self.ended.set_result(None)
