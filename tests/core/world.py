"""Several partitions' cores and a site with links, for tests of crawls and watches. Times are in seconds."""

import json
from collections import Counter
from dataclasses import dataclass, field
from random import Random

import msgspec

from fetchline.core.calls import (
    Accepted,
    CallKind,
    Failed,
    FoundLinks,
    ProviderTraits,
    Redirected,
    RobotsRead,
    Validators,
)
from fetchline.core.context import Shared
from fetchline.core.engine import Engine
from fetchline.core.jobs.guard import JobFault
from fetchline.core.state.queues import digest
from fetchline.core.step import Finished, Received, TopicSeen
from fetchline.messages.identity import web_url
from fetchline.messages.outcome import Page
from fetchline.messages.reasons import Code, code_for_status
from fetchline.messages.watch import PURGE_HEADER
from fetchline.settings import settings_from
from tests.simulation.disk import MemoryDisk

EPOCH = 1_900_000_000
SITE = "https://docs.test"


@dataclass
class Served:
    text: str = "text"
    links: list = field(default_factory=list)
    nofollow: int = 0
    status: int = 200
    to: str | None = None
    """Where it redirects, if its status is a redirect's."""
    entries: dict | None = None
    """A sitemap's pages, each with its `lastmod` or None."""
    sitemaps: list | None = None
    fields: dict = field(default_factory=dict)
    failure: str | None = None
    is_slow: bool = False
    is_shell: bool = False


