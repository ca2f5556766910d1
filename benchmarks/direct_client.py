"""What the direct fetcher costs by itself, beside a bare aiohttp loop, against a loopback server.

python benchmarks/direct_client.py [--pages 20000] [--slow 5000] [--domains 100000]
"""

import argparse
import asyncio
import multiprocessing
import resource
import socket
import time

import aiohttp
import psutil
import uvloop

from fetchline.core.calls import Call, CallKind, Response
from fetchline.fetchers.direct import DirectFetcher
from fetchline.messages.request import Request
from fetchline.settings import settings_from

BODY = b"<p>" + b"x" * 23_000
REPLY = b"HTTP/1.1 200 OK\r\nContent-Type: text/html\r\nContent-Length: %d\r\n\r\n%s" % (len(BODY), BODY)
IN_FLIGHT = 64
SLOW_S = 5


class Server(asyncio.Protocol):
    def connection_made(self, transport):
        self.transport = transport

    def data_received(self, data):
        if data.startswith(b"GET /slow"):
            self.transport.write(REPLY[:-1])
            asyncio.get_running_loop().call_later(SLOW_S, self.transport.write, REPLY[-1:])
        else:
            self.transport.write(REPLY)


def serve(listener):
    async def run():
        server = await asyncio.get_running_loop().create_server(Server, sock=listener, backlog=8192)
        await server.serve_forever()

    _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(hard, 10_240) if hard > 0 else 10_240, hard))
    uvloop.run(run())


async def measure(name, get, count, in_flight=IN_FLIGHT):
    if in_flight == IN_FLIGHT:
        await get(0)  # What is loaded on first use is not counted.
    numbers, process = iter(range(count)), psutil.Process()
    before = peak = process.memory_info().rss
    files = 0

    async def lane():
        for number in numbers:
            assert await get(number) == BODY

    started = time.process_time()
    lanes = asyncio.gather(*(lane() for _ in range(in_flight)))
    while not lanes.done():
        await asyncio.wait([lanes], timeout=0.25)
        peak, files = max(peak, process.memory_info().rss), max(files, process.num_fds())
    await lanes
    cpu_ms = (time.process_time() - started) * 1000 / count
    print(f"{name:28} {cpu_ms:6.3f} ms CPU a page  {(peak - before) / 2**20:+5.0f} MB  {files:5} open files")


async def compare(port, options):
    async def on_loopback(host):
        return ["127.0.0.1"]

    fetcher = DirectFetcher(settings_from({"network": {"allow_private": ["127.0.0.1/32"]}}), on_loopback)

    async def ours(domain, path):
        url = f"http://{domain}:{port}/{path}"
        call = Call(kind=CallKind.FETCH, request=Request(url=url), domain=domain, hop_domain=domain, url=url)
        result = await fetcher.fetch(call)
        assert isinstance(result, Response), result
        return result.body

    async with aiohttp.ClientSession(trust_env=False) as session:

        async def theirs(number):
            async with session.get(f"http://127.0.0.1:{port}/{number}") as response:
                return await response.read()

        await measure("aiohttp, one site", theirs, options.pages)
    await measure("fetchline, one site", lambda n: ours("a.test", n), options.pages)
    await measure(f"{options.domains:,} domains", lambda n: ours(f"d{n}.test", ""), options.domains)
    await measure(
        f"{options.slow:,} slow calls", lambda n: ours("a.test", "slow"), options.slow, options.slow
    )
    await fetcher.aclose()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    for name, default in (("pages", 20_000), ("slow", 5000), ("domains", 100_000)):
        parser.add_argument(f"--{name}", type=int, default=default)
    options = parser.parse_args()
    with socket.create_server(("127.0.0.1", 0), backlog=8192) as listener:
        server = multiprocessing.Process(target=serve, args=(listener,), daemon=True)
        server.start()
        try:
            uvloop.run(compare(listener.getsockname()[1], options))
        finally:
            server.terminate()


if __name__ == "__main__":
    main()
