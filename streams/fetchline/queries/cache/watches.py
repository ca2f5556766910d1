"""Stores watches in the cache: each as its ledger has it, and the declarations that are not in force."""

import contextlib
from typing import Any

import msgspec
from msgspec import Struct, structs

from fetchline.core.state.positions import positions_in
from fetchline.core.state.watch_rows import RoundPhase, WatchState
from fetchline.kafka.records import Message
from fetchline.messages.events import Event
from fetchline.messages.parsing import Refusal, parse_watch
from fetchline.messages.stored import encode
from fetchline.messages.urls import mask_password
from fetchline.messages.watch import MAX_WATCH_NAME_CHARS, Watch
from fetchline.queries.answers import RoundSummary, WatchStage
from fetchline.queries.cache.tables import Cache, hash_of, pack
from fetchline.queries.wording import masked_url

REFUSALS = "events:refusals"
"""The name of a second position in the events topic, from which only refused watches are read."""

_MAX_CAUSE_CHARS = 400


class WatchDetails(Struct, array_like=True, omit_defaults=True, gc=False):
    """The parts of a watch that are not summed over a list. They are stored packed in one column."""

    domain: str
    url: str | None
    is_crawl: bool
    max_every_s: float | None
    round: int | None
    started_at: float | None
    this_round: RoundSummary | None = None


def watch_row(partition: int, key: int, watch: WatchState) -> tuple[Any, ...]:
    """A ledger's watch as a row of the table `watches`. `key` is the hash of its changelog key."""
    definition, stage = watch.definition, _stage_of(watch)
    is_running = stage == "running"
    details = WatchDetails(
        domain=watch.domain,
        url=masked_url(definition),
        is_crawl=definition is not None and definition.crawl is not None,
        max_every_s=definition.max_every_s if definition else None,
        round=watch.round.number if watch.round else None,
        started_at=watch.round.requested_at if watch.round else None,
        this_round=_summary_of(watch.counts) if is_running else None,
    )
    next_at = None
    if definition:
        next_at = watch.due_at + (definition.every_s if is_running and not watch.is_abandoned else 0)
    return (
        watch.watch,
        partition,
        key,
        stage,
        _hash_of_definition(definition),
        definition.every_s if definition else None,
        watch.is_behind,
        watch.pages,
        watch.job,
        next_at,
        watch.last_ended_at,
        *structs.astuple(_summary_of(watch.last_counts)),
        _cause(watch.last_failure),
        msgspec.msgpack.encode(details),
    )


def store_declarations(cache: Cache, partition: int, messages: list[Message]) -> None:
    """Stores the last record of the watches topic for each name. `settle_declarations` drops most."""
    rows = []
    for message in messages:
        name, definition, cause = (message.key or b"").decode(errors="replace"), None, None
        try:
            definition = parse_watch(message.key, message.value)[1]
        except Refusal as refusal:
            cause = None if message.value is None else _cause(refusal.detail)
        place = pack(partition, message.offset)
        state, digest = "refused" if cause else "not_read", _hash_of_definition(definition)
        rows.append((name[:MAX_WATCH_NAME_CHARS], place, state, digest, masked_url(definition), cause))
    cache.db.executemany("REPLACE INTO declarations VALUES (?, ?, ?, ?, ?, ?)", rows)


def settle_declarations(cache: Cache, ledgers: int, topic_id: str, partitions: int) -> None:
    """Drops the declarations that are in force. Any other that every ledger has read was refused."""
    cache.db.execute(
        """DELETE FROM declarations WHERE state = 'not_read' AND CASE WHEN definition IS NULL
           THEN NOT EXISTS (SELECT 1 FROM watches WHERE name = declarations.name)
           ELSE definition IN (SELECT definition FROM watches WHERE name = declarations.name) END"""
    )
    positions = [positions_in(cache.progress(ledger), "watches", topic_id) for ledger in range(ledgers)]
    for partition in range(partitions):
        read = pack(partition, 0), pack(partition, min(each.get(partition, 0) for each in positions))
        was_read = "state = 'not_read' AND record >= ? AND record < ?"
        cache.db.execute(f"DELETE FROM declarations WHERE {was_read} AND definition IS NULL", read)
        cache.db.execute(f"UPDATE declarations SET state = 'refused' WHERE {was_read}", read)


def store_refusals(cache: Cache, partition: int, messages: list[Message]) -> None:
    """Gives refused declarations the cause that the workers found, such as a provider that they lack."""
    for message in messages:
        if message.value and b"command_refused" in message.value:
            # A query that reads all the events counts those that are unreadable.
            with contextlib.suppress(ValueError, msgspec.DecodeError, OverflowError):
                event = msgspec.json.decode(message.value, type=Event)
                if event.origin and event.origin.topic == cache.settings.names.watches:
                    cache.db.execute(
                        "UPDATE declarations SET state = 'refused', cause = ? WHERE record = ?",
                        (_cause(event.detail), pack(event.origin.partition, event.origin.offset)),
                    )


def forget_declarations(cache: Cache) -> None:
    cache.db.execute("DELETE FROM declarations")
    cache.db.execute("DELETE FROM positions WHERE role IN ('watches', ?)", (REFUSALS,))


def _stage_of(watch: WatchState) -> WatchStage:
    if watch.is_purging:
        return "purging"
    if watch.definition is None:
        return "stopped"
    return "idle" if watch.phase is RoundPhase.IDLE else "running"


def _summary_of(counts: object) -> RoundSummary:
    return RoundSummary() if counts is None else msgspec.convert(counts, RoundSummary, from_attributes=True)


def _hash_of_definition(definition: Watch | None) -> int | None:
    return None if definition is None else hash_of(encode(definition))


def _cause(detail: str | None) -> str | None:
    return detail and mask_password(detail)[:_MAX_CAUSE_CHARS]
