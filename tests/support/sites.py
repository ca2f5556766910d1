"""A loopback web server that can misbehave in named ways, and that notes what it was asked.

    with Sites() as sites:
        url = sites.serve("shop.test/p/1", status(503), page("Kettle"))   # replies in turn; the last repeats
        ...
        sites.hits("shop.test")

It runs on a thread of its own, so it serves sync and async tests alike. Map its names with `network.hosts`.
A path with no script gets a good page, except /robots.txt, which is not found.
"""

import asyncio
import socket
import ssl
import struct
import threading
import time
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass


@dataclass
class Hit:
    host: str
    path: str
    """The request target, exactly as it was sent."""
    headers: dict[str, str]
    at: float
    in_flight: int
    """Unanswered requests for this host, this one included."""
    connection: int
    ended_at: float | None = None


@dataclass
class Peer:
    """What a reply is given. A reply is `async def reply(peer)`."""

    hit: Hit
    reader: asyncio.StreamReader
    writer: asyncio.StreamWriter

    async def send(self, data):
        self.writer.write(data)
        await self.writer.drain()


class Sites:
    def __init__(self, tls: ssl.SSLContext | None = None, address="127.0.0.1"):
        self.scheme = "https" if tls else "http"
        self.log: list[Hit] = []
        self.connections = 0
        self.open_connections = 0
        self._tls = tls
        self._listener = socket.create_server(
            (address, 0), family=socket.AF_INET6 if ":" in address else socket.AF_INET, backlog=1024
        )
        self.port = self._listener.getsockname()[1]
        self._scripts = {}
        self._in_flight = Counter()
        self._ready = threading.Event()
        self._thread = threading.Thread(target=lambda: asyncio.run(self._run()), daemon=True)

    def __enter__(self):
        self._thread.start()
        self._ready.wait()
        return self

    def __exit__(self, *_):
        self._loop.call_soon_threadsafe(self._stop.set)
        self._thread.join(10)

    def url(self, place):
        host, _, path = place.partition("/")
        return f"{self.scheme}://{host}:{self.port}/{path}"

    def serve(self, place, *replies):
        """Scripts `host/path`, or `host/*` for all its other pages. Returns the URL."""
        self._scripts[place] = list(replies)
        return self.url(place)

    def hits(self, place, robots=False):
        """The requests for `host/path`, or for all of a host's pages."""
        if "/" in place:
            return [hit for hit in self.log if hit.host + hit.path == place]
        return [hit for hit in self.log if hit.host == place and (robots or hit.path != "/robots.txt")]

    async def _run(self):
        self._loop, self._stop = asyncio.get_running_loop(), asyncio.Event()
        server = await asyncio.start_server(
            self._talk, sock=self._listener, ssl=self._tls, limit=2**20, backlog=1024
        )
        self._ready.set()
        await self._stop.wait()
        server.close()

    async def _talk(self, reader, writer):
        self.connections += 1
        self.open_connections += 1
        number = self.connections
        writer.get_extra_info("socket").setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        try:
            with suppress(OSError, EOFError, asyncio.CancelledError):
                while not writer.is_closing():
                    await self._answer(await reader.readuntil(b"\r\n\r\n"), number, reader, writer)
        finally:
            self.open_connections -= 1
            writer.close()

    async def _answer(self, request, connection, reader, writer):
        first, *lines = request.decode("latin-1").removesuffix("\r\n\r\n").split("\r\n")
        headers = {name.lower(): value for name, _, value in (line.partition(": ") for line in lines)}
        host = headers["host"].removesuffix(f":{self.port}")
        path = first.partition(" ")[2].rpartition(" ")[0]
        self._in_flight[host] += 1
        hit = Hit(host, path, headers, time.time(), self._in_flight[host], connection)
        self.log.append(hit)
        otherwise = [status(404)] if path == "/robots.txt" else self._scripts.get(f"{host}/*", [page()])
        script = self._scripts.get(host + path, otherwise)
        try:
            await (script.pop(0) if len(script) > 1 else script[0])(Peer(hit, reader, writer))
        finally:
            self._in_flight[host] -= 1
            hit.ended_at = time.time()


def article(title="A good page"):
    sentence = "The river rose in the night, and by morning the lower fields were under water. "
    paragraphs = f"<p>{sentence * 4}</p>" * 3
    return f"<!doctype html><title>{title}</title><article><h1>{title}</h1>{paragraphs}</article>".encode()


def head(code, headers=()):
    """`headers` is a dict, or pairs where a name repeats. A character of a value is a byte."""
    pairs = headers.items() if isinstance(headers, dict) else headers
    lines = "".join(f"{name}: {value}\r\n" for name, value in pairs)
    return f"HTTP/1.1 {code} Status\r\n{lines}\r\n".encode("latin-1")


def raw(*pieces, close=True):
    """These very bytes, with a pause between the pieces."""

    async def reply(peer):
        for number, piece in enumerate(pieces):
            await asyncio.sleep(0.01 if number else 0)
            await peer.send(piece)
        if close:
            peer.writer.close()

    return reply


def status(code, headers=(), body=b""):
    pairs = list(headers.items() if isinstance(headers, dict) else headers)
    return raw(head(code, [*pairs, ("Content-Length", len(body))]) + body, close=False)


def page(title="A good page", headers=None, body=None):
    body = article(title) if body is None else body
    return status(200, {"Content-Type": "text/html; charset=utf-8", **(headers or {})}, body)


def robots(text):
    return status(200, {"Content-Type": "text/plain"}, text.encode())


def redirect(location, code=302, cookies=()):
    return status(code, [("Location", location), *(("Set-Cookie", cookie) for cookie in cookies)])


def slow(seconds, then=None):
    async def reply(peer):
        await asyncio.sleep(seconds)
        await (then or page())(peer)

    return reply


def held(release: threading.Event, then=None):
    async def reply(peer):
        while not release.is_set():
            await asyncio.sleep(0.01)
        await (then or page())(peer)

    return reply


def by_request(choose):
    """`choose(hit)` gives the reply."""
    return lambda peer: choose(peer.hit)(peer)


def hang(after=b""):
    """Says no more, until the client leaves."""

    async def reply(peer):
        await peer.send(after)
        await peer.reader.read()
        peer.writer.close()

    return reply


def reset(after=b""):
    async def reply(peer):
        await peer.send(after)
        await asyncio.sleep(0.05)
        linger = struct.pack("ii", 1, 0)
        peer.writer.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, linger)
        peer.writer.transport.abort()

    return reply


def endless(start, piece=b"x", every_s=0.2, for_s=60):
    """A drip, or with large pieces and no pause a flood, until the client leaves."""

    async def reply(peer):
        await peer.send(start)
        until = time.monotonic() + for_s
        while time.monotonic() < until and not peer.reader.at_eof():
            await peer.send(piece)
            await asyncio.sleep(every_s)
        peer.writer.close()

    return reply


def tunnel_to(port):
    """A proxy's answer to CONNECT: whatever was asked for, it leads to this loopback port."""

    async def pipe(reader, writer):
        with suppress(OSError):
            while data := await reader.read(65536):
                writer.write(data)
                await writer.drain()
        writer.close()

    async def reply(peer):
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        await peer.send(b"HTTP/1.1 200 Connection established\r\n\r\n")
        await asyncio.gather(pipe(peer.reader, writer), pipe(reader, peer.writer))

    return reply
