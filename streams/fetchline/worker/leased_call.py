"""What a worker keeps of a call, from the commit of its lease to its result."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

from fetchline.core.calls import Call
from fetchline.ledger.ledger import Ledger
from fetchline.settings import Settings
from fetchline.worker.body_budget import MemoryClaim


class CallProgress(Protocol):
    """What a call that is under way uses of the runner."""

    claim: MemoryClaim
    """The call's part of the body budget. The runner gives it back when the result is committed."""
    settings: Settings | None
    """The settings that the call was leased under, which it keeps through a reload."""

    def report_answer(self) -> None:
        """Frees the call's place at its domain. Call it as soon as the site or the provider has answered."""


@dataclass(slots=True, eq=False)
class LeasedCall:
    """A call in the runner's hands. It is the call's `CallProgress`."""

    ledger: Ledger
    call: Call
    settings: Settings | None
    claim: MemoryClaim
    on_answer: Callable[["LeasedCall"], None]
    task: "asyncio.Task[None] | None" = None
    queued_at: float | None = None
    """When it began to wait for a place at its domain, if it had to."""
    has_place: bool = False
    started_at: float | None = None
    sent_at: float = 0
    """`started_at` by the wall clock, which is the clock that the core uses."""
    answer_s: float | None = None
    timer: asyncio.TimerHandle | None = None
    """Ends the wait for a place, and later reports the answer."""
    timeout: asyncio.Timeout | None = None

    @property
    def started(self) -> bool:
        return self.started_at is not None

    def report_answer(self) -> None:
        self.on_answer(self)
