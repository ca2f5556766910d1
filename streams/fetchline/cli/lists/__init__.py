"""Turns URLs, and lists as people save them, into requests."""

from fetchline.cli.lists.reading import read_lists
from fetchline.cli.lists.rows import ListRow

__all__ = ["ListRow", "read_lists"]
