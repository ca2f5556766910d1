"""The cancels that stay in force, because they also cover earlier requests that have not been read yet.

A cancel of a source keeps to the domains that the source had when the cancel was read.
"""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import product

from fetchline.core.context import Context
from fetchline.core.domains import scopes
from fetchline.core.state.command_rows import StoredCommand
from fetchline.core.state.job_rows import Job

_Selectors = tuple[str | int | None, ...]
"""An id, a tenant, a batch, a provider and a domain. None matches any."""


@dataclass
class _Group:
    """The cancels with the same selectors, and bounds beyond which none of them covers a request."""

    cancels: dict[str, StoredCommand] = field(default_factory=dict)
    last_sent_at: float = 0
    end_offsets: Counter[int] = field(default_factory=Counter)

    def add(self, cancel: StoredCommand) -> None:
        self.cancels[cancel.name] = cancel
        self.last_sent_at = max(self.last_sent_at, cancel.sent_at)
        self.end_offsets |= Counter(cancel.command.before_offsets)

    def may_cover(self, job: Job) -> bool:
        return job.sent_at <= self.last_sent_at or job.origin.offset < self.end_offsets[job.origin.partition]


class Cancels:
    """One partition's cancels, indexed by their selectors, so that their number costs a job nothing."""

    def __init__(self, context: Context, commands: Iterable[StoredCommand]) -> None:
        self._context = context
        self._groups: dict[_Selectors, _Group] = {}
        self._masks: dict[tuple[bool, ...], None] = {}
        """The combinations of selectors that are in use. A job is looked up once for each."""
        for stored in commands:
            if stored.command.type == "cancel":
                self._index(stored)

    def register(self, cancel: StoredCommand) -> None:
        """Puts a cancel in force, and records its source's domains. The caller saves its row."""
        command = cancel.command
        if command.source is not None:
            scope = scopes.scope_of(command.source, self._context.settings, command.domain)
            cancel.scope = scopes.storable(scope)
        self._index(cancel)

    def record_missing_scopes(self) -> None:
        """Gives a scope to the cancels of sources that the first release stored without one."""
        table = self._context.table
        for name in [name for group in self._groups.values() for name in group.cancels]:
            cancel = table.require(StoredCommand, name)
            if cancel.command.source is not None and cancel.scope is None:
                self.forget(cancel)
                self.register(cancel)
                table.put(cancel)

    def forget(self, stored: StoredCommand) -> None:
        """Drops a command whose row has expired, if it is a cancel."""
        selectors = _selectors_of(stored)
        if (
            (group := self._groups.get(selectors))
            and group.cancels.pop(stored.name, None)
            and not group.cancels
        ):
            del self._groups[selectors]

    def covering(self, job: Job) -> StoredCommand | None:
        """A cancel that covers the job, if there is one."""
        return next(self.all_covering(job), None) if self._groups else None

    def all_covering(self, job: Job) -> Iterator[StoredCommand]:
        """The cancels that cover the job. One that names a crawl's id also covers its children."""
        others = (job.request.tenant, job.request.batch, job.provider, job.domain)
        ids = (job.id, job.parent.id) if job.parent else (job.id,)
        for mask, job_id in product(self._masks, ids):
            values = (job_id, *others)
            selectors = tuple(
                [value if is_used else None for value, is_used in zip(values, mask, strict=True)]
            )
            if (group := self._groups.get(selectors)) and group.may_cover(job):
                yield from (cancel for cancel in group.cancels.values() if self._covers(cancel, job))

    def count_cancelled(self, cancel: StoredCommand, job: Job) -> None:
        """Adds a job to the count in the cancel's confirmation, unless the sweep has already passed it."""
        table = self._context.table
        cancel = table.require(StoredCommand, cancel.name)
        if cancel.cursor is not None and job.name > cancel.cursor:
            cancel.count += 1
            table.put(cancel)

    def _index(self, cancel: StoredCommand) -> None:
        selectors = _selectors_of(cancel)
        self._masks[tuple(value is not None for value in selectors)] = None
        self._groups.setdefault(selectors, _Group()).add(cancel)

    def _covers(self, cancel: StoredCommand, job: Job) -> bool:
        """Whether a cancel whose selectors match came after the job's request, and has it in its scope."""
        command = cancel.command
        if command.before_offsets is None or cancel.requests_topic_hash != job.requests_topic_hash:
            earlier = job.sent_at <= cancel.sent_at
        else:
            earlier = job.origin.offset < command.before_offsets.get(job.origin.partition, 0)
        return earlier and scopes.covers(command, cancel.scope, job.domain, self._context.settings.source_of)


def _selectors_of(cancel: StoredCommand) -> _Selectors:
    command, domain = cancel.command, cancel.command.domain
    if cancel.scope and len(cancel.scope) == 1 and "*" not in (only := next(iter(cancel.scope))):
        domain = only
    return command.id, command.tenant, command.batch, command.provider, domain
