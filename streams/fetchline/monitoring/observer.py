"""The callbacks through which a worker reports its work to metrics, logs and alerts."""

from fetchline.core.calls import Call, Result
from fetchline.core.step import Batch


class Observer:
    """Receives a worker's commits, errors and calls. This base class ignores them all.

    The methods run on the event loop, between steps, so they must be quick and must not raise.
    """

    def on_commit(self, partition: int, batch: Batch, took_s: float) -> None:
        """Called after a partition's transaction has committed."""

    def on_ledger_error(self, partition: int, error: Exception) -> None:
        """Called when a commit or a takeover has failed. The partition will be taken over again."""

    def on_call_finished(self, call: Call, result: Result, took_s: float) -> None:
        """Called when a call to a site or a provider has ended, and its page has been judged."""
