"""Finds jobs at any stage, from an unread request to an outcome, and builds their statuses."""

import heapq
import sqlite3
from collections.abc import Collection, Iterable, Iterator
from itertools import chain, count, islice
from typing import Any, get_args

import msgspec

from fetchline.core.state.domain_rows import Domain
from fetchline.core.state.job_rows import Job
from fetchline.messages.outcome import Origin
from fetchline.messages.times import format_time
from fetchline.queries.answers import JobState, JobStatus, Redrive
from fetchline.queries.cache.tables import (
    STILL_OPEN,
    OpenJobDetails,
    OutcomeDetails,
    decode_wait,
    unpack,
    unplaced,
)
from fetchline.queries.cache.urls import keys_to_search
from fetchline.queries.crawls import HAS_PARENT, best_index, progress_of, running_progress
from fetchline.queries.view import Selection, View, require_text, time_or_none
from fetchline.queries.waits import DomainWaits

ALL_STATES: tuple[JobState, ...] = get_args(JobState)
IN_LEDGER: tuple[JobState, ...] = ("pending", "leased", "polling", "retry_pending", "crawling")
OPEN: tuple[JobState, ...] = ("not_read", *IN_LEDGER, "ending")
NOT_ACCEPTED: tuple[JobState, ...] = ("rejected", "failed_terminal")
ANSWERED: tuple[JobState, ...] = ("accepted", *NOT_ACCEPTED, "repeat")
MAX_JOBS_WITH_ONE_ID = 100
MAX_ROUNDS_WITH_ONE_ID = 3

# The state of a request that a ledger has read, but that has neither an open job nor an answer.
SUSPECT_STATE = (
    "CASE WHEN NOT sure THEN 'ending' WHEN sent_at <= :lost_until THEN 'expired' ELSE 'missing' END"
)
# `:reason` is a code or a boundary.
HAS_REASON = "(code = :reason OR (code > :reason || '.' AND code < :reason || '/'))"
# A crawl is not idle while its site answers.
_IDLE_SINCE = f"""CASE WHEN state != 'crawling' THEN idle_since
    ELSE (SELECT progress_at FROM crawls WHERE job = substr(jobs.key, {len(Job.kind) + 2})) END"""
_BLOCKED = "(SELECT *, 'not_read' AS state FROM blocked)"


def find_job(view: View, job_id: str, tenant: str | None = None) -> list[JobStatus]:
    """Every request with this id, the newest first. The list is empty if the id is unknown.

    A watch's rounds all have one id, so only its last few are given.
    """
    require_text(job_id, "the id")
    selection = Selection(tenant=tenant)
    values = selection.values | {"id": job_id, "lost_until": view.answers_lost_until}

    def rows(table: str, condition: str, order: str, more: str = "") -> sqlite3.Cursor:
        matches = f"id = :id AND {selection.in_scope} AND {condition}"
        query = (
            f"SELECT *{more} FROM {table} WHERE {matches} ORDER BY {order} DESC LIMIT {MAX_JOBS_WITH_ONE_ID}"
        )
        return view.db.execute(query, values)

    state = f", CASE WHEN sure IS NULL THEN 'not_read' ELSE {SUSPECT_STATE} END AS state"
    requests = rows("requests LEFT JOIN suspects USING (origin)", unplaced("requests"), "+sent_at", state)
    blocked, ended = rows(_BLOCKED, "1", "sent_at"), rows("answers", "1", "+finished_at")
    in_ledger = rows("jobs", STILL_OPEN, "+created_at")
    statuses = statuses_of(view, chain(requests, blocked, in_ledger, ended))
    newest_first = sorted(statuses, key=lambda each: each.sent_at or each.finished_at or "", reverse=True)
    rounds = count(1)
    return [each for each in newest_first if each.watch is None or next(rounds) <= MAX_ROUNDS_WITH_ONE_ID]


def find_jobs_by_url(view: View, url: str, tenant: str | None = None) -> list[JobStatus]:
    """The newest jobs that asked for this URL, however it is spelled. Crawled pages are among them."""
    return list(islice(list_jobs(view, Selection(tenant=tenant), url=url), MAX_JOBS_WITH_ONE_ID))


def running_crawls(view: View, limit: int) -> list[JobStatus]:
    """The crawls that are running, the oldest first."""
    query = f"SELECT * FROM jobs WHERE state = 'crawling' AND {STILL_OPEN} ORDER BY created_at LIMIT ?"
    return list(statuses_of(view, view.db.execute(query, (limit,))))


