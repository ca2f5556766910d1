"""Stores the ledgers' own records in the cache: the changelog, and the jobs between partitions."""

from typing import Any, cast

import msgspec

from fetchline.core.jobs.blockers import job_blocker
from fetchline.core.jobs.states import State
from fetchline.core.jobs.waiting import route_of
from fetchline.core.state.decoding import decode_row, kind_of
from fetchline.core.state.domain_rows import Domain
from fetchline.core.state.handoffs import decode_job_message
from fetchline.core.state.job_rows import Job
from fetchline.core.state.progress import PROGRESS_KEY
from fetchline.kafka.records import Message
from fetchline.messages.urls import mask_password
from fetchline.queries.cache.tables import TRANSIT, Cache, OpenJobDetails

_WITH_VALUES = ("pause", "progress")
_pack = msgspec.msgpack.Encoder().encode


def store_changelog(cache: Cache, partition: int, messages: list[Message]) -> None:
    """Applies changelog records to the cache. Raises UnknownFormat, as a worker would."""
    jobs, domains, rows = [], [], []
    gone: dict[str, list[tuple[int, str]]] = {"jobs": [], "domains": [], "rows": []}
    for raw_key, value in {message.key or b"": message.value for message in messages}.items():
        key = raw_key.decode(errors="replace")
        kind, _, name = key.partition("/")
        if value is None:
            table = {Job.kind: "jobs", Domain.kind: "domains"}.get(kind, "rows")
            gone[table].append((partition, name if kind == Domain.kind else key))
        elif kind == Job.kind:
            jobs.append(_job_row(cache, partition, key, cast(Job, decode_row(key, value))))
        elif kind == Domain.kind:
            domain = cast(Domain, decode_row(key, value))
            domains.append((name, partition, _severity(domain), domain.jobs, value))
            cache.set_default_source(name)
        elif kind_of(key) in _WITH_VALUES:
            decode_row(key, value)  # refuses a newer format
            rows.append((partition, key, value))
        else:
            rows.append((partition, key, b""))
    db = cache.db
    db.executemany("DELETE FROM jobs WHERE partition = ? AND key = ?", gone["jobs"])
    db.executemany("DELETE FROM domains WHERE partition = ? AND domain = ?", gone["domains"])
    db.executemany("DELETE FROM rows WHERE partition = ? AND key = ?", gone["rows"])
    db.executemany("REPLACE INTO domains VALUES (?, ?, ?, ?, ?)", domains)
    db.executemany("REPLACE INTO rows VALUES (?, ?, ?)", rows)
    _store_jobs(cache, jobs)


def count_rows(cache: Cache, partition: int) -> int:
    """How many of the partition's changelog rows the cache holds, besides the progress row."""
    count: int = cache.one(
        """SELECT (SELECT count(*) FROM jobs WHERE partition = ?1 AND key < ?2)
                + (SELECT count(*) FROM domains WHERE partition = ?1)
                + (SELECT count(*) FROM rows WHERE partition = ?1)
                - (SELECT count(*) FROM rows WHERE partition = ?1 AND key = ?3)""",
        partition,
        TRANSIT,
        PROGRESS_KEY.decode(),
    )
    return count


def forget_partition(cache: Cache, partition: int) -> None:
    """Deletes a partition's cached rows, so that its changelog is read again from the start."""
    for table in ("jobs", "domains", "rows"):
        cache.db.execute(f"DELETE FROM {table} WHERE partition = ?", (partition,))
    cache.db.execute("DELETE FROM positions WHERE role IN ('state', 'jobs') AND partition = ?", (partition,))


def store_in_transit(cache: Cache, partition: int, messages: list[Message]) -> None:
    """Stores the jobs on the jobs topic that their ledger has not taken yet."""
    transits = ((message.offset, decode_job_message(message.value)) for message in messages)
    rows = [
        _job_row(cache, partition, _transit_key(offset), job)
        for offset, transit in transits
        if (job := transit.new or transit.handoff)
    ]
    _store_jobs(cache, rows)


def drop_transit_before(cache: Cache, partition: int, offset: int) -> None:
    cache.db.execute(
        "DELETE FROM jobs WHERE partition = ? AND key >= ? AND key < ?",
        (partition, TRANSIT, _transit_key(offset)),
    )


def _transit_key(offset: int) -> str:
    return f"{TRANSIT}{offset:020}"


def _store_jobs(cache: Cache, rows: list[tuple[Any, ...]]) -> None:
    # A job can end and its name be taken again within one fetch, and REPLACE runs no delete trigger.
    cache.db.executemany(
        """INSERT OR IGNORE INTO suspects (origin)
           SELECT origin FROM jobs WHERE partition = ?1 AND key = ?2 AND origin != ?3""",
        [row[:3] for row in rows],
    )
    cache.db.executemany("REPLACE INTO jobs VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)", rows)


def _job_row(cache: Cache, partition: int, key: str, job: Job) -> tuple[Any, ...]:
    request = job.request
    details = OpenJobDetails(
        provider=job.provider,
        provider_job_id=job.provider_job_id,
        history=job.history,
        current_domain=job.current_domain,
        blocker=job_blocker(job),
        route=None if job.state is State.POLLING else route_of(job),
        is_in_lane=job.route is not None,
        ready_at=job.ready_at,
        call=job.call,
        deadline=job.deadline,
    )
    return (
        partition,
        key,
        cache.origin(job.origin, job.created_at),
        cache.scope(request.tenant, request.batch, job.domain),
        job.created_at,
        job.leased_at if job.call else job.scheduled_at or job.ready_at or job.created_at,
        job.state.value,
        job.attempts,
        job.polls,
        job.id,
        request.url and mask_password(request.url),
        _pack(details),
    )


def _severity(domain: Domain) -> int:
    """A number that sorts domains by how much they need attention."""
    if domain.breaker.state != "closed":
        return 3 if domain.breaker.needs_review else 2
    return int(bool(domain.breaker.failures or domain.pace.lowered_rate))
