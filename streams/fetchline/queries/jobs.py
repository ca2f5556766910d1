"""Finds jobs, wherever each stands, and tells their stories."""

import heapq
import sqlite3
from collections.abc import Collection, Iterable, Iterator
from typing import Any, get_args

import msgspec

from fetchline.messages.outcome import Origin
from fetchline.messages.times import format_time
from fetchline.queries.answers import JobState, JobStatus, Pointer, Redrive
from fetchline.queries.cache.tables import (
    TRANSIT,
    OpenJobDetails,
    OutcomeDetails,
    unanswered,
    unpack,
    unplaced,
)
from fetchline.queries.view import Selection, View, require_text, time_or_none
from fetchline.queries.waits import waiting_for

ALL_STATES: tuple[JobState, ...] = get_args(JobState)
IN_LEDGER: tuple[JobState, ...] = ("pending", "leased", "polling", "retry_pending")
OPEN: tuple[JobState, ...] = ("not_read", *IN_LEDGER, "ending")
ANSWERED: tuple[JobState, ...] = ("accepted", "rejected", "failed_terminal", "repeat")
MAX_STORIES = 100

SUSPECT_STATE = (
    "CASE WHEN NOT sure THEN 'ending' WHEN sent_at <= :lost_until THEN 'expired' ELSE 'missing' END"
)
# `:reason` is a code or a boundary.
HAS_REASON = "(code = :reason OR (code > :reason || '.' AND code < :reason || '/'))"
_BLOCKED = "(SELECT *, 'not_read' AS state FROM blocked)"


def find_job(view: View, job_id: str, tenant: str | None = None) -> list[JobStatus]:
    """Every request with this id, the newest first. None means that it is unknown."""
    require_text(job_id, "the id")
    selection = Selection(tenant=tenant)
    values = selection.values | {"id": job_id, "lost_until": view.answers_lost_until}

    def rows(table: str, condition: str, order: str, more: str = "") -> sqlite3.Cursor:
        matches = f"id = :id AND {selection.in_scope} AND {condition}"
        query = f"SELECT *{more} FROM {table} WHERE {matches} ORDER BY {order} DESC LIMIT {MAX_STORIES}"
        return view.db.execute(query, values)

    state = f", CASE WHEN sure IS NULL THEN 'not_read' ELSE {SUSPECT_STATE} END AS state"
    requests = rows("requests LEFT JOIN suspects USING (origin)", unplaced("requests"), "+sent_at", state)
    stories = [
        *(unplaced_story(view, row) for row in requests),
        *(unplaced_story(view, row) for row in rows(_BLOCKED, "1", "sent_at")),
        *_open_stories(view, rows("jobs", unanswered("jobs"), "+created_at")),
        *(ended_story(view, row) for row in rows("answers", "1", "+finished_at")),
    ]
    return sorted(stories, key=lambda story: story.sent_at or story.finished_at or "", reverse=True)


