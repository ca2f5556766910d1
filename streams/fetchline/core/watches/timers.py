"""Handles the watches whose time has come: starts rounds, purges pages, and forgets stopped watches."""

from collections.abc import Iterator

from fetchline.core.context import Context
from fetchline.core.state import queues
from fetchline.core.state.watch_rows import RoundPhase, WatchedPage, WatchState
from fetchline.core.watches import removals, rounds

MAX_PER_STEP = 500
MAX_STEP_BYTES = 2 * 1024 * 1024


def fire(context: Context) -> Iterator[None]:
    """Yields after each piece of work. Call it before the step adds any watched page."""
    yield from removals.continue_removing(context)
    for item in context.index.head(queues.WATCHES, MAX_PER_STEP) if _is_due(context) else ():
        if queues.time_of(item) > context.now:
            return
        watch = context.table.require(WatchState, queues.name_of(item))
        if watch.phase is not RoundPhase.IDLE:
            rounds.on_timer_during_round(context, watch)
        elif watch.is_purging:
            yield from _purge(context, watch)
        elif watch.definition:
            rounds.request_round(context, watch)
        else:
            context.table.delete(watch)
        yield
        if context.step_bytes > MAX_STEP_BYTES:
            return


def next_at(context: Context) -> float:
    """When `fire` next has something to do."""
    if context.index.first(queues.REMOVING):
        return context.now
    item = context.index.first(queues.WATCHES)
    return queues.time_of(item) if item else float("inf")


def _is_due(context: Context) -> bool:
    return next_at(context) <= context.now


def _purge(context: Context, watch: WatchState) -> Iterator[None]:
    names = context.table.names_of(WatchedPage, watch.name, watch.purge_cursor, removals.ROWS_PER_STEP)
    for name in names:
        if page := context.table.get(WatchedPage, name):
            removals.remove(context, page)
            yield
    watch.purge_cursor = names[-1] if watch.pages and names else None
    if not watch.pages:
        watch.is_purging, watch.page, watch.scope_url, watch.former_domain = False, None, None, None
    rounds.schedule(context, watch)
