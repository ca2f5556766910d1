"""A partition's side of a budget: it asks the owner for credit, and returns what it does not use."""

import math
from collections.abc import Iterable

from fetchline.core.budgets.terms import Terms, terms_of
from fetchline.core.context import Context
from fetchline.core.state import queues
from fetchline.core.state.budget_rows import (
    Credit,
    CreditRecall,
    CreditReply,
    CreditRequest,
    Usage,
    budget_row_name,
    owner_of,
)
from fetchline.core.state.handoffs import JobMessage

# Unless it is recalled, credit outlasts the longest wait between two turns at a domain.
UNUSED_CREDIT_KEPT_S = 7200
# A recall can arrive together with a grant. This lets the job that waited for the grant start first.
RECALL_GRACE_S = 0.25
# While the rest of a budget is reserved, the gap between requests is a quarter of the wait so far.
MIN_ASK_GAP_S, MAX_ASK_GAP_S = 0.25, 10
UNANSWERED_ASK_GAP_S = 30
REFUSAL_KEPT_S = 3600
# After a smaller grant, credit is scarce, and is asked for only when a job needs it.
_MIN_JOBS_TO_ASK_AHEAD = 4


class Credits:
    """One partition's credit rows. A step touches the rows that it changes, and then saves them together."""

    def __init__(self, context: Context, rows: Iterable[Credit]) -> None:
        self._context = context
        self.rows = {row.name: row for row in rows}
        self._touched: dict[str, Credit] = {}
        self._usage: dict[tuple[str, str], Usage] = {}

    def touch(self, provider: str, tenant: str) -> Credit:
        """Returns the row for changing. Credit from other settings or from another period is given back."""
        name = budget_row_name(provider, tenant)
        if name not in self._touched:
            if name not in self.rows:
                self.rows[name] = Credit(name=name, provider=provider, tenant=tenant)
            credit = self._touched[name] = self.rows[name]
            if credit.terms != (terms := self._terms_of(provider, tenant)):
                self._give_back(credit)
                credit.terms, credit.shortage, credit.ask_at = terms, None, 0
            elif credit.return_at <= self._context.now:
                self._give_back(credit)
        return self._touched[name]

    def is_used_up(self, provider: str, tenant: str) -> bool:
        """Whether this partition has learnt that the tenant can submit no more in this period."""
        credit = self.rows.get(budget_row_name(provider, tenant))
        return bool(credit and credit.used_up_until and credit.terms == self._terms_of(provider, tenant))

    def usage_of(self, provider: str, tenant: str) -> Usage:
        """The step's report to the owner, for changing."""
        return self._usage.setdefault((provider, tenant), Usage(provider, tenant))

    def draw(self, provider: str, tenant: str, amount: int) -> None:
        """Takes up to this amount from the partition's credit. The caller reports it as reserved or spent."""
        credit = self.touch(provider, tenant)
        taken = min(amount, credit.amount)
        credit.amount -= taken
        credit.overdrawn += amount - taken
        self.usage_of(provider, tenant).leased -= taken

    def receive(self, reply: CreditReply) -> Credit:
        """Applies the owner's answer. One for other terms is of no use, so its credit goes back."""
        credit, now = self.touch(reply.provider, reply.tenant), self._context.now
        if reply.terms != credit.terms:
            self.usage_of(reply.provider, reply.tenant).leased -= reply.amount
        elif reply.shortage:
            credit.short_since = credit.short_since if credit.shortage else now
            credit.shortage, credit.refill_below = reply.shortage, 0
            credit.ask_at = now + min(max((now - credit.short_since) / 4, MIN_ASK_GAP_S), MAX_ASK_GAP_S)
            if reply.shortage.is_used_up:
                self._give_back(credit)
        else:
            is_plentiful = reply.amount >= _MIN_JOBS_TO_ASK_AHEAD * reply.terms.job_cost
            credit.amount += reply.amount
            credit.refill_below = reply.amount // 2 if is_plentiful else 0
            credit.shortage, credit.ask_at, credit.return_at = None, 0, now + UNUSED_CREDIT_KEPT_S
            overdrawn, credit.overdrawn = credit.overdrawn, 0
            self.draw(credit.provider, credit.tenant, overdrawn)
        return credit

    def recall(self, recall: CreditRecall) -> None:
        for row in self.rows.values():
            if row.amount and row.provider == recall.provider and recall.tenant in (None, row.tenant):
                credit = self.touch(row.provider, row.tenant)
                credit.return_at = min(credit.return_at, self._context.now + RECALL_GRACE_S)
                credit.refill_below = 0
                if recall.is_overdrawn:
                    self._give_back(credit)

    def take_usage(self) -> list[Usage]:
        """The step's reports. They must reach the owner before the requests that `save_touched` sends."""
        usage, self._usage = self._usage, {}
        return [each for each in usage.values() if each.spent or each.reserved or each.leased]

    def save_touched(self) -> None:
        """Asks for the credit that is needed, and saves each touched row with its next timer."""
        touched, self._touched = self._touched, {}
        for credit in touched.values():
            has_waiting_jobs = self._context.index.first(queues.budget_waits(credit.name)) is not None
            is_needed = credit.amount < credit.refill_below or (has_waiting_jobs and not credit.covers_a_job)
            is_asking = is_needed and credit.used_up_until is None
            if is_asking and credit.ask_at <= self._context.now:
                self._ask(credit)
            wake_at = self._wake_at(credit, has_waiting_jobs=has_waiting_jobs)
            credit.wake_at = min(wake_at, credit.ask_at) if is_asking else wake_at
            if credit.wake_at < math.inf:
                self._context.table.put(credit)
            else:
                self._context.table.delete(self.rows.pop(credit.name))

    def first_undecided_job(self, credit: Credit) -> str | None:
        """The name of a waiting job that is yet to be deferred or ended, now that its budget is used up."""
        item = self._context.index.first(queues.budget_deferrals(credit.name))
        return queues.name_of(item) if item and queues.time_of(item) < (credit.used_up_until or 0) else None

    def _wake_at(self, credit: Credit, *, has_waiting_jobs: bool) -> float:
        """When the row next needs attention, apart from a request. Infinite if it is no longer needed."""
        now = self._context.now
        if has_waiting_jobs and (credit.covers_a_job or self.first_undecided_job(credit)):
            return now
        if until := credit.used_up_until:
            if has_waiting_jobs:
                return until
            # The answer is kept for a while even if no job waits, so that later jobs need not ask.
            forget_at = credit.short_since + REFUSAL_KEPT_S
            return min(until, forget_at) if forget_at > now else math.inf
        return credit.return_at if credit.amount else math.inf

    def _ask(self, credit: Credit) -> None:
        assert credit.terms is not None
        request = CreditRequest(credit.provider, credit.tenant, credit.terms, self._context.partition)
        self._context.send_to(owner_of(credit.provider), JobMessage(budget=request))
        credit.ask_at, credit.overdrawn = self._context.now + UNANSWERED_ASK_GAP_S, 0

    def _give_back(self, credit: Credit) -> None:
        self.usage_of(credit.provider, credit.tenant).leased -= credit.amount
        credit.amount = credit.refill_below = 0

    def _terms_of(self, provider: str, tenant: str) -> Terms | None:
        return terms_of(self._context.settings.providers.get(provider), tenant, self._context.now)
