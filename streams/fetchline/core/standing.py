"""The commands that stay in force: pauses, and cancels that cover requests not read yet."""

from collections.abc import Iterable
from typing import TypeVar

from fetchline.core.context import Context
from fetchline.core.queues import digest
from fetchline.core.rows import Job, Order, Pause
from fetchline.messages.command import Command

K = TypeVar("K")
V = TypeVar("V")


class Standing:
    def __init__(self, context: Context, pauses: Iterable[Pause], orders: Iterable[Order]) -> None:
        self._context = context
        # Both are looked up by their narrowest selector, so that many of them cost a job nothing.
        self._pauses: dict[str | None, dict[str, Pause]] = {}
        self._cancels: dict[str | int | None, dict[str, Order]] = {}
        for pause in pauses:
            self._pauses.setdefault(pause.command.domain, {})[pause.name] = pause
        for order in orders:
            self.uphold(order)

    def pause(self, command: Command) -> None:
        name = digest(command.domain, command.source, command.provider)
        pause = Pause(name=name, command=command, at=self._context.now)
        self._pauses.setdefault(command.domain, {})[name] = pause
        self._context.table.put(pause)

    def lift(self, resume: Command) -> int:
        """Ends the pauses that have all of the resume's selectors, and returns how many."""
        lifted = [
            pause
            for pauses in self._pauses.values()
            for pause in pauses.values()
            if resume.domain in (None, pause.command.domain)
            and resume.source in (None, self._source_of(pause.command))
            and resume.provider in (None, pause.command.provider)
        ]
        for pause in lifted:
            _discard(self._pauses, pause.command.domain, pause.name)
            self._context.table.delete(pause)
        return len(lifted)

    def pause_of(self, domain: str, provider: str | None) -> Pause | None:
        if not self._pauses:
            return None
        for key in (domain, None):
            for pause in self._pauses.get(key, {}).values():
                if pause.command.provider in (None, provider) and self.selects(pause.command, domain):
                    return pause
        return None

    def uphold(self, order: Order) -> None:
        if order.command.type == "cancel":
            self._cancels.setdefault(order.command.id, {})[order.name] = order

    def forget(self, order: Order) -> None:
        _discard(self._cancels, order.command.id, order.name)

    def cancel_of(self, job: Job) -> Order | None:
        if not self._cancels:
            return None
        for key in (job.id, None):
            for order in self._cancels.get(key, {}).values():
                if self.covers(order, job):
                    return order
        return None

    def covers(self, order: Order, job: Job) -> bool:
        command = order.command
        if command.before_offsets is None or order.topic_mark != job.topic_mark:
            earlier = job.sent_at <= order.sent_at
        else:
            earlier = job.origin.offset < command.before_offsets.get(job.origin.partition, 0)
        return (
            earlier
            and command.id in (None, job.id)
            and command.tenant in (None, job.request.tenant)
            and command.batch in (None, job.request.batch)
            and command.provider in (None, job.provider)
            and self.selects(command, job.domain)
        )

    def selects(self, command: Command, domain: str) -> bool:
        return command.domain in (None, domain) and (
            command.source is None or command.source == self._context.settings.source_of(domain)
        )

    def _source_of(self, command: Command) -> str | None:
        return command.source or (command.domain and self._context.settings.source_of(command.domain))


def _discard(groups: dict[K, dict[str, V]], key: K, name: str) -> None:
    group = groups.get(key, {})
    group.pop(name, None)
    if not group:
        groups.pop(key, None)
