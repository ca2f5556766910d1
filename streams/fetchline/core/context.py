"""What the parts of the core share: one `Shared` for each worker, and one `Context` for each partition."""

from collections import deque
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from random import Random
from typing import Any

from msgspec import structs

from fetchline.core.calls import ProviderTraits
from fetchline.core.domains import robots
from fetchline.core.jobs.slots import Slots
from fetchline.core.providers.accounts import Account
from fetchline.core.state.agreement_rows import SettingsInForce
from fetchline.core.state.handoffs import JobMessage, JobReport
from fetchline.core.state.job_rows import Job
from fetchline.core.state.partitioning import partition_of
from fetchline.core.state.queues import digest
from fetchline.core.state.table import Table
from fetchline.core.step import Batch
from fetchline.messages.events import AlertKind, Event, EventType
from fetchline.messages.records import Record
from fetchline.messages.request import DIRECT, Format, Request
from fetchline.messages.stored import encode
from fetchline.messages.times import format_time
from fetchline.settings import Policy, Settings
from fetchline.settings.digest import public_digest

KAFKA_RECORD_LIMIT = 1_048_588
# No stored row derives from these keys of a policy. Any other key, a new one too, is part of the digest.
_READ_AT_EACH_USE = frozenset(
    {"allow_providers", "formats", "track_changes", "expect", "extract", "skip_checks"}
    | {"keep_raw", "user_agent", "headers", "headers_env", "max_body_bytes", "max_redirects"}
    | {"owner", "domains", "site_max_in_flight", "compare", "max_gone_ratio", "render_with"}
    | {"connect_timeout_s", "read_timeout_s", "attempt_timeout_s", "max_attempts", "retry_statuses"}
)

RequestCheck = Callable[[str, Request, tuple[Format, ...]], str | None]
"""Says why the named provider cannot serve a request in these formats, or returns None if it can."""


@dataclass
class EgressOutage:
    """What a worker knows of the faults of its own proxy, resolver or network."""

    since: float = 0
    failed_at: float = 0
    recovered_at: float = 0
    detail: str = ""
    alerting: set[int] = field(default_factory=set)
    """The worker's partitions that have raised the alert."""


@dataclass
class Shared:
    """The settings, call slots and provider accounts that all of a worker's partitions share."""

    settings: Settings
    partitions: int
    traits: Mapping[str, ProviderTraits] = field(default_factory=dict)
    check_request: RequestCheck = lambda provider, request, formats: None
    record_limits: dict[str, int] = field(default_factory=dict)
    """The largest record batch that each topic takes."""
    has_watches: bool = True
    """Whether the deployment has the topics and the ACLs that watches need."""

    def __post_init__(self) -> None:
        self.slots = Slots(self.settings.worker.concurrency)
        self.egress = EgressOutage()
        cooloff_s = self.settings.defaults.breaker_cooloff_s
        self.accounts = {name: Account(traits, cooloff_s) for name, traits in self.traits.items()}
        self._owned: Collection[int] = ()
        self.settings_digest = _digest_of_stored_parts(self.settings, self.traits)
        """A digest that changes with any setting that stored rows derive from."""
        self.in_force = SettingsInForce(public_digest(self.settings))

    def reload(self, settings: Settings, traits: Mapping[str, ProviderTraits], now: float) -> None:
        """Puts other settings in force. Call it while no engine is between `begin_step` and `end_step`.

        An account that stays keeps its breaker, its rate limiters and its count of jobs.
        """
        before, cooloff_s = self.settings, settings.defaults.breaker_cooloff_s
        self.settings, self.traits = settings, traits
        self.settings_digest = _digest_of_stored_parts(settings, traits)
        self.in_force = SettingsInForce(public_digest(settings))
        self.accounts = {name: self.accounts.get(name) or Account(traits[name], cooloff_s) for name in traits}
        for name, account in self.accounts.items():
            account.reconfigure(traits[name], cooloff_s, self._owned, self.partitions, now)
            if account.open_for and settings.providers.get(name) != before.providers.get(name):
                account.breaker.next_try_at = 0  # the change may be the cure, so a probe goes at once

    def set_owned_partitions(self, partitions: Collection[int]) -> None:
        self._owned = partitions
        self.egress.alerting.intersection_update(partitions)
        for account in self.accounts.values():
            account.set_owned_partitions(partitions, self.partitions)

    def record_limit(self, topic: str) -> int:
        return self.record_limits.get(topic, KAFKA_RECORD_LIMIT)