def list_jobs(
    view: View,
    selection: Selection,
    states: Collection[JobState] = ALL_STATES,
    *,
    reason: str | None = None,
    idle_s: float | None = None,
    parent: str | None = None,
    url: str | None = None,
) -> Iterator[JobStatus]:
    """Lists jobs, the newest first: by when each ended, or else by when it arrived.

    `reason` is a code or a boundary. With `idle_s`, it lists only open jobs that have been idle that long.
    With `parent`, it lists only the pages of the crawl that has that id. With `url`, it lists only the jobs
    that asked for that page. A URL without a scheme stands for both http and https.
    """
    require_text(url or "", "the URL")
    require_text(parent or "", "--parent")
    values = selection.values | {
        "lost_until": view.answers_lost_until,
        "idle_since": float("inf") if idle_s is None else view.now - idle_s,
        "reason": reason,
        "parent": parent,
    }
    url_keys = None if url is None else ", ".join(map(str, keys_to_search(url)))
    if reason is not None:
        states = [state for state in states if state in ANSWERED]
    if idle_s is not None:
        states = [state for state in states if state in OPEN]

    def rows(tables: str, time: str, condition: str, order: str = "", **more: Any) -> sqlite3.Cursor:
        matches = f"{time} >= :since AND {selection.in_scope} AND {condition}"
        query = f"SELECT *, {time} AS listed_at FROM {tables} WHERE {matches} ORDER BY {order or time} DESC"
        return view.db.execute(query, values | more)

    wanted = f"state IN ({', '.join(repr(state) for state in ALL_STATES if state in states)})"
    wanted += "" if parent is None else f" AND {HAS_PARENT}"
    found = []
    if set(states) & set(ANSWERED):
        condition = wanted if reason is None else f"{wanted} AND {HAS_REASON}"
        found.append(rows(_candidates(view, "answers", url_keys, parent), "finished_at", condition))
    if set(states) & set(IN_LEDGER):
        condition = f"{wanted} AND {_IDLE_SINCE} <= :idle_since AND {STILL_OPEN}"
        found.append(rows(_candidates(view, "jobs", url_keys, parent), "created_at", condition))
    is_wanted = "sent_at <= :idle_since" + ("" if url_keys is None else f" AND url_key(url) IN ({url_keys})")
    suspects = f"(SELECT *, {SUSPECT_STATE} AS state FROM suspects CROSS JOIN requests USING (origin))"
    if parent is None:
        found.append(rows(suspects, "sent_at", f"{wanted} AND {is_wanted}", "+sent_at"))
    if parent is None and "not_read" in states:
        indexed = "INDEXED BY requests_by_url" if url_keys else "NOT INDEXED"
        unread = f"(SELECT *, 'not_read' AS state FROM requests {indexed}) AS requests"
        condition = f"origin BETWEEN :first AND :last AND {is_wanted} AND {unplaced('requests')}"
        for first, last in view.unread_origins():
            found.append(rows(unread, "sent_at", condition, "origin", first=first, last=last))
        found.append(rows(_BLOCKED, "sent_at", is_wanted, "sent_at DESC, origin"))
    return statuses_of(view, heapq.merge(*found, key=lambda row: row["listed_at"], reverse=True))


def _candidates(view: View, table: str, url_keys: str | None, parent: str | None) -> str:
    """SQL for the table `jobs` or `answers`, read through the index that leaves the fewest rows."""
    if url_keys is None:
        return f"{table} INDEXED BY {best_index(view, table, parent)}"
    return f"""(
        SELECT own.* FROM requests CROSS JOIN {table} AS own USING (origin)
        WHERE url_key(requests.url) IN ({url_keys}) AND own.page = '' AND own.url_hash IS NULL
        UNION ALL SELECT * FROM {table} WHERE url_hash IN ({url_keys})) AS {table}"""


def statuses_of(view: View, rows: Iterable[sqlite3.Row]) -> Iterator[JobStatus]:
    """The status of each row. An open job that changed partition while the cache was read is listed once."""
    seen: set[tuple[int, str]] = set()
    for row in rows:
        if row["state"] in ANSWERED:
            yield ended_status(view, row)
        elif row["state"] not in IN_LEDGER:
            yield _unplaced_status(view, row)
        elif row["origin"] is None or (row["origin"], row["page"]) not in seen:
            seen.add((row["origin"], row["page"]))
            yield _open_status(view, row)


