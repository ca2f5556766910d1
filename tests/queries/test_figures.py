"""The report's running sums give what counting every job would. These use a cache with no Kafka behind it."""

import json
from collections import Counter
from random import Random
from typing import NamedTuple

import msgspec
import pytest

from fetchline.kafka.records import Message
from fetchline.messages.outcome import Origin
from fetchline.messages.times import format_time
from fetchline.queries import activity
from fetchline.queries.answers import Redrive
from fetchline.queries.cache import blocked, files, public
from fetchline.queries.cache.tables import Cache, RequestsTopic
from fetchline.queries.report import reconcile
from fetchline.queries.view import Selection, View
from fetchline.settings import settings_from

SETTINGS = settings_from({"sources": {"shops": {"domains": ["*.shop.test"]}}})
MIDNIGHT = 20_000 * 86_400
DOMAINS = ("a.shop.test", "b.shop.test", "news.test", "blog.test", "wiki.test")
CODES = {"accepted": None, "rejected": "http.not_found", "failed_terminal": "transport.timeout"}


class Job(NamedTuple):
    id: str
    tenant: str
    batch: str
    domain: str
    sent_at: float
    ended_at: float
    state: str | None
    attempts: int = 1
    is_redrive: bool = False

    @property
    def source(self):
        return SETTINGS.source_of(self.domain)


def view_of(folder, jobs, rng):
    """Stores the requests, and then the outcomes in any order."""
    cache = Cache(files.open_database(folder, ""), SETTINGS, RequestsTopic("", 1, 0))
    cache.db.execute(blocked._TABLE)
    requests, outcomes = [], []
    for offset, job in enumerate(jobs):
        origin = Origin(SETTINGS.names.requests, 0, offset)
        redrive = msgspec.json.encode(Redrive(at=format_time(job.sent_at), by="ann", of=origin))
        headers = ((public.REDRIVE_HEADER, redrive),) if job.is_redrive else ()
        fields = {"id": job.id, "url": f"https://{job.domain}/", "tenant": job.tenant, "batch": job.batch}
        requests.append(Message(offset, job.sent_at, None, json.dumps(fields).encode(), headers))
        fields |= {"state": job.state, "source": job.source, "domain": job.domain, "origin": origin}
        fields |= {
            "provider": None,
            "provider_job_id": None,
            "attempts": job.attempts,
            "polls": 0,
            "history": [],
        }
        fields |= dict.fromkeys(("created_at", "finished_at"), format_time(job.ended_at))
        fields["reason"] = CODES.get(job.state) and {"code": CODES[job.state], "detail": ""}
        outcomes += [Message(offset, None, None, msgspec.json.encode(fields), headers)] if job.state else []
    public.store_requests(cache, 0, requests)
    rng.shuffle(outcomes)
    for start in range(0, len(outcomes), 3):
        public.store_outcomes("accepted", cache, 0, outcomes[start : start + 3])
    return View(cache, 1, 1, [])


def random_job(rng, number):
    sent_at = MIDNIGHT + rng.choice((-86_400, -120, 0, 3600)) + rng.randrange(480) / 2
    ended_at, state = sent_at + rng.choice((0.5, 40, 200)), rng.choice((None, "accepted", *CODES))
    names = rng.choice(("acme", "zeta")), rng.choice(("mon", "tue")), rng.choice(DOMAINS)
    return Job(str(number), *names, sent_at, ended_at, state, rng.choice((1, 1, 1, 3)))


def counted_one_by_one(jobs, selection, basis):
    since = selection.since or 0
    ended = [job for job in jobs if job.state and job.ended_at >= since]
    counted = ended if basis == "ended" else [job for job in jobs if job.sent_at >= since]
    states = Counter(job.state for job in counted)
    return {
        "received": len(counted) if basis == "sent" else 0,
        "accepted": states["accepted"],
        "rejected": states["rejected"],
        "failed": states["failed_terminal"],
        "open": states[None],
        "retries": sum(job.attempts - 1 for job in ended),
        "reasons": Counter(CODES[job.state] for job in ended if CODES[job.state]),
    }


