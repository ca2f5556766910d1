"""Does a partition's budget work in each step: its records, its timers, and changes of the settings."""

import math
from collections.abc import Iterable, Iterator

from fetchline.core.budgets import waits
from fetchline.core.budgets.spending import Spending
from fetchline.core.budgets.terms import DAY_S, day_of
from fetchline.core.jobs.context import JobContext
from fetchline.core.jobs.timers import MAX_STEP_BYTES
from fetchline.core.state import queues
from fetchline.core.state.budget_rows import (
    BudgetMessage,
    CreditRecall,
    CreditReply,
    CreditRequest,
    Spend,
    Usage,
    owner_of,
)
from fetchline.core.state.handoffs import JobMessage
from fetchline.core.state.job_rows import Job
from fetchline.settings import Settings

MAX_CREDITS_PER_STEP = 32
MAX_JOBS_PER_STEP = 128


class BudgetKeeper:
    """Connects one partition's credit, and the counts that it owns, to its engine."""

    def __init__(self, context: JobContext, spends: Iterable[Spend], waiting: Iterable[bytes]) -> None:
        """`waiting` has an item from each of the `budget_waits` queues."""
        self._context = context
        self.spending = Spending(context, spends)
        # Jobs that came with a split of their partition have no credit row here yet.
        jobs = (context.table.require(Job, queues.name_of(item, queues.JOB_ORDER)) for item in waiting)
        self._first_waiting = [(job.provider, job.request.tenant) for job in jobs]
        self._settings: Settings | None = None
        self._day = 0
        self._jobs_left = 0

    def begin_step(self) -> Iterator[None]:
        """Follows new settings and a new day, and fires the timers that are due. It yields often."""
        context, credits = self._context, self._context.credits
        self._jobs_left = MAX_JOBS_PER_STEP
        if self._settings is not context.settings or self._day != day_of(context.now):
            self._settings, self._day = context.settings, day_of(context.now)
            yield from self._review_all()
        for item in context.index.head(queues.CREDITS, MAX_CREDITS_PER_STEP) if credits.rows else ():
            if queues.time_of(item) > context.now:
                break
            row = credits.rows[queues.name_of(item)]
            yield from self._serve(row.provider, row.tenant, MAX_JOBS_PER_STEP)

    def receive(self, message: BudgetMessage) -> None:
        match message:
            case Usage():
                self.spending.record(message)
            case CreditRequest():
                self.spending.answer(message)
            case CreditRecall():
                self._context.credits.recall(message)
            case CreditReply():
                credit = self._context.credits.receive(message)
                # More jobs follow in the next step only if these could not use the credit.
                for _ in self._serve(credit.provider, credit.tenant, credit.amount // message.terms.job_cost):
                    pass

    def end_step(self) -> float:
        """Sends the step's reports and requests. Returns when the next timer is due."""
        context = self._context
        for usage in context.credits.take_usage():
            if context.owns(owner := owner_of(usage.provider)):
                self.spending.record(usage)
            else:
                context.send_to(owner, JobMessage(budget=usage))
        context.credits.save_touched()
        first = context.index.first(queues.CREDITS) if context.credits.rows else None
        midnight = (self._day + 1) * DAY_S if context.table.progress.alerts.get("budget") else math.inf
        return min(queues.time_of(first), midnight) if first else midnight

    def _review_all(self) -> Iterator[None]:
        context, progress = self._context, self._context.table.progress
        for name, provider in context.settings.providers.items():
            if provider.budget and name not in progress.counted_providers:
                progress.counted_providers += (name,)
        yield from self.spending.review_all()
        first_waiting, self._first_waiting = self._first_waiting, []
        for key in (*first_waiting, *((row.provider, row.tenant) for row in context.credits.rows.values())):
            context.credits.touch(*key)
            yield

    def _serve(self, provider: str, tenant: str, most: int) -> Iterator[None]:
        context = self._context
        for _ in waits.serve(context, context.credits.touch(provider, tenant), min(most, self._jobs_left)):
            self._jobs_left -= 1
            yield
            if context.step_bytes > MAX_STEP_BYTES:
                self._jobs_left = 0
                return
