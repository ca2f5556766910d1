"""Crawls and watches in states that a test cannot wait for, from forged rows."""

import json
import sqlite3
import time
from contextlib import closing

import msgspec
from msgspec import structs

from fetchline.core.jobs.states import State
from fetchline.core.state.crawl_rows import CrawlPhase, CrawlState, Link
from fetchline.core.state.handoffs import JobMessage, JobReport
from fetchline.core.state.job_rows import ParentCrawl, Round
from fetchline.core.state.progress import Progress
from fetchline.core.state.queues import digest
from fetchline.core.state.watch_rows import Mirror, RoundCounts, RoundPhase, WatchState, watch_row_name
from fetchline.messages.outcome import Outcome
from fetchline.messages.request import Crawl
from fetchline.messages.stored import encode
from fetchline.messages.watch import Watch
from fetchline.queries.cache import files
from tests.queries.forgery import URL
from tests.queries.operating import has


def store(forger, *rows):
    for row in rows:
        forger.rows.add(key := f"{row.kind}/{row.name}")
        forger.deployment.produce("state", encode(row), key=key, partition=0, flush=False)
    forger.progress()


def watch(name, url=URL, **fields):
    fields = {"definition": Watch(url=url, every_s=60), "due_at": time.time() + 60} | fields
    return WatchState(name=watch_row_name(name), watch=name, domain="shop.test", **fields)


def database(cache_home):
    (path,) = cache_home.glob("fetchline/queries/*/cache.db")
    return path


def test_a_crawls_open_pages_do_not_hide_that_the_crawl_is_lost(forger, operator):
    (offset,) = forger.requests(1)
    forger.hold(offset, id="job-0/1", parent=ParentCrawl("crawl", "shop.test", "job-0"))
    forger.progress()
    assert has(operator.total(status=1), missing=1, open=0)


def test_a_round_that_ended_on_another_partition_is_open_until_its_report_is_read(forger, operator):
    (offset,) = forger.requests(1)
    job = forger.job(offset, round=Round("prices", 4, time.time()), state=State.LEASED)
    outcome = msgspec.json.decode(forger.outcome(offset, time.time()), type=Outcome)
    report = JobMessage(report=JobReport(job=job, outcome=outcome))
    forger.deployment.produce("jobs", encode(report), partition=0)
    forger.progress()
    assert has(operator.total(), open=1)
    assert has(operator.json("job", "job-0")[0], waiting_for="its partition to take it", round=4)


def test_a_crawl_is_stuck_only_if_its_site_has_stopped_answering(forger, operator):
    now = time.time()
    for offset, progress_at in zip(forger.requests(2), (now, now - 600), strict=True):
        forger.hold(offset, state=State.CRAWLING, created_at=now - 3600)
        crawl = {"domain": "shop.test", "scope_url": URL, "progress_at": progress_at}
        store(forger, CrawlState(name=f"crawl-{offset}", job=str(offset), **crawl))
    assert operator.ids("jobs", "--stuck") == ["job-1"]


def test_pages_are_not_redriven_once_their_crawl_has_run_again(forger, operator):
    start = time.time() - 600
    for number in range(2):
        at = start + 100 * number
        offsets = forger.requests(1, at=at, id="docs")
        fields = {"id": f"docs/{number + 2}", "parent_id": "docs", "watch": "docs", "round": number + 1}
        forger.answer(offsets, at=at + 1, reason="transport.timeout", **fields)
        forger.answer(offsets, at=at + 2, id="docs")
    forger.progress()
    (resent,) = operator.json("redrive", "--all", "--dry-run")
    assert has(resent, id="docs/3", watch="docs")


def test_an_outcome_with_an_absurd_count_is_skipped(forger, operator):
    forger.answer(forger.requests(1), crawl={"pages": 10**30})
    forger.progress()
    assert operator.total(status=1)["sight"]["unreadable_records"] == 1


def test_a_link_takes_a_few_bytes_and_a_watch_keeps_no_password(forger, operator, cache_home):
    store(forger, watch("private", "https://ann:hunter2@shop.test/"))
    declared = {"url": "https://ann:hunter2@shop.test/", "every_s": 60}
    forger.deployment.produce("watches", json.dumps(declared), key="unread")
    assert "hunter2" not in operator.run("watches", "--json").out
    assert b"hunter2" not in (before := database(cache_home).read_bytes())
    names = (f"{digest('crawl')}/{digest(number)}" for number in range(5000))
    store(forger, *(Link(name=name, domain="shop.test", url=URL) for name in names))
    operator.total()
    assert database(cache_home).stat().st_size - len(before) < 5000 * 25


