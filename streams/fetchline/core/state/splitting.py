"""The rules for splitting a partition: where each of its rows and unread handoffs goes.

Sites are placed by `crc32 % N`. When N grows to a multiple of itself, the sites of partition p therefore go
only to p, p + N, p + 2N and so on. These are p's children, and the first of them is p itself.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from msgspec import structs

from fetchline.core.state import budget_rows
from fetchline.core.state.budget_rows import BudgetMessage, Credit, CreditRequest, Spend, Usage
from fetchline.core.state.command_rows import Pause, StoredCommand, TenantPause
from fetchline.core.state.crawl_rows import CrawlState, Link, LinkBatch
from fetchline.core.state.domain_rows import Domain, Lane, Robots
from fetchline.core.state.handoffs import JobMessage
from fetchline.core.state.index import Disk
from fetchline.core.state.job_rows import Job, Marker, Version
from fetchline.core.state.partitioning import partition_of
from fetchline.core.state.row import Row
from fetchline.core.state.watch_rows import Mirror, PageLinks, WatchedPage, WatchState
from fetchline.messages.stored import UnknownFormat
from fetchline.messages.urls import host_of

# How long the copies of a running job's marker are kept, if it does not say which of them is the real one.
UNPLACED_MARKER_KEPT_S = 365 * 86_400

Placements = Iterable[tuple[int, Row]]
"""The rows that one row becomes, each with its partition."""


@dataclass(frozen=True)
class Split:
    """The split of one partition, `parent`, as the partition count grows from `before` to `after`."""

    parent: int
    before: int
    after: int
    disk: Disk
    """The parent's rows."""
    now: float

    @cached_property
    def children(self) -> range:
        return range(self.parent, self.after, self.before)

    def owner_of(self, domain: str) -> int:
        """The child that gets one of the parent's domains."""
        return self.children[partition_of(domain, self.after) // self.before]

    def place_row(self, row: Row) -> Placements:
        """What becomes of a row. Placing a row that the parent has kept a second time leaves it as it is."""
        return ROW_RULES[type(row)](self, row)

    def place_message(self, message: JobMessage) -> int:
        """The child that gets an unread record of the jobs topic. Raises UnknownFormat."""
        for field, rule in MESSAGE_RULES.items():
            if content := getattr(message, field):
                return rule(self, content)
        raise UnknownFormat("the jobs topic has a record of an unknown kind; upgrade fetchline")


def _follow_domain(split: Split, row: Any) -> Placements:
    """A row goes to the owner of its `domain`. One without a domain is copied to every child."""
    children = split.children if row.domain is None else (split.owner_of(row.domain),)
    return [(child, row) for child in children]


def _place_job(split: Split, job: Job) -> Iterator[tuple[int, Row]]:
    """A job goes with the domain that it is on now. If its own goes elsewhere, that one gets a marker."""
    child = split.owner_of(job.current_domain)
    yield child, job
    home = partition_of(job.domain, split.after) if job.hop_domain else child
    if home != child and home in split.children and not split.disk.get(f"{Marker.kind}/{job.name}".encode()):
        yield home, Marker(name=job.name, origin=job.origin, domain=job.domain)


def _place_marker(split: Split, marker: Marker) -> Placements:
    if marker.domain is None and marker.expires_at is None:
        # The job's ending will delete only one of the copies.
        marker = structs.replace(marker, expires_at=split.now + UNPLACED_MARKER_KEPT_S)
    return _follow_domain(split, marker)


def _place_pause(split: Split, pause: Pause) -> Placements:
    domain = pause.command.domain
    return [(child, pause) for child in ((split.owner_of(domain),) if domain else split.children)]


def _place_command(split: Split, stored: StoredCommand) -> Placements:
    """Every child goes on from the same cursor. The parent keeps the count, so that the sum stays right."""
    if stored.command.domain and stored.command.type != "cancel":  # only the domain's owner carries it out
        return [(split.owner_of(stored.command.domain), stored)]
    copy = structs.replace(stored, count=0)
    return [(child, stored if child == split.parent else copy) for child in split.children]


def _place_watch(split: Split, watch: WatchState) -> Iterator[tuple[int, Row]]:
    """A watch goes with its domain, unless it has moved there and has yet to purge its former site's pages.

    If those go to another child, it becomes two rows, as it does when it moves between partitions: a stopped
    watch that ends its round and purges the pages, and a new one.
    """
    child, former = split.owner_of(watch.domain), watch.former_domain
    if former is None or split.owner_of(former) == child:
        yield child, watch
        return
    stopped = structs.replace(watch, domain=former, former_domain=None, definition=None, is_behind=False)
    yield split.owner_of(former), stopped
    if watch.definition:
        yield (
            child,
            WatchState(
                name=watch.name,
                watch=watch.watch,
                domain=watch.domain,
                definition=watch.definition,
                seed_url=watch.seed_url,
                due_at=watch.due_at,
                wake_at=watch.due_at,
            ),
        )


def _place_budget_message(split: Split, message: BudgetMessage) -> int:
    """What is sent to a budget's owner follows it. What the owner sent stays with the credit's holder."""
    is_for_owner = isinstance(message, Usage | CreditRequest)
    return split.owner_of(budget_rows.owner_of(message.provider)) if is_for_owner else split.parent


# Every kind of row but the progress and growth rows, which describe the partition itself.
ROW_RULES: dict[type[Row], Callable[[Split, Any], Placements]] = {
    Job: _place_job,
    Marker: _place_marker,
    Version: _follow_domain,
    Domain: lambda split, row: [(split.owner_of(row.name), row)],
    Lane: _follow_domain,
    Robots: lambda split, row: [(split.owner_of(host_of(row.name)), row)],
    Pause: _place_pause,
    TenantPause: _place_pause,
    StoredCommand: _place_command,
    CrawlState: _follow_domain,
    Link: _follow_domain,
    LinkBatch: _follow_domain,
    WatchState: _place_watch,
    WatchedPage: _follow_domain,
    PageLinks: _follow_domain,
    Mirror: _follow_domain,
    Spend: _follow_domain,
    Credit: lambda split, row: [(split.parent, row)],  # it was leased to that partition's number
}

# Every field of `JobMessage`.
MESSAGE_RULES: dict[str, Callable[[Split, Any], int]] = {
    "new": lambda split, job: split.owner_of(job.domain),
    "handoff": lambda split, job: split.owner_of(job.current_domain),
    "ending": lambda split, ending: split.owner_of(ending.domain),
    "report": lambda split, report: split.owner_of((report.job.parent or report.job).domain),
    "links": lambda split, batch: split.owner_of(batch.domain),
    "budget": _place_budget_message,
    "settings": lambda split, _: split.parent,
    "asks_for_settings": lambda split, _: split.parent,
}
