"""Queries give the answer that the core's own rules give."""

import json
import time

import pytest

from fetchline.core.budgets.terms import Terms
from fetchline.core.calls import CallKind
from fetchline.core.domains.pace import Pace
from fetchline.core.domains.retry_budget import RetryBudget
from fetchline.core.jobs.states import State
from fetchline.core.state.budget_rows import Credit, Shortage, budget_row_name
from fetchline.core.state.command_rows import Pause
from fetchline.core.state.domain_rows import Domain
from fetchline.core.state.job_rows import Hold
from fetchline.core.state.partitioning import partition_of
from fetchline.core.state.queues import Route
from fetchline.messages.command import Command
from fetchline.messages.outcome import Failure
from fetchline.messages.reasons import Code
from fetchline.messages.stored import encode
from fetchline.messages.times import format_time
from tests.queries.operating import has
from tests.support.deployment import until

FIRST, RETRY = Route("direct", False, False), Route("direct", False, True)


def store(forger, row):
    forger.rows.add(key := f"{row.kind}/{row.name}")
    forger.deployment.produce("state", encode(row), key=key, partition=0)


def test_job_gives_the_cause_that_holds_the_scheduler_back(forger, operator):
    now = time.time()
    later = now + 900
    ready = {"ready_at": now, "route": FIRST}
    history = (Failure(format_time(now), Code.TIMEOUT, "no answer"),)
    retry = {"ready_at": now, "route": RETRY, "state": State.RETRY_PENDING, "history": history}
    polling = {"state": State.POLLING, "provider": "api"}
    missing = "its provider: the workers' settings have no [providers.api]"
    tenant_slots = "one of its tenant's call slots, which are a share of `worker.concurrency`"
    behind_site = {"offers": (("direct", "default", 5),), "waits_for_site": True}
    slowed = {"site_pace": Pace(next_at=later, lowered_rate=1, lowered_at=now)}
    cases = [
        (missing, {"provider": "api", "hold": Hold(now)}, {}),
        (missing, polling | {"hold": Hold(now, later)}, {}),
        ("a delay, because workers were lost during its calls", {"due_at": later, "lost_leases": 3}, {}),
        ("robots.txt", ready, {"reading_robots": True}),
        ("its `not_before` time", {"due_at": later}, {"reading_robots": True}),
        ("its turn under {}'s `max_in_flight`", ready, {"in_flight": 1}),
        ("its turn under {}'s rate limit", ready, {"pace": Pace(next_at=later), "wake_at": later}),
        ("its turn under {}'s retry budget", retry, {"budget": RetryBudget(0, later), "wake_at": later}),
        (
            "the end of {}'s Retry-After or 429 backoff",
            ready,
            {"pace": Pace(hold_until=later), "wake_at": later},
        ),
        ("its next poll", polling | {"due_at": now + 300}, {"pace": Pace(hold_until=later)}),
        ("its page to be read and stored", {"call": CallKind.FETCH, "answered": True}, {}),
        (tenant_slots, polling | {"ready_at": now, "waits_for_slot": True}, {}),
        ("earlier pages of {} to be read", ready, {"in_flight": 8, "unread_pages": {"default": 8}}),
        ("its turn under {}'s `site_max_in_flight`", ready, behind_site),
        ("its turn at {}, which 429s from several of its hosts have slowed", ready, behind_site | slowed),
        # The workers allow more calls in flight than this machine's settings do.
        ("a worker: none is running", ready, {"in_flight": 50, "offers": (("direct", "default", 5),)}),
    ]
    for offset, (_, job, domain) in zip(forger.requests(len(cases)), cases, strict=True):
        forger.hold(offset, domain=f"site-{offset}.test", **job)
        store(forger, Domain(name=f"site-{offset}.test", jobs=1, **domain))
    forger.progress()
    until(lambda: operator.ask(lambda view: view.workers) == 0)  # a new broker has no group coordinator yet
    assert {job["id"]: job["waiting_for"] for job in operator.json("jobs")} == {
        f"job-{offset}": words.format(f"site-{offset}.test") for offset, (words, _, _) in enumerate(cases)
    }


def test_job_names_the_budget_that_it_waits_for(forger, operator):
    terms = Terms("month", "2099-12", job_cost=1, account_limit=9_500_000, tenant_limit=2_000_000)
    shortages = {"asked": None, "busy": Shortage("account", False), "spent": Shortage("tenant", True)}
    site = next(f"s{n}.test" for n in range(99) if partition_of(f"s{n}.test", 2) == 0)
    for offset, (provider, shortage) in zip(forger.requests(3), shortages.items(), strict=True):
        forger.hold(offset, domain=site, provider=provider, waits_for_credit_since=time.time())
        name = budget_row_name(provider, "default")
        store(forger, Credit(name=name, provider=provider, tenant="default", terms=terms, shortage=shortage))
    forger.progress()
    assert {(job["waiting_for"], job.get("next_at")) for job in operator.json("jobs")} == {
        ("credit from the partition that keeps the budget of asked", None),
        (
            "the cost of running jobs, for which the rest of the budget of busy (9.5 a month) is reserved",
            None,
        ),
        (
            "the renewal of the budget of tenant 'default' at spent (2 a month), which is used up",
            "2100-01-01T00:00:00.000Z",
        ),
    }


def test_a_domain_is_paused_for_its_default_provider_while_its_jobs_use_another(forger, operator):
    store(forger, Domain(name="shop.test", jobs=1, routes=(Route("api", False, False),), blocked=True))
    command = Command(type="pause", domain="shop.test", provider="direct")
    store(forger, Pause(name="pause", command=command, at=time.time()))
    forger.progress()
    (domain,) = operator.json("domains")
    assert has(domain["paused"], domain="shop.test", provider="direct")


@pytest.mark.parametrize(("provider", "domain"), [(None, None), ("direct", None), ("api", "provider:api")])
def test_an_unread_request_without_a_url_has_the_domain_that_a_worker_gives_it(
    forger, operator, provider, domain
):
    forger.deployment.produce("requests", json.dumps({"params": {"q": 1}, "provider": provider}), partition=0)
    (job,) = operator.json("job", "0-0")
    assert has(job, state="not_read", domain=domain)


def test_a_row_of_an_unknown_kind_stops_a_query_as_it_stops_a_worker(forger, operator):
    forger.rows.add("newer")
    forger.deployment.produce("state", '{"v": 1, "name": "x"}', key="newer/x", partition=0)
    forger.progress()
    assert "unknown kind, 'newer/x'; upgrade fetchline" in operator.run("jobs", status=1).err


def test_rows_are_not_kept_from_before_changelog_records_that_were_deleted_unread(forger, operator):
    """One row went and another came, so the count alone would not show that the cached row is stale."""
    first, second = forger.requests(2)
    forger.hold(first)
    forger.progress()
    assert operator.states("job-0") == ["pending"]
    forger.release(first)
    forger.hold(second)
    forger.progress()
    forger.allow_deletion("state")
    forger.expire("state", 4)
    assert "does not hold the rows" in operator.run("job", "job-0", status=1).err
