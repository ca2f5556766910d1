"""Outcomes and notes as lines for people."""

import sys

from fetchline.messages.outcome import Outcome


def printable(text: str) -> str:
    """Pages and lists must not drive the terminal."""
    return text if text.isprintable() else "".join(char if char.isprintable() else " " for char in text)


def note(message: str) -> None:
    print(f"fetchline: {printable(message)}", file=sys.stderr, flush=True)


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def gist(outcome: Outcome) -> str:
    """Why it was rejected, or what was fetched."""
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
    return printable(f"{outcome.state:<15}  {outcome.id}  {outcome.url or '-'}  {gist(outcome)}")
