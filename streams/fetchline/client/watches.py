"""Declares, stops and lists watches, through the watches topic."""

from collections import Counter
from collections.abc import Iterable, Mapping
from contextlib import aclosing
from typing import Any, NamedTuple

from fetchline.client.reader import read
from fetchline.client.session import Session
from fetchline.client.values import encode_fields
from fetchline.errors import UsageError
from fetchline.kafka.sender import RecordToSend
from fetchline.messages.parsing import Refusal, parse_watch
from fetchline.messages.reasons import Code
from fetchline.messages.urls import parse_url
from fetchline.messages.watch import PURGE_HEADER, Watch, is_named_by


class DeclaredWatches(NamedTuple):
    """What the watches topic says, by the watch's name."""

    current: dict[str, Watch]
    """The last valid value of each watch that has not been stopped."""
    stopped: set[str]
    """The names that end in a tombstone. Kafka forgets one after the topic's `delete.retention.ms`."""
    invalid: dict[str, str]
    """The cause, where the last value is invalid. An earlier one runs on, even if it was compacted away."""

    @property
    def running(self) -> set[str]:
        """The names that may have a watch. Under an invalid value, an earlier one may still run."""
        return {*self.current, *self.invalid}


class StoppedWatches(NamedTuple):
    """What came of stopping the watches under a name."""

    names: list[str]
    """The watches for which a tombstone was written."""
    earlier: DeclaredWatches
    purged_pages: int | None
    """None without `purge`."""


def watch_record(name: str, fields: Mapping[str, Any] | bytes) -> RecordToSend:
    """The record that declares a watch, from its fields or its JSON. Raises UsageError if it is invalid."""
    return _checked_record(name, fields if isinstance(fields, bytes) else encode_fields(fields, "watch"))


async def write_watches(session: Session, watches: Mapping[str, Mapping[str, Any] | bytes]) -> None:
    """Declares or replaces watches, given by name. If one is invalid, none is written."""
    await _send(session, [watch_record(name, fields) for name, fields in watches.items()])


async def write_tombstones(session: Session, names: Iterable[str], *, purge: bool = False) -> None:
    """Stops the watches with exactly these names. With `purge`, their pages are removed too."""
    headers = ((PURGE_HEADER, b"true"),) if purge else ()
    await _send(session, [_checked_record(name, None)._replace(headers=headers) for name in names])


async def stop_watches(session: Session, name: str, *, purge: bool = False) -> StoppedWatches:
    """Stops a watch, or all of a list's. `purge` removes their pages, and those of any stopped earlier."""
    _checked_record(name, None)
    earlier = await read_watches(session, name)
    pages = await count_pages(session, name) if purge else None
    names = sorted(earlier.running if pages is None else earlier.running | earlier.stopped | pages.keys())
    await write_tombstones(session, names, purge=purge)
    return StoppedWatches(names, earlier, None if pages is None else pages.total())


async def count_pages(session: Session, name: str) -> Counter[str]:
    """The pages on the pages topic for each watch under the name.

    It reads the whole topic, because a stopped watch's pages outlast its tombstone on the watches topic.
    """
    topic, key_start, keys = session.names.pages, f"{name}/".encode(), set[bytes]()
    await session.find_topics(topic)
    starts = await session.starts(session.partitions(topic))
    async with aclosing(read(session, starts, tombstones=True)) as records:
        async for record in records:
            if record.key.startswith(key_start):
                (keys.discard if record.is_tombstone else keys.add)(record.key)
    return Counter(key.rpartition(b"/")[0].decode(errors="replace") for key in keys)


async def read_watches(session: Session, name: str | None = None) -> DeclaredWatches:
    """Reads the watches topic to its end. `name` keeps only that watch, or that list's watches."""
    topic, declared = session.names.watches, DeclaredWatches({}, set(), {})
    await session.find_topics(topic)
    starts = await session.starts(session.partitions(topic))
    async with aclosing(read(session, starts, tombstones=True)) as records:
        async for record in records:
            try:
                found, _ = parse_watch(record.key, None)
            except Refusal:
                continue  # the key is not a name, so no worker has a watch under it
            if name is None or is_named_by(found, name):
                _apply(declared, found, None if record.is_tombstone else record.value)
    return declared


def _apply(declared: DeclaredWatches, name: str, value: bytes | None) -> None:
    try:
        watch = _parse(name.encode(), value)
    except Refusal as refusal:
        declared.invalid[name] = refusal.detail
        return
    declared.invalid.pop(name, None)
    if watch:
        declared.current[name] = watch
        declared.stopped.discard(name)
    else:
        declared.current.pop(name, None)
        declared.stopped.add(name)


def _checked_record(name: str, value: bytes | None) -> RecordToSend:
    key = name.encode(errors="surrogatepass")
    try:
        _parse(key, value)
    except Refusal as refusal:
        raise UsageError(f"watch {name[:200]!r}: {refusal.detail}") from None
    return RecordToSend(value, key)


def _parse(key: bytes, value: bytes | None) -> Watch | None:
    """Makes the workers' checks, as far as they do not depend on the workers' settings. Raises Refusal."""
    _, watch = parse_watch(key, value)
    if watch and watch.url is not None:
        try:
            parse_url(watch.url)
        except ValueError as error:
            raise Refusal(Code.INVALID, f"`url` cannot be fetched: {error}") from None
    elif watch and watch.params is None:
        raise Refusal(Code.INVALID, "it needs a `url`, or `params` for a provider")
    return watch


async def _send(session: Session, records: list[RecordToSend]) -> None:
    if records:
        await session.find_topics(session.names.watches, create=True)
        await session.watch_sender.send(records)