def test_a_cache_with_another_schema_is_built_again(forger, operator, cache_home, monkeypatch):
    forger.answer(forger.requests(3))
    forger.progress()
    with monkeypatch.context() as patch:
        patch.setattr(files, "_SCHEMA", f"{files._SCHEMA} CREATE TABLE earlier (value);")
        operator.total()
    assert has(operator.total(), accepted=3)
    with closing(sqlite3.connect(database(cache_home))) as db:
        assert db.execute("SELECT 1 FROM sqlite_master WHERE name = 'earlier'").fetchall() == []


def test_watches_reads_no_outcomes_and_leaves_the_report_right(forger, operator, cache_home):
    first, second = forger.requests(2)
    for offset in (first, second):
        forger.hold(offset)
    forger.progress()
    assert "There are no watches" in operator.run("watches").out
    for offset in (first, second):
        forger.release(offset)
    forger.answer([first])
    forger.progress()
    operator.run("watches")
    with closing(sqlite3.connect(database(cache_home))) as db:
        assert db.execute("SELECT 1 FROM answers UNION SELECT 1 FROM suspects").fetchall() == []
    assert has(operator.total(status=1), accepted=1, missing=1)


def test_without_a_worker_a_watch_is_unread_or_behind(forger, operator):
    store(forger, watch("late", due_at=time.time() - 3600), watch("edited"), watch("ending"), watch("same"))
    for name, every_s in (("new", 60), ("edited", 90), ("same", 60)):
        forger.deployment.produce("watches", json.dumps({"url": URL, "every_s": every_s}), key=name)
    forger.deployment.produce("watches", None, key="ending")
    found = [
        (each["name"], each["state"], each["behind"], each["not_read"]) for each in operator.json("watches")
    ]
    assert found == [
        ("late", "idle", 1, 0),
        ("edited", "idle", 0, 1),
        ("ending", "idle", 0, 1),
        ("new", "not_read", 0, 1),
        ("same", "idle", 0, 0),
    ]
    shown = operator.run("watches", "--limit", 2).out
    assert all(words in shown for words in ("due 1h", "the first 2", "No worker is running"))


def test_a_refusal_outlasts_its_event(forger, operator):
    forger.deployment.produce("watches", json.dumps({"url": URL, "every_s": 60}), key="docs")
    assert has(operator.json("watches")[0], state="not_read")
    topic_ids = {"watches": operator.ask(lambda view: view.cache.fact("watches topic"))}
    read = Progress(positions={"watches": {0: 1}}, topic_ids=topic_ids)
    forger.deployment.produce("state", encode(read), key="progress/", partition=0)
    shown = operator.run("watches", "docs").out
    assert "docs: refused" in shown and "Kafka no longer has the cause" in shown
    forger.deployment.produce("watches", None, key="docs")
    assert operator.json("watches") == []


def test_a_watch_that_has_moved_is_listed_once(forger, operator):
    left = watch("docs", definition=None, pages=9, is_purging=True)
    store(forger, left)
    assert has(operator.json("watches")[0], state="purging", pages=9)
    store(forger, structs.replace(watch("docs", pages=1), name="as if on another partition"))
    assert [(each["state"], each["pages"]) for each in operator.json("watches")] == [("idle", 1)]


def test_pages_that_are_not_due_do_not_count_as_waiting(forger, operator):
    definition = Watch(url=URL, crawl=Crawl(), every_s=60, max_every_s=600)
    running = {"phase": RoundPhase.RUNNING, "job": "parent", "round": Round("docs", 2, time.time())}
    crawl = {"phase": CrawlPhase.PAGES, "admitted": 50, "open_children": 3, "progress_at": time.time()}
    store(
        forger,
        watch("docs", definition=definition, counts=RoundCounts(skipped=40), **running),
        CrawlState(name="crawl", domain="shop.test", job="parent", scope_url=URL, **crawl),
    )
    shown = operator.run("watches", "docs").out
    assert "40 not due" in shown and "0 pages done, 3 open, 7 waiting" in shown


def test_a_lists_held_removals_name_the_list(forger, operator):
    ended = {"pages": 1, "last_ended_at": time.time()}
    store(
        forger,
        watch("prices/gone", last_counts=RoundCounts(gone=1), **ended),
        watch("prices/fine", last_counts=RoundCounts(unchanged=1), **ended),
        Mirror(name="mirror", watch="prices", domain="www.shop.test", is_list=True, gone=1, is_held=True),
    )
    assert has(operator.json("watches")[0], name="prices/", held_removals=1)
    assert {each["name"]: each["held_by"] for each in operator.json("watches", "prices")} == {
        "prices/gone": "prices",
        "prices/fine": None,
    }


def test_watches_says_when_its_topic_is_missing(forger, operator):
    store(forger, watch("docs"))
    topic = forger.deployment.topic("watches")
    forger.deployment.admin.delete_topics([topic])[topic].result()
    done = operator.run("watches")
    assert "docs" in done.out and f"there is no topic {topic}" in done.err