def _digest_of_stored_parts(settings: Settings, traits: Mapping[str, ProviderTraits]) -> str:
    return digest(
        _stored_part(settings.defaults),
        sorted((name, _stored_part(source)) for name, source in settings.sources.items()),
        sorted(settings.source_patterns.items()),
        sorted(traits.items()),
    )


def _stored_part(policy: Policy) -> tuple[str, dict[str, Any]]:
    values = structs.asdict(policy)
    return robots.agent_of(policy), {key: values[key] for key in values if key not in _READ_AT_EACH_USE}


class Context:
    """A partition's table, and the time and the batch of the step in progress. It lasts for one takeover."""

    def __init__(self, shared: Shared, partition: int, table: Table, rng: Random) -> None:
        self.shared = shared
        self.names = shared.settings.names
        self.partition = partition
        self.table = table
        self.index = table.index
        self.rng = rng
        self.now = 0.0
        self.batch = Batch()
        self.reports: deque[JobReport] = deque()
        """The reports of ended jobs that this step has yet to apply to their crawls and watches."""
        self.robots_cost = 0
        """The work that this step has spent on matching URLs against robots.txt."""
        self.crawl_rows = 0
        """How many rows this step has read or written for its crawls' links and children."""
        self._last_turn = 0.0

    @property
    def settings(self) -> Settings:
        """The settings in force. A reload replaces them between two steps."""
        return self.shared.settings

    @property
    def step_bytes(self) -> int:
        """An estimate of the size of the step's transaction so far: its records and its rows."""
        return self.batch.record_bytes + self.table.touched_bytes

    def owns(self, domain: str) -> bool:
        """Whether the domain belongs to this partition."""
        return partition_of(domain, self.shared.partitions) == self.partition

    def policy_of(self, job: Job) -> Policy:
        """The policy of the job's own domain, which sets its budgets wherever it is redirected."""
        return self.settings.policy_of(job.domain)

    def limit_of(self, name: str, job: Job) -> float:
        """One of the job's timing limits. The provider's own value applies unless the policy sets the key."""
        policy = self.policy_of(job)
        value: float = getattr(policy, name)
        providers_value: float | None = getattr(self.shared.traits.get(job.provider), name, None)
        return value if providers_value is None or policy.is_set(name) else providers_value

    def lacks_provider(self, job: Job) -> bool:
        """Whether the job's provider is missing from the settings."""
        return job.provider != DIRECT and job.provider not in self.shared.traits

    def next_turn(self) -> float:
        """A position at the back of a round robin. It is the time, but never the same twice."""
        self._last_turn = max(self.now, self._last_turn + 1e-6)
        return self._last_turn

    def send_to(self, domain: str, message: JobMessage) -> None:
        """Sends a record through the jobs topic to the partition that owns the domain."""
        partition = partition_of(domain, self.shared.partitions)
        self.batch.send(Record(self.names.jobs, partition, domain.encode(), encode(message)))

    def send_to_partition(self, partition: int, message: JobMessage) -> None:
        """Sends a record that concerns a partition itself, and none of its domains."""
        self.batch.send(Record(self.names.jobs, partition, None, encode(message)))

    def publish(self, event: Event) -> None:
        key = event.domain.encode() if event.domain else None
        self.batch.send(Record(self.names.events, None, key, encode(event)))
        self.batch.events.append(event)

    def event(self, kind: EventType, domain: str | None, **fields: Any) -> None:
        self.publish(Event(v=1, type=kind, at=format_time(self.now), domain=domain, **fields))

    def alert(self, kind: AlertKind, domain: str | None, detail: str, *, firing: bool, **fields: Any) -> None:
        """Publishes an alert, or its end. It is the operator's, unless `fields` names another `owner`."""
        fields.setdefault("owner", "operator")
        self.event(
            "alert", domain, alert=kind, status="firing" if firing else "cleared", detail=detail, **fields
        )

    def job_event(self, kind: EventType, job: Job, **fields: Any) -> None:
        fields.update(id=job.id, tenant=job.request.tenant, batch=job.request.batch, origin=job.origin)
        self.event(kind, job.current_domain, **fields)
