"""One partition's rules, as a function from inputs and the time to a transaction."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping
from random import Random
from typing import Literal, NamedTuple

from fetchline.core.active_commands import ActiveCommands
from fetchline.core.commands import Commands
from fetchline.core.context import Context, Shared
from fetchline.core.domains.breaker_transitions import BreakerTransitions
from fetchline.core.domains.queueing import Domains
from fetchline.core.jobs.intake import Admission
from fetchline.core.jobs.lifecycle import Jobs
from fetchline.core.jobs.poll_events import PollEvents
from fetchline.core.jobs.results import Results
from fetchline.core.jobs.routing import route
from fetchline.core.jobs.scheduler import Scheduler
from fetchline.core.jobs.states import State
from fetchline.core.jobs.timers import Timers
from fetchline.core.providers.account_alerts import announce_accounts
from fetchline.core.providers.accounts import AccountReply
from fetchline.core.providers.polling import Polling
from fetchline.core.reconciler import Reconciler
from fetchline.core.state import positions, queues
from fetchline.core.state.handoffs import decode_job_message
from fetchline.core.state.index import Disk
from fetchline.core.state.rows import Domain, Job, JobKey, Pause, StoredCommand
from fetchline.core.state.table import Table, all_rows
from fetchline.core.step import Batch, Finished, Gap, Input, Position, Received, TopicSeen
from fetchline.errors import FetchlineError
from fetchline.messages.events import AlertKind, Event

Starting = Literal["all", "no_submits", "nothing"]


class JobFault(Exception):
    """The core raised over one job. The engine is spoilt; its successor is told to end that job."""

    def __init__(self, job: Job) -> None:
        super().__init__(f"the core failed on job {job.name}")
        self.job, self.key = job.name, job.key


class Backlog(NamedTuple):
    states: dict[State, int]
    oldest_created_at: float | None
    alerts: Mapping[AlertKind, int] = {}
    held: Mapping[State, int] = {}
    """Those of the jobs in `states` that wait for a provider that the settings no longer have."""


class Engine:
    """Applies one partition's inputs to its state, and returns the transaction to commit.

    Commit each batch and write it to the disk before the next `step`. After a failure, create a new engine.
    """

    def __init__(
        self, shared: Shared, partition: int, disk: Disk, rng: Random, faulty: Collection[JobKey] = ()
    ) -> None:
        self._context = context = Context(shared, partition, Table(disk), rng)
        self.progress = context.table.progress
        orders = list(all_rows(disk, StoredCommand))
        active_commands = ActiveCommands(context, all_rows(disk, Pause), orders)
        breakers = BreakerTransitions(context)
        self._domains = domains = Domains(context, active_commands, breakers)
        self._jobs = jobs = Jobs(context, domains, active_commands, breakers)
        polling = Polling(context, jobs)
        self._reconciler = reconciler = Reconciler(context, jobs, domains, active_commands, polling)
        self._admission = Admission(context, jobs, reconciler, faulty)
        self._results = Results(context, jobs, domains, breakers, polling)
        self._poll_events = PollEvents(context, jobs)
        self._timers = Timers(
            context, jobs, domains, active_commands, breakers, self._poll_events, reconciler
        )
        self._scheduler = Scheduler(context, jobs, domains, active_commands, breakers, reconciler)
        self._commands = Commands(context, jobs, domains, active_commands, breakers, orders)
        self._orphans = self._leases(disk)
        self._unwanted: list[int] = []
        self.backlog = Backlog({}, None)
        self.wake_at = 0.0
        for domain in self._offering_domains(disk):
            domains.note_offers(domain)
        for name, account in shared.accounts.items():
            account.recover(partition, self.progress.provider_jobs.get(name, 0), self._was_committed)
            account.alerting.discard(partition)
            if name in self.progress.account_alerts:
                account.alerting.add(partition)

    def keep_leases(self, tokens: Collection[int]) -> None:
        """Names the calls that this process still answers for. The first step reissues all others."""
        leased = set(self._orphans.values())
        self._unwanted = [token for token in tokens if token not in leased]
        self._orphans = {name: token for name, token in self._orphans.items() if token not in tokens}

    def has_job(self, job: str) -> bool:
        return self._context.table.get(Job, job) is not None

    def step(
        self,
        now: float,
        inputs: Iterable[Input] = (),
        finished: Iterable[Finished] = (),
        due: Iterable[tuple[str, int]] = (),
        starting: Starting = "all",
    ) -> Batch:
        self.committed()
        context = self._context
        context.now, context.batch, context.subject = now, Batch(aborts=self._unwanted), None
        self._unwanted = []
        try:
            self._reconciler.notice_settings()
            self._admission.end_faulty_jobs()
            self._reconciler.sweep()
            self._commands.sweep()
            orphans, self._orphans = self._orphans, {}
            for name, token in orphans.items():
                if job := self._job(name, token):
                    self._results.lose_lease(job)
            for item in inputs:
                context.subject = None
                self._receive(item)
            for name, token, result in finished:
                if (job := self._job(name, token)) and job.call is not None:
                    self._reconciler.update_job(job)
                    self._results.apply(job, result)
            for name, token in due:
                self._poll_events.receive(token, self._job(name, token))
            self._timers.fire()
            self._start_calls(starting)
            self._timers.end_breaker_waits()
        except (FetchlineError, OSError):
            raise
        except Exception as error:
            if context.subject is None:
                raise
            raise JobFault(context.subject) from error
        return self._close_step()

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

    def _was_committed(self, reply: AccountReply) -> bool:
        """A result that was not committed has left its lease in place, and the ledger hands it in again."""
        job = self._context.table.get(Job, reply.job)
        return job is None or job.call is None or job.token != reply.token

    def _job(self, name: str, token: int) -> Job | None:
        """The job, unless the token is stale."""
        job = self._context.subject = self._context.table.get(Job, name)
        return job if job is not None and job.token == token else None

    def _receive(self, item: Input) -> None:
        context, names = self._context, self._context.names
        match item:
            case Received(topic, partition, offset):
                if topic == names.jobs:
                    self._admission.receive(decode_job_message(item.value))
                elif topic == names.requests:
                    route(context, item)
                else:
                    self._commands.receive(item)
                positions.advance(context, topic, partition, offset + 1)
            case Position(topic, partition, offset):
                positions.advance(context, topic, partition, offset)
            case Gap():
                positions.skip(context, item)
            case TopicSeen():
                positions.follow(context, item)
            case Event():
                context.publish(item)

    def _start_calls(self, starting: Starting) -> None:
        context, slots = self._context, self._context.shared.slots
        context.subject = None
        self._domains.refile()
        room = slots.room(context.partition, self._leased)
        waiting_for_slot = starting != "nothing" and self._scheduler.start_calls(
            room, submits=starting == "all"
        )
        slots.report(context.partition, self._leased, waiting_for_slot=waiting_for_slot)
        self.wake_at = self._scheduler.ask_again_at if starting != "nothing" else float("inf")

    @property
    def _leased(self) -> int:
        return self.progress.states.get(State.LEASED, 0)

    def _close_step(self) -> Batch:
        context = self._context
        self._domains.refile()
        announce_accounts(context)
        sweeping = self._commands.busy or self._reconciler.busy
        self.wake_at = context.now if sweeping else min(self.wake_at, self._timers.next_at())
        oldest = context.index.first(queues.AGE)
        oldest_at = queues.time_of(oldest) if oldest else None
        held = sum(map(Counter, self.progress.held_jobs.values()), Counter[State]())
        self.backlog = Backlog(dict(self.progress.states), oldest_at, dict(self.progress.alerts), held)
        batch, context.batch = context.batch, Batch()
        batch.changes = context.table.take_changes(committing=bool(batch.records))
        return batch

    def _leases(self, disk: Disk) -> dict[str, int]:
        keys = disk.keys(queues.LEASED, queues.LEASED + b"\xff", self._leased + 1)
        names = [key.removeprefix(queues.LEASED).decode() for key in keys]
        return {name: self._context.table.require(Job, name).token for name in names}

    def _offering_domains(self, disk: Disk) -> Iterator[Domain]:
        """One domain from each tenant's queue of offers."""
        queue_bytes = len(queues.offers("", ""))
        start = queues.OFFERS
        while keys := disk.keys(start, queues.OFFERS + b"\xff", 1):
            yield self._context.table.require(Domain, queues.name_of(keys[0][queue_bytes:], queues.RANKED))
            start = keys[0][:queue_bytes] + b"\xff"
