"""The loopback sites of the `neighbours` benchmark, and a relay that makes the broker seem far away.

Both run in a process of their own, so that they do not delay the benchmark's measurements.
"""

import asyncio
import contextlib
import multiprocessing
import socket
from collections import Counter

import uvloop
from aiohttp import web

from tests.support.sites import article

HOST = "127.0.0.1"
SLOW_S = 15
ROBOTS_RULES = 10_000
SENTENCE = "the river rose in the night and by morning the lower fields were under water"


def long_article(size):
    words = SENTENCE.split()
    parts, length = ["<!doctype html><title>A long report</title><article><h1>A long report</h1>"], 0
    while length < size:
        number = len(parts)
        text = " ".join(words[(number + step * step) % len(words)] for step in range(60))
        parts.append(f"<p>Part {number}: {text}, as <a href='/notes/{number}'>the notes</a> say.</p>")
        length += len(parts[-1])
    return "".join([*parts, "</article>"]).encode()


class NeighbourSites:
    """Answers by the first part of the path. `/peaks` gives the most requests that each site had open."""

    def __init__(self):
        self._pages = {"page": article(), "long": long_article(400_000), "huge": long_article(15_000_000)}
        rules = (f"Disallow: /%D0%B7%D0%B0%D0%BA%D1%80/{number:06}/\n" for number in range(ROBOTS_RULES))
        self._robots = "".join(["User-agent: *\n", *rules, "Disallow: /private/\n"])
        self._open, self._peaks = Counter(), Counter()

    async def answer(self, request):
        site = ".".join(request.url.host.split(".")[-2:])
        self._open[site] += 1
        self._peaks[site] = max(self._peaks[site], self._open[site])
        try:
            return await self._reply(request, request.path.split("/")[1])
        finally:
            self._open[site] -= 1

    async def _reply(self, request, kind):
        match kind:
            case "peaks":
                return web.json_response(self._peaks)
            case "robots.txt":
                return web.Response(text=self._robots)
            case "limited":
                await asyncio.sleep(0.2)
                return web.Response(status=429)
            case "walled":
                return web.Response(status=302, headers={"Location": f"//sso.test:{request.url.port}/login"})
            case "login":
                form = "<title>Sign in</title><form><input name=user><input type=password></form>"
                return web.Response(text=form, content_type="text/html")
            case "slow":
                await asyncio.sleep(SLOW_S)
            case "quick":
                await asyncio.sleep(0.005)
        return web.Response(body=self._pages.get(kind, self._pages["page"]), content_type="text/html")


async def _serve_sites(listener):
    server = web.Server(NeighbourSites().answer, access_log=None, handler_cancellation=True)
    await asyncio.get_running_loop().create_server(server, sock=listener, backlog=4096)


async def _serve_relay(listener, port, delay_s):
    async def carry(reader, writer):
        loop, on_the_way = asyncio.get_running_loop(), asyncio.Queue()

        async def deliver():
            while (piece := await on_the_way.get())[1]:
                await asyncio.sleep(piece[0] - loop.time())
                if not writer.is_closing():
                    writer.write(piece[1])
            writer.close()

        delivering = asyncio.create_task(deliver())
        with contextlib.suppress(OSError):
            while data := await reader.read(2**20):
                on_the_way.put_nowait((loop.time() + delay_s, data))
        on_the_way.put_nowait((0, b""))
        await delivering

    async def link(reader, writer):
        with contextlib.closing(writer), contextlib.suppress(OSError):
            far_reader, far_writer = await asyncio.open_connection(HOST, port)
            await asyncio.gather(carry(reader, far_writer), carry(far_reader, writer))

    await asyncio.start_server(link, sock=listener)


def _run(serve, *arguments):
    async def for_ever():
        await serve(*arguments)
        await asyncio.Event().wait()

    uvloop.run(for_ever())


@contextlib.contextmanager
def _in_a_process(serve, *arguments):
    with socket.create_server((HOST, 0), backlog=4096) as listener:
        context = multiprocessing.get_context("spawn")
        process = context.Process(target=_run, args=(serve, listener, *arguments), daemon=True)
        process.start()
        try:
            yield listener.getsockname()[1]
        finally:
            process.kill()
            process.join()


def serving_sites():
    """Gives the sites' port."""
    return _in_a_process(_serve_sites)


def delaying_relay(port, round_trip_s):
    """Gives a port that leads to this loopback port, and adds the round trip's time."""
    return _in_a_process(_serve_relay, port, round_trip_s / 2)
