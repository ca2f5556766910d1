"""A stand-in for a Docker engine, on loopback, with enough of the Engine API for testcontainers.

Its one image is `apache/kafka`. A container is a real LocalBroker of the image's version, configured from the
KAFKA_* variables as the image would be. The container's ports become the published ones, or else free ones.
"""

import json
import re
import struct
from urllib.parse import parse_qs, urlsplit

from fetchline.local.broker import HOST, LocalBroker, free_port
from tests.support.http_server import LoopbackServer, QuietHandler

_ID = "c0ffee" * 10


class DockerEngine(LoopbackServer):
    def __init__(self, folder, fault=None):
        """`fault` is "pull" (the registry refuses), "exit" (Kafka dies) or "remote" (no port is open)."""
        self.pulled, self.created, self.removed = [], [], False
        self.broker = None
        self._folder, self._fault = folder, fault
        engine = self

        class Handler(QuietHandler):
            def answer(self):
                url = urlsplit(self.path)
                body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
                route = f"{self.command} {re.sub(r'^/v[0-9.]+', '', url.path).replace(_ID, 'ID')}"
                status, reply = engine._reply(route, parse_qs(url.query), body)
                self.reply(status, reply if isinstance(reply, bytes) else json.dumps(reply).encode())

            do_GET = do_POST = do_DELETE = answer

        super().__init__(Handler)
        self.url = f"tcp://{HOST}:{self.server_port}"

    def __exit__(self, *_):
        super().__exit__()
        if self.broker:
            self.broker.kill()

    def _reply(self, route, query, body):
        match route:
            case "GET /_ping":
                return 200, b"OK"
            case "GET /version":
                return 200, {"ApiVersion": "1.47"}
            case "POST /images/create" if self._fault == "pull":
                return 500, {"message": "toomanyrequests: the pull rate limit was reached"}
            case "POST /images/create":
                self.pulled.append(f"{query['fromImage'][0]}:{query['tag'][0]}")
                return 200, {"status": "Downloaded"}
            case _ if image := re.fullmatch("GET /images/(.+)/json", route):
                if image[1].replace("%3A", ":") in self.pulled:
                    return 200, {"Id": "sha256:0"}
                return 404, {"message": f"No such image: {image[1]}"}
            case "POST /containers/create":
                self.created.append(json.loads(body))
                return 201, {"Id": _ID}
            case "POST /containers/ID/start":
                self._start(self.created[-1])
                return 204, b""
            case "GET /containers/ID/json":
                status = "running" if self.broker and self.broker.pid else "exited"
                return 200, {"Id": _ID, "Config": {"Tty": False}, "State": {"Status": status}}
            case "GET /containers/ID/logs":
                log = self.broker.log_file.read_bytes() if self.broker else b"not enough memory\n"
                return 200, struct.pack(">BxxxL", 1, len(log)) + log if query["stdout"] == ["1"] else b""
            case "DELETE /containers/ID":
                self.removed = True
                if self.broker:
                    self.broker.kill()
                return 204, b""
        return 404, {"message": f"the stand-in has no {route}"}

    def _start(self, container):
        if self._fault == "exit":
            return
        bindings = {} if self._fault == "remote" else container["HostConfig"]["PortBindings"]
        ports = {inner.removesuffix("/tcp"): outer[0]["HostPort"] for inner, outer in bindings.items()}

        def outside(address):
            return f"{HOST}:{ports.setdefault(address[1], free_port())}"

        properties = {
            name.removeprefix("KAFKA_").lower().replace("_", "."): re.sub(
                r"(?:localhost|(?<=//)):(\d+)", outside, value
            )
            for name, value in (variable.split("=", 1) for variable in container["Env"])
            if name.startswith("KAFKA_")
        }
        self.broker = LocalBroker(
            self._folder, properties=properties, version=container["Image"].split(":")[1]
        )
        self.broker.launch()
