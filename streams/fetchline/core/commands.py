"""Carries out operators' commands. Every partition reads every command, and does its own part."""

from collections.abc import Iterable, Iterator

from msgspec import structs

from fetchline.core import refusals
from fetchline.core.calls import CallKind
from fetchline.core.domains import scopes
from fetchline.core.jobs import elapsed_budget, endings
from fetchline.core.jobs.context import JobContext
from fetchline.core.jobs.guard import JobGuard
from fetchline.core.reconciler import MAX_SWEEP_BYTES, SWEEP_ROWS
from fetchline.core.state import queues
from fetchline.core.state.command_rows import StoredCommand
from fetchline.core.state.domain_rows import Domain
from fetchline.core.state.job_rows import Job
from fetchline.core.state.positions import requests_topic_hash
from fetchline.core.step import Received
from fetchline.core.watches import removals
from fetchline.messages.command import Command
from fetchline.messages.events import EventType
from fetchline.messages.near_matches import suggestion
from fetchline.messages.parsing import Refusal, parse_object
from fetchline.messages.reasons import Code
from fetchline.messages.request import DIRECT
from fetchline.messages.urls import parse_domain
from fetchline.settings import Settings

CANCEL_KEPT_S = 7 * 86_400
# Counting changes few rows, so a step can take more of them than in other sweeps.
COUNTED_ROWS = 4 * SWEEP_ROWS
_CONFIRMATIONS: dict[str, EventType] = {"pause": "paused", "resume": "resumed", "cancel": "cancelled"}


def unknown_name(command: Command, settings: Settings) -> str | None:
    """An error message if the command names a source or a provider that the settings lack, else None."""
    provider, source, providers = command.provider, command.source, (DIRECT, *settings.providers)
    if provider and provider not in providers:
        return f"`provider`: there is no provider {provider!r}{suggestion(provider, providers)}"
    # A domain that no source matches is its own source.
    if source and source not in settings.sources and "." not in source:
        return f"`source`: there is no source {source!r}{suggestion(source, settings.sources)}"
    return None


def checked_command(command: Command, settings: Settings) -> Command:
    """Validates a command, and returns it with its selectors normalised. Raises Refusal."""
    if command.watch is not None:
        if command != Command("resume", command.by, command.note, watch=command.watch):
            raise Refusal(Code.INVALID, "only a resume selects by `watch`, and then by nothing else")
        return command
    if command.type != "cancel" and (command.batch, command.id, command.before_offsets) != (None, None, None):
        raise Refusal(Code.INVALID, f"a {command.type} selects only by domain, source, provider or tenant")
    selectors = (command.domain, command.source, command.provider, command.tenant, command.batch, command.id)
    if all(selector is None for selector in selectors):
        raise Refusal(Code.INVALID, "the command has no selector")
    # A pause or a job can outlast its source or provider, and an operator must still be able to name it.
    may_name_former = command.type == "resume" or (command.type == "cancel" and command.source is None)
    if not may_name_former and (fault := unknown_name(command, settings)):
        raise Refusal(Code.INVALID, fault)
    try:
        domain = command.domain and parse_domain(command.domain)
        if domain and "*" in domain:
            raise ValueError("it has a wildcard; select a source instead")
    except ValueError as error:
        raise Refusal(Code.INVALID, f"`domain`: {error}") from None
    return structs.replace(command, domain=domain, id=None if command.id is None else str(command.id))


def _counts_jobs(command: Command) -> bool:
    """Whether it is a pause of only some of a domain's jobs, which the domain's row cannot count."""
    return command.type == "pause" and bool(command.provider or command.tenant)


