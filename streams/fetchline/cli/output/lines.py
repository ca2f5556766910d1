"""Formats outcomes and notes as lines for people to read."""

import sys

from fetchline.messages.outcome import Outcome


def printable(text: str) -> str:
    """Replaces control characters with spaces, so that outside text cannot control a terminal."""
    return text if text.isprintable() else "".join(char if char.isprintable() else " " for char in text)


def note(message: str) -> None:
    """Prints a one-line message on standard error."""
    print(f"fetchline: {printable(message)}", file=sys.stderr, flush=True)


def counted(number: int, noun: str) -> str:
    """A number with its noun, as in `1 job` or `2,000 jobs`."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def _summary(outcome: Outcome) -> str:
    """Why the job was not accepted, or what it fetched."""
    if outcome.reason:
        return f"{outcome.reason.code}: {outcome.reason.detail}"
    if outcome.crawl:
        return f"{outcome.crawl.accepted} of {counted(outcome.crawl.pages, 'page')} accepted"
    if (page := outcome.page) is None:
        return ""
    return (
        "unchanged" if page.changed is False else f"{(page.title or '')[:80]} ({page.bytes:,} bytes)".strip()
    )


def outcome_line(outcome: Outcome) -> str:
    return printable(f"{outcome.state:<15}  {outcome.id}  {outcome.url or '-'}  {_summary(outcome)}")
