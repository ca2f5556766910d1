"""What the queries say a job waits for is what the scheduler really does.

The committed changelog goes into a real query cache. A job may not start while it is said to be blocked, and
what it is said to wait for must be true by other facts. "Its turn" is never true for long.
"""

import sqlite3
from collections import Counter
from types import SimpleNamespace

from fetchline.core.budgets.credits import MAX_ASK_GAP_S
from fetchline.core.calls import CallKind
from fetchline.core.domains.pace import LOOKAHEAD_S
from fetchline.core.jobs.causes import Cause
from fetchline.core.state.decoding import decode_row
from fetchline.core.state.domain_rows import Domain
from fetchline.core.state.partitioning import site_of
from fetchline.messages.reasons import ACCOUNT_REFUSALS, Code
from fetchline.queries.cache import files, ledgers
from fetchline.queries.cache.tables import Cache, RequestsTopic, decode_wait
from fetchline.queries.view import View
from fetchline.queries.waits import DomainWaits
from tests.simulation.checks.base import Check, require
from tests.simulation.loop import EPOCH

_TICK_S = 0.2
# A partition stores a change in its worker's memory within about a second.
_GRACE_S = 1.5
_CAUSES = list(Cause)
_IN_MEMORY = set(_CAUSES[_CAUSES.index(Cause.SITE_MAX_IN_FLIGHT) : _CAUSES.index(Cause.NO_WORKER)])
_OWN_TIMERS = {Cause.NOT_BEFORE, Cause.REDIRECT_DELAY, Cause.RETRY_DELAY, Cause.POLL_DELAY}


