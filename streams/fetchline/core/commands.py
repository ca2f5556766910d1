"""Carries out operators' commands. Every partition reads every command, and does its own part."""

from collections.abc import Iterable

from msgspec import structs

from fetchline.core.active_commands import ActiveCommands
from fetchline.core.calls import CallKind
from fetchline.core.context import Context
from fetchline.core.domains.breaker_transitions import BreakerTransitions
from fetchline.core.domains.queueing import Domains
from fetchline.core.jobs.lifecycle import Jobs
from fetchline.core.state.positions import requests_mark
from fetchline.core.state.rows import Domain, Job, StoredCommand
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
_DONE: dict[str, EventType] = {"pause": "paused", "resume": "resumed", "cancel": "cancelled"}


def unknown_name(command: Command, settings: Settings) -> str | None:
    """Says which of the command's source and provider the settings do not have, if either."""
    if command.provider not in (None, DIRECT, *settings.providers):
        return f"`provider`: there is no provider {command.provider!r}"
    # A domain that no source matches is its own source.
    if command.source and command.source not in settings.sources and "." not in command.source:
        return f"`source`: there is no source {command.source!r}"
    return None


def checked_command(command: Command, settings: Settings) -> Command:
    """The command with its selectors normalised. Raises Refusal."""
    job_selectors = (command.tenant, command.batch, command.id)
    if command.type != "cancel" and (
        job_selectors != (None, None, None) or command.before_offsets is not None
    ):
        raise Refusal(Code.INVALID, f"a {command.type} selects only by domain, source or provider")
    if all(
        selector is None for selector in (command.domain, command.source, command.provider, *job_selectors)
    ):
        raise Refusal(Code.INVALID, "the command has no selector")
    # A pause or a job can outlast its source or provider, and must not become out of reach.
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
    def __init__(
        self,
        context: Context,
        jobs: Jobs,
        domains: Domains,
        active_commands: ActiveCommands,
        breakers: BreakerTransitions,
        orders: Iterable[StoredCommand],
    ) -> None:
        self._context = context
        self._jobs = jobs
        self._domains = domains
        self._active_commands = active_commands
        self._breakers = breakers
        self._sweeping = [order.name for order in orders if order.cursor is not None]

    @property
    def busy(self) -> bool:
        return bool(self._sweeping)

    def receive(self, record: Received) -> None:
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
        order = StoredCommand(
            name=f"{sent_at:017.3f}-{record.partition}-{record.offset}",
            command=command,
            origin=origin,
            sent_at=sent_at,
            requests_topic_hash=requests_mark(progress) if sent_at > progress.replaced_at else None,
        )
        if command.type == "resume" and command.provider in context.shared.accounts:
            context.shared.accounts[command.provider or ""].resume(order.name)
        if command.type == "resume":
            order.count = self._active_commands.lift(command)
        if command.type != "cancel" and command.domain and not context.owns(command.domain):
            return
        if command.type == "pause":
            self._active_commands.pause(command)
        if command.type != "cancel" and command.domain:
            self._visit_domain(order, command.domain)
            self._confirm(order, by_all=False)
        else:
            self._active_commands.record_scope(order)
            self._active_commands.register(order)
            context.table.put(order)
            self._sweeping.append(order.name)

    def sweep(self) -> None:
        """Applies the oldest unfinished command to the next rows. Call it before the step changes any."""
        if not self._sweeping:
            return
        context = self._context
        order = context.table.require(StoredCommand, self._sweeping[0])
        cancelling = order.command.type == "cancel"
        names = context.table.names(Job if cancelling else Domain, order.cursor, SWEEP_ROWS)
        for name in names:
            (self._visit_job if cancelling else self._visit_domain)(order, name)
        order.cursor = names[-1] if len(names) == SWEEP_ROWS else None
        if order.cursor is None:
            self._sweeping.pop(0)
            self._confirm(order, by_all=True)
            order.expires_at = context.now + (CANCEL_KEPT_S if cancelling else 0)
        context.table.put(order)

    def _visit_job(self, order: StoredCommand, name: str) -> None:
        job = self._context.subject = self._context.table.get(Job, name)
        if job is not None and self._active_commands.covers(order, job):
            # A submit is left to return, so that the provider's job can be cancelled by its id.
            if job.call is CallKind.SUBMIT:
                order.count += 1
            else:
                self._jobs.cancel(job, order)

    def _visit_domain(self, order: StoredCommand, name: str) -> None:
        command = order.command
        if not self._active_commands.selects(command, name):
            # A pause that was lifted may have held domains that its source no longer has.
            stored = self._context.table.get(Domain, name) if command.type == "resume" else None
            if stored and stored.blocked:
                self._domains.touch(name)
            return
        domain = self._domains.touch(name)
        if command.type == "pause":
            order.count += domain.jobs
        elif domain.breaker.state == "open" and (command.domain or command.source):
            domain.breaker.resume(command.by, command.note, self._context.now)
            self._breakers.publish_row(domain)
            order.count += 1

    def _confirm(self, order: StoredCommand, *, by_all: bool) -> None:
        """`count` is the jobs cancelled, the jobs on paused domains, or the pauses and breakers lifted."""
        context, command = self._context, order.command
        if command.type == "pause" and command.domain:
            context.batch.stopped_domains.add(command.domain)
        elif command.type == "pause":
            context.batch.stops_all_domains = True
        detail = None
        resumed_domain = command.domain if command.type == "resume" else None
        if resumed_domain and (pause := self._active_commands.pause_of(resumed_domain, command.provider)):
            detail = f"still paused as part of {pause.command.source or pause.command.provider}"
        context.event(
            _DONE[command.type],
            command.domain,
            source=command.source,
            provider=command.provider,
            tenant=command.tenant,
            batch=command.batch,
            id=command.id,
            by=command.by,
            note=command.note,
            detail=detail,
            origin=order.origin,
            count=order.count,
            partition=context.partition,
            partitions=context.shared.partitions if by_all else 1,
        )
