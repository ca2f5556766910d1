"""Puts counts, times, positions and outcomes into words for people to read."""

import time

from fetchline.messages.outcome import Origin, Outcome
from fetchline.messages.times import parse_time
from fetchline.queries.answers import Freshness, OpenTransaction

_UNITS = (("d", 86_400), ("h", 3600), ("m", 60), ("s", 1))


def printable(text: str) -> str:
    """Replaces control characters with spaces, so that outside text cannot control a terminal."""
    return text if text.isprintable() else "".join(char if char.isprintable() else " " for char in text)


def counted(number: int, noun: str) -> str:
    """A number with its noun, as in `1 job` or `2,000 jobs`."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def clipped(text: str, chars: int) -> str:
    return text if len(text) <= chars else f"{text[: chars - 1]}…"


def _format_duration(seconds: float) -> str:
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
    return f"{_format_duration(seconds)} ago" if seconds > -0.5 else f"in {_format_duration(seconds)}"


def format_moment(moment: str | None) -> str | None:
    """An RFC 3339 time to the second, followed by how long ago that was."""
    return moment and f"{moment[:19]}Z ({format_relative(moment)})"


def format_position(where: Origin | OpenTransaction | None) -> str:
    """A record's topic, partition and offset."""
    return "" if where is None else f"{where.topic} partition {where.partition} offset {where.offset}"


def format_author(by: str | None, note: str | None) -> str:
    """Who took an action and why, as in `by ann: site is down`."""
    return f"by {by or 'someone'}" + (f": {note}" if note else "")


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


def _summary(outcome: Outcome) -> str:
    """Why the job was not accepted, or what it fetched."""
    if outcome.reason:
        return f"{outcome.reason.code}: {outcome.reason.detail}"
    if outcome.crawl:
        truncated = ", truncated" if outcome.crawl.truncated else ""
        return f"{outcome.crawl.accepted:,} of {counted(outcome.crawl.pages, 'page')} accepted{truncated}"
    if (page := outcome.page) is None:
        return ""
    return (
        "unchanged" if page.changed is False else f"{(page.title or '')[:80]} ({page.bytes:,} bytes)".strip()
    )


def outcome_line(outcome: Outcome) -> str:
    return printable(f"{outcome.state:<15}  {outcome.id}  {outcome.url or '-'}  {_summary(outcome)}")
