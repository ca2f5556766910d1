"""Starts and ends a watch's rounds. A round is an ordinary request, which the watch's own ledger writes."""

from typing import Literal

from msgspec import structs

from fetchline.core.context import Context, Shared
from fetchline.core.jobs import routing, versions
from fetchline.core.state.job_rows import Job, Round
from fetchline.core.state.watch_rows import RoundCounts, RoundPhase, WatchedPage, WatchState, watch_row_name
from fetchline.core.step import Received
from fetchline.core.watches import removals
from fetchline.messages.parsing import Refusal
from fetchline.messages.reasons import Code
from fetchline.messages.records import Record
from fetchline.messages.stored import encode
from fetchline.messages.watch import ROUND_HEADER, Watch

# A watch is behind when its next round is this overdue, because the last one has not ended.
BEHIND_AFTER_S = 60
# A request can be lost, as when its topic is created again. The watch then goes on with a new round.
REQUEST_TIMEOUT_S = 900

Finding = Literal["new", "changed", "unchanged", "gone", "failed", "skipped"]


def check_definition(shared: Shared, name: str, definition: Watch) -> None:
    """Raises Refusal if the settings do not allow the watch's request."""
    _request_record(shared, definition, Round(name, 0, 0))


def _request_record(shared: Shared, definition: Watch, round_: Round) -> Record:
    """The request for a round. Raises Refusal if the settings do not allow it."""
    request, now = definition.as_request(), round_.requested_at
    request.id = round_.watch if request.id is None else request.id
    topic, value, headers = shared.settings.names.requests, encode(request), ((ROUND_HEADER, encode(round_)),)
    routing.job_from(shared, Received(topic, 0, 0, now, value, headers), now)
    return Record(topic, None, round_.watch.encode(), value, headers, now)


def _check_domain(context: Context, watch: WatchState, definition: Watch) -> None:
    """Raises Refusal if the round would go to another domain, whose partition need not have the watch."""
    defaults = context.settings.defaults
    if definition.url is None and routing.domain_of(definition, defaults) != watch.domain:
        detail = (
            f"it has no `url`, and `defaults.provider` has changed to {defaults.provider!r} since it was"
            " declared; declare it again, with a `provider`"
        )
        raise Refusal(Code.INVALID, detail)


def request_round(context: Context, watch: WatchState) -> None:
    """Starts the next round, or counts it as failed if the settings no longer allow its request."""
    assert watch.definition is not None
    watch.round = Round(watch.watch, watch.round.number + 1 if watch.round else 1, context.now)
    watch.phase, watch.counts, watch.is_abandoned = RoundPhase.REQUESTED, RoundCounts(), False
    # Rounds that were missed become this one.
    if watch.due_at + watch.definition.every_s <= context.now:
        watch.due_at = context.now
    try:
        _check_domain(context, watch, watch.definition)
        context.batch.send(_request_record(context.shared, watch.definition, watch.round))
    except Refusal as refusal:
        detail = f"the settings now refuse the watch: {refusal.detail}"
        context.event("command_refused", watch.domain, watch=watch.watch, detail=detail)
        end_round(context, watch, detail)
    else:
        schedule(context, watch)


def adopt(context: Context, job: Job) -> bool:
    """Ties a round's job to its watch. Returns False if the watch no longer waits for that round."""
    assert job.round is not None
    watch = context.table.get(WatchState, watch_row_name(job.round.watch))
    if watch is None or watch.round != job.round or watch.phase is not RoundPhase.REQUESTED:
        return False
    watch.phase, watch.job = RoundPhase.RUNNING, job.name
    if watch.page and not job.crawl_name and (page := context.table.get(WatchedPage, watch.page)):
        versions.attach_watched_version(job, page.version)
    schedule(context, watch)
    return not watch.is_abandoned


def watch_of(context: Context, job: Job) -> WatchState | None:
    """The watch that the job's pages count for, if there is one."""
    watch = context.table.get(WatchState, watch_row_name(job.round.watch)) if job.round else None
    is_current = watch is not None and watch.round == job.round and watch.phase is RoundPhase.RUNNING
    return watch if watch and is_current and not watch.is_abandoned and context.shared.has_watches else None


def count(context: Context, watch: WatchState, finding: Finding) -> None:
    watch.counts = structs.replace(watch.counts, **{finding: getattr(watch.counts, finding) + 1})
    context.table.put(watch)


def end_round(context: Context, watch: WatchState, failure: str | None) -> None:
    """Records the round's result, decides on its removals, and plans the next round."""
    definition, now = watch.definition, context.now
    watch.phase, watch.job = RoundPhase.IDLE, None
    if definition is None or watch.is_abandoned:
        watch.due_at = now
        set_behind(context, watch, False)
    else:
        watch.last_counts, watch.last_ended_at, watch.last_failure = watch.counts, now, failure
        context.batch.rounds_ended += 1
        removals.decide(context, watch)
        set_behind(context, watch, now > _behind_at(watch, definition))
        page = context.table.get(WatchedPage, watch.page) if watch.page and not failure else None
        watch.due_at = max(watch.due_at + definition.every_s, page.due_at if page else 0)
    watch.counts = RoundCounts()
    schedule(context, watch)


def schedule(context: Context, watch: WatchState) -> None:
    """Saves the watch with the time at which it next needs attention."""
    definition, times = watch.definition, []
    if watch.phase is RoundPhase.IDLE:
        if watch.is_purging or (definition is None and not watch.pages):
            times.append(context.now)
        elif definition:
            times.append(watch.due_at)
    elif definition and not watch.is_behind:
        times.append(_behind_at(watch, definition))
    if watch.phase is RoundPhase.REQUESTED and watch.round:
        times.append(watch.round.requested_at + REQUEST_TIMEOUT_S)
    watch.wake_at = min(times, default=None)
    context.table.put(watch)


def on_timer_during_round(context: Context, watch: WatchState) -> None:
    assert watch.round is not None
    if watch.phase is RoundPhase.REQUESTED and context.now >= watch.round.requested_at + REQUEST_TIMEOUT_S:
        end_round(context, watch, f"its request did not arrive within {REQUEST_TIMEOUT_S} s")
        return
    if watch.definition and context.now >= _behind_at(watch, watch.definition):
        set_behind(context, watch, True)
    schedule(context, watch)


def set_behind(context: Context, watch: WatchState, is_behind: bool) -> None:
    """Counts the watches that are behind. A partition's alert lasts from its first to its last."""
    if watch.is_behind == is_behind:
        return
    watch.is_behind = is_behind
    alerts = context.table.progress.alerts
    alerts["watch_behind"] = behind = alerts.get("watch_behind", 0) + (1 if is_behind else -1)
    is_first_or_last = behind == (1 if is_behind else 0)
    if is_first_or_last:
        detail = (
            f"a round of {watch.watch} takes longer than its interval; `fetchline watches` shows them all"
            if is_behind
            else "no watch is behind"
        )
        context.alert("watch_behind", None, detail, firing=is_behind, partition=context.partition)


def _behind_at(watch: WatchState, definition: Watch) -> float:
    return watch.due_at + definition.every_s + BEHIND_AFTER_S
