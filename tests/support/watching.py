"""Reads a worker's web server, and stands in for a webhook."""

import http.client
import json
import threading
from typing import NamedTuple

import psutil
from prometheus_client.parser import text_string_to_metric_families

from tests.support.deployment import until
from tests.support.http_server import LoopbackServer, QuietHandler

ANY_PORT = {"worker": {"listen": "127.0.0.1:0"}}


class Reply(NamedTuple):
    status: int
    text: str
    headers: dict


class Port:
    def __init__(self, worker):
        self.number = until(lambda: worker.logged("listening"), what="the worker's listening")[0]["port"]

    def get(self, path, headers=None, method="GET"):
        connection = http.client.HTTPConnection("127.0.0.1", self.number, timeout=60)
        try:
            connection.request(method, path, headers=headers or {})
            reply = connection.getresponse()
            return Reply(reply.status, reply.read().decode(), dict(reply.headers))
        finally:
            connection.close()

    def wait_until_ready(self):
        until(lambda: self.get("/readyz").status == 200, what="readiness")

    def metric(self, name, **labels):
        return total(self.get("/metrics").text, name, **labels)


def samples(exposition):
    return [sample for family in text_string_to_metric_families(exposition) for sample in family.samples]


def total(exposition, name, **labels):
    """The sum of the series with these labels, of which there must be one at least."""
    found = [s for s in samples(exposition) if s.name == name and labels.items() <= s.labels.items()]
    assert found, f"no {name} with {labels}"
    return sum(sample.value for sample in found)


def runs(process, program):
    try:
        return any(word.startswith("fetchline.") and word.endswith(program) for word in process.cmdline())
    except psutil.NoSuchProcess:
        return False


def viewers(pid):
    """The children that read for a dashboard."""
    return [child for child in psutil.Process(pid).children() if runs(child, "dashboard_reader")]


class Receiver(LoopbackServer):
    """Answers with the given statuses in turn, and then with 200. None hangs until the receiver closes."""

    SECRET = "T000/s3cret-hook"

    def __init__(self, *statuses):
        self.posts = posts = []
        self._closing = closing = threading.Event()
        script = iter(statuses)

        class Handler(QuietHandler):
            def do_POST(self):
                posts.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
                if (status := next(script, 200)) is None:
                    closing.wait()
                    return
                self.reply(
                    status,
                    headers=[("Location", "/elsewhere"), ("Retry-After", "0.3" if status == 429 else "")],
                )

        super().__init__(Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/{self.SECRET}"

    def __exit__(self, *_):
        self._closing.set()
        super().__exit__()