def list_jobs(
    view: View,
    selection: Selection,
    states: Collection[JobState] = ALL_STATES,
    *,
    reason: str | None = None,
    idle_s: float | None = None,
) -> Iterator[JobStatus]:
    """The newest first: by when it ended, or else by when it came.

    `reason` is a code or a boundary. With `idle_s`, only open jobs that could have moved that long ago.
    """
    values = selection.values | {
        "lost_until": view.answers_lost_until,
        "idle_since": float("inf") if idle_s is None else view.now - idle_s,
        "reason": reason,
    }
    if reason is not None or idle_s is not None:
        states = [state for state in states if state in (OPEN if reason is None else ANSWERED)]

    def rows(tables: str, time: str, condition: str, order: str = "", **more: Any) -> sqlite3.Cursor:
        matches = f"{time} >= :since AND {selection.in_scope} AND {condition}"
        query = f"SELECT *, {time} AS listed_at FROM {tables} WHERE {matches} ORDER BY {order or time} DESC"
        return view.db.execute(query, values | more)

    wanted = f"state IN ({', '.join(repr(state) for state in ALL_STATES if state in states)})"
    found = []
    if set(states) & set(ANSWERED):
        condition = wanted if reason is None else f"{wanted} AND {HAS_REASON}"
        found.append(rows("answers INDEXED BY answers_by_time", "finished_at", condition))
    if set(states) & set(IN_LEDGER):
        condition = f"{wanted} AND idle_since <= :idle_since AND {unanswered('jobs')}"
        found.append(rows("jobs INDEXED BY jobs_by_time", "created_at", condition))
    suspects = f"(SELECT *, {SUSPECT_STATE} AS state FROM suspects CROSS JOIN requests USING (origin))"
    found.append(rows(suspects, "sent_at", f"{wanted} AND sent_at <= :idle_since", "+sent_at"))
    if "not_read" in states:
        unread = "(SELECT *, 'not_read' AS state FROM requests NOT INDEXED) AS requests"
        condition = f"origin BETWEEN :first AND :last AND sent_at <= :idle_since AND {unplaced('requests')}"
        for first, last in view.unread_origins():
            found.append(rows(unread, "sent_at", condition, "origin", first=first, last=last))
        found.append(rows(_BLOCKED, "sent_at", "sent_at <= :idle_since", "sent_at DESC, origin"))
    seen: set[int] = set()
    for row in heapq.merge(*found, key=lambda row: row["listed_at"], reverse=True):
        if row["state"] in ANSWERED:
            yield ended_story(view, row)
        elif row["state"] in IN_LEDGER:
            yield from _open_stories(view, [row], seen)
        else:
            yield unplaced_story(view, row)


def unplaced_story(view: View, request: sqlite3.Row) -> JobStatus:
    """Of a request that has neither a job nor an answer."""
    story = _story(view, request)
    if story.state == "not_read":
        story.waiting_for, story.waiting_since = _why_not_read(view, request), story.sent_at
    elif story.state == "ending":
        story.waiting_for = "a transaction to close"
    return story


def _why_not_read(view: View, request: sqlite3.Row) -> str:
    query = "SELECT behind, is_committed FROM blocked WHERE origin = ?"
    if (blocked := view.db.execute(query, (request["origin"],)).fetchone()) is None:
        return "a worker to read it"
    if not blocked["is_committed"]:
        return "its own transaction to commit"
    partition, _ = unpack(request["origin"])
    where = f"{view.settings.names.requests} partition {partition} offset {blocked['behind']}"
    return f"the end of the open transaction at {where}"


def ended_story(view: View, answer: sqlite3.Row) -> JobStatus:
    details = msgspec.msgpack.decode(answer["details"], type=OutcomeDetails)
    story = _story(view, answer)
    _add_effort(story, answer, details)
    story.finished_at = format_time(answer["finished_at"])
    story.reason, story.detail = answer["code"] or None, details.detail
    story.parent_id, story.repeat_of = details.parent_id, details.repeat_of
    if answer["record"] is not None:
        names = view.settings.names
        story.outcome_at = Pointer(
            names.rejected if story.reason else names.accepted, *unpack(answer["record"])
        )
    return story


def _open_stories(
    view: View, jobs: Iterable[sqlite3.Row], seen: set[int] | None = None
) -> Iterator[JobStatus]:
    """A job that changed partition while we read is on both, and is told once."""
    seen = set() if seen is None else seen
    for job in jobs:
        if job["origin"] is not None and job["origin"] in seen:
            continue
        seen.add(job["origin"])
        details = msgspec.msgpack.decode(job["details"], type=OpenJobDetails)
        story = _story(view, job)
        _add_effort(story, job, details)
        story.deadline = format_time(details.deadline)
        story.waiting_for, next_at = waiting_for(view, details, in_transit=job["key"].startswith(TRANSIT))
        story.next_at = time_or_none(next_at)
        story.waiting_since = time_or_none(job["idle_since"]) if job["idle_since"] <= view.now else None
        yield story


def _story(view: View, row: sqlite3.Row) -> JobStatus:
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


def _add_effort(story: JobStatus, row: sqlite3.Row, details: OpenJobDetails | OutcomeDetails) -> None:
    story.attempts, story.polls = row["attempts"], row["polls"]
    story.provider, story.provider_job_id = details.provider, details.provider_job_id
    story.history = list(details.history)
