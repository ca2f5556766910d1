"""The quick batch of explained waits. `python -m tests.simulation --waits --seeds 600` is a long one."""

from collections import Counter

import pytest

from fetchline.core.domains.breaker_transitions import BreakerTransitions
from fetchline.core.domains.pace import Pace
from fetchline.core.domains.queueing import Domains
from fetchline.core.jobs import blockers
from fetchline.core.jobs.causes import Cause
from fetchline.core.jobs.limit_record import LimitRecord
from fetchline.core.providers.accounts import Account
from fetchline.core.state.domain_rows import Domain
from fetchline.queries.waits import DomainWaits
from tests.simulation.budget_run import BudgetRun
from tests.simulation.run import Run
from tests.simulation.test_mutations import mutated, objects
from tests.simulation.wait_run import with_waits

SEEDS, BUDGET_SEEDS = 40, 6
# These need a crawl, a fault that these runs do not have, or a rare seed, or they never last.
NOT_REQUIRED = {Cause.CRAWL, Cause.MISSING_PROVIDER, Cause.LOST_LEASE_DELAY, Cause.NO_WORKER}
NOT_REQUIRED |= {Cause.UNREAD_PAGES, Cause.BODY_MEMORY, Cause.BUDGET_CREDIT, Cause.IN_TRANSIT, Cause.TURN}
MUTATIONS = {
    "an account's limits are not stored": (
        Account.limit_on,
        "partition not in limiter.waiters",
        "True",
        "job's turn",
    ),
    "a full worker is not stored": (
        LimitRecord.update,
        "lacks_slots=lacks_slots",
        "lacks_slots=False",
        "job's turn",
    ),
    "a stored limit is never removed": (
        LimitRecord.update,
        "worker_limits = found\n",
        "worker_limits = found = found or progress.worker_limits\n",
        "true cause",
    ),
    "a site's limit gets the wrong name": (
        blockers.site_blocker,
        "if is_paced",
        "if not is_paced",
        "true cause",
    ),
    "the scheduler ignores a limit that the queries name": (
        Domains.opens_at,
        "is_full=is_full",
        "is_full=False",
        "blocked job",
    ),
    "a domain's jobs are counted by the first one's timer": (
        DomainWaits._split,
        "first == last",
        "True",
        "same waits",
    ),
    "a page does not clear the alert for 429s": (
        BreakerTransitions.end_run_of_429s,
        "if domain.is_rate_limited",
        "if False",
        "429 alert",
    ),
    "429s raise no alert": (
        BreakerTransitions.record_429,
        "run.add(self._context.now)",
        "False",
        "429 alert",
    ),
}


def test_each_cause_is_given_when_it_holds_and_only_then():
    runs = [*map(with_waits(Run), range(SEEDS)), *map(with_waits(BudgetRun), range(BUDGET_SEEDS))]
    marks = sum((run.play().marks for run in runs), Counter())
    assert {cause for cause in set(Cause) - NOT_REQUIRED if not marks[f"waited for {cause}"]} == set()
    assert marks["rate_limited firing"] and marks["rate_limited cleared"]


def test_a_slowed_site_that_is_full_is_not_said_to_wait_for_its_pace():
    pace = Pace()
    pace.halve(0, 100, 100)
    host, site = Domain(name="www.shop.test", waits_for_site=True), Domain(name="shop.test", site_pace=pace)
    assert blockers.site_blocker(host, site, pace.opens_at)[0] is Cause.SITE_RATE_LIMIT
    assert blockers.site_blocker(host, site, pace.opens_at + 2)[0] is Cause.SITE_MAX_IN_FLIGHT
    assert pace.rate(0, pace.opens_at + 2)


@pytest.mark.parametrize("name", MUTATIONS)
def test_a_wrong_answer_is_noticed(name, monkeypatch):
    function, old, new, rule = MUTATIONS[name]
    monkeypatch.setattr(function, "__code__", mutated(function, old, new))
    assert any(objects(seed, {rule}, with_waits(Run)) for seed in range(SEEDS))
