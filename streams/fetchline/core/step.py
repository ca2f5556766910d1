"""What goes into one step of a partition, and what comes out."""

from collections import Counter
from dataclasses import dataclass, field
from typing import NamedTuple

from fetchline.core.calls import Answered, Call, Result
from fetchline.core.state.job_rows import JobKey
from fetchline.core.state.table import Changes
from fetchline.messages.due import Due
from fetchline.messages.events import Event
from fetchline.messages.outcome import Origin, Outcome
from fetchline.messages.records import Headers, Record
from fetchline.settings import Settings


class Received(NamedTuple):
    """A record of the requests, control, watches or jobs topic."""

    topic: str
    partition: int
    offset: int
    sent_at: float | None
    value: bytes | None
    headers: Headers = ()
    key: bytes | None = None

    @property
    def origin(self) -> Origin:
        return Origin(self.topic, self.partition, self.offset)


class Position(NamedTuple):
    """Moves an input position past offsets that hold nothing to read, such as markers and aborted records."""

    topic: str
    partition: int
    offset: int


class Gap(NamedTuple):
    """Reports that Kafka deleted offsets [start, end) before they were read."""

    topic: str
    partition: int
    start: int
    end: int


class TopicSeen(NamedTuple):
    """Reports the id that an input topic has now, which changes if the topic is created again."""

    topic: str
    topic_id: str
    adopted: bool = True
    recreated: bool = False
    """Whether this is not the topic that the deployment was made with."""


class Finished(NamedTuple):
    """The result of a call, or the news of its answer, with the job and the lease that it belongs to."""

    job: str
    token: int
    result: Result | Answered
    answer_s: float = 0
    """How long the call took to be answered; 0 if it was given up."""
    sent_at: float = 0
    """When the call really began, which may be later than the core planned; 0 if that is unknown."""
    settings: Settings | None = None
    """The settings that the call was leased under; None for those in force."""


Input = Received | Position | Gap | TopicSeen | Event


@dataclass(slots=True)
class Batch:
    """One transaction, and the effects that may start once it is committed."""

    records: list[Record] = field(default_factory=list)
    record_bytes: int = 0
    changes: Changes = field(default_factory=lambda: Changes({}, {}))

    calls: list[Call] = field(default_factory=list)
    settings: Settings | None = None
    """The settings that the calls were leased under."""
    aborts: list[int] = field(default_factory=list)
    """Tokens of calls in flight whose results are no longer wanted."""
    stopped_domains: set[str] = field(default_factory=set)
    """The domains that were paused, or whose breaker opened. Their unstarted calls must be given back."""
    stops_all_domains: bool = False
    """A pause named no domain. Every unstarted call must be given back, to be scheduled anew."""
    due: list[Due] = field(default_factory=list)
    """The poll events to send."""
    unanswered_poll_events: int = 0
    """How many jobs this step made ready without their poll event."""
    ended_faulty: set[JobKey] = field(default_factory=set)
    """The jobs that an earlier engine failed on, and that this step ended."""
    request_faults: list[tuple[Origin, Exception]] = field(default_factory=list)
    """What the core raised as it read each request that it rejected as `internal.error`, for the log."""

    # The same outcomes and events as in `records`, for metrics and logs.
    outcomes: list[Outcome] = field(default_factory=list)
    events: list[Event] = field(default_factory=list)
    page_changes: Counter[str] = field(default_factory=Counter)
    """How many records of the pages topic say `new`, `changed` or `gone`."""
    rounds_ended: int = 0

    def recalls(self, call: Call) -> bool:
        """Whether a call of an earlier batch must be given back, if it has not started."""
        return self.stops_all_domains or call.hop_domain in self.stopped_domains

    def send(self, record: Record) -> None:
        self.records.append(record)
        self.record_bytes += len(record.value or b"")
