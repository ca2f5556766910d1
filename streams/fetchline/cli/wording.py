"""Puts outcomes into words for a terminal."""

from fetchline.messages.outcome import Outcome
from fetchline.queries.wording import counted


def printable(text: str) -> str:
    """Replaces control characters with spaces, so that outside text cannot control a terminal."""
    return text if text.isprintable() else "".join(char if char.isprintable() else " " for char in text)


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
