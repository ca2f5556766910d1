"""One worker drives provider jobs of a submit and two polls each: python -m benchmarks.provider_jobs

The provider answers every call at once. Its jobs are polled late enough that they pile up.
"""

import argparse
import asyncio
import json
import multiprocessing
import socket
import time

import uvloop

from benchmarks.rig import Watch, deployed, fetch_all, local_kafka
from tests.support.sites import article


def reply(body):
    data = json.dumps(body).encode()
    return b"HTTP/1.1 200 OK\r\nContent-Type: application/json\r\nContent-Length: %d\r\n\r\n%s" % (
        len(data),
        data,
    )


class Provider(asyncio.Protocol):
    """The generic provider's replies and nothing more, so that it leaves the processor to the worker."""

    PENDING = reply({"status": "processing"})
    DONE = reply({"status": "completed", "result": {"html": article().decode(), "status_code": 200}})
    polls = {}
    submits = 0
    most_outstanding = None

    def connection_made(self, transport):
        self.transport = transport

    def data_received(self, data):
        if data.startswith(b"POST "):
            Provider.submits += 1
            self.polls[b"%d" % self.submits] = 0
            self.most_outstanding.value = max(self.most_outstanding.value, len(self.polls))
            self.transport.write(reply({"job_id": str(self.submits), "status": "pending"}))
        elif data.startswith(b"GET /jobs/"):
            job_id = data[10 : data.index(b" ", 10)]
            first = self.polls.pop(job_id, 1) == 0
            if first:
                self.polls[job_id] = 1
            self.transport.write(self.PENDING if first else self.DONE)


def serve(listener, most_outstanding):
    async def run():
        await (await asyncio.get_running_loop().create_server(Provider, sock=listener)).serve_forever()

    Provider.most_outstanding = most_outstanding
    uvloop.run(run())


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, default=120_000)
    parser.add_argument("--first-poll-s", type=float, default=40)
    options = parser.parse_args()
    most_outstanding = multiprocessing.RawValue("q")
    with socket.create_server(("127.0.0.1", 0), backlog=1024) as listener, local_kafka() as broker:
        server = multiprocessing.Process(target=serve, args=(listener, most_outstanding), daemon=True)
        server.start()
        provider = {"base_url": f"http://127.0.0.1:{listener.getsockname()[1]}", "api_key_env": "KEY"}
        tables = {
            "providers": {"quick": provider},
            "defaults": {"provider": "quick", "first_poll_s": options.first_poll_s},
        }
        with (
            deployed(broker, tables, env={"KEY": str(time.time())}) as deployment,
            Watch(deployment) as watch,
        ):
            deployment.start_worker()
            urls = [f"https://site{n % 1000}.test/{n}" for n in range(options.jobs)]
            run = fetch_all(broker, deployment, watch, urls)
        server.terminate()
    assert run.accepted == options.jobs
    print(f"{run}\n{run.seconds:.0f} s in all; at most {most_outstanding.value:,} jobs were outstanding")


if __name__ == "__main__":
    main()
