"""The quick batch of crawls and watches, and the mutations that show that its checks can fail.

`python -m tests.simulation --crawls --seeds 3000` is the long batch.
"""

import pytest

from fetchline.core.crawls import pages
from fetchline.core.crawls.crawler import Crawler
from fetchline.core.crawls.frontier import Frontier
from fetchline.core.watches import mirror, removals, rounds
from fetchline.ledger.ledger import Ledger
from tests.simulation.crawl_run import CrawlRun
from tests.simulation.run import SeedFailed
from tests.simulation.scenario import FAULTS, POLL_EVENTS
from tests.simulation.test_mutations import MOST_SEEDS, mutated, objects

SEEDS = 50
RARE_PATHS = {
    *(f"a page was {change}" for change in ("new", "changed", "removed")),
    *(
        f"site: {edit}"
        for edit in ("add", "delete", "restore", "move", "deploy badly", "go down", "change host")
    ),
    "a page answered 304",
    "a page had the same body",
    "a crawl met its limit",
    "a redirect was a duplicate",
    "a watch followed its site",
    "mass_removal firing",
    "watch_behind firing",
    "handoff",
}

MUTATIONS = {
    "a full crawl admits more": (Frontier._decide, "elif self.is_full:", "elif False:", {"page limit"}),
    "a redirect's target is fetched again": (
        pages._claim_redirect_targets,
        "frontier.mark_seen(url)",
        "pass",
        {"one outcome a page"},
    ),
    "a report does not wake its crawl": (
        pages.take_report,
        "crawl.work_at or context.next_turn()",
        "crawl.work_at if crawl.stop_reason else crawl.work_at or context.next_turn()",
        {"crawl ends", "rounds go on"},
    ),
    "a duplicate counts as a page": (
        pages._take_page,
        "counts.duplicates += 1",
        "counts.pages += 1",
        {"crawl's outcome last"},
    ),
    "a round that is behind is left running": (
        rounds.on_timer_during_round,
        "set_behind(context, watch, True)",
        "end_round(context, watch, None)",
        {"rounds overlap"},
    ),
    "an unchanged page is written again": (
        mirror._record_version,
        "if page.changed:",
        "if page.changed or page.status == 200:",
        {"true change"},
    ),
    "a record keeps its old meta": (mirror._record_version, "page.changed = True", "pass", {"mirror"}),
    "any failure counts as not found": (
        mirror.record,
        " and outcome.reason.code in (Code.NOT_FOUND, Code.SOFT_404)",
        "",
        {"mirror kept"},
    ),
    "a mass removal is not held": (
        removals.decide,
        "if undecided and going",
        "if False and going",
        {"mirror kept"},
    ),
    "a page that has moved stays": (mirror.note_gone, "is_gone=True", "is_gone=False", {"mirror"}),
    "a crawl's links are kept": (
        Crawler._clean_up,
        "table.delete(table.require(Link, name))",
        "pass",
        {"nothing left"},
    ),
}


def test_the_checks_hold_through_every_fault_and_edit():
    """It goes on past the first seeds until every fault and path has come up."""
    unseen = set((FAULTS - POLL_EVENTS) | RARE_PATHS)
    for seed in range(MOST_SEEDS):
        unseen -= (+CrawlRun(seed).play().marks).keys()
        if seed >= SEEDS and not unseen:
            break
    assert unseen == set()


def test_a_fenced_ledger_blames_no_job_for_its_successors_records(monkeypatch):
    """In this seed, a frozen worker wakes up and reads a report for a crawl that it never started.

    If a change of timing loses that, remove the barrier and run the long batch to find another seed.
    """
    CrawlRun(305).play()
    serve = Ledger._take_over_and_serve
    monkeypatch.setattr(serve, "__code__", mutated(serve, "await changelog.write_barrier()", "pass"))
    with pytest.raises(SeedFailed, match="which is gone"):
        CrawlRun(305).play()


@pytest.mark.parametrize("name", MUTATIONS)
def test_a_broken_rule_is_noticed(name, monkeypatch):
    function, old, new, rules = MUTATIONS[name]
    monkeypatch.setattr(function, "__code__", mutated(function, old, new))
    assert any(objects(seed, rules, CrawlRun) for seed in range(MOST_SEEDS))
