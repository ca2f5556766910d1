"""The chaos run's jobs, the sites and providers that serve them, and how each job may end."""

import contextlib
import json
import time
from collections import Counter

from fetchline.demo.providers import FirecrawlMock, GenericMock, Script
from fetchline.messages.times import format_time
from tests.faults.chaos_site import CRAWL_PAGES, WatchedSite
from tests.support.faults import HOSTS, provider_tables, running
from tests.support.sites import Sites, by_request, page, redirect, slow, status

# Each kind of job, with its share and its endings.
KINDS = {
    "plain": (70, {"accepted"}),
    "slow": (10, {"accepted"}),
    "flaky": (4, {"accepted"}),
    "moved": (5, {"accepted"}),
    "later": (2, {"accepted"}),
    "gone": (2, {"http.not_found"}),
    "invalid": (1, {"request.invalid"}),
    "replaying": (4, {"accepted"}),
    # This provider does not replay a key, so a submit that dies with its worker is not made again.
    "strict": (2, {"accepted", "provider.submit_unknown"}),
    # One goes with each fault.
    "crawl": (0, {"accepted"}),
}
_DIRECT = KINDS.keys() - {"invalid", "replaying", "strict", "crawl"}


class Workload(contextlib.ExitStack):
    def __init__(self, rng, watched_pages):
        super().__init__()
        self.sent = 0
        self.calls = 0
        self.uncalled = set()
        """The direct jobs that have not reached their site."""
        self._rng, self._watched_pages = rng, watched_pages

    def __enter__(self):
        self._sites = self.enter_context(Sites())
        self._mocks = self.enter_context(running(GenericMock(record=False), FirecrawlMock(record=False)))
        for mock in self._mocks:
            mock.default = Script(pending_polls=1)
        self.tables = provider_tables(replaying=self._mocks[0], strict=self._mocks[1])
        for host in HOSTS:
            self._sites.serve(f"{host}/*", by_request(self._reply))
        self.site = WatchedSite(self._sites, self._watched_pages, self._rng)
        return self

    def crawl(self, deployment):
        crawl = {"max_pages": CRAWL_PAGES}
        deployment.send(self.site.url, id=f"crawl-{self.sent}", crawl=crawl, flush=False)
        self.sent += 1

    def send(self, deployment, count):
        """It does not wait for Kafka, which may be down."""
        weights = [weight for weight, _ in KINDS.values()]
        for kind in self._rng.choices(list(KINDS), weights, k=count):
            job_id = f"{kind}-{self.sent}"
            self.sent += 1
            if kind in _DIRECT:
                self.uncalled.add(job_id)
            fields = {"provider": kind} if kind in ("replaying", "strict") else {}
            if kind == "later":
                fields["not_before"] = format_time(time.time() + 2)
            url = "not a URL" if kind == "invalid" else self._url(self._rng.choice(HOSTS), job_id)
            deployment.send(url, id=job_id, flush=False, **fields)

    def paid_twice(self, copies):
        """A request that its producer wrote twice may become two jobs, and pay for both."""
        paid = Counter(job.target for mock in self._mocks for job in mock.jobs.values())
        paid.subtract(json.loads(value)["url"] for value in copies)
        return [target for target, count in paid.items() if count > 1]

    def wrong_endings(self, endings):
        return {job: end for job, end in endings.items() if end not in KINDS[job.partition("-")[0]][1]}

    def _url(self, host, path):
        return self._sites.url(f"{host}/{path}")

    def _reply(self, hit):
        self._sites.log.clear()
        self.calls += 1
        job_id = hit.path[1:]
        first = job_id in self.uncalled
        self.uncalled.discard(job_id)
        kind, _, number = job_id.partition("-")
        if kind == "moved":
            return redirect(self._url(HOSTS[int(number) % len(HOSTS)], f"landing-{number}"))
        if kind == "gone" or (kind == "flaky" and first):
            return status(404 if kind == "gone" else 503)
        return slow(0.5) if kind == "slow" else page()