def _unplaced_status(view: View, request: sqlite3.Row) -> JobStatus:
    """The status of a request that has neither an open job nor an answer."""
    status = _common_status(view, request)
    if status.state == "not_read":
        status.waiting_for, status.waiting_since = _why_not_read(view, request), status.sent_at
    elif status.state == "ending":
        status.waiting_for = "a transaction to close"
    return status


def _why_not_read(view: View, request: sqlite3.Row) -> str:
    query = "SELECT behind, is_committed FROM blocked WHERE origin = ?"
    if (blocked := view.db.execute(query, (request["origin"],)).fetchone()) is None:
        return "a worker to read it"
    if not blocked["is_committed"]:
        return "its own transaction to commit"
    partition, _ = unpack(request["origin"])
    where = f"{view.settings.names.requests} partition {partition} offset {blocked['behind']}"
    return f"the end of the open transaction at {where}"


def ended_status(view: View, answer: sqlite3.Row) -> JobStatus:
    """The status of a request that has an outcome, or that was a repeat."""
    details = msgspec.msgpack.decode(answer["details"], type=OutcomeDetails)
    status = _common_status(view, answer)
    _add_attempts(status, answer, details)
    status.finished_at = format_time(answer["finished_at"])
    status.reason, status.detail = answer["code"] or None, details.detail
    status.recovered = bool(answer["recovered"])
    status.parent_id, status.repeat_of = details.parent_id, details.repeat_of
    status.watch, status.round = details.watch, details.round
    status.crawl = progress_of(details.crawl) if details.crawl else None
    if answer["record"] is not None:
        topic = view.settings.names.rejected if status.reason else view.settings.names.accepted
        status.outcome_at = Origin(topic, *unpack(answer["record"]))
    return status


def _open_status(view: View, job: sqlite3.Row) -> JobStatus:
    details = msgspec.msgpack.decode(job["details"], type=OpenJobDetails)
    status = _common_status(view, job)
    _add_attempts(status, job, details)
    status.source = status.domain and view.source_of(status.domain)
    status.deadline = time_or_none(details.deadline)
    status.parent_id, status.is_sitemap = details.parent_id, details.is_sitemap
    if details.round:
        status.watch, status.round = details.round.watch, details.round.number
    waits = DomainWaits(view, view.domain(job["domain"]) or Domain(name=job["domain"]))
    explanation, next_at = waits.explain(decode_wait(job["wait"]), job["until"])
    status.cause, status.waiting_for = explanation.cause, explanation.words()
    status.next_at = time_or_none(next_at)
    status.waiting_since = time_or_none(job["idle_since"]) if job["idle_since"] <= view.now else None
    if status.state == "crawling":
        status.crawl = running_progress(view, job["key"].partition("/")[2], status.watch)
        status.waiting_since = status.crawl.answered_at if status.crawl else None
    return status


def _common_status(view: View, row: sqlite3.Row) -> JobStatus:
    tenant, batch, domain, source = view.db.execute(
        "SELECT tenant, batch, domain, source FROM scopes JOIN sources USING (domain) WHERE scope = ?",
        (row["scope"],),
    ).fetchone()
    origin = row["origin"]
    request = view.db.execute(
        """SELECT sent_at, url, redrive FROM requests WHERE origin = ?1
           UNION ALL SELECT sent_at, url, redrive FROM blocked WHERE origin = ?1""",
        (origin,),
    )
    sent_at, url, redrive = request.fetchone() or (None, None, None)
    return JobStatus(
        id=row["id"],
        state=row["state"],
        tenant=tenant,
        batch=batch or None,
        source=source or None,
        domain=domain or None,
        url=row["url"] or url,
        origin=None if origin is None else Origin(view.settings.names.requests, *unpack(origin)),
        sent_at=time_or_none(sent_at),
        redrive=msgspec.msgpack.decode(redrive, type=Redrive) if redrive else None,
    )


def _add_attempts(status: JobStatus, row: sqlite3.Row, details: OpenJobDetails | OutcomeDetails) -> None:
    status.attempts, status.polls = row["attempts"], row["polls"]
    status.provider, status.provider_job_id = details.provider, details.provider_job_id
    status.history = list(details.history)
