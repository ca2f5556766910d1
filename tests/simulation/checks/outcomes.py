"""The promise: one answer for every request, and a true one."""

import re

from fetchline.core.calls import Accepted, SitePages
from fetchline.core.jobs.guard import JobFault
from fetchline.messages.reasons import Code
from fetchline.messages.times import parse_time
from tests.simulation.checks.base import Check, require
from tests.simulation.history import number_of
from tests.simulation.providers import SITE_JOB_PAGES
from tests.simulation.scenario import CLOCKS

_EXPIRED = re.compile(r"offsets (\d+) to (\d+) of \S+\.requests partition (\d+)")


class Outcomes(Check):
    def __init__(self, run):
        super().__init__(run)
        self._answers = {}
        self._served = set()
        self._pages = {}
        self._expired = set()
        self._admitted = set()

    def unanswered(self):
        """Leaves out what an alert named, and what went down unread with a recreated topic."""
        return [
            sent
            for sent in self.history.sent
            if sent.number not in self._answers
            and (
                sent.number in self.history.routed
                or (sent.generation == self.run.kafka.generation and sent.place not in self._expired)
            )
        ]

    def answered(self, visit, result):
        if isinstance(result, Accepted) or (isinstance(result, SitePages) and result.done):
            self._served.add(visit.number)

    def interrupted(self, error):
        if isinstance(error, JobFault) and "not an absolute URL" not in str(error.__cause__):
            raise error.__cause__

    def committed(self, commit):
        for number, topic, outcome in commit.outcomes:
            self._check_shape(self.history.sent[number], topic, outcome)
            if outcome.parent_id:
                self._note_page(number, outcome)
            else:
                self._note_outcome(number, outcome)
        for event in commit.events:
            if event.type == "duplicate":
                self._note_repeat(event)
            elif event.alert == "records_expired":
                named = _EXPIRED.match(event.detail)
                require(named, "nothing lost", event.detail)
                first, last, partition = map(int, named.groups())
                generation = self.history.generation_read[commit.partition]
                self._expired |= {(generation, partition, offset) for offset in range(first, last + 1)}
        for _, job in commit.changes:
            if job and number_of(job.request) not in self._admitted:
                self._note_admitted(self.history.sent[number_of(job.request)])

    def drained(self):
        require(not self.unanswered(), "nothing lost", "no outcome for", *self.unanswered()[:1])

    finished = drained

    def _note_outcome(self, number, outcome):
        require(number not in self._answers, "one outcome", "a second for request", number)
        self._answers[number] = outcome
        if outcome.state == "accepted":
            require(number in self._served, "true outcome", "no site served request", number)
        if outcome.crawl:
            pages = len(self._pages.get(number, ()))
            whole = outcome.state != "accepted" or (pages == SITE_JOB_PAGES and outcome.crawl.reconciled)
            require(whole and outcome.crawl.pages == pages, "true outcome", pages, "pages for", outcome.crawl)

    def _note_page(self, number, outcome):
        pages = self._pages.setdefault(number, set())
        require(outcome.url not in pages, "one outcome", "a second for the page", outcome.id)
        require(number not in self._answers, "true outcome", "a page after its site job", outcome.id)
        pages.add(outcome.url)

    def _note_repeat(self, event):
        sent, first = (self._find(event.id, origin) for origin in (event.origin, event.first.origin))
        require(sent.number not in self._answers, "one outcome", "a second answer for request", sent.number)
        require(sent is not first, "one outcome", "request", sent.number, "was taken for its own repeat")
        require(sent.identity == first.identity, "repeats", sent, "is no repeat of", first)
        if event.first.state == "accepted":
            outcome = self._answers[first.number]
            age_s = parse_time(event.at) - parse_time(outcome.finished_at)
            fresh = age_s <= self.scenario.settings.worker.remember_s + 0.002
            pointed_at = outcome.finished_at == event.first.outcome.finished_at
            require(outcome.state == "accepted" and fresh and pointed_at, "repeats", event, outcome)
        self._answers[sent.number] = None

    def _note_admitted(self, sent):
        for number in sorted(self._admitted):
            if self.history.sent[number].identity == sent.identity:
                outcome = self._answers.get(number)
                require(outcome, "repeats", "request", sent.number, "runs beside", number)
                forgotten = self.scenario.settings.worker.remember_s < 3600 or outcome.state != "accepted"
                require(forgotten, "repeats", "request", sent.number, "runs though", number, "was accepted")
        self._admitted.add(sent.number)

    def _check_shape(self, sent, topic, outcome):
        reason, names = outcome.reason, self.scenario.settings.names
        state = "accepted" if reason is None else "failed_terminal" if reason.exhausted else "rejected"
        in_place = topic == (names.rejected if reason else names.accepted)
        from_request = (outcome.origin.partition, outcome.origin.offset) == (sent.partition, sent.offset)
        has_meta = sent.fields is None or bytes(outcome.meta) == b"%d" % sent.number
        resendable = reason is None or bytes(outcome.request)
        require(outcome.state == state and in_place and from_request and has_meta, "true outcome", outcome)
        require(resendable, "true outcome", "a rejection without its request:", outcome)
        if reason and reason.code is Code.INTERNAL:
            earned = re.search("/(raises|poison)/", outcome.url or "") or "worker was lost" in reason.detail
            require(earned, "true outcome", outcome)
        if reason and reason.code is Code.DEADLINE and not self.scenario.has(CLOCKS):
            require("deadline_s" in sent.fields or reason.exhausted == "elapsed", "true outcome", outcome)

    def _find(self, job_id, origin):
        return next(
            sent
            for sent in self.history.sent
            if sent.fields
            and sent.fields["id"] == job_id
            and sent.place[1:] == (origin.partition, origin.offset)
        )
