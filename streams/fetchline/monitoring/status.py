"""What a worker reports of itself to the health checks and the metrics."""

from typing import NamedTuple

from fetchline.core.engine import Backlog
from fetchline.faults import Faults


class Status(NamedTuple):
    not_ready_reason: str | None
    """Why the worker is not ready, or None."""
    backlogs: dict[int, Backlog]
    """Of each partition that is being served."""
    in_flight: int = 0
    open_accounts: tuple[str, ...] = ()
    partitions: int = 0
    """Of the whole deployment."""
    faults: Faults = Faults()
