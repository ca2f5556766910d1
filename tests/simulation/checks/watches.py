"""Every record of the pages topic is a true change, and in the end the topic is the site as it stands."""

import json
from collections import Counter, defaultdict

from fetchline.core.calls import Accepted, Failed, Redirected
from fetchline.core.state.partitioning import site_of
from fetchline.core.watches import removals
from fetchline.messages.times import parse_time
from fetchline.messages.watch import is_named_by
from tests.simulation.checks.base import Check, require
from tests.simulation.loop import EPOCH
from tests.simulation.scenario import STORM_S


class Watches(Check):
    def __init__(self, run):
        super().__init__(run)
        self.mirror = {}
        """The replay of the pages topic: each key's watch, URL, text and `meta`."""
        self._served = defaultdict(set)
        """The texts that each URL has led to."""
        self._misses = Counter()
        """How often each URL was not found. A 410 or a permanent redirect counts twice."""
        self._calm_rounds = set()

    @property
    def is_settled(self):
        """Whether each running watch has ended a round that began after the last edit."""
        watches = self.run.users.watches
        return all(name in self._calm_rounds for name in watches if watches[name])

    def differences(self):
        found = {}
        for name, fields in self.run.users.watches.items():
            if fields:
                path = None if "crawl" in fields else "/" + fields["url"].split("/", 3)[3]
                texts = self.run.web.site_at(fields["url"]).as_it_stands(path)
                wanted = sorted((url, text, fields["meta"]) for url, text in texts.items())
                mirrored = sorted(page[1:] for page in self.mirror.values() if page[0] == name)
                if mirrored != wanted:
                    found[name] = {
                        "has": mirrored,
                        "lacks": [page for page in wanted if page not in mirrored],
                    }
        return found

    def check_mirror(self):
        require(self.is_settled, "rounds go on", "calm rounds only of", self._calm_rounds)
        require(not self.differences(), "mirror", self.differences())

    def answered(self, visit, result):
        for url in (*visit.call.trail, visit.call.url):
            if isinstance(result, Accepted):
                self._served[url].update(result.page.content.values())
            elif isinstance(result, Failed) and result.status in (404, 410):
                self._misses[url] += 1 if result.status == 404 else 2
        if isinstance(result, Redirected) and result.is_permanent:
            self._misses[visit.call.url] += 2

    def committed(self, commit):
        had = Counter(watch for watch, *_ in self.mirror.values()) if commit.pages else {}
        removed = Counter()
        for record in commit.pages:
            self.run.marks["page records"] += 1
            if record.value:
                self._note_page(record.key, json.loads(record.value))
            else:
                removed[self._note_tombstone(record.key, dict(record.headers)["url"].decode())] += 1
        for name, count in removed.items():
            self._check_removal(name, count, had[name])
        if any(job and job.round and not before for before, job in commit.changes):
            self._check_rounds()
        for *_, outcome in commit.outcomes:
            if outcome.watch and not outcome.parent_id and parse_time(outcome.created_at) > EPOCH + STORM_S:
                self._calm_rounds.add(outcome.watch)

    def finished(self):
        require(not self.mirror, "nothing left", "on the pages topic after a purge:", self.mirror)

    def _note_page(self, key, value):
        page = value["watch"], value["url"], value["page"]["content"]["markdown"], value["meta"]
        last = self.mirror.get(key)
        require(value["change"] == ("changed" if last else "new"), "true change", value, "after", last)
        require(page != last, "true change", "the same again:", page)
        require(page[2] in self._served[page[1]], "true change", "the site never served", page)
        self.mirror[key] = page
        self.run.marks[f"a page was {value['change']}"] += 1

    def _note_tombstone(self, key, url):
        require(key in self.mirror and self.mirror[key][1] == url, "true change", "a tombstone for", url)
        name = self.mirror.pop(key)[0]
        has_moved = not url.startswith(self.run.web.site_at(url).url("/"))
        is_gone = has_moved or self._misses[url] >= 2 or name in self.run.users.purged
        require(is_gone, "mirror kept", url, "was removed, but was not gone")
        self.run.marks["a page was removed"] += 1
        return name

    def _check_removal(self, name, count, had):
        users = self.run.users
        is_allowed = name in users.purged or any(is_named_by(name, each) for each in users.released)
        is_mass = count >= removals.MIN_MASS_REMOVAL and count > 0.3 * had
        require(is_allowed or not is_mass, "mirror kept", count, "of", had, "pages were removed from", name)

    def _check_rounds(self):
        """A watch that is pointed at another site starts there while its last round here is being stopped."""
        open_rounds = {}
        for job in (job for jobs in self.history.jobs for job in jobs.values() if job.round):
            home = site_of(job.parent.domain if job.parent else job.domain)
            other = open_rounds.setdefault((job.round.watch, home), job.round)
            require(other == job.round, "rounds overlap", other, "and", job.round)
