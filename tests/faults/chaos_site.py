"""The chaos run's site, which is crawled and watched while it is edited, and the verdict on its mirror."""

import contextlib
import json
import re
from collections import Counter

from tests.support.deployment import until
from tests.support.judge import read_topic
from tests.support.sites import article, by_request, page, redirect, status

HOST = "watched.test"
CRAWL_PAGES = 6
_PAGES_PER_S = 10
_TITLE = re.compile(r"Page \d+ version \d+")


class WatchedSite:
    """The home page links to the even pages, and the sitemap lists the odd ones. Page 0 is never touched."""

    def __init__(self, sites, pages, rng):
        self._sites, self._rng = sites, rng
        self._versions = dict.fromkeys(range(pages), 0)
        self._absent = {}
        """The reply of each page that has been deleted or moved."""
        self._deleted = []
        self._every_s = max(pages / _PAGES_PER_S, 2)
        self.url = sites.url(f"{HOST}/")
        sites.serve(f"{HOST}/*", by_request(self._reply))

    def watch(self, deployment):
        fields = {"formats": ["text"], "every_s": self._every_s}
        watches = {"site": {"url": self.url, "crawl": {"max_pages": 10_000}}, "page": {"url": self._url(1)}}
        for name, watch in watches.items():
            deployment.produce("watches", json.dumps(watch | fields), key=name)

    def unwatch(self, deployment):
        for name in ("site", "page"):
            deployment.produce("watches", None, key=name, flush=False)

    def edit(self):
        """Edits two pages, adds one, deletes or moves one, and sometimes restores one."""
        rng, versions = self._rng, self._versions
        if self._deleted and rng.random() < 0.4:
            del self._absent[self._deleted.pop(0)]
        edited, removed = rng.sample([number for number in self._live() if number > 1], 2)
        versions[1] += 1
        versions[edited] += 1
        added = len(versions)
        self._versions = versions | {added: 0}
        if code := rng.choice((404, 410, None)):
            self._deleted.append(removed)
        self._absent[removed] = status(code) if code else redirect("/0", 301)

    def wait_until_mirrored(self, deployment, patience_s):
        """A mirror that never becomes the site is judged as it stands."""
        with contextlib.suppress(AssertionError):
            until(lambda: not self.verdict(deployment)["wrong_pages"], patience_s, every_s=0.3)

    def verdict(self, deployment):
        """How a replay of the pages topic differs from the site, and its records that changed nothing."""
        last, false_changes = {}, []
        for message in read_topic(deployment.bootstrap, deployment.topic("pages")):
            key, record = message.key(), message.value() and json.loads(message.value())
            now = record and (
                record["watch"],
                record["url"],
                _TITLE.search(record["page"]["content"]["text"])[0],
            )
            # Compaction may have taken a key's first records, so the first one that is left can be anything.
            if key in last and (
                now == last[key] or (record and (record["change"] == "new") != (not last[key]))
            ):
                false_changes.append([last[key], now])
            last[key] = now
        wanted = Counter(("site", self._url(number), self._title(number)) for number in self._live())
        wanted.update([("site", self.url, "Page 0 version 0"), ("page", self._url(1), self._title(1))])
        mirrored = Counter(filter(None, last.values()))
        return {
            "wrong_pages": list((wanted - mirrored) + (mirrored - wanted)),
            "false_changes": false_changes,
        }

    def _live(self):
        return [number for number in self._versions if number not in self._absent]

    def _url(self, number):
        return f"{self.url}{number}"

    def _title(self, number):
        return f"Page {number} version {self._versions[number]}"

    def _reply(self, hit):
        numbers = list(self._versions)
        if hit.path == "/sitemap.xml":
            entries = "".join(f"<url><loc>{self._url(number)}</loc></url>" for number in numbers[1::2])
            return status(200, {"Content-Type": "application/xml"}, f"<urlset>{entries}</urlset>".encode())
        if hit.path == "/":
            links = "".join(f'<a href="/{number}"></a>' for number in numbers[::2])
            return page(body=article(self._title(0)) + f"<nav>{links}</nav>".encode())
        number = int(hit.path[1:])
        tag = f'"{self._versions[number]}"'
        is_known = hit.headers.get("if-none-match") == tag
        return self._absent.get(number) or (
            status(304) if is_known else page(self._title(number), {"ETag": tag})
        )
