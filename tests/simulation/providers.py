"""A scraping provider, which charges for every job that it takes."""

from dataclasses import dataclass

from fetchline.core.calls import CallKind, Released, Running, SitePage, SitePages
from fetchline.messages.outcome import CrawlCounts
from fetchline.messages.reasons import Code
from tests.simulation.answers import accepted, failed
from tests.simulation.history import number_of

SITE_JOB_PAGES = 5


@dataclass
class Paid:
    id: str
    number: int
    ready_at: float
    told_over: bool = False
    """A reply has said that the job ended, so another may be paid for in its place."""


class Provider:
    def __init__(self, run, name, web):
        self._run, self._name, self._web = run, name, web
        self._jobs = {}
        self._by_key = {}

    def answer(self, call):
        run = self._run
        mood = run.scenario.mood(self._name, run.loop.now)
        if call.kind is CallKind.CANCEL:
            return Released(started=True)
        if mood == "bad_key":
            return failed(call, Code.CREDENTIALS)
        if mood == "down":
            return failed(call, Code.UNAVAILABLE)
        if mood == "limiting" and run.rng.random() < 0.5:
            return failed(call, Code.PROVIDER_RATE_LIMITED, None, run.rng.choice((None, 1.5)))
        return self._submit(call, mood) if call.kind is CallKind.SUBMIT else self._poll(call, mood)

    def _submit(self, call, mood):
        run = self._run
        if mood == "no_credits":
            return failed(call, Code.CREDITS)
        job = self._by_key.get(call.idempotency_key) if run.scenario.traits[self._name].replays_keys else None
        if job is None:
            takes_s = run.rng.choice((0, 0.3, 1, 3, 1000 if call.request.crawl is None else 2))
            job = Paid(f"{self._name}-{len(self._jobs)}", number_of(call.request), run.loop.now + takes_s)
            self._jobs[job.id] = self._by_key[call.idempotency_key] = job
            run.history.tell("charged", self._name, job)
        else:
            run.marks["a provider replayed a key"] += 1
        if mood in ("losing_replies", "garbling") and run.rng.random() < 0.6:
            return failed(call, Code.SUBMIT_UNKNOWN if mood == "losing_replies" else Code.BAD_REPLY)
        return self._state(call, job)

    def _poll(self, call, mood):
        job = self._jobs.get(call.provider_job_id)
        if job is None or (mood == "losing_jobs" and self._run.rng.random() < 0.6):
            if job:
                job.told_over = True
            return failed(call, Code.JOB_LOST)
        if mood == "garbling" and self._run.rng.random() < 0.6:
            return failed(call, Code.BAD_REPLY)
        return self._state(call, job)

    def _state(self, call, job):
        site_job = call.request.crawl is not None
        if self._run.loop.now < job.ready_at or (site_job and call.kind is CallKind.SUBMIT):
            return Running(job.id, {}, self._run.rng.choice((None, None, 0.2)), 1)
        if site_job:
            return self._pages(call)
        job.told_over = True
        result = self._web.page(call)
        result.provider_job_id, result.cost = job.id, 1
        return result

    def _pages(self, call):
        start = call.captured.get("cursor", 0)
        end = min(start + self._run.rng.randint(0, 3), SITE_JOB_PAGES)
        urls = [f"https://{call.domain}/found/{index}" for index in range(start, end)]
        pages = [
            SitePage(url, failed(call, Code.NOT_FOUND, 404) if url.endswith("3") else accepted(url, "x"))
            for url in urls
        ]
        counts = CrawlCounts(completed=SITE_JOB_PAGES)
        return SitePages(pages=pages, captured={"cursor": end}, done=end == SITE_JOB_PAGES, counts=counts)
