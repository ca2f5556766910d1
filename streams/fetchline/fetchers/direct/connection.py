"""One socket, and one request at a time on it, within limits of size and time."""

import asyncio
import ssl
from typing import cast

from msgspec import Struct

from fetchline.fetchers.direct.failure import FetchError, too_large
from fetchline.fetchers.direct.spool import Spool
from fetchline.fetchers.direct.tls import in_words
from fetchline.fetchers.direct.wire import ResponseReader
from fetchline.messages.reasons import Code

# Once the status is known, these bodies are worth only a short wait.
REDIRECT_BODY_S = 0.1
ERROR_BODY_S = 2.0


class Limits(Struct, gc=False):
    deadline: float
    """On the loop's clock."""
    connect_timeout_s: float
    read_timeout_s: float
    max_body_bytes: int
    truncate_body: bool = False
    """A body over the limit is cut there instead of refused."""

    @property
    def max_encoded_bytes(self) -> int:
        """Compression makes random bytes a little longer."""
        return self.max_body_bytes + self.max_body_bytes // 100 + 1024


class Connection(asyncio.Protocol):
    transport: asyncio.Transport

    def __init__(self) -> None:
        self.closed = False
        self._exchange: Exchange | None = None

    async def exchange(
        self, request: bytes, limits: Limits, body: Spool, *, head_only: bool = False
    ) -> "Exchange":
        """Returns when the response is whole or has failed. The caller keeps or closes the connection."""
        exchange = self._exchange = Exchange(limits, body, head_only)
        try:
            if self.closed:
                exchange.lost(None)
            else:
                self.transport.write(request)
            await exchange.ended
        finally:
            self._exchange = None
            exchange.timer.cancel()
        return exchange

    def close(self) -> None:
        self.closed = True
        # Not close(), which under TLS keeps the socket until the peer answers.
        self.transport.abort()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)

    def data_received(self, data: bytes) -> None:
        if self._exchange is None or self._exchange.ended.done():
            self.close()  # Bytes that nobody asked for must not pass for the next response.
        else:
            self._exchange.received(data)

    def eof_received(self) -> None:
        self._lost(None, abruptly=False)

    def connection_lost(self, exc: Exception | None) -> None:
        # Under TLS, uvloop reports an EOF first only if the peer sent its closure alert.
        self._lost(exc, abruptly=True)

    def _lost(self, cause: Exception | None, *, abruptly: bool) -> None:
        self.closed = True
        if self._exchange is not None and not self._exchange.ended.done():
            self._exchange.ended_abruptly = abruptly
            self._exchange.lost(cause)


class Exchange:
    """A response on its way in."""

    __slots__ = (
        "_body",
        "_deadline",
        "_head_only",
        "_heard_at",
        "_limits",
        "_loop",
        "ended",
        "ended_abruptly",
        "error",
        "reader",
        "timer",
    )

    def __init__(self, limits: Limits, body: Spool, head_only: bool) -> None:
        self._loop = asyncio.get_running_loop()
        self._limits = limits
        self._body = body
        self._head_only = head_only
        self._deadline = limits.deadline
        self._heard_at = self._loop.time()
        self.reader = ResponseReader(body.write)
        self.error: FetchError | None = None
        self.ended_abruptly = False
        self.ended: asyncio.Future[None] = self._loop.create_future()
        self.timer = self._loop.call_at(self._due_at(), self._check_time)

    @property
    def met_closing_connection(self) -> bool:
        """On a kept connection: the server may have given it up just as we wrote (RFC 9112 §9.3.1)."""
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
            self._heard_at = self._loop.time()
            if not had_head and reader.head is not None and reader.head.status >= 300:
                grace_s = REDIRECT_BODY_S if reader.head.status < 400 else ERROR_BODY_S
                self._deadline = min(self._deadline, self._heard_at + grace_s)
                self.timer.cancel()
                self.timer = self._loop.call_at(self._due_at(), self._check_time)

    def lost(self, cause: Exception | None) -> None:
        if isinstance(cause, ssl.SSLError) and "ALERT" in (cause.reason or "") and not self.reader.started:
            # In TLS 1.3 a server refuses the client only after the handshake has ended on our side.
            self._end(FetchError(Code.TLS, f"the server refused the TLS session: {in_words(cause)}"))
            return
        if cause is not None:
            self._end(self.reader.cut_short("reset" if isinstance(cause, ConnectionError) else "broken"))
            return
        try:
            self.reader.feed_eof()
        except FetchError as error:
            self._end(error.with_traceback(None))
        else:
            self._end(None)

    def _due_at(self) -> float:
        return min(self._deadline, self._heard_at + self._limits.read_timeout_s)

    def _check_time(self) -> None:
        """One timer serves both limits, and is moved only when it fires."""
        if self.ended.done():
            return
        due_at = self._due_at()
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
