"""The commands that stay in force: pauses, and cancels that cover requests not read yet.

A pause of a source holds every domain that the source has had since, so no change of the settings releases
one. A cancel keeps to the domains that its source had when it was read.
"""

from collections.abc import Iterable
from typing import TypeVar

from msgspec import structs

from fetchline.core.context import Context
from fetchline.core.domains import scopes
from fetchline.core.state.queues import digest
from fetchline.core.state.rows import Domain, Job, Pause, Scope, StoredCommand
from fetchline.messages.command import Command

K = TypeVar("K")
V = TypeVar("V")


class ActiveCommands:
    def __init__(self, context: Context, pauses: Iterable[Pause], orders: Iterable[StoredCommand]) -> None:
        self._context = context
        # Both are looked up by their narrowest selector, so that many of them cost a job nothing.
        self._pauses: dict[str | None, dict[str, Pause]] = {}
        self._cancels: dict[str | int | None, dict[str, StoredCommand]] = {}
        for pause in pauses:
            self._pauses.setdefault(pause.command.domain, {})[pause.name] = pause
        for order in orders:
            self.register(order)

    def pause(self, command: Command) -> None:
        earlier = self._pauses.get(command.domain, {}).get(_name_of(command))
        pause = Pause(name=_name_of(command), command=command, at=self._context.now)
        self._save(pause, (earlier and earlier.scope) or {})

    def lift(self, resume: Command) -> int:
        """Ends the pauses that have all of the resume's selectors, and returns how many it ended or narrowed.

        It also frees the domains that it selects from the pause of a source that they have left.
        """
        count = 0
        for pause in self._all_pauses():
            if resume.provider not in (None, pause.command.provider):
                continue
            if self._is_named_by(resume, pause.command):
                self._end(pause)
                count += 1
            elif pause.scope and self._narrow(pause, pause.scope, resume):
                count += 1
        return count

    def pause_of(self, domain: str, provider: str | None) -> Pause | None:
        if not self._pauses:
            return None
        for key in (domain, None):
            for pause in self._pauses.get(key, {}).values():
                if pause.command.provider in (None, provider) and self._has_domain(pause, domain):
                    return pause
        return None

    def extend_scopes(self) -> None:
        """After a change of the settings, adds the domains that paused sources have gained."""
        for pause in self._all_pauses():
            if pause.scope is not None:
                self._save(pause, pause.scope)

    def keep_paused(self, domain: Domain, *, is_paused: bool) -> None:
        """Gives a blocked domain a pause of its own, if it has left a paused source that has no scope."""
        former = [
            pause
            for key in (domain.name, None)
            for pause in self._pauses.get(key, {}).values()
            if pause.scope is None and not self._has_domain(pause, domain.name)
        ]
        if domain.source is not None:
            former = [pause for pause in former if pause.command.source == (domain.source or domain.name)]
        elif is_paused or domain.breaker.state != "closed":
            return
        else:
            # The row does not name its source, and only one of these can have blocked it.
            sources = self._context.settings.sources
            former = sorted(former, key=lambda pause: pause.command.source in sources)[:1]
        for pause in former:
            command = structs.replace(pause.command, domain=domain.name)
            self._save(Pause(name=_name_of(command), command=command, at=pause.at), {domain.name: True})

    def record_missing_scopes(self) -> None:
        """Call it once every domain has had its chance of `keep_paused`."""
        for pause in self._all_pauses():
            if pause.scope is None:
                self._save(pause, {})
        table = self._context.table
        for name in [name for orders in self._cancels.values() for name in orders]:
            order = table.require(StoredCommand, name)
            if order.command.source is not None and order.scope is None:
                self.record_scope(order)
                self.register(order)
                table.put(order)

    def record_scope(self, order: StoredCommand) -> None:
        command = order.command
        if command.type == "cancel" and command.source is not None:
            order.scope = scopes.storable(self._scope_now(command))

    def register(self, order: StoredCommand) -> None:
        if order.command.type == "cancel":
            self._cancels.setdefault(order.command.id, {})[order.name] = order

    def forget(self, order: StoredCommand) -> None:
        _discard(self._cancels, order.command.id, order.name)

    def cancel_of(self, job: Job) -> StoredCommand | None:
        if not self._cancels:
            return None
        for key in (job.id, None):
            for order in self._cancels.get(key, {}).values():
                if self.covers(order, job):
                    return order
        return None

    def covers(self, order: StoredCommand, job: Job) -> bool:
        command = order.command
        if command.before_offsets is None or order.requests_topic_hash != job.requests_topic_hash:
            earlier = job.sent_at <= order.sent_at
        else:
            earlier = job.origin.offset < command.before_offsets.get(job.origin.partition, 0)
        return (
            earlier
            and command.id in (None, job.id)
            and command.tenant in (None, job.request.tenant)
            and command.batch in (None, job.request.batch)
            and command.provider in (None, job.provider)
            and self._has_domain(order, job.domain)
        )

    def selects(self, command: Command, domain: str) -> bool:
        """Whether the command names the domain, or the source that it has now."""
        return scopes.covers(command, None, domain, self._context.settings.source_of)

    def _has_domain(self, row: Pause | StoredCommand, domain: str) -> bool:
        return scopes.covers(row.command, row.scope, domain, self._context.settings.source_of)

    def _is_named_by(self, resume: Command, paused: Command) -> bool:
        source_now = paused.domain and self._context.settings.source_of(paused.domain)
        return resume.domain in (None, paused.domain) and resume.source in (None, paused.source, source_now)

    def _narrow(self, pause: Pause, scope: Scope, resume: Command) -> bool:
        """Returns whether the resume took any domain out of the pause."""
        if resume.domain and resume.source in (None, pause.command.source):
            resumed = {resume.domain: True}
        else:
            resumed = self._scope_now(resume)
        left = scopes.union(scopes.difference(scope, resumed), self._scope_now(pause.command))
        if not scopes.difference(scope, left):
            return False
        if left:
            self._save(pause, left)
        else:
            self._end(pause)
        return True

    def _scope_now(self, command: Command) -> Scope:
        if command.source is None:
            return {}
        return scopes.scope_of(command.source, self._context.settings, command.domain)

    def _save(self, pause: Pause, kept: Scope) -> None:
        """Stores the pause. That of a source covers the domains in `kept`, and those that it has now."""
        if pause.command.source is not None:
            pause.scope = scopes.storable(scopes.union(kept, self._scope_now(pause.command)))
        self._pauses.setdefault(pause.command.domain, {})[pause.name] = pause
        self._context.table.put(pause)

    def _end(self, pause: Pause) -> None:
        _discard(self._pauses, pause.command.domain, pause.name)
        self._context.table.delete(pause)

    def _all_pauses(self) -> list[Pause]:
        return [pause for pauses in self._pauses.values() for pause in pauses.values()]


def _name_of(pause: Command) -> str:
    return digest(pause.domain, pause.source, pause.provider)


def _discard(groups: dict[K, dict[str, V]], key: K, name: str) -> None:
    group = groups.get(key, {})
    group.pop(name, None)
    if not group:
        groups.pop(key, None)
