"""The CPU of one provider call, engine and HTTP together, against a mock in another process.

    python benchmarks/provider_calls.py [--jobs 2000] [--in-flight 64]

A job is a submit, a pending poll and a poll that brings a small page.
"""

import argparse
import asyncio
import multiprocessing
import os
import time
import uuid
from multiprocessing.connection import Connection

import uvloop

from fetchline.core.calls import Call, CallKind, Response, Running
from fetchline.demo.providers import MOCKS, Script
from fetchline.fetchers.providers import Providers
from fetchline.messages.request import Request
from fetchline.settings.loading import settings_from

URL = "https://shop.test/kettle"


def serve(kind: str, pipe: Connection) -> None:
    async def until_told() -> None:
        async with MOCKS[kind](record=False) as mock:
            mock.default = Script(pending_polls=1)
            pipe.send((mock.section("BENCHMARK_KEY"), mock.key))
            await asyncio.to_thread(pipe.recv)

    uvloop.run(until_told())


async def run_jobs(providers: Providers, count: int) -> None:
    for _ in range(count):
        call = Call(
            kind=CallKind.SUBMIT,
            request=Request(url=URL),
            domain="shop.test",
            url=URL,
            hop_domain="shop.test",
            provider="mock",
            idempotency_key=str(uuid.uuid4()),
        )
        while isinstance(result := await providers.call(call), Running):
            call.kind, call.provider_job_id = CallKind.POLL, result.provider_job_id
        assert isinstance(result, Response), result


async def measure(section: dict[str, object], jobs: int, in_flight: int) -> float:
    providers, each = Providers(settings_from({"providers": {"mock": section}})), max(jobs // in_flight, 1)
    await asyncio.gather(*(run_jobs(providers, 1) for _ in range(in_flight)))
    started = time.process_time()
    await asyncio.gather(*(run_jobs(providers, each) for _ in range(in_flight)))
    spent_s = time.process_time() - started
    await providers.aclose()
    return spent_s / (each * in_flight * 3)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--jobs", type=int, default=2000)
    parser.add_argument("--in-flight", type=int, default=64)
    options = parser.parse_args()
    for kind in ("generic", "nstdata"):
        ours, theirs = multiprocessing.Pipe()
        server = multiprocessing.Process(target=serve, args=(kind, theirs), daemon=True)
        server.start()
        section, os.environ["BENCHMARK_KEY"] = ours.recv()
        cpu_s = uvloop.run(measure(section, options.jobs, options.in_flight))
        print(f"{kind}: {cpu_s * 1000:.2f} ms of CPU a call")
        ours.send(None)
        server.join()


if __name__ == "__main__":
    main()
