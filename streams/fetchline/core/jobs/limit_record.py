"""Records which of a worker's limits hold a partition's jobs back, since no query can see its memory."""

import math
from collections.abc import Iterable

from fetchline.core.calls import CallKind
from fetchline.core.context import Context
from fetchline.core.jobs.causes import Cause
from fetchline.core.state.worker_limits import AccountLimit, WorkerLimits

# A change that has no transaction to join gets one of its own after this time.
RECORD_AFTER_S = 0.5
# Time, or another partition's call, can change what limits an account without waking this partition.
RECHECK_S = 0.5


class LimitRecord:
    """Keeps `worker_limits` in the partition's progress row up to date."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._store_at = math.inf
        """The latest time for storing a change that has not been stored yet."""
        self.wake_at = math.inf
        """When a step is next needed, to store that change or to check the accounts again."""

    def update(self, waiting_tenants: Iterable[str], *, lacks_slots: bool) -> None:
        """Takes what the scheduler has just found in the way."""
        context, progress = self._context, self._context.table.progress
        held_back = context.shared.slots.held_back
        limits = WorkerLimits(
            submits=self._account_limits(CallKind.SUBMIT),
            polls=self._account_limits(CallKind.POLL),
            tenants={t: Cause.BODY_MEMORY if t in held_back else Cause.TENANT_SLOTS for t in waiting_tenants},
            lacks_slots=lacks_slots,
        )
        found = None if limits == WorkerLimits() else limits
        if context.batch.calls or context.batch.records or context.now >= self._store_at:
            progress.worker_limits = found
        is_stored = found == progress.worker_limits
        self._store_at = math.inf if is_stored else min(self._store_at, context.now + RECORD_AFTER_S)
        is_limited = limits.submits or limits.polls
        self.wake_at = min(self._store_at, context.now + RECHECK_S if is_limited else math.inf)

    def _account_limits(self, kind: CallKind) -> dict[str, AccountLimit]:
        context, jobs = self._context, self._context.table.progress.provider_jobs
        return {
            name: limit
            for name, account in context.shared.accounts.items()
            if (limit := account.limit_on(kind, context.partition, jobs.get(name, 0), context.now))
        }
