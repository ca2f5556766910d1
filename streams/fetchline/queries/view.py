"""A consistent view of the cache, and the filters that queries share."""

import math
import time
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any

import msgspec
from msgspec import Struct, structs

from fetchline.core.agreement import partitions_by_digest
from fetchline.core.pauses import PauseIndex
from fetchline.core.state.command_rows import Pause
from fetchline.core.state.domain_rows import Domain
from fetchline.core.state.partitioning import partition_of
from fetchline.core.state.progress import Progress
from fetchline.errors import UsageError
from fetchline.messages.command import Command
from fetchline.messages.times import format_time
from fetchline.queries.answers import Freshness, OpenTransaction
from fetchline.queries.cache.tables import MAX_OFFSET, Cache, decode_wait, pack
from fetchline.settings import Policy

# A domain's source, over `domains` and `sources`. Its row follows the workers' settings, so that comes first.
DOMAINS_SOURCE = """(SELECT CASE WHEN stored = '' THEN domain ELSE coalesce(stored, source) END
                     FROM (SELECT json_extract(CAST(value AS TEXT), '$.source') AS stored))"""

decode_domain = msgspec.json.Decoder(Domain).decode


class Selection(Struct, frozen=True, kw_only=True):
    """The filters of a query. All that are given must match."""

    tenant: str | None = None
    batch: str | None = None
    source: str | None = None
    domain: str | None = None
    since: float | None = None

    def __post_init__(self) -> None:
        for name, value in self.names.items():
            require_text(value, f"--{name}")

    @property
    def names(self) -> dict[str, str]:
        given = {"tenant": self.tenant, "batch": self.batch, "source": self.source, "domain": self.domain}
        return {name: value for name, value in given.items() if value is not None}

    @property
    def in_scope(self) -> str:
        """An SQL condition on the column `scope`. Its parameters are in `values`.

        The `+` keeps SQLite from choosing an index by this condition.
        """
        return f"+scope IN ({self.scopes})" if self.names else "1"

    @property
    def scopes(self) -> str:
        """SQL for the scopes that match, if any name is given."""
        tables = "scopes" if self.source is None else "scopes JOIN sources USING (domain)"
        return f"SELECT scope FROM {tables} WHERE {' AND '.join(f'{name} = :{name}' for name in self.names)}"

    @property
    def spans_domains(self) -> bool:
        """Whether it selects all the domains of its tenants and batches, so that rollups can answer it."""
        return self.domain is None and self.source is None

    @property
    def in_domains(self) -> str:
        """An SQL condition on the table `domains`, by the domain and the source alone."""
        source = f"(SELECT {DOMAINS_SOURCE} FROM sources WHERE sources.domain = domains.domain)"
        columns = {"domain": "domain", "source": source}
        return " AND ".join(f"{sql} = :{name}" for name, sql in columns.items() if name in self.names) or "1"

    @property
    def in_tenants_domains(self) -> str:
        """An SQL condition on the column `domain`: the selected tenant, if any, has had jobs there."""
        return "1" if self.tenant is None else "domain IN (SELECT domain FROM scopes WHERE tenant = :tenant)"

    @property
    def values(self) -> dict[str, Any]:
        return {**self.names, "since": self.since or 0}


