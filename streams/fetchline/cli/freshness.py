"""Prints what a query could not see."""

from fetchline.cli.screen import print_line
from fetchline.queries.answers import Freshness
from fetchline.queries.status_wording import describe_stalls
from fetchline.queries.wording import counted


def print_stalls(freshness: Freshness) -> None:
    """Prints what keeps requests and commands from being read, if anything does."""
    for sentence in describe_stalls(freshness):
        print_line(sentence)


def print_unreadable_records(freshness: Freshness) -> None:
    if freshness.unreadable_records:
        records = counted(freshness.unreadable_records, "record")
        print_line(
            f"{records} of outcomes or events could not be read; the last is {freshness.last_unreadable}"
        )