class Waits(Check):
    def __init__(self, run):
        super().__init__(run)
        db = sqlite3.connect(":memory:")
        db.create_function("url_key", 1, files.url_key, deterministic=True)
        db.executescript(files._SCHEMA)
        self._cache = Cache(db, self.scenario.settings, RequestsTopic("", 1, 0))
        self._stored = [{} for _ in self.history.rows]
        self._rows = [{} for _ in self.history.rows]
        """Decoded. Like the cache, they are as before a commit while its leases are checked."""
        self._commands_read = list(self.history.commands_read)
        self._true_at = {}
        self._probe_ended_elsewhere = set()
        """The domains whose probe was redirected and has ended, which lets the next one go at once."""
        self._tick_is_due = False

    def committed(self, commit):
        partition = commit.partition
        stored, rows = self.history.rows[partition], self._stored[partition]
        changed = {key: stored.get(key) for key in rows | stored if rows.get(key) != stored.get(key)}
        for before, after in commit.changes:
            if before and before.probing_own_domain and not after:
                self._probe_ended_elsewhere.add(before.domain)
        if commit.leases:
            self._check_starts(commit, changed)
        messages = [SimpleNamespace(key=key, value=value) for key, value in changed.items()]
        ledgers.store_changelog(self._cache, partition, messages)
        for key, value in changed.items():
            self._rows[partition].pop(key.decode(), None)
            if value:
                self._rows[partition][key.decode()] = decode_row(key.decode(), value)
        self._stored[partition] = dict(stored)
        self._commands_read[partition] = self.history.commands_read[partition]
        self._plan_tick()

    def _answers(self, now):
        """By partition and key, the cause that `job` gives. `domains` must count the same."""
        view = View(self._cache, self.scenario.partitions, 1, [])
        view.now, answers = now, {}
        for (name,) in view.db.execute("SELECT DISTINCT domain FROM jobs").fetchall():
            waits, counts = DomainWaits(view, view.domain(name)), Counter()
            query = "SELECT partition, key, wait, until FROM jobs WHERE domain = ?"
            for partition, key, wait, until in view.db.execute(query, (name,)):
                answers[partition, key] = cause = waits.explain(decode_wait(wait), until)[0].cause
                counts[cause] += 1
            counted = sum((Counter({each.cause: each.jobs}) for each in waits.count()), Counter())
            require(counted == counts, "same waits", name, "has", counted, "but its jobs", counts)
        return answers

    def _check_starts(self, commit, changed):
        partition, now = commit.partition, commit.leases[0].after.leased_at
        answers = self._answers(now)
        has_command = self._commands_read[partition] != self.history.commands_read[partition]
        has_command |= any(event.type == "resumed" for event in commit.events)
        ended = [before for before, _ in commit.changes if before and (before.call or before.probing)]
        for before, job in commit.leases:
            cause = answers.get((partition, f"job/{job.name}"))
            if before is None or before.origin != job.origin or before.call or cause is Cause.TURN:
                continue
            if cause in _IN_MEMORY:  # another partition may have freed it, and this one need not store that
                is_over = (
                    ended or has_command or not self._holds(cause, before, partition, commit.worker, now)
                )
                is_over = is_over or any(old and not new and old.at_provider for old, new in commit.changes)
            elif cause in _OWN_TIMERS or cause is Cause.POLL_EVENT:
                is_over = before.due_at <= now or cause is Cause.POLL_EVENT
            elif cause.startswith("budget"):
                is_over = any(key.startswith(b"credit/") for key in changed)
            elif cause in (Cause.PAUSE, Cause.BREAKER_REVIEW):
                is_over = has_command
            else:
                is_over = any(before.current_domain in (each.domain, each.current_domain) for each in ended)
                is_over |= cause.startswith("breaker") and (has_command or bool(commit.breakers))
                if cause is Cause.BREAKER_COOLOFF and before.current_domain in self._probe_ended_elsewhere:
                    self._probe_ended_elsewhere.remove(before.current_domain)
                    is_over = True
                # A first attempt earns a token.
                is_over |= cause is Cause.RETRY_BUDGET and any(not each.history for _, each in commit.leases)
            require(is_over, "blocked job", job.id, "started while it was said to wait for", cause)

    def _plan_tick(self):
        if not self._tick_is_due and any(self.history.jobs):
            self._tick_is_due = True
            self.run.loop.outside.later(_TICK_S * self.run.rng.uniform(0.5, 1), self._tick)

    def _tick(self):
        now, true_at, self._tick_is_due = EPOCH + self.run.loop.now, {}, False
        for (partition, key), cause in self._answers(now).items():
            worker = self.run.group.owners.get(partition)
            ledger = worker and worker.partitions.ledgers.get(partition)
            if ledger and ledger.serving and ledger.starting == "all":
                job = self._rows[partition][key]
                holds = self._holds(cause, job, partition, worker, now)
                self.run.marks[f"waited for {cause}"] += bool(holds)
                true_at[key] = now if holds else self._true_at.get(key, now)
                rule = "job's turn" if cause is Cause.TURN else "true cause"
                require(now < true_at[key] + _GRACE_S, rule, job.id, "is said to wait for", cause, job)
        self._true_at = true_at
        self._plan_tick()

    def _holds(self, cause, job, partition, worker, now):
        if cause in _OWN_TIMERS or cause is Cause.POLL_EVENT:
            return job.due_at > now
        if cause in (Cause.CALL_IN_FLIGHT, Cause.PAGE_READING):
            return job.call is not None
        if cause in (Cause.BUDGET_USED_UP, Cause.BUDGET_RESERVED):
            return self._is_short(cause, job, partition, now)
        facts = self._facts_of_domain(job, partition, now) | self._facts_of_worker(job, worker)
        return (facts | self._facts_of_account(job, worker, now)).get(cause, False)

    def _is_short(self, cause, job, partition, now):
        spends = [row for row in self._all("spend") if row.provider == job.provider]
        if cause is Cause.BUDGET_USED_UP:
            return any(
                row.alert_percent == 100 and row.tenant in (None, job.request.tenant) for row in spends
            )
        # The owner's last answer stands until the partition asks again.
        credits = [row for row in self._all("credit", [partition]) if row.provider == job.provider]
        is_last_answer = any(now < row.ask_at <= now + MAX_ASK_GAP_S for row in credits)
        return is_last_answer or any(row.reserved or row.leased for row in spends)

    def _facts_of_domain(self, job, partition, now):
        name, settings, rows = job.current_domain, self.scenario.settings, self._rows[partition]
        domain, policy, site = rows[f"domain/{name}"], settings.policy_of(name), site_of(name)
        calls = [each for each in self._all("job", [partition]) if each.call not in (None, CallKind.POLL)]
        here = [each for each in calls if each.current_domain == name]
        on_site = [each for each in calls if site_of(each.current_domain) == site and not each.answered]
        unread = [each for each in here if each.answered and each.request.tenant == job.request.tenant]
        own = {"domain": name, "source": settings.source_of(name), "provider": job.provider}
        own["tenant"] = job.request.tenant
        pauses = [row.command for kind in ("pause", "tenant_pause") for row in self._all(kind, [partition])]
        breaker, site_pace = (
            self.history.breakers.get(name),
            rows.get(f"domain/{site}", Domain(name="")).site_pace,
        )
        is_open = bool(breaker) and breaker.state != "closed"
        return {
            Cause.PAUSE: any(all(getattr(p, key) in (None, own[key]) for key in own) for p in pauses),
            Cause.BREAKER_REVIEW: is_open and breaker.needs_review,
            Cause.BREAKER_PROBE: is_open and breaker.state == "half_open",
            Cause.BREAKER_COOLOFF: is_open and domain.breaker.probe_at > now,
            Cause.ROBOTS_TXT: any(each.call is CallKind.ROBOTS for each in here),
            Cause.MAX_IN_FLIGHT: 0 < policy.max_in_flight <= sum(not each.answered for each in here),
            Cause.UNREAD_PAGES: 0 < 2 * policy.max_in_flight <= len(unread),
            Cause.EGRESS: domain.egress_fault and domain.pace.hold_until > now,
            Cause.RETRY_AFTER: domain.pace.hold_until > now,
            Cause.RATE_LIMIT: domain.pace.next_at > now,
            Cause.RETRY_BUDGET: job.history and domain.budget.tokens < 1,
            Cause.SITE_MAX_IN_FLIGHT: 0 < policy.site_limit <= len(on_site),
            Cause.SITE_RATE_LIMIT: site_pace and site_pace.opens_at - LOOKAHEAD_S > now,
        }

    def _facts_of_worker(self, job, worker):
        slots = worker.shared.slots
        calls = Counter(
            each.request.tenant for each in self._all("job", worker.partitions.ledgers) if each.call
        )
        own = calls[job.request.tenant]
        return {
            Cause.WORKER_SLOTS: calls.total() >= slots.total,
            Cause.TENANT_SLOTS: own >= slots._tenant_limit(calls.total() - own),
            Cause.BODY_MEMORY: job.request.tenant in slots.held_back,
        }

    def _facts_of_account(self, job, worker, now):
        if (account := worker.shared.accounts.get(job.provider)) is None:
            return {}
        kind = CallKind.POLL if job.state == "polling" else CallKind.SUBMIT
        breaker, limiter, traits = account.breaker, account._limiters[kind], account.traits
        is_barred = breaker.next_try_at > now
        running = [each for each in self._all("job", worker.partitions.ledgers) if each.at_provider]
        # A lease that is being checked has moved the pace already, but its start is not before now.
        is_paced = limiter.pace.spaced_from < now < limiter.pace.next_at - LOOKAHEAD_S
        is_at_max_jobs = sum(each.provider == job.provider for each in running) >= max(
            1, sum(account._job_shares.values())
        )
        return {
            Cause.ACCOUNT_CREDITS: is_barred and breaker.open_for is Code.CREDITS,
            Cause.ACCOUNT_CREDENTIALS: is_barred and breaker.open_for is Code.CREDENTIALS,
            Cause.ACCOUNT_OUTAGE: is_barred and breaker.open_for not in (None, *ACCOUNT_REFUSALS),
            Cause.ACCOUNT_UNTRIED: is_barred and not breaker.open_for,
            Cause.ACCOUNT_BACKOFF: limiter.pace.hold_until - LOOKAHEAD_S > now,
            Cause.ACCOUNT_SLOWED: is_paced and limiter.pace.lowered_rate,
            Cause.MAX_JOBS: traits.max_jobs and kind is CallKind.SUBMIT and is_at_max_jobs,
            Cause.SUBMITS_PER_MIN: kind is CallKind.SUBMIT and is_paced and traits.submits_per_min,
            Cause.POLLS_PER_MIN: kind is CallKind.POLL and is_paced and traits.polls_per_min,
        }

    def _all(self, kind, partitions=None):
        tables = self._rows if partitions is None else [self._rows[number] for number in partitions]
        return [row for rows in tables for row in rows.values() if row.kind == kind]
