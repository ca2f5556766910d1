"""The callers who start crawls, and who declare, replace and stop watches."""

import json

from fetchline.messages.watch import PURGE_HEADER
from tests.simulation.history import Sent
from tests.simulation.linked_sites import HOME
from tests.simulation.scenario import STORM_S
from tests.simulation.users import Users

NAMES = ("docs", "docs", "docs", "blog", "list/1", "list/2", "list/3")


class CrawlUsers(Users):
    def __init__(self, run):
        super().__init__(run)
        self.watches = {}
        """The definition in force for each name, or None if the watch has been stopped."""
        self.purged = set()
        """The watches that may have lost their pages by a purge or a replacement."""
        self.released = set()
        """The watches and lists for which held removals have been let through."""
        self._targets = {}

    def plan(self):
        rng, later = self._rng, self._run.loop.outside.later
        for site in self._run.web.sites:
            site.plan()
        for name in dict.fromkeys(rng.sample(NAMES, rng.choice((1, 1, 2, 4)))):
            later(rng.choice((0, 0, rng.uniform(0, 4))), self._watch, name)
        acts = [self._request] * 3 + [self._replace] * 2 + [self._follow_moves] * 2
        acts += [self._unwatch, self._cancel, self._pause]
        for _ in range(rng.choice((1, 2, 5))):
            later(rng.uniform(0, STORM_S * 0.75), rng.choice(acts))
        later(STORM_S - 0.1, rng.choice((self._follow_moves, lambda: None)))

    def lift_holds(self):
        super().lift_holds()
        rows = (value for rows in self._run.history.rows for key, value in rows.items() if b"mirror/" in key)
        for name in sorted({row["watch"] for row in map(json.loads, rows) if row.get("is_held")}):
            self.released.add(name)
            self._command({"type": "resume", "watch": name})

    def purge_all(self):
        for name in self.watches:
            self._stop(name, purge=True)

    def _request(self):
        rng, number = self._rng, len(self._sent)
        crawl = {
            "max_pages": rng.choice((1, 3, 5, 50)),
            "sitemap": rng.choice(("include", "include", "skip", "only")),
        }
        if rng.random() < 0.3:
            crawl["max_depth"] = rng.choice((0, 1, 2))
        site = rng.choice(self._run.web.sites)
        url = f"https://{site.first_host}{rng.choice((HOME, HOME, HOME, '/alias', '/sitemap.xml'))}"
        fields = {"id": f"job-{number}", "url": url, "crawl": crawl, "batch": "monday", "meta": number}
        fields["tenant"] = rng.choice(("big", "small"))
        self._send(fields | ({"deadline_s": rng.choice((0.5, 3))} if rng.random() < 0.15 else {}))

    def _watch(self, name):
        rng = self._rng
        site = rng.choice(self._run.web.sites)
        fields = {"url": site.url(HOME), "formats": ["markdown"], "every_s": rng.choice((2, 3, 5))}
        if rng.random() < (0.1 if "/" in name else 0.9):
            fields["crawl"] = {"max_pages": rng.choice((50, 60))}
        else:
            fields["url"] = site.url(rng.choice(list(site.pages)))
        if rng.random() < 0.3:
            fields["max_every_s"] = 12
        self._declare(name, fields)

    def _replace(self):
        name = self._rng.choice(list(self.watches) or NAMES)
        if self.watches.get(name) and self._rng.random() < 0.3:
            self._declare(name, self.watches[name] | {"every_s": 4})
        else:
            self._watch(name)

    def _follow_moves(self):
        """Points each watch of a site that has moved at its new address."""
        for name, fields in self.watches.items():
            site = fields and self._run.web.site_at(fields["url"])
            if site and (url := site.url("/" + fields["url"].split("/", 3)[3])) != fields["url"]:
                self._run.marks["a watch followed its site"] += 1
                self._declare(name, fields | {"url": url, "meta": len(self._sent)})

    def _unwatch(self):
        self._stop(self._rng.choice(list(self.watches) or NAMES), purge=self._rng.random() < 0.5)

    def _declare(self, name, fields):
        target = fields["url"], "crawl" in fields
        if self._targets.setdefault(name, target) != target:
            self.purged.add(name)
        self.watches[name] = fields = {"meta": len(self._sent)} | fields
        self._sent.append(Sent(len(self._sent), fields, self._now, -1, 0, 0))
        self._write(name, json.dumps(fields).encode())

    def _stop(self, name, *, purge):
        self.watches[name] = None
        self.purged |= {name} if purge else set()
        self._write(name, None, ((PURGE_HEADER, b""),) if purge else ())

    def _write(self, name, value, headers=()):
        kafka = self._run.kafka
        kafka.topics[kafka.names.watches][0].append(self._now, name.encode(), value, headers)
