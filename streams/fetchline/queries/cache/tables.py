"""What the cache's writers and readers share: packed offsets, single values, scopes and details."""

import sqlite3
from functools import lru_cache
from hashlib import blake2b
from typing import Any, NamedTuple

import msgspec
from msgspec import Struct

from fetchline.core.jobs.causes import Cause
from fetchline.core.state.job_rows import Round
from fetchline.core.state.progress import PROGRESS_KEY, Progress
from fetchline.core.state.queues import Route
from fetchline.messages.outcome import CrawlCounts, Failure, Origin
from fetchline.settings import Settings

OFFSET_BITS = 47
MAX_OFFSET = 2**OFFSET_BITS - 1
MAX_PARTITION = 2**16 - 1
TRANSIT = "transit/"
"""With an offset of the jobs topic, the key of a job that is on its way to a partition."""
STILL_OPEN = """NOT EXISTS (
    SELECT 1 FROM answers AS its WHERE its.origin = jobs.origin AND its.page IN ('', jobs.page))"""
"""An SQL condition on `jobs`: neither the job nor its crawl has ended since the ledgers were read."""
_NEW_SCOPE = """INSERT INTO scopes
    SELECT new, ?1, ?2, ?3, coalesce((SELECT rollup FROM scopes WHERE tenant = ?1 AND batch = ?2), new)
    FROM (SELECT coalesce(max(scope), 0) + 1 AS new FROM scopes) RETURNING scope"""


def unanswered(table: str) -> str:
    """An SQL condition: the request in `table.origin` has no outcome, and was not a repeat."""
    return f"NOT EXISTS (SELECT 1 FROM answers AS its WHERE its.origin = {table}.origin AND its.page = '')"


def unplaced(table: str) -> str:
    """An SQL condition: the request in `table.origin` has neither an answer nor an open job."""
    own_job = f"SELECT 1 FROM jobs WHERE jobs.origin = {table}.origin AND jobs.page = ''"
    return f"{unanswered(table)} AND NOT EXISTS ({own_job})"


def params_of(table: str) -> str:
    """SQL for the hash of the `params` of the request in `table.origin`."""
    return f"(SELECT params FROM requests WHERE origin = {table}.origin)"


def is_same_job(later: str, earlier: str) -> str:
    """An SQL condition on two rows of `answers`: their requests asked for the same job."""
    return f"""{later}.id = {earlier}.id AND {later}.name = {earlier}.name
               AND coalesce({params_of(later)} = {params_of(earlier)}, 1)"""


def hash_of(data: bytes) -> int:
    """A hash of 64 bits, which SQLite stores as an integer."""
    return int.from_bytes(blake2b(data, digest_size=8).digest(), signed=True)


def pack(partition: int, offset: int) -> int:
    """Packs a partition and an offset into one integer that sorts by both."""
    return partition << OFFSET_BITS | offset


def unpack(place: int) -> tuple[int, int]:
    return place >> OFFSET_BITS, place & MAX_OFFSET


class Wait(Struct, array_like=True, frozen=True, gc=False):
    """All that decides what an open job waits for, apart from its domain and its own timer.

    It is stored packed in one column, by which a domain's jobs are counted.
    """

    provider: str
    tenant: str
    cause: Cause | None
    """The job's own blocker. None if it is ready."""
    route: Route | None
    """The route of the job's next call. None if that is a poll, or if there is none."""
    call: str | None
    in_transit: bool
    has_ended: bool
    """It is on its way to the partition that publishes its outcome."""


decode_wait = lru_cache(maxsize=4096)(msgspec.msgpack.Decoder(Wait).decode)


class OpenJobDetails(Struct, array_like=True, gc=False):
    """The parts of an open job that no query filters by. They are stored packed in one column."""

    provider: str
    provider_job_id: str | None
    history: tuple[Failure, ...]
    deadline: float | None
    """None for a crawl with the default deadline, which moves on for as long as its site answers."""
    parent_id: str | None
    is_sitemap: bool
    round: Round | None


