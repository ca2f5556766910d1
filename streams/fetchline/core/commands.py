"""Carries out operators' commands. Every partition reads every command, and does its own part."""

from collections.abc import Iterable

from msgspec import structs

from fetchline.core.calls import CallKind
from fetchline.core.domains import scopes
from fetchline.core.jobs import endings
from fetchline.core.jobs.context import JobContext
from fetchline.core.jobs.guard import JobGuard
from fetchline.core.state.command_rows import StoredCommand
from fetchline.core.state.domain_rows import Domain
from fetchline.core.state.job_rows import Job
from fetchline.core.state.positions import requests_topic_hash
from fetchline.core.step import Received
from fetchline.messages.command import Command
from fetchline.messages.events import EventType
from fetchline.messages.outcome import Origin
from fetchline.messages.parsing import Refusal, parse_object
from fetchline.messages.reasons import Code
from fetchline.messages.request import DIRECT
from fetchline.messages.urls import parse_domain
from fetchline.settings import Settings

SWEEP_ROWS = 500
CANCEL_KEPT_S = 7 * 86_400
_CONFIRMATIONS: dict[str, EventType] = {"pause": "paused", "resume": "resumed", "cancel": "cancelled"}


def unknown_name(command: Command, settings: Settings) -> str | None:
    """An error message if the command names a source or a provider that the settings lack, else None."""
    if command.provider not in (None, DIRECT, *settings.providers):
        return f"`provider`: there is no provider {command.provider!r}"
    # A domain that no source matches is its own source.
    if command.source and command.source not in settings.sources and "." not in command.source:
        return f"`source`: there is no source {command.source!r}"
    return None


def checked_command(command: Command, settings: Settings) -> Command:
    """Validates a command, and returns it with its selectors normalised. Raises Refusal."""
    job_selectors = (command.tenant, command.batch, command.id)
    if command.type != "cancel" and (
        job_selectors != (None, None, None) or command.before_offsets is not None
    ):
        raise Refusal(Code.INVALID, f"a {command.type} selects only by domain, source or provider")
    if all(
        selector is None for selector in (command.domain, command.source, command.provider, *job_selectors)
    ):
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


class Commands:
    """Applies the records of the control topic. One that affects many rows is swept over several steps."""

    def __init__(self, context: JobContext, commands: Iterable[StoredCommand]) -> None:
        self._context = context
        self._sweeping = [stored.name for stored in commands if stored.cursor is not None]

    @property
    def is_sweeping(self) -> bool:
        return bool(self._sweeping)

    def receive(self, record: Received) -> None:
        """Applies a command for one domain at once, and starts a sweep for any other."""
        context = self._context
        origin = Origin(record.topic, record.partition, record.offset)
        try:
            command = checked_command(parse_object(record.value, Command), context.settings)
        except Refusal as refusal:
            if context.partition == 0:
                context.event("command_refused", None, origin=origin, detail=refusal.detail)
            return
        sent_at = context.now if record.sent_at is None else record.sent_at
        progress = context.table.progress
        stored = StoredCommand(
            name=f"{sent_at:017.3f}-{record.partition}-{record.offset}",
            command=command,
            origin=origin,
            sent_at=sent_at,
            requests_topic_hash=requests_topic_hash(progress) if sent_at > progress.replaced_at else None,
        )
        if command.type == "cancel":
            context.cancels.register(stored)
        elif command.type == "resume":
            if account := context.shared.accounts.get(command.provider or ""):
                account.breaker.resume(stored.name)
            stored.count = context.pauses.lift(command)
        elif not command.domain or context.owns(command.domain):
            context.pauses.pause(command)
        if command.type == "cancel" or not command.domain:
            context.table.put(stored)
            self._sweeping.append(stored.name)
        elif context.owns(command.domain):
            self._apply_to_domain(stored, command.domain)
            self._confirm(stored, by_every_partition=False)

    def continue_sweep(self) -> None:
        """Applies the oldest unfinished command to the next rows. Call it before the step changes any."""
        if not self._sweeping:
            return
        context = self._context
        stored = context.table.require(StoredCommand, self._sweeping[0])
        cancelling = stored.command.type == "cancel"
        names = context.table.names(Job if cancelling else Domain, stored.cursor, SWEEP_ROWS)
        for name in names:
            (self._apply_to_job if cancelling else self._apply_to_domain)(stored, name)
        stored.cursor = names[-1] if len(names) == SWEEP_ROWS else None
        if stored.cursor is None:
            self._sweeping.pop(0)
            self._confirm(stored, by_every_partition=True)
            stored.expires_at = context.now + (CANCEL_KEPT_S if cancelling else 0)
        context.table.put(stored)

    def _apply_to_job(self, cancel: StoredCommand, name: str) -> None:
        context = self._context
        job = context.table.get(Job, name)
        if job is None or not context.cancels.covers(cancel, job):
            return
        if job.call is CallKind.SUBMIT:
            # The job ends when its submit returns, so that the provider's job can be cancelled by its id.
            cancel.count += 1
        else:
            with JobGuard(job):
                endings.cancel(context, job, cancel)

    def _apply_to_domain(self, stored: StoredCommand, name: str) -> None:
        context, command = self._context, stored.command
        if not scopes.covers(command, None, name, context.settings.source_of):
            # A pause that was lifted may have blocked domains that its source no longer has.
            row = context.table.get(Domain, name) if command.type == "resume" else None
            if row and row.blocked:
                context.domains.touch(name)
            return
        domain = context.domains.touch(name)
        if command.type == "pause":
            stored.count += domain.jobs
        elif domain.breaker.state == "open" and (command.domain or command.source):
            domain.breaker.resume(command.by, command.note, context.now)
            context.breakers.publish_row(domain)
            stored.count += 1

    def _confirm(self, stored: StoredCommand, *, by_every_partition: bool) -> None:
        """Publishes the event that tells the operator that this partition has applied the command."""
        context, command = self._context, stored.command
        if command.type == "pause" and command.domain:
            context.batch.stopped_domains.add(command.domain)
        elif command.type == "pause":
            context.batch.stops_all_domains = True
        detail = None
        resumed_domain = command.domain if command.type == "resume" else None
        if resumed_domain and (pause := context.pauses.pause_of(resumed_domain, command.provider)):
            detail = f"still paused as part of {pause.command.source or pause.command.provider}"
        context.event(
            _CONFIRMATIONS[command.type],
            command.domain,
            source=command.source,
            provider=command.provider,
            tenant=command.tenant,
            batch=command.batch,
            id=command.id,
            by=command.by,
            note=command.note,
            detail=detail,
            origin=stored.origin,
            count=stored.count,
            partition=context.partition,
            partitions=context.shared.partitions if by_every_partition else 1,
        )
