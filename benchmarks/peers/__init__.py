"""The other programs of the comparison. Each fetches the URLs of a file, and prints what that cost it.

python -m benchmarks.peers.NAME WARM_UP_URLS URLS OUT
"""

import hashlib
import html
import json
import re
import sys
import time
from pathlib import Path

import msgspec

_TITLE = re.compile(r"<title[^>]*>([^<]*)", re.IGNORECASE)


def urls():
    return [url for name in sys.argv[1:3] for url in Path(name).read_text().split()]


def title_without_parse(text):
    found = _TITLE.search(text)
    return found and html.unescape(found[1]).strip()


class Output:
    """JSON Lines. The clocks start once the warm-up's worth of pages is in, as they do for fetchline."""

    def __init__(self):
        self.warm_up = len(Path(sys.argv[1]).read_text().split())
        self._file = Path(sys.argv[3]).open("wb")  # noqa: SIM115
        self.count = 0

    def add(self, url, title, body, text, encode=bytes):
        record = {"url": url, "title": title, "sha256": hashlib.sha256(body).hexdigest(), "html": text}
        self._file.write(encode(msgspec.json.encode(record) + b"\n"))
        self.count += 1
        self._ended = (time.time(), time.process_time())
        if self.count == self.warm_up:
            self._began = self._ended

    def report(self):
        seconds, cpu_s = (end - start for start, end in zip(self._began, self._ended, strict=True))
        print(json.dumps({"pages": self.count - self.warm_up, "seconds": seconds, "cpu_s": cpu_s}))
