"""Stores the records of the public topics in the cache. Anyone may write to those, so none is trusted."""

import time
from hashlib import blake2b
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct

from fetchline.core.jobs.routing import domain_of, readable_request
from fetchline.kafka.records import Message
from fetchline.messages.events import Event
from fetchline.messages.outcome import CrawlCounts, Failure, Origin, OutcomeState
from fetchline.messages.parsing import Refusal, parse_request, readable_fields
from fetchline.messages.records import Headers
from fetchline.messages.request import DEFAULT_TENANT, Request, job_id_of
from fetchline.messages.times import parse_time
from fetchline.messages.urls import mask_password
from fetchline.queries.answers import Redrive
from fetchline.queries.cache import corrections, sums
from fetchline.queries.cache.tables import MAX_OFFSET, OFFSET_BITS, Cache, OutcomeDetails, pack

REDRIVE_HEADER = "fetchline-redrive"
MAX_TITLE_CHARS = 100

_MAX_CAUSE_CHARS = 200
_UNREADABLE = (ValueError, msgspec.DecodeError, RecursionError)
_NOT_HISTORY = ("submitted", "deferred", "breaker_probing", "watch_read")
_Count = Annotated[int, Meta(ge=0, le=2**31)]


class _Reason(Struct, gc=False):
    code: str
    detail: str


class _Page(Struct, gc=False):
    title: str | None = None


class _Outcome(Struct, kw_only=True, gc=False):
    """The fields of an outcome that the cache keeps. The decoder skips the rest without building them."""

    id: str
    state: OutcomeState
    tenant: str
    batch: str | None
    source: str | None
    domain: str | None
    url: str | None
    provider: str | None
    provider_job_id: str | None
    attempts: _Count
    polls: _Count
    history: tuple[Failure, ...]
    created_at: str
    finished_at: str
    origin: Origin
    parent_id: str | None = None
    watch: str | None = None
    round: int | None = None
    cost: float | None = None
    page: _Page | None = None
    crawl: CrawlCounts | None = None
    reason: _Reason | None = None


_decode_outcome = msgspec.json.Decoder(_Outcome).decode
_decode_event = msgspec.json.Decoder(Event).decode
_pack = msgspec.msgpack.Encoder().encode
_canonical = msgspec.json.Encoder(order="sorted").encode


def request_row(cache: Cache, partition: int, message: Message) -> tuple[Any, ...]:
    """A record of the requests topic as a row of the table `requests`."""
    request, redrive = _read_request(message.value), redrive_in(message.headers)
    url = request.url and mask_password(request.url)
    return (
        pack(partition, message.offset),
        cache.scope(request.tenant, request.batch, domain_of(request, cache.settings.defaults)),
        time.time() if message.sent_at is None else message.sent_at,
        job_id_of(request.id, partition, message.offset),
        url,
        _digest(request.tenant, request.batch, url),
        None if request.params is None else _digest(request.params),
        redrive and _pack(redrive),
    )


def store_requests(cache: Cache, partition: int, messages: list[Message]) -> None:
    rows = [request_row(cache, partition, message) for message in messages]
    redrives = [
        (redrive.at, redrive.by, redrive.note or "", row[1])
        for row, message in zip(rows, messages, strict=True)
        if (redrive := redrive_in(message.headers))
    ]
    cache.db.executemany("INSERT INTO requests VALUES (?, ?, ?, ?, ?, ?, ?, ?)", rows)
    cache.db.executemany(
        "INSERT INTO redrives VALUES (?, ?, ?, ?, 1) ON CONFLICT DO UPDATE SET count = count + 1", redrives
    )
    sums.add(cache, sums.REQUESTS, "origin BETWEEN ? AND ?", rows[0][0], rows[-1][0])


def store_outcomes(role: str, cache: Cache, partition: int, messages: list[Message]) -> None:
    rows = []
    for message in messages:
        try:
            outcome = _decode_outcome(message.value or b"")
            created_at, finished_at = parse_time(outcome.created_at), parse_time(outcome.finished_at)
            details = _pack(_details(outcome))
        except (*_UNREADABLE, OverflowError) as error:
            _note_unreadable(cache, role, partition, message, error)
            continue
        if outcome.domain and outcome.source:
            cache.set_workers_source(outcome.domain, outcome.source)
        rows.append(
            (
                cache.origin(outcome.origin, created_at),
                "" if outcome.parent_id is None else outcome.id,
                cache.scope(outcome.tenant, outcome.batch, outcome.domain),
                finished_at,
                outcome.state,
                outcome.reason.code if outcome.reason else "",
                outcome.attempts,
                outcome.polls,
                outcome.cost or 0,
                outcome.id,
                outcome.url,
                _digest(outcome.tenant, outcome.batch, outcome.url),
                pack(partition, message.offset),
                redrive_in(message.headers) is not None,
                details,
            )
        )
    _store_answers(cache, rows)