@pytest.mark.parametrize("seed", range(3))
def test_every_period_grouping_and_limit_gives_the_counts_of_the_jobs(tmp_path, seed):
    rng = Random(seed)
    jobs = [random_job(rng, number) for number in range(80)]
    view = view_of(tmp_path, jobs, rng)
    for _ in range(120):
        job, by = rng.choice(jobs), rng.choice(("tenant", "batch", "source", "domain", "domain"))
        names = {
            name: getattr(job, name)
            for name in ("tenant", "batch", "source", "domain")
            if rng.random() < 0.15
        }
        selection = Selection(since=rng.choice((None, job.sent_at, job.ended_at, MIDNIGHT)), **names)
        options = {"basis": rng.choice(("sent", "ended")), "order": rng.choice(("retries", "yield"))}
        selected = [each for each in jobs if all(getattr(each, name) == names[name] for name in names)]
        whole = reconcile(view, selection, by, **options)
        parts = {
            name: [j for j in selected if getattr(j, by) == name] for name in {getattr(j, by) for j in jobs}
        }
        expected = {
            name: counted_one_by_one(part, selection, options["basis"]) for name, part in parts.items()
        }
        expected = {name: counts for name, counts in expected.items() if any(counts.values())}
        expected[None] = counted_one_by_one(selected, selection, options["basis"])
        rows = (*whole.groups, whole.total)
        assert {row.name: {key: getattr(row, key) for key in expected[None]} for row in rows} == expected
        assert all(row.adds_up for row in rows)
        ranks = [-row.retries if options["order"] == "retries" else row.yield_ for row in whole.groups]
        assert ranks == sorted(ranks, key=lambda rank: 2 if rank is None else rank)

        cut = reconcile(view, selection, by, limit=2, **options)
        assert (cut.groups, cut.total) == (whole.groups[:2], whole.total)
        assert cut.more_groups == len(whole.groups[2:])
        assert {each.code: each.count for each in activity.reasons(view, selection)} == whole.total.reasons


@pytest.mark.parametrize("seed", range(4))
def test_a_job_is_recovered_only_by_a_later_redrive_of_it_that_is_accepted(tmp_path, seed):
    def run(job_id, at, state, tenant="acme", **fields):
        return Job(job_id, tenant, "mon", "news.test", MIDNIGHT + at, MIDNIGHT + at + 1, state, **fields)

    jobs = [
        run("twice", 0, "failed_terminal"),
        run("twice", 10, "rejected", is_redrive=True),
        run("twice", 20, "accepted", is_redrive=True),
        run("twice", 30, "rejected"),
        run("twice", 0, "rejected", tenant="zeta"),
        run("still-bad", 0, "rejected"),
        run("still-bad", 10, "rejected", is_redrive=True),
        run("sent-by-hand", 0, "rejected"),
        run("sent-by-hand", 10, "accepted"),
    ]
    view = view_of(tmp_path, jobs, Random(seed))
    for basis in ("sent", "ended"):
        report = reconcile(view, Selection(), "tenant", basis=basis)
        assert {row.name: row.recovered for row in report.groups} == {"acme": 2, "zeta": 0}
        assert report.total.adds_up and report.total.rejected + report.total.failed == 7
        assert reconcile(view, Selection(since=MIDNIGHT + 5), "tenant", basis=basis).total.recovered == 1


def test_the_rate_of_outcomes_names_its_window(tmp_path):
    times = (-61, -60, -30, -1, 0)
    jobs = [
        Job(str(at), "acme", "mon", "news.test", MIDNIGHT - 99, MIDNIGHT + at, "accepted") for at in times
    ]
    view = view_of(tmp_path, jobs, Random(0))
    view.now = MIDNIGHT + 0.5
    rate = activity.outcome_rate(view)
    assert (rate.text, rate.window_s) == ("0.05", 60)
