"""The cancels that stay in force, because they also cover earlier requests that have not been read yet.

A cancel of a source keeps to the domains that the source had when the cancel was read.
"""

from collections.abc import Iterable

from fetchline.core.context import Context
from fetchline.core.domains import scopes
from fetchline.core.state.command_rows import StoredCommand
from fetchline.core.state.job_rows import Job


class Cancels:
    """One partition's cancels, grouped by the job id that they name, so that many cost a job nothing."""

    def __init__(self, context: Context, commands: Iterable[StoredCommand]) -> None:
        self._context = context
        self._by_id: dict[str | int | None, dict[str, StoredCommand]] = {}
        for stored in commands:
            if stored.command.type == "cancel":
                self._by_id.setdefault(stored.command.id, {})[stored.name] = stored

    def register(self, cancel: StoredCommand) -> None:
        """Puts a cancel in force, and records its source's domains. The caller saves its row."""
        command = cancel.command
        if command.source is not None:
            scope = scopes.scope_of(command.source, self._context.settings, command.domain)
            cancel.scope = scopes.storable(scope)
        self._by_id.setdefault(command.id, {})[cancel.name] = cancel

    def record_missing_scopes(self) -> None:
        """Gives a scope to the cancels of sources that the first release stored without one."""
        table = self._context.table
        for name in [name for cancels in self._by_id.values() for name in cancels]:
            cancel = table.require(StoredCommand, name)
            if cancel.command.source is not None and cancel.scope is None:
                self.register(cancel)
                table.put(cancel)

    def forget(self, stored: StoredCommand) -> None:
        """Drops a command whose row has expired, if it is a cancel."""
        group = self._by_id.get(stored.command.id, {})
        group.pop(stored.name, None)
        if not group:
            self._by_id.pop(stored.command.id, None)

    def covering(self, job: Job) -> StoredCommand | None:
        """A cancel that covers the job, if there is one."""
        if self._by_id:
            for key in (job.id, None):
                for cancel in self._by_id.get(key, {}).values():
                    if self.covers(cancel, job):
                        return cancel
        return None

    def covers(self, cancel: StoredCommand, job: Job) -> bool:
        """Whether the job's request came before the cancel, and matches all of its selectors."""
        command = cancel.command
        if command.before_offsets is None or cancel.requests_topic_hash != job.requests_topic_hash:
            earlier = job.sent_at <= cancel.sent_at
        else:
            earlier = job.origin.offset < command.before_offsets.get(job.origin.partition, 0)
        return (
            earlier
            and command.id in (None, job.id)
            and command.tenant in (None, job.request.tenant)
            and command.batch in (None, job.request.batch)
            and command.provider in (None, job.provider)
            and scopes.covers(command, cancel.scope, job.domain, self._context.settings.source_of)
        )

    def count_cancelled(self, cancel: StoredCommand, job: Job) -> None:
        """Adds a job to the count in the cancel's confirmation, unless the sweep has already passed it."""
        table = self._context.table
        cancel = table.require(StoredCommand, cancel.name)
        if cancel.cursor is not None and job.name > cancel.cursor:
            cancel.count += 1
            table.put(cancel)
