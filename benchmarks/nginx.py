"""nginx on loopback addresses, serving saved pages."""

import contextlib
import csv
import gzip
import shutil
import socket
import subprocess

from benchmarks.rig import scratch
from fetchline.local.broker import free_port
from tests.support.deployment import until

ADDRESSES = [f"127.0.0.{number}" for number in range(1, 33)]
# The bounds in bytes of the good pages that make up each set, chosen for the set's mean.
SETS = {"23 KB": (8_000, 40_000), "200 KB": (120_000, 320_000)}

_CONFIG = """
daemon off; pid {folder}/pid; error_log {folder}/errors; worker_rlimit_nofile 16384;
events {{ worker_connections 8192; }}
http {{
    access_log off; sendfile on; keepalive_requests 1000000; default_type text/html;
    client_body_temp_path {folder}; proxy_temp_path {folder}; fastcgi_temp_path {folder};
    uwsgi_temp_path {folder}; scgi_temp_path {folder};
    server {{
        {listen}
        root {folder};
        location /slow/ {{ alias {folder}/; limit_rate 4k; }}
        location /any/ {{ try_files /p0 =404; }}
    }}
}}
"""


def good_pages(folder, size):
    """FOLDER holds gzipped pages and an index.tsv with the columns `file` and `label`."""
    least, most = SETS[size]
    with (folder / "index.tsv").open() as index:
        names = [row["file"] for row in csv.DictReader(index, delimiter="\t") if row["label"] == "good"]
    pages = (gzip.decompress((folder / name).read_bytes()) for name in sorted(names))
    return [page for page in pages if least <= len(page) <= most]


class Site:
    def __init__(self, port, pages):
        self.port, self.pages = port, pages
        self._served = 0

    def urls(self, count, hosts=ADDRESSES, under=""):
        """New ones at each call, spread evenly over the hosts and the pages."""
        numbers = range(self._served, self._served + count)
        self._served += count
        pages = len(self.pages)
        return [f"http://{hosts[n % len(hosts)]}:{self.port}/{under}p{n % pages}?n={n}" for n in numbers]


@contextlib.contextmanager
def serving(pages):
    program = shutil.which("nginx") or shutil.which("nginx", path="/usr/sbin")
    assert program, "this benchmark needs nginx"
    port = free_port()
    with scratch() as folder:
        for number, page in enumerate(pages):
            (folder / f"p{number}").write_bytes(page)
        listen = " ".join(f"listen {address}:{port} backlog=8192;" for address in ADDRESSES)
        (folder / "nginx.conf").write_text(_CONFIG.format(folder=folder, listen=listen))
        process = subprocess.Popen([program, "-e", folder / "errors", "-c", folder / "nginx.conf"])
        try:
            until(lambda: _answers(port), 10)
            yield Site(port, pages)
        finally:
            process.terminate()
            process.wait()


def _answers(port):
    with socket.socket() as probe:
        return probe.connect_ex((ADDRESSES[-1], port)) == 0
