"""An account's limits, as the provider sees them from two real workers."""

import math
from collections import Counter

import pytest

from fetchline.core.state.partitioning import partition_of
from tests.support.crawl import SUBMIT_JITTER_S
from tests.support.deployment import until
from tests.support.providers import crawling_with

ACCOUNTS = {
    "submits": {"kind": "generic", "submits_per_min": 600},
    "polls": {"kind": "generic", "polls_per_min": 600},
    "scarce": {"kind": "generic", "polls_per_min": 480},
    "jobs": {"kind": "generic", "max_jobs": 4},
    "refused": {"kind": "generic"},
}
WORKERS = 2
URLS = [f"https://shop{number}.test/" for number in range(24)]


@pytest.fixture(scope="module")
def crawl(bootstrap, tmp_path_factory):
    assert min(Counter(partition_of(url[8:-1], 2) for url in URLS).values()) >= 10
    with crawling_with(bootstrap, tmp_path_factory, ACCOUNTS, {}, workers=WORKERS) as crawl:
        assert all(len(worker.serving) == 1 for worker in crawl.workers)
        yield crawl


@pytest.mark.parametrize(("account", "phase"), [("submits", "submit"), ("polls", "poll")])
def test_a_rate_holds_for_the_account_and_not_for_each_worker(crawl, account, phase):
    crawl.accepted(crawl.send_all(URLS, provider=account))
    times = [call.at for call in crawl.mocks[account].calls if call.phase == phase]
    assert len(times) == len(URLS)
    for first in range(len(times)):
        for last in range(first, len(times)):
            # Each worker spaces its own share, so one call of each may come together.
            assert last - first + 1 <= (times[last] - times[first] + SUBMIT_JITTER_S) * 10 + WORKERS


def test_when_polls_are_scarce_the_one_due_longest_goes_first(crawl):
    """So a job that has just been polled waits for all the others."""
    mock, urls = crawl.mocks["scarce"], [f"https://one.test/{number}" for number in range(6)]
    mock.default.pending_polls = 1
    crawl.accepted(crawl.send_all(urls, provider="scarce"))
    polled = [call.target for call in mock.calls if call.phase == "poll"]
    assert polled[6:] == polled[:6]


def test_max_jobs_is_reached_and_never_passed(crawl):
    mock = crawl.mocks["jobs"]
    mock.default.takes_s = math.inf
    jobs = crawl.send_all(URLS, provider="jobs")
    until(lambda: len(mock.jobs) == 4)
    mock.default.takes_s = 0
    crawl.accepted(jobs)
    changes = [(job.created_at, 1) for job in mock.jobs.values()]
    changes += [(mock.calls_for(url, "poll")[-1].at, -1) for url in URLS]
    assert max(sum(change for at, change in changes if at <= moment) for moment, _ in changes) == 4


def test_a_bad_key_costs_each_worker_one_job_and_one_alert(crawl):
    mock = crawl.mocks["refused"]
    mock.constant_fault = "bad_key"
    jobs = crawl.send_all(URLS, provider="refused")
    until(lambda: len(crawl.events("alert", provider="refused")) == WORKERS)
    mock.constant_fault = None
    crawl.command("resume", provider="refused")
    assert Counter(crawl.codes(jobs)) == {"provider.credentials": WORKERS, None: len(URLS) - WORKERS}
    assert len(crawl.events("alert", provider="refused", status="firing")) == WORKERS
