"""How metrics and alerts hear of a worker's work."""

from fetchline.core.calls import Call, Result
from fetchline.core.step import Batch


class Observer:
    """Its methods run on the event loop, between steps, so they must be quick and must not raise."""

    def on_commit(self, partition: int, batch: Batch, took_s: float) -> None:
        """A transaction has landed."""

    def on_ledger_error(self, partition: int, error: Exception) -> None:
        """A commit or a takeover failed, and the partition will be taken over again."""

    def on_call_finished(self, call: Call, result: Result, took_s: float) -> None:
        """A call to a site or a provider has ended, and its page has been judged."""