class View:
    """One snapshot of a deployment. It is valid only during the call that it was passed to."""

    def __init__(
        self, cache: Cache, ledgers: int, workers: int | None, open_transactions: list[OpenTransaction]
    ) -> None:
        self.cache, self.db, self.settings = cache, cache.db, cache.settings
        self.ledgers, self.workers, self.open_transactions = ledgers, workers, open_transactions
        self.now = time.time()
        self._defined: set[str] = set()

    def freshness(self) -> Freshness:
        complete_from = max(self.answers_lost_until, self.cache.fact("pruned until") or 0)
        return Freshness(
            at=format_time(self.now),
            workers=self.workers,
            oldest_request=time_or_none(self.cache.one("SELECT min(sent_at) FROM requests")),
            complete_from=time_or_none(complete_from),
            open_transactions=self.open_transactions,
            has_unseen_requests=self.has_unseen_requests,
            unreadable_records=self.cache.fact("unreadable records") or 0,
            last_unreadable=self.cache.fact("last unreadable"),
            settings=self.settings_digests,
        )

    @property
    def settings_digests(self) -> dict[str, list[int]]:
        """The partitions that last ran under each digest of the settings."""
        return partitions_by_digest(
            {number: each.agreement.own for number, each in enumerate(self.progress) if each.agreement}
        )

    @property
    def has_unseen_requests(self) -> bool:
        requests = self.settings.names.requests
        return any(each.topic == requests and not each.fully_read for each in self.open_transactions)

    @property
    def watches_topic_problem(self) -> str | None:
        """Why the watches topic could not be read, if it could not."""
        return self.cache.fact("watches topic problem") or None

    @cached_property
    def answers_lost_until(self) -> float:
        """A request that was sent before this may have had an outcome that we never saw."""
        return self.cache.fact("answers lost until") or 0

    @cached_property
    def progress(self) -> list[Progress]:
        return [self.cache.progress(partition) for partition in range(self.ledgers)]

    @cached_property
    def pauses(self) -> list[Pause]:
        """All pauses. A source's or a provider's pause is stored on every partition, but is listed once."""
        return list({pause.name: pause for index in self.pause_indexes for pause in index.all()}.values())

    def pauses_for(self, domain: str) -> PauseIndex:
        """The pauses as the partition that owns the domain has them."""
        return self.pause_indexes[partition_of(domain, self.ledgers) if self.pauses else 0]

    def still_has(self, command: Command) -> bool:
        """Whether a pause, a domain or an open job names the command's source and provider."""
        query = f"SELECT 1 FROM domains JOIN sources USING (domain) WHERE {DOMAINS_SOURCE} = ?"
        if command.provider is None and self.cache.one(query, command.source):
            return True
        if any(
            command.source in (None, pause.command.source)
            and command.provider in (None, pause.command.provider)
            for pause in self.pauses
        ):
            return True
        return command.source is None and any(
            decode_wait(packed).provider == command.provider
            for (packed,) in self.db.execute("SELECT DISTINCT wait FROM jobs INDEXED BY jobs_by_wait")
        )

    def define(self, name: str, test: Callable[..., bool]) -> None:
        """Offers a function to SQL, only once, since SQLite refuses to replace one while a query is open."""
        if name not in self._defined:
            self._defined.add(name)
            self.db.create_function(name, -1, test)

    def domain(self, name: str) -> Domain | None:
        stored = self.cache.one("SELECT value FROM domains WHERE domain = ?", name)
        return decode_domain(stored) if stored else None

    def source_of(self, domain: str) -> str:
        """The domain's source: as the workers recorded it, or else by this machine's settings."""
        tables = "sources LEFT JOIN domains USING (domain)"
        known: str | None = self.cache.one(f"SELECT {DOMAINS_SOURCE} FROM {tables} WHERE domain = ?", domain)
        return known or self.settings.source_of(domain)

    def policy_of(self, domain: Domain) -> Policy:
        """The domain's policy. The keys of `PolicyInForce` are the workers', and the rest this machine's."""
        policy = self.settings.policy_of(domain.name)
        return structs.replace(policy, **structs.asdict(domain.policy)) if domain.policy else policy

    @cached_property
    def pause_indexes(self) -> list[PauseIndex]:
        """The pauses of each partition."""
        query = (
            "SELECT value FROM rows WHERE partition = ? AND (key GLOB 'pause/*' OR key GLOB 'tenant_pause/*')"
        )
        indexes = []
        for partition in range(self.ledgers):
            pauses = [
                msgspec.json.decode(value, type=Pause) for (value,) in self.db.execute(query, (partition,))
            ]
            indexes.append(PauseIndex(pauses, self.source_of))
        return indexes

    def unread_origins(self) -> Iterator[tuple[int, int]]:
        """For each partition of the requests, the first and last origin that no ledger had read."""
        for partition in range(self.cache.requests.partitions):
            yield pack(partition, self.cache.fact(f"routed {partition}") or 0), pack(partition, MAX_OFFSET)


def time_or_none(seconds: float | None) -> str | None:
    return format_time(seconds) if seconds and seconds < math.inf else None


def require_text(value: str, name: str) -> None:
    """Raises UsageError for an argument that is not UTF-8, which Python decodes to lone surrogates."""
    try:
        value.encode()
    except UnicodeEncodeError:
        raise UsageError(f"{name} is not valid UTF-8") from None
