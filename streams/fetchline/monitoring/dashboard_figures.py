"""Gathers the dashboard's figures, for the whole deployment or for a tenant, a domain or a reason."""

from typing import NamedTuple

from msgspec import Struct, structs

from fetchline.messages.times import parse_time
from fetchline.monitoring.dashboard_lists import MOST_LISTED, Json, Listing, Lists
from fetchline.queries import activity, remedies
from fetchline.queries.alerts import open_breakers
from fetchline.queries.answers import BacklogSummary, HistoryEntry, JobState
from fetchline.queries.budgets import BudgetStatus, first_tenants, list_budgets
from fetchline.queries.domains import history, list_domains
from fetchline.queries.drilldown import backlog_of, throughput_of
from fetchline.queries.failures import MAX_RETRIED_JOBS, FailureGrouping, count_failures, retried_jobs
from fetchline.queries.jobs import NOT_ACCEPTED, OPEN, list_jobs, running_crawls, statuses_of
from fetchline.queries.names import describe_unknown_names
from fetchline.queries.report import Report, reconcile
from fetchline.queries.shell import command_line
from fetchline.queries.status_wording import describe_budget, describe_history_entry
from fetchline.queries.tallies import Grouping, Order, ReportRow
from fetchline.queries.troubles import list_troubles
from fetchline.queries.view import Selection, View
from fetchline.queries.watches import list_watches
from fetchline.queries.wording import counted, format_duration, format_relative


class Span(NamedTuple):
    """A period that the page offers. Its name is also a value of the commands' `--since`."""

    name: str
    length_s: int
    step_s: int
    """The time that one bar of the chart covers."""


SPANS = {span.name: span for span in (Span("5m", 300, 5), Span("1h", 3600, 60), Span("1d", 86_400, 1200))}


class Headline(Struct):
    """One of the large figures at the top of a view."""

    label: str
    value: str
    note: str
    is_alarm: bool = False