class World:
    def __init__(self, partitions=1, sources=None, **policy):
        self.now, self.pages = 0.0, {}
        self.calls, self.outcomes, self.events, self.records = [], [], [], []
        self.held = []
        """The calls for slow pages, which `release` answers."""
        self.loses_requests = False
        self.record_limits = {}
        self.most_rows_in_a_step = 0
        self._tables = {"sources": sources or {}, "defaults": {"robots": False, "rate_per_s": 0} | policy}
        self._tables["providers"] = {"browser": {}, "api": {}}
        self._disks = [MemoryDisk() for _ in range(partitions)]
        self.restart()
        self._inputs = [[TopicSeen(self.names.requests, "requests")] for _ in self._disks]
        self._finished = [[] for _ in self._disks]
        self._due = [[] for _ in self._disks]
        self._offsets = Counter()

    def restart(self, **policy):
        self._tables["defaults"] |= policy
        settings = settings_from(self._tables)
        self.names = settings.names
        traits = dict.fromkeys(self._tables["providers"], ProviderTraits())
        self._shared = shared = Shared(settings, len(self._disks), traits, record_limits=self.record_limits)
        shared.set_owned_partitions(range(len(self._disks)))
        self._engines = [Engine(shared, number, disk, Random(0)) for number, disk in enumerate(self._disks)]
        self._finished, self.held = [[] for _ in self._disks], []

    def reload(self, **policy):
        self._tables["defaults"] |= policy
        self._shared.reload(settings_from(self._tables), self._shared.traits, EPOCH + self.now)

    def restart_without_providers(self, number):
        """Gives one partition to a worker whose settings have no provider."""
        shared = Shared(settings_from(self._tables | {"providers": {}}), len(self._disks))
        self._engines[number] = Engine(shared, number, self._disks[number], Random(0))

    def serve(self, path, *links, **served):
        self.pages[url(path)] = Served(links=list(links), **served)

    def send(self, path, **fields):
        self._append(0, self.names.requests, json.dumps({"url": url(path), **fields}).encode())

    def crawl(self, path="/", request=None, **crawl):
        self.send(path, **{"id": "crawl", "crawl": crawl, **(request or {})})

    def watch(self, name="docs", path="/", **fields):
        self.write_watch(name.encode(), json.dumps({"url": url(path), "every_s": 100, **fields}).encode())

    def unwatch(self, name="docs", purge=False):
        self.write_watch(name.encode(), None, ((PURGE_HEADER, b""),) if purge else ())

    def write_watch(self, key, value, headers=()):
        for number in range(len(self._disks)):
            self._append(number, self.names.watches, value, headers, key)

    def command(self, kind, **selectors):
        for number in range(len(self._disks)):
            self._append(number, self.names.control, json.dumps({"type": kind, **selectors}).encode())

    def release(self):
        for number, call in self.held:
            self._finished[number].append(Finished(call.job, call.token, self._answer(call)))
        self.held = []

    def step(self):
        for number, (engine, disk) in enumerate(zip(self._engines, self._disks, strict=True)):
            taken = [queues[number] for queues in (self._inputs, self._finished, self._due)]
            self._inputs[number], self._finished[number], self._due[number] = [], [], []
            try:
                batch = engine.step(EPOCH + self.now, *taken)
            except JobFault as fault:  # as a ledger does, it tries once more with a new engine
                self._engines[number] = engine = Engine(self._shared, number, disk, Random(1), {fault.key})
                engine.keep_leases({finished.token for finished in taken[1]})
                batch = engine.step(EPOCH + self.now, *taken)
            self.most_rows_in_a_step = max(self.most_rows_in_a_step, len(batch.changes.rows))
            disk.write(batch.changes.rows | batch.changes.entries)
            self._deliver(number, batch)

    def run(self, until_s):
        for _ in range(20_000):
            self.step()
            wake_s = min(engine.wake_at for engine in self._engines) - EPOCH
            if wake_s > self.now and not any((*self._inputs, *self._finished, *self._due)):
                if self.now == until_s:
                    return
                self.now = min(until_s, wake_s + 1e-4)
        raise AssertionError("the cores keep busy without end")

    def changes_until(self, until_s):
        """Runs, and returns each record of the pages topic that was written meanwhile as (path, change)."""
        before = len(self.records)
        self.run(until_s)
        return sorted(
            (path_of(value["url"]), value["change"]) if value else (path_of(headers["url"].decode()), "gone")
            for _, value, headers in self.records[before:]
        )

    @property
    def mirror(self):
        """The text of each page after a replay of the pages topic."""
        last = {key: value for key, value, _ in self.records}
        return {
            path_of(value["url"]): value["page"]["content"]["markdown"] for value in last.values() if value
        }

    @property
    def fetched(self):
        return [path_of(call.url) for call in self.calls if call.kind is CallKind.FETCH]

    @property
    def rendered(self):
        return [path_of(call.url) for call in self.calls if call.request.render]

    @property
    def page_outcomes(self):
        return [path_of(outcome.url) for outcome in self.outcomes if outcome.parent_id]

    def kinds_of_row(self):
        keys = (key for disk in self._disks for key in disk.rows if key[:1].islower())
        return {key.partition(b"/")[0].decode() for key in keys}

    def count_rows(self, kind):
        return sum(key.startswith(f"{kind}/".encode()) for disk in self._disks for key in disk.rows)

    def alerts(self, kind):
        return [event.status for event in self.events if event.alert == kind]

    def _deliver(self, number, batch):
        for topic, partition, key, value, headers, _ in batch.records:
            if topic == self.names.jobs:
                self._append(partition, topic, value)
            elif topic == self.names.requests and not self.loses_requests:
                self._append(0, topic, value, headers)
            elif topic == self.names.pages:
                self.records.append((key, value and msgspec.json.decode(value), dict(headers)))
        self.calls += batch.calls
        self.outcomes += batch.outcomes
        self.events += batch.events
        self._due[number] += [(event.job, event.token) for event in batch.due]
        for call in batch.calls:
            if self.pages.get(call.url, Served()).is_slow:
                self.held.append((number, call))
            else:
                self._finished[number].append(Finished(call.job, call.token, self._answer(call)))

    def _answer(self, call):
        if call.kind is CallKind.ROBOTS:
            named = self.pages.get(web_url("/robots.txt", call.url), Served())
            return RobotsRead(
                "User-agent: *\ndisallow:/private\n", sitemaps=tuple(map(url, named.sitemaps or ()))
            )
        served = self.pages.get(call.url, Served(status=404))
        if served.to and call.kind is CallKind.SUBMIT:
            return self._answer(msgspec.structs.replace(call, url=url(served.to)))
        if served.to:
            return Redirected(url(served.to), is_permanent=served.status == 301)
        page = Page(
            final_url=call.url, canonical_url=call.url, status=served.status, fetched_at="", record_key=""
        )
        if code := code_for_status(served.status):
            return Failed(code, str(served.status), page, served.status)
        if served.is_shell and not call.request.render:
            return Failed(Code.JS_SHELL, "it has only scripts", page)
        found = (
            FoundLinks(urls=list(map(url, served.links)), nofollow=served.nofollow)
            if call.crawl_role
            else None
        )
        if served.failure:
            return Failed(served.failure, "refused", page, own_rule=True, found=found)
        if served.entries is not None or served.sitemaps is not None:
            entries = {url(path): at for path, at in (served.entries or {}).items()}
            lastmods = [None if at is None else EPOCH + at for at in entries.values()]
            sitemaps = list(map(url, served.sitemaps or ()))
            return Accepted(
                page=page,
                found=FoundLinks(urls=list(entries), lastmods=lastmods, sitemaps=sitemaps, is_sitemap=True),
            )
        validators = Validators(digest(served))
        if call.validators == validators:
            page.status = 304
            return Accepted(page=page, validators=validators, found=found and FoundLinks())
        page.content, page.fields = dict.fromkeys(call.formats, served.text), served.fields
        page.sha256, page.text_sha256 = validators.etag, digest(served.text.split(), served.fields)
        digests = {name: digest(served.text) for name in call.formats}
        return Accepted(page=page, validators=validators, format_digests=digests, found=found)

    def _append(self, number, topic, value, headers=(), key=None):
        offset = self._offsets[number, topic]
        self._offsets[number, topic] += 1
        self._inputs[number].append(Received(topic, 0, offset, EPOCH + self.now, value, headers, key))


def url(path):
    return path if "://" in path else SITE + path


def path_of(href):
    return href.removeprefix(SITE)
