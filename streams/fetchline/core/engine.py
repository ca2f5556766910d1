"""One partition's rules, as a function from inputs and the time to a transaction."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping
from random import Random
from typing import Literal, NamedTuple

from fetchline.core import reconciler
from fetchline.core.agreement import AgreementCheck
from fetchline.core.budgets.keeper import BudgetKeeper
from fetchline.core.calls import Answered
from fetchline.core.commands import Commands
from fetchline.core.context import Shared
from fetchline.core.crawls.crawler import Crawler
from fetchline.core.domains import egress
from fetchline.core.jobs import lifecycle, results
from fetchline.core.jobs.context import JobContext
from fetchline.core.jobs.guard import JobGuard
from fetchline.core.jobs.intake import Admission
from fetchline.core.jobs.limit_record import LimitRecord
from fetchline.core.jobs.poll_events import PollEvents
from fetchline.core.jobs.routing import route
from fetchline.core.jobs.scheduler import Scheduler
from fetchline.core.jobs.states import State
from fetchline.core.jobs.timers import Timers
from fetchline.core.providers import account_alerts
from fetchline.core.providers.accounts import AccountReply
from fetchline.core.reporting import take_reports
from fetchline.core.state import positions, queues
from fetchline.core.state.budget_rows import Spend
from fetchline.core.state.command_rows import StoredCommand
from fetchline.core.state.domain_rows import Domain
from fetchline.core.state.handoffs import decode_job_message
from fetchline.core.state.index import Disk
from fetchline.core.state.job_rows import Job, JobKey
from fetchline.core.state.table import all_rows
from fetchline.core.step import Batch, Finished, Gap, Input, Position, Received, TopicSeen
from fetchline.core.watches import definitions
from fetchline.core.watches import timers as watch_timers
from fetchline.messages.events import AlertKind, Event

Starting = Literal["all", "no_submits", "nothing"]
"""Which calls a step may start. A worker stops its submits before it hands a partition over."""


class Backlog(NamedTuple):
    """A partition's open jobs and firing alerts, for metrics."""

    states: dict[State, int]
    oldest_waiting_since: float | None
    alerts: Mapping[AlertKind, int] = {}
    held: Mapping[State, int] = {}
    """Those of the jobs in `states` that wait for a provider that the settings no longer have."""
    watches: int = 0
    """The watches that have not been stopped."""
    spends: Collection[Spend] = ()
    """The counts of the budgets that this partition owns."""