class Figures:
    """The figures of one reply. They count by end time, as `report --time ended` does."""

    def __init__(
        self,
        view: View,
        span: Span,
        lists: Lists,
        *,
        tenant: str | None,
        domain: str | None,
        reason: str | None,
    ) -> None:
        self._view, self._span, self._lists, self._reason = view, span, lists, reason
        self._selection = Selection(tenant=tenant, domain=domain, since=view.now - span.length_s)
        self._filters = {"tenant": tenant, "domain": domain, "since": span.name}
        self._retried = retried_jobs(view, self._selection)
        self._has_more_retried = len(self._retried) == MAX_RETRIED_JOBS

    def gather(self) -> Json:
        view, selection, step_s = self._view, self._selection, self._span.step_s
        if selection.names or self._reason:
            throughput = throughput_of(view, selection, self._reason, step_s)
        else:
            throughput = activity.throughput(view, selection.since or 0, step_s)
        note = f"attempts of the newest {MAX_RETRIED_JOBS:,} retried jobs"
        return {
            "notices": describe_unknown_names(view, selection.names),
            "throughput": throughput,
            "step_s": step_s,
            "step": format_duration(step_s),
            "attempts_note": note if self._has_more_retried else None,
            **(self._of_reason(self._reason) if self._reason else self._of_selection()),
        }

    def _of_selection(self) -> Json:
        """The parts of the view of the deployment, a tenant, a domain, or a tenant on a domain."""
        view, selection, lists = self._view, self._selection, self._lists
        tenants = self._report("tenant", "retries", lists.limit("tenants"))
        backlog = backlog_of(view, selection) if selection.names else activity.backlog(view)
        troubles, trouble_count = list_troubles(view, selection, lists.limit("troubles"))
        all_troubles = command_line("domains --troubled", limit="0")
        parts: Json = {
            "headlines": self._headlines(tenants, backlog),
            "troubles": lists.cut("troubles", troubles, all_troubles, total=trouble_count),
            "reasons": self._failures("reasons", "code"),
            "examples": self._examples(tenants.total, backlog) if selection.names else [],
            "command": self._report_command("domain" if selection.tenant else "tenant"),
        }
        if selection.tenant is None:
            parts["tenants"] = self._groups("tenants", "tenant", tenants)
            entries = history(view, Selection(domain=selection.domain), MOST_LISTED)
            all_entries = command_line("domains --history", domain=selection.domain, limit="0")
            parts["history"] = lists.cut("history", entries, all_entries, row=_history_row)
        if selection.domain is None:
            parts |= self._by_domain(tenants.total) | {"budgets": self._budgets()}
        else:
            parts["domain"] = next(iter(list_domains(view, Selection(domain=selection.domain))), None)
        if not selection.names:
            crawls = running_crawls(view, lists.limit("crawls"))
            all_crawls = command_line("jobs", state="crawling", limit="0")
            parts["crawls"] = lists.jobs("crawls", crawls, all_crawls, backlog.states.get("crawling", 0))
            watches = list_watches(view, limit=MOST_LISTED)
            parts["watches"] = lists.watches(watches, command_line("watches", limit="0"))
        return parts

    def _of_reason(self, reason: str) -> Json:
        counts = count_failures(self._view, self._selection, self._retried, "code", reason)
        jobs, attempts = (counts[0].jobs, counts[0].attempts) if counts else (0, 0)
        at_least = "at least " if self._has_more_retried else ""
        ended = list_jobs(self._view, self._selection, NOT_ACCEPTED, reason=reason) if jobs else ()
        all_ended = command_line("jobs", reason=reason, **self._filters, limit="0")
        parts: Json = {
            "headlines": [
                Headline("Ended jobs", f"{jobs:,}", "were not accepted for this reason, in this period"),
                Headline("Retried attempts", f"{at_least}{attempts:,}", "failed for it, and were made again"),
                Headline("Owner", activity.owner_of(reason), "can fix this kind of failure"),
            ],
            "remedy": remedies.for_reason(reason, **self._filters) if jobs else None,
            "examples": [self._lists.jobs("failed", ended, all_ended, jobs), self._retried_examples()],
        }
        for by in ("domain", "tenant"):
            if by not in self._selection.names:
                parts[f"reason_by_{by}"] = self._failures(f"reason-by-{by}", by)
        return parts

    def _headlines(self, report: Report, backlog: BacklogSummary) -> list[Headline]:
        view, total = self._view, report.total
        ended = _ended(total)
        open_jobs = {"not_read": backlog.not_read, **backlog.states}
        states = ", ".join(
            f"{count:,} {state.replace('_', ' ')}" for state, count in open_jobs.items() if count
        )
        accepted = f"{total.accepted:,} of {ended:,} accepted"
        accepted += f", and {total.recovered:,} more after a redrive" if total.recovered else ""
        shared = [
            Headline(report.yield_label.capitalize(), total.yield_text or "–", accepted),
            Headline("Retries", f"{total.retries:,}", "of ended and open jobs"),
            Headline("Backlog", f"{sum(open_jobs.values()):,}", states or "nothing waits"),
        ]
        if self._selection.names:
            return [Headline("Outcomes", f"{ended:,}", "in this period"), *shared]
        rate, breakers, oldest = activity.outcome_rate(view), open_breakers(view), backlog.oldest_at
        of_breakers = f"{counted(breakers.domains, 'domain')}, {counted(breakers.accounts, 'account')}"
        return [
            Headline("Outcomes a second", rate.text, f"over the last {rate.window_s} s"),
            *shared,
            Headline(
                "Oldest open job",
                format_duration(view.now - parse_time(oldest)) if oldest else "–",
                f"since {oldest[11:19]} UTC" if oldest else "none is due",
            ),
            Headline("Open breakers", f"{sum(breakers):,}", of_breakers, is_alarm=any(breakers)),
        ]

    def _by_domain(self, total: ReportRow) -> Json:
        yields = self._report("domain", "yield", self._lists.limit("yields"))
        parts: Json = {"yields": self._groups("yields", "domain", yields)}
        if total.retries:
            retrying = (row for row in self._report("domain", "retries", MOST_LISTED).groups if row.retries)
            parts["retries"] = self._lists.cut("retries", retrying, self._report_command("domain", limit="0"))
        return parts

    def _report(self, by: Grouping, order: Order, limit: int) -> Report:
        return reconcile(self._view, self._selection, by, basis="ended", order=order, limit=limit)

    def _groups(self, name: str, by: Grouping, report: Report) -> Listing:
        total = len(report.groups) + report.more_groups
        return self._lists.cut(name, report.groups, self._report_command(by, limit="0"), total=total)

    def _report_command(self, by: Grouping, limit: str | None = None) -> str:
        return command_line("report", time="ended", by=by, **self._filters, limit=limit)

    def _failures(self, name: str, by: FailureGrouping) -> Listing:
        counts = count_failures(self._view, self._selection, self._retried, by, self._reason)
        command = self._report_command("tenant" if by == "code" else by, limit="0")
        return self._lists.cut(name, counts, command, total=len(counts))

    def _examples(self, total: ReportRow, backlog: BacklogSummary) -> list[Listing]:
        def listing(name: str, states: tuple[JobState, ...], count: int, command: str) -> Listing:
            filters = self._filters | {"since": None} if states is OPEN else self._filters
            selection = structs.replace(self._selection, since=None) if states is OPEN else self._selection
            found = list_jobs(self._view, selection, states) if count else ()
            return self._lists.jobs(name, found, command_line(command, **filters, limit="0"), count)

        failed, open_jobs = total.rejected + total.failed, backlog.not_read + sum(backlog.states.values())
        return [
            listing("failed", NOT_ACCEPTED, failed, "jobs --state rejected --state failed_terminal"),
            self._retried_examples(),
            listing("open", OPEN, open_jobs, "jobs --state open"),
            listing("accepted", ("accepted",), total.accepted, "jobs --state accepted"),
        ]

    def _retried_examples(self) -> Listing:
        rows = [job.row for job in self._retried if self._reason in (None, *job.codes)]
        command = command_line("jobs", **self._filters, limit="0")
        listing = self._lists.jobs("retried", statuses_of(self._view, rows), command, len(rows))
        listing.is_lower_bound = self._has_more_retried
        return listing

    def _budgets(self) -> Listing:
        budgets = list_budgets(self._view, self._selection.tenant)
        shown = first_tenants(budgets, self._lists.limit("budgets"))
        command = command_line("report", limit="0")
        return Listing(
            name="budgets",
            rows=[_budget_row(each) for each in shown],
            more=len(budgets) - len(shown),
            command=command,
        )


def _ended(row: ReportRow) -> int:
    return row.accepted + row.rejected + row.failed


def _budget_row(budget: BudgetStatus) -> Json:
    renews = budget.renews_at if budget.tenant is None and budget.limit is not None else None
    return {
        "budget": budget,
        **describe_budget(budget)._asdict(),
        "renews": renews and format_relative(renews),
    }


def _history_row(entry: HistoryEntry) -> Json:
    what, why = describe_history_entry(entry)
    return {"entry": entry, "when": format_relative(entry.at), "what": what, "why": why}