class Commands:
    """Applies the records of the control topic. One that affects many rows is swept over several steps.

    Three kinds of sweep go on side by side, so that none waits for another: pauses and resumes visit the
    domains, cancels by id visit an index, and other cancels visit every job. A pause is in force as soon as
    it is read. If it selects by provider or tenant, it also visits the jobs, to count those that it holds.
    """

    def __init__(self, context: JobContext, commands: Iterable[StoredCommand]) -> None:
        self._context = context
        self._domain_sweeps: list[str] = []
        self._id_sweeps: list[str] = []
        self._job_sweeps: list[str] = []
        for stored in commands:
            if stored.cursor is not None:
                self._sweeps_for(stored.command).append(stored.name)

    @property
    def is_sweeping(self) -> bool:
        return bool(self._domain_sweeps or self._id_sweeps or self._job_sweeps)

    def receive(self, record: Received) -> None:
        """Applies a command for one domain at once, and starts a sweep for any other."""
        context, parsed = self._context, None
        try:
            parsed = parse_object(record.value, Command)
            command = checked_command(parsed, context.settings)
        except Refusal as refusal:
            may_differ = bool(parsed and unknown_name(parsed, context.settings))
            refusals.refuse(context, record, refusal.detail, may_differ=may_differ)
            return
        sent_at = context.now if record.sent_at is None else record.sent_at
        progress = context.table.progress
        stored = StoredCommand(
            name=f"{sent_at:017.3f}-{record.partition}-{record.offset}",
            command=command,
            origin=record.origin,
            sent_at=sent_at,
            requests_topic_hash=requests_topic_hash(progress) if sent_at > progress.replaced_at else None,
        )
        if command.watch:
            stored.count = removals.release(context, command.watch)
            self._confirm(stored)
            return
        if command.type == "cancel":
            context.cancels.register(stored)
        elif command.type == "resume":
            if command.tenant is None and (account := context.shared.accounts.get(command.provider or "")):
                account.breaker.resume(stored.name)
            stored.count = context.pauses.lift(command)
        elif not command.domain or context.owns(command.domain):
            context.pauses.pause(command)
            if command.domain:
                context.batch.stopped_domains.add(command.domain)
            else:
                context.batch.stops_all_domains = True
        if command.type == "cancel" or not command.domain:
            self._start_sweep(stored)
        elif context.owns(command.domain):
            self._apply_to_domain(stored, command.domain)
            # A domain's commands are confirmed in their order, so one may have to wait for another's count.
            earlier = (context.table.require(StoredCommand, name).command for name in self._domain_sweeps)
            if _counts_jobs(command) or any(each.domain == command.domain for each in earlier):
                stored.has_visited_domains = True
                self._start_sweep(stored)
            else:
                self._confirm(stored)

    def continue_sweeps(self) -> Iterator[None]:
        """Applies the unfinished commands to their next rows. Call it before the step changes any."""
        table = self._context.table
        if self._domain_sweeps:
            stored = table.require(StoredCommand, self._domain_sweeps[0])
            yield from self._count_jobs(stored) if stored.has_visited_domains else self._visit_domains(stored)
        for name in self._id_sweeps[:SWEEP_ROWS]:
            cancel = table.require(StoredCommand, name)
            jobs = table.queued_names(queues.jobs_by_id(str(cancel.command.id)), cancel.cursor, SWEEP_ROWS)
            yield from self._cancel_jobs({name: cancel}, jobs)
            if self._step_is_full():
                break
        if self._job_sweeps:
            # Cancels that arrive during one pass over the jobs all share the next.
            waiting = [table.require(StoredCommand, name) for name in self._job_sweeps[:SWEEP_ROWS]]
            cursor = waiting[0].cursor
            cancels = {cancel.name: cancel for cancel in waiting if cancel.cursor == cursor}
            yield from self._cancel_jobs(cancels, table.names(Job, cursor, SWEEP_ROWS))

    def _start_sweep(self, stored: StoredCommand) -> None:
        self._context.table.put(stored)
        self._sweeps_for(stored.command).append(stored.name)

    def _visit_domains(self, stored: StoredCommand) -> Iterator[None]:
        names = self._context.table.names(Domain, stored.cursor, SWEEP_ROWS)
        for name in names:
            self._apply_to_domain(stored, name)
            yield
        cursor = names[-1] if len(names) == SWEEP_ROWS else None
        if cursor is None and _counts_jobs(stored.command):
            stored.has_visited_domains, cursor = True, ""
        self._advance(stored, cursor)

    def _count_jobs(self, stored: StoredCommand) -> Iterator[None]:
        """Counts the next jobs that a pause selects. A tenant's pause also stops their `max_elapsed_s`."""
        context, command = self._context, stored.command
        names = context.table.names(Job, stored.cursor, COUNTED_ROWS) if _counts_jobs(command) else []
        cursor = names[-1] if len(names) == COUNTED_ROWS else None
        for name in names:
            if (job := context.table.get(Job, name)) and self._is_selected(job, command):
                stored.count += 1
                if command.tenant and job.route and job.attempts:
                    with JobGuard(job):
                        elapsed_budget.schedule_check(context, job)
                        context.table.put(job)
            yield
            if self._step_is_full():
                cursor = name
                break
        self._advance(stored, cursor)

    def _is_selected(self, job: Job, pause: Command) -> bool:
        return (
            pause.provider in (None, job.provider)
            and pause.tenant in (None, job.request.tenant)
            and scopes.covers(pause, None, job.current_domain, self._context.settings.source_of)
        )

    def _sweeps_for(self, command: Command) -> list[str]:
        if command.type != "cancel":
            return self._domain_sweeps
        return self._job_sweeps if command.id is None else self._id_sweeps

    def _step_is_full(self) -> bool:
        return self._context.table.touched_bytes > MAX_SWEEP_BYTES

    def _cancel_jobs(self, cancels: dict[str, StoredCommand], names: list[str]) -> Iterator[None]:
        """Applies the cancels to as many of the named jobs as fit in the step, and moves their cursors."""
        cursor = names[-1] if len(names) == SWEEP_ROWS else None
        for name in names:
            self._cancel_job(cancels, name)
            yield
            if self._step_is_full():
                cursor = name
                break
        for cancel in cancels.values():
            self._advance(cancel, cursor)
            yield

    def _cancel_job(self, cancels: dict[str, StoredCommand], name: str) -> None:
        context = self._context
        if (job := context.table.get(Job, name)) is None:
            return
        covering = (cancels[each.name] for each in context.cancels.all_covering(job) if each.name in cancels)
        if (cancel := next(covering, None)) is None:
            return
        if job.call is CallKind.SUBMIT:
            # The job ends when its submit returns, so that the provider's job can be cancelled by its id.
            cancel.count += 1
        else:
            with JobGuard(job):
                endings.cancel(context, job, cancel)

    def _advance(self, stored: StoredCommand, cursor: str | None) -> None:
        """Saves how far a sweep has come. Without a cursor it has ended, and the command is confirmed."""
        stored.cursor = cursor
        if cursor is None:
            self._sweeps_for(stored.command).remove(stored.name)
            self._confirm(stored)
            stored.expires_at = self._context.now + (CANCEL_KEPT_S if stored.command.type == "cancel" else 0)
        self._context.table.put(stored)

    def _apply_to_domain(self, stored: StoredCommand, name: str) -> None:
        context, command = self._context, stored.command
        if not scopes.covers(command, None, name, context.settings.source_of):
            # A pause that was lifted may have blocked domains that its source no longer has.
            row = context.table.get(Domain, name) if command.type == "resume" else None
            if row and (row.blocked or row.routes):
                context.domains.touch(name)
            return
        domain = context.domains.touch(name)
        if command.type == "pause":
            stored.count += 0 if _counts_jobs(command) else domain.jobs
        elif domain.breaker.state == "open" and (command.domain or command.source) and not command.tenant:
            domain.breaker.resume(command.by, command.note, context.now)
            context.breakers.publish_row(domain)
            stored.count += 1

    def _confirm(self, stored: StoredCommand) -> None:
        """Publishes the event that tells the operator that this partition has applied the command."""
        context, command = self._context, stored.command
        by_every_partition = command.type == "cancel" or not command.domain
        detail = None
        resumed = command.domain if command.type == "resume" else None
        if resumed and (pause := context.pauses.pause_of(resumed, command.provider, command.tenant)):
            wider = pause.command
            detail = f"still paused as part of {wider.source or wider.provider or wider.tenant or resumed}"
        context.event(
            _CONFIRMATIONS[command.type],
            command.domain,
            source=command.source,
            provider=command.provider,
            tenant=command.tenant,
            batch=command.batch,
            id=command.id,
            watch=command.watch,
            by=command.by,
            note=command.note,
            detail=detail,
            origin=stored.origin,
            count=stored.count,
            partition=context.partition,
            partitions=context.shared.partitions if by_every_partition else 1,
        )