def store_events(cache: Cache, partition: int, messages: list[Message]) -> None:
    """Stores `duplicate` events as answers, and the events that are not about one job as history."""
    repeats, others = [], []
    for message in messages:
        try:
            event = _decode_event(message.value or b"")
            at = parse_time(event.at)
        except _UNREADABLE as error:
            _note_unreadable(cache, "events", partition, message, error)
            continue
        if event.type == "duplicate" and event.origin and event.first:
            origin = cache.origin(event.origin, at)
            scope = cache.scope(event.tenant or DEFAULT_TENANT, event.batch, event.domain)
            details = _pack(OutcomeDetails(repeat_of=event.first.origin))
            repeats.append(
                (origin, "", scope, at, "repeat", "", 0, 0, 0, event.id, None, None, None, 0, details)
            )
        elif event.type not in _NOT_HISTORY:
            others.append(
                (at, event.domain, message.value, event.alert if event.status == "firing" else None)
            )
    _store_answers(cache, repeats)
    cache.db.executemany("INSERT INTO events VALUES (?, ?, ?, ?)", others)


def store_commands(cache: Cache, partition: int, messages: list[Message]) -> None:
    rows = [
        (partition, message.offset, message.sent_at or time.time(), message.value) for message in messages
    ]
    cache.db.executemany("INSERT INTO commands VALUES (?, ?, ?, ?)", rows)


def redrive_in(headers: Headers) -> Redrive | None:
    """The first valid redrive header, if there is one."""
    for name, value in headers:
        if name == REDRIVE_HEADER:
            try:
                redrive = msgspec.json.decode(value or b"", type=Redrive)
                parse_time(redrive.at)
                _pack(redrive)
            except (*_UNREADABLE, OverflowError):
                continue
            return redrive
    return None


def _note_unreadable(cache: Cache, role: str, partition: int, message: Message, error: Exception) -> None:
    """Counts a record that was skipped. If it answered a request, that request will seem to be missing."""
    where = f"{cache.settings.names.prefix}.{role} partition {partition} offset {message.offset}"
    cache.set_fact("unreadable records", (cache.fact("unreadable records") or 0) + 1)
    cache.set_fact("last unreadable", f"{where}: {mask_password(str(error))[:_MAX_CAUSE_CHARS]}")


def _store_answers(cache: Cache, rows: list[Any]) -> None:
    """Stores outcomes and repeats, and marks those that are a second answer or that answer no request.

    Their requests are always stored first, unless Kafka had expired them.
    """
    if not rows:
        return
    last = cache.one("SELECT max(answer) FROM answers") or 0
    cache.db.executemany(
        f"""INSERT INTO answers VALUES (NULL, {"?, " * len(rows[0])} CASE
            WHEN EXISTS (SELECT 1 FROM answers WHERE origin = ?1 AND page = ?2) THEN 'doubled'
            WHEN EXISTS (SELECT 1 FROM requests WHERE origin = ?1) THEN NULL
            WHEN ?1 & {MAX_OFFSET} >= coalesce((SELECT unbroken_from FROM positions
                WHERE role = 'requests' AND partition = ?1 >> {OFFSET_BITS}), 0) THEN 'unasked' END, 0,
            CASE WHEN ?2 != '' OR NOT EXISTS (SELECT 1 FROM requests WHERE origin = ?1)
                THEN url_key(?11) END)""",
        rows,
    )
    cache.db.execute(
        "DELETE FROM suspects WHERE origin IN (SELECT origin FROM answers WHERE answer > ? AND page = '')",
        (last,),
    )
    sums.add(cache, sums.ANSWERS, "answer > ?", last)
    sums.add(cache, sums.ENDINGS, "answer > ?", last)
    corrections.restamp_answered(cache, last)
    corrections.mark_recovered(cache, last)
    cache.db.execute(
        """INSERT INTO throughput SELECT CAST(finished_at AS INTEGER), state, count(*)
           FROM answers NOT INDEXED WHERE answer > ? GROUP BY 1, 2
           ON CONFLICT DO UPDATE SET count = count + excluded.count""",
        (last,),
    )


def _details(outcome: _Outcome) -> OutcomeDetails:
    return OutcomeDetails(
        provider=outcome.provider,
        detail=_summary(outcome),
        provider_job_id=outcome.provider_job_id,
        history=outcome.history,
        parent_id=outcome.parent_id,
        watch=outcome.watch,
        round=outcome.round,
        crawl=outcome.crawl,
    )


def _summary(outcome: _Outcome) -> str | None:
    if outcome.reason:
        return mask_password(outcome.reason.detail)
    if outcome.crawl:
        return f"{outcome.crawl.accepted} of {outcome.crawl.pages} pages accepted"
    return outcome.page.title[:MAX_TITLE_CHARS] if outcome.page and outcome.page.title else None


def _digest(*parts: object) -> int:
    return int.from_bytes(blake2b(_canonical(parts), digest_size=6).digest(), signed=True)


def _read_request(value: bytes | None) -> Request:
    """Parses a request. For one that the workers will refuse, gives the fields of its rejection."""
    try:
        return parse_request(value)
    except (Refusal, RecursionError):
        return readable_request(readable_fields(value))
