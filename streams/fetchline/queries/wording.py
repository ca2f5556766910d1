"""Puts counts, shares, times and positions into words, in one way for the commands and the dashboard."""

import time

from fetchline.messages.command import Command
from fetchline.messages.events import Event
from fetchline.messages.outcome import Origin
from fetchline.messages.times import parse_time
from fetchline.messages.urls import mask_password
from fetchline.messages.watch import Watch
from fetchline.queries.answers import AlertStatus, Freshness, OpenTransaction, PauseStatus

_SELECTORS = ("domain", "source", "provider", "tenant", "batch", "id", "watch")
_UNITS = (("d", 86_400), ("h", 3600), ("m", 60), ("s", 1))


def counted(number: int, noun: str) -> str:
    """A number with its noun, as in `1 job` or `2,000 jobs`."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def format_share(part: int, whole: int) -> str | None:
    """A share such as `27.5%`, or None of nothing. Only none is 0.0%, and only all is 100.0%."""
    if not whole:
        return None
    tenths = (2000 * part + whole) // (2 * whole)
    return f"{min(max(tenths, 1), 999) / 10 if 0 < part < whole else tenths / 10:.1f}%"


def clipped(text: str, chars: int) -> str:
    return text if len(text) <= chars else f"{text[: chars - 1]}…"


def format_duration(seconds: float) -> str:
    """A duration in its two largest units, as in `3h 20m`."""
    left = round(abs(seconds))
    parts: list[str] = []
    for unit, size in _UNITS:
        count, left = divmod(left, size)
        if count or parts:
            parts.append(f"{count}{unit}" if count else "")
    return " ".join(filter(None, parts[:2])) or "0s"


def format_relative(moment: str) -> str:
    """An RFC 3339 time as `5m ago` or `in 5m`."""
    seconds = time.time() - parse_time(moment)
    return f"{format_duration(seconds)} ago" if seconds > -0.5 else f"in {format_duration(seconds)}"


def format_moment(moment: str | None) -> str | None:
    """An RFC 3339 time to the second, followed by how long ago that was."""
    return moment and f"{moment[:19]}Z ({format_relative(moment)})"


def format_position(where: Origin | OpenTransaction | None) -> str:
    """A record's topic, partition and offset."""
    return "" if where is None else f"{where.topic} partition {where.partition} offset {where.offset}"


def format_author(by: str | None, note: str | None) -> str:
    """Who took an action and why, as in `by ann: site is down`."""
    return f"by {by or 'someone'}" + (f": {note}" if note else "")


def masked_url(watch: Watch | None) -> str | None:
    """The watch's URL, if it has one, with any password masked."""
    return mask_password(watch.url) if watch and watch.url else None


def describe_selectors(selecting: Command | Event | PauseStatus | AlertStatus) -> str:
    """Writes out the selectors, as in `shop.example, tenant acme`."""
    given = {name: value for name in _SELECTORS if (value := getattr(selecting, name, None)) is not None}
    if given.get("domain") == f"provider:{given.get('provider')}":  # an account's events have this key
        del given["domain"]
    return ", ".join(str(value) if name == "domain" else f"{name} {value}" for name, value in given.items())


def describe_open_transactions(freshness: Freshness) -> list[str]:
    """A sentence for each open transaction that keeps the workers from reading an input partition."""
    return [
        f"{'' if each.fully_read else 'At least '}{counted(each.waiting, 'record')} waiting behind an open"
        f" transaction at {format_position(each)}."
        " No worker can read on until its producer commits or aborts it."
        if each.waiting or not each.fully_read
        else f"A transaction is open at {format_position(each)}. Its records count once it commits."
        for each in freshness.open_transactions
    ]
