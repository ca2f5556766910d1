"""The row that records how far a partition has read, and what it holds."""

from msgspec import Struct

from fetchline.core.jobs.states import State
from fetchline.core.state.agreement_rows import Agreement
from fetchline.core.state.row import Row
from fetchline.core.state.worker_limits import WorkerLimits
from fetchline.messages.events import AlertKind
from fetchline.messages.reasons import Code

PROGRESS_KEY = b"progress/"


class Sweep(Struct, omit_defaults=True, gc=False):
    """How far the rows have been brought in line with new settings."""

    kind: str
    after: str | None = None


class Progress(Row, kw_only=True):
    """A partition's input positions and counters. This row is the last record of every transaction."""

    kind = "progress"
    name: str = ""
    positions: dict[str, dict[int, int]] = {}
    """The next offset to read, by the topic's name without its prefix and then by partition."""
    topic_ids: dict[str, str] = {}
    former: dict[str, dict[int, int]] = {}
    """The positions in topics that were deleted and created again, by their old ids."""
    replaced_at: float = 0
    """When the requests topic was last found replaced."""
    refusing: bool = False
    """The requests topic was replaced, and no operator has adopted the new one."""
    rows: int = 0
    """How many other rows there are, which shows whether a replay has missed a tombstone."""
    states: dict[State, int] = {}
    watches: int = 0
    provider_jobs: dict[str, int] = {}
    """How many jobs each provider has."""
    alerts: dict[AlertKind, int] = {}
    """How many domains each alert is firing for. `egress_failing` concerns the worker, and counts as one."""
    rate_limited: int = 0
    """The count for that alert. It is not in `alerts`, where release 0.1.0 would refuse its name."""
    account_alerts: dict[str, Code] = {}
    """The `provider_account` alerts that this partition has raised and not cleared, by provider."""
    held_jobs: dict[str, dict[State, int]] = {}
    """The jobs that wait for a missing provider, by provider and state."""
    counted_providers: tuple[str, ...] = ()
    """The providers that have, or once had, a budget. Only their spending is counted."""
    settings: str = ""
    """A digest of the settings that the rows follow, or will when `sweep` has ended."""
    sweep: Sweep | None = None
    agreement: Agreement | None = None
    refusals: list[str] = []
    """On partition 0, a digest for each of the last commands and watches whose refusal it has published."""
    worker_limits: WorkerLimits | None = None

    def alert_counts(self) -> dict[AlertKind, int]:
        return {**self.alerts, "rate_limited": self.rate_limited}
