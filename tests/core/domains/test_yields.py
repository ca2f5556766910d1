"""Yield alerts: silent on noise, and one for each incident."""

from random import Random

import msgspec
import pytest

from fetchline.core.domains.yields import NEW_NORMAL_S, Yields
from fetchline.messages.reasons import Code

GONE, SOFT, SLOW = Code.NOT_FOUND, Code.SOFT_404, Code.TIMEOUT


class Domain:
    def __init__(self, seed=0):
        self.yields, self.rng = Yields(), Random(seed)

    def ends(self, jobs, shares=None, now=0):
        """Ends jobs, these shares of them with these codes. Returns the notices."""
        shares = shares or {}
        codes = self.rng.choices([None, *shares], [1 - sum(shares.values()), *shares.values()], k=jobs)
        return [notice for code in codes for notice in self.yields.count(code, now)]


def told(notices):
    return [(notice.alert, notice.status, notice.reason) for notice in notices]


@pytest.mark.parametrize("lost", [0.01, 0.05, 0.2, 0.5, 0.9])
def test_steady_noise_raises_nothing_in_an_old_domain_or_in_many_young_ones(lost):
    shares = {GONE: lost * 0.6, SOFT: lost * 0.3, SLOW: lost * 0.1}
    assert Domain().ends(100_000, shares) == []
    assert [notice for seed in range(200) for notice in Domain(seed).ends(500, shares)] == []


def test_a_run_of_twenty_dead_links_raises_nothing():
    domain = Domain()
    for _ in range(50):
        assert domain.ends(1007, {GONE: 0.03}) + domain.ends(20, {GONE: 1}) == []


@pytest.mark.parametrize(("usual", "now", "within"), [(0, 1, 80), (0.02, 0.5, 120), (0.3, 0.7, 240)])
def test_a_drop_fires_soon_and_once_and_clears_once(usual, now, within):
    for seed in range(20):
        domain = Domain(seed)
        domain.ends(1000 + seed, {GONE: usual})
        assert told(domain.ends(within, {GONE: now})) == [("yield_dropped", "firing", GONE)]
        assert domain.ends(3000, {GONE: now}) == []
        assert told(domain.ends(3000, {GONE: usual})) == [("yield_dropped", "cleared", GONE)]


def test_the_alert_gives_the_figures():
    domain = Domain()
    domain.ends(40)
    [notice] = domain.ends(60, {SOFT: 1})
    assert notice.detail == (
        "over the last 60 jobs, yield fell from 100% to 0%, and content.soft_404 rose from 0% to 100%"
    )


def test_a_reason_that_replaces_another_surges_though_the_yield_stands():
    domain = Domain()
    domain.ends(1000, {GONE: 0.3})
    assert told(domain.ends(2000, {SOFT: 0.3})) == [("reason_surged", "firing", SOFT)]
    assert told(domain.ends(1000, {GONE: 0.3})) == [("reason_surged", "cleared", SOFT)]


def test_a_surge_does_not_hide_a_collapse():
    domain = Domain()
    domain.ends(1000, {GONE: 0.2})
    domain.ends(1000, {SOFT: 0.2})
    assert told(domain.ends(500, {SOFT: 0.1, SLOW: 0.9})) == [
        ("reason_surged", "cleared", SOFT),
        ("yield_dropped", "firing", SLOW),
    ]


@pytest.mark.parametrize(
    "code", [Code.CANCELLED, Code.ROBOTS, Code.BREAKER_OPEN, Code.CREDITS, Code.STORE_FAILED]
)
def test_what_is_not_the_sites_doing_does_not_count(code):
    domain = Domain()
    assert domain.ends(500) + domain.ends(500, {code: 1}) == []


def test_after_a_week_the_new_level_is_usual_and_a_further_drop_fires():
    domain = Domain()
    domain.ends(500)
    domain.ends(500, {GONE: 0.4})
    [notice] = domain.ends(1000, {GONE: 0.4}, now=NEW_NORMAL_S)
    assert notice.status == "cleared" and "taken as usual" in notice.detail
    assert told(domain.ends(200, {GONE: 1}, now=NEW_NORMAL_S)) == [("yield_dropped", "firing", GONE)]


def test_forgetting_a_domain_clears_its_alert_once():
    domain = Domain()
    domain.ends(100)
    domain.ends(100, {GONE: 1})
    assert told(domain.yields.forget()) == [("yield_dropped", "cleared", GONE)]
    assert domain.yields.forget() == ()


def test_being_stored_after_every_job_changes_nothing_and_the_row_stays_small():
    kept, stored = Domain(), Domain()
    sizes, notices = [], []
    for shares in ({GONE: 0.1}, {GONE: 0.3, SOFT: 0.3, SLOW: 0.2}, {GONE: 0.1}):
        for _ in range(2500):
            new = stored.ends(1, shares)
            assert new == kept.ends(1, shares)
            row = msgspec.json.encode(stored.yields)
            stored.yields = msgspec.json.decode(row, type=Yields)
            sizes.append(len(row))
            notices += new
    assert [notice.status for notice in notices] == ["firing", "cleared"]
    assert max(sizes) < 1000


def test_only_a_domain_with_a_baseline_is_kept_for_it():
    domain = Domain()
    domain.ends(39)
    assert domain.yields.kept_s == 0
    domain.ends(1)
    assert domain.yields.kept_s > 86_400