class Engine:
    """Applies one partition's inputs to its state, and returns the transaction to commit.

    Commit each batch and write it to the disk before the next `step`. After a failure, create a new engine.
    """

    def __init__(
        self, shared: Shared, partition: int, disk: Disk, rng: Random, faulty: Collection[JobKey] = ()
    ) -> None:
        self._context = context = JobContext(shared, partition, disk, rng)
        self.progress = context.table.progress
        self._admission = Admission(context, faulty)
        self._poll_events = PollEvents(context)
        self._timers = Timers(context, self._poll_events)
        set_aside = _first_of_each_queue(disk, queues.TENANT_POLLS)
        jobs = (context.table.require(Job, queues.name_of(item)) for item in set_aside)
        self._scheduler = Scheduler(context, jobs)
        self._limit_record = LimitRecord(context)
        waiting_for_credit = _first_of_each_queue(disk, queues.BUDGET_WAITS)
        self._budgets = BudgetKeeper(context, all_rows(disk, Spend), waiting_for_credit)
        self._commands = Commands(context, all_rows(disk, StoredCommand))
        self._crawler = Crawler(context)
        self._agreement = AgreementCheck(context)
        self._settings = shared.settings
        """The settings of the last step, by which the next one notices a reload."""
        self._lost_leases = self._stored_leases(disk)
        self.backlog = Backlog({}, None)
        self.wake_at = 0.0
        """When the next step is due, if no input arrives before then."""
        shared.slots.forget(partition)
        shared.slots.report(partition, self._leased, waiting_for_slot=False)
        for name in self._lost_leases:
            lifecycle.count_lease(context, context.table.require(Job, name), 1)
        # One domain from each queue of offers is enough to find every tenant.
        for prefix in (queues.OFFERS, queues.SITE_OFFERS):
            for item in _first_of_each_queue(disk, prefix):
                name = queues.name_of(item, queues.DOMAIN_ORDER)
                context.domains.register_tenants(context.table.require(Domain, name))
        for name, account in shared.accounts.items():
            account.recover(partition, self.progress.provider_jobs.get(name, 0), self._was_committed)
        account_alerts.register(context)

    def keep_leases(self, tokens: Collection[int]) -> None:
        """Takes the tokens of the calls that this process still runs. The first step reissues all others."""
        leased = set(self._lost_leases.values())
        self._context.batch.aborts = [token for token in tokens if token not in leased]
        self._lost_leases = {name: token for name, token in self._lost_leases.items() if token not in tokens}

    def has_job(self, job: str) -> bool:
        return self._context.table.get(Job, job) is not None

    def step(
        self,
        now: float,
        inputs: Iterable[Input] = (),
        finished: Iterable[Finished] = (),
        due: Iterable[tuple[str, int]] = (),
        starting: Starting = "all",
        *,
        must_commit: bool = False,
    ) -> Batch:
        """Takes a whole step without a pause."""
        for _ in self.begin_step(now, inputs, finished, due):
            pass
        return self.end_step(starting, must_commit=must_commit)

    def begin_step(
        self,
        now: float,
        inputs: Iterable[Input],
        finished: Iterable[Finished],
        due: Iterable[tuple[str, int]],
    ) -> Iterator[None]:
        """Applies new records, finished calls, returned poll events and due timers.

        It yields after each piece of work, so that the caller can let its event loop run. Other partitions
        may step meanwhile. Raises JobFault if the core fails on one job.
        """
        self.committed()
        context = self._context
        context.now, context.crawl_rows = now, 0
        if self._settings is not context.settings:
            self._follow_reload()
        self._agreement.publish_own()
        reconciler.start_sweep_if_needed(context)
        self._admission.end_faulty_jobs()
        yield from reconciler.continue_sweep(context)
        yield from self._commands.continue_sweeps()
        if context.shared.has_watches:
            yield from watch_timers.fire(context)
        yield from self._budgets.begin_step()
        yield from self._recover_lost_leases()
        for item in inputs:
            self._receive(item)
            yield
        for name, token, result, answer_s, sent_at, settings in finished:
            if (job := self._job(name, token)) and job.call is not None:
                with JobGuard(job):
                    reconciler.update_job(context, job)
                    if isinstance(result, Answered):
                        lifecycle.free_place(context, job)
                    else:
                        leased_under = settings or context.settings
                        results.apply_result(context, job, result, answer_s, sent_at, leased_under)
            yield
        for name, token in due:
            self._poll_events.note_arrival(token)
            if job := self._job(name, token):
                with JobGuard(job):
                    self._poll_events.on_event(job)
            yield
        yield from self._timers.fire()
        yield from take_reports(context, self._crawler)
        yield from self._crawler.take_turns()
        yield from take_reports(context, self._crawler)
        yield from context.domains.save_each_touched()

    def end_step(self, starting: Starting, *, must_commit: bool) -> Batch:
        """Leases calls, and returns the step's batch. Raises JobFault if the core fails on one job.

        It uses the slots and accounts that partitions share, so it limits its work and does not yield. With
        `must_commit`, the batch has a row to write even if nothing changed.
        """
        self._start_calls(starting)
        self._timers.end_breaker_waits()
        for _ in take_reports(self._context, self._crawler):
            pass
        return self._close_step(must_commit)

    def committed(self) -> None:
        """Applies the last step to the provider accounts, which the worker's partitions share.

        The next step would do it too, but the other partitions should not have to wait for that.
        """
        context = self._context
        for name, account in context.shared.accounts.items():
            open_for = account.open_for
            account.commit(context.partition, self.progress.provider_jobs.get(name, 0))
            if account.open_for != open_for:
                self.wake_at = context.now  # to publish the alert

    def _follow_reload(self) -> None:
        """Updates what the engine keeps in memory. The reconciler updates the rows."""
        self._settings = self._context.settings
        self._context.domains.sites.offer_all()
        account_alerts.register(self._context)

    def _was_committed(self, reply: AccountReply) -> bool:
        """Whether the step that took this reply committed. If not, its job still has the same lease."""
        job = self._context.table.get(Job, reply.job)
        return job is None or job.call is None or job.token != reply.token

    def _job(self, name: str, token: int) -> Job | None:
        """The job of that name, unless it has ended or the token is stale."""
        job = self._context.table.get(Job, name)
        return job if job is not None and job.token == token else None

    def _recover_lost_leases(self) -> Iterator[None]:
        lost, self._lost_leases = self._lost_leases, {}
        for name, token in lost.items():
            if job := self._job(name, token):
                with JobGuard(job):
                    results.recover_lost_lease(self._context, job)
            yield

    def _receive(self, item: Input) -> None:
        context, names = self._context, self._context.names
        match item:
            case Received(topic, partition, offset):
                if topic == names.jobs:
                    message = decode_job_message(item.value)
                    if message.budget:
                        self._budgets.receive(message.budget)
                    elif message.settings or message.asks_for_settings:
                        self._agreement.receive(message)
                    else:
                        self._admission.receive(message)
                elif topic == names.requests:
                    route(context, item)
                elif topic == names.watches:
                    definitions.receive(context, item)
                else:
                    self._commands.receive(item)
                positions.advance(context, topic, partition, offset + 1)
            case Position(topic, partition, offset):
                positions.advance(context, topic, partition, offset)
            case Gap():
                positions.skip_gap(context, item)
            case TopicSeen():
                positions.record_topic_id(context, item)
            case Event():
                context.publish(item)

    def _start_calls(self, starting: Starting) -> None:
        context, slots = self._context, self._context.shared.slots
        room = slots.room(context.partition, self._leased)
        if starting == "nothing":
            slots.report(context.partition, self._leased, waiting_for_slot=False)
            self.wake_at = float("inf")
            return
        scheduler = self._scheduler
        waiting_for_slot = scheduler.start_calls(room, submits=starting == "all")
        slots.report(
            context.partition,
            self._leased,
            waiting_for_slot=waiting_for_slot,
            waiting_tenants=scheduler.waiting_tenants,
        )
        self._limit_record.update(scheduler.waiting_tenants, lacks_slots=waiting_for_slot)
        self.wake_at = min(scheduler.run_again_at, context.domains.sites.wake_at, self._limit_record.wake_at)

    @property
    def _leased(self) -> int:
        return self.progress.states.get(State.LEASED, 0)

    def _close_step(self, must_commit: bool) -> Batch:
        context = self._context
        context.domains.save_touched()
        account_alerts.publish(context)
        egress.publish_alert(context)
        self._agreement.publish_alerts()
        sweeping = self._commands.is_sweeping or self.progress.sweep is not None
        has_work = sweeping or context.index.first(queues.CRAWLS) is not None
        self.wake_at = context.now if has_work else min(self.wake_at, self._timers.next_at())
        self.wake_at = min(self.wake_at, self._budgets.end_step(), self._agreement.wake_at)
        if context.shared.has_watches:
            self.wake_at = min(self.wake_at, watch_timers.next_at(context))
        oldest = context.index.first(queues.AGE)
        oldest_at = queues.time_of(oldest) if oldest else None
        held = sum(map(Counter, self.progress.held_jobs.values()), Counter[State]())
        progress = self.progress
        spends = self._budgets.spending.rows.values()
        self.backlog = Backlog(
            dict(progress.states), oldest_at, progress.alert_counts(), held, progress.watches, spends
        )
        batch, context.batch = context.batch, Batch()
        batch.settings = context.settings
        batch.changes = context.table.take_changes(committing=must_commit or bool(batch.records))
        return batch

    def _stored_leases(self, disk: Disk) -> dict[str, int]:
        """The token of each leased job, by name."""
        keys = disk.keys(queues.LEASED, queues.LEASED + b"\xff", self._leased + 1)
        names = [key.removeprefix(queues.LEASED).decode() for key in keys]
        return {name: self._context.table.require(Job, name).token for name in names}


def _first_of_each_queue(disk: Disk, prefix: bytes) -> Iterator[bytes]:
    """Yields the first item of each queue whose name is this prefix and a digest."""
    queue_bytes, start = len(prefix) + len(queues.digest()), prefix
    while keys := disk.keys(start, prefix + b"\xff", 1):
        yield keys[0][queue_bytes:]
        start = keys[0][:queue_bytes] + b"\xff"