class OutcomeDetails(Struct, array_like=True, omit_defaults=True, gc=False):
    """The parts of an outcome that no query filters by. They are stored packed in one column."""

    provider: str | None = None
    detail: str | None = None
    provider_job_id: str | None = None
    history: tuple[Failure, ...] = ()
    parent_id: str | None = None
    repeat_of: Origin | None = None
    watch: str | None = None
    round: int | None = None
    crawl: CrawlCounts | None = None


class RequestsTopic(NamedTuple):
    """The requests topic as it is now."""

    id: str
    partitions: int
    read_from: float
    """Jobs made before this came from an earlier topic of the same name, so their offsets mean nothing."""


class Cache:
    """An open cache database. `schema.sql` describes its tables."""

    def __init__(self, db: sqlite3.Connection, settings: Settings, requests: RequestsTopic) -> None:
        self.db, self.settings, self.requests = db, settings, requests
        self._scopes: dict[tuple[str, str | None, str | None], int] = {}
        self._sources: dict[str, str] = {}

    def one(self, query: str, *values: object) -> Any:
        """The first column of the first row, or None if there is no row."""
        row = self.db.execute(query, values).fetchone()
        return None if row is None else row[0]

    def fact(self, name: str) -> Any:
        """A named value from the table `facts`, or None."""
        return self.one("SELECT value FROM facts WHERE name = ?", name)

    def set_fact(self, name: str, value: float | str) -> None:
        self.db.execute("REPLACE INTO facts VALUES (?, ?)", (name, value))

    def advance_fact(self, name: str, value: float) -> None:
        """Sets a value, unless it is already higher."""
        self.set_fact(name, max(value, self.fact(name) or 0))

    def position(self, role: str, partition: int) -> int:
        """The offset at which the next read of a partition starts."""
        return self.one("SELECT next FROM positions WHERE role = ? AND partition = ?", role, partition) or 0

    def origin(self, origin: Origin, created_at: float) -> int | None:
        """The packed place of a request, or None if it is not in the current requests topic."""
        ours = origin.topic == self.settings.names.requests and created_at >= self.requests.read_from
        possible = 0 <= origin.partition <= MAX_PARTITION and 0 <= origin.offset <= MAX_OFFSET
        return pack(origin.partition, origin.offset) if ours and possible else None

    def scope(self, tenant: str, batch: str | None, domain: str | None) -> int:
        """The id of this combination of tenant, batch and domain, which is created if it is new."""
        scope = self._scopes.get((tenant, batch, domain))
        if scope is None:
            key = (tenant, batch or "", domain or "")
            scope = self.one("SELECT scope FROM scopes WHERE tenant = ? AND batch = ? AND domain = ?", *key)
            if scope is None:
                scope = self.one(_NEW_SCOPE, *key)
                self.set_default_source(domain or "")
            if len(self._scopes) > 100_000:
                self.forget_scopes()
            self._scopes[tenant, batch, domain] = scope
        return scope

    def forget_scopes(self) -> None:
        """Drops what is remembered of the tables `scopes` and `sources`. Call it after deleting from them."""
        self._scopes, self._sources = {}, {}

    def set_default_source(self, domain: str) -> None:
        """Records the domain's source by this machine's settings, unless one is recorded."""
        self.db.execute(
            "INSERT OR IGNORE INTO sources VALUES (?, ?)", (domain, self.settings.source_of(domain))
        )

    def set_workers_source(self, domain: str, source: str) -> None:
        """Records the source that a worker gave, which wins because this machine may lack their [sources]."""
        if self._sources.get(domain) != source:
            self._sources[domain] = source
            self.db.execute("REPLACE INTO sources VALUES (?, ?)", (domain, source))

    def progress(self, partition: int) -> Progress:
        stored = self.one(
            "SELECT value FROM rows WHERE partition = ? AND key = ?", partition, PROGRESS_KEY.decode()
        )
        return Progress() if stored is None else msgspec.json.decode(stored, type=Progress)
