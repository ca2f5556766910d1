"""The row type that every list format is parsed into."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import msgspec

OnNote = Callable[[str], None]
"""A callback that shows the user a note, such as a guess that was made about their list."""


class ListRow(NamedTuple):
    """One entry of a list, which becomes one request."""

    location: str
    """The file and line, as in `urls.csv:7`."""
    fields: dict[str, Any] | str
    """The request's fields, or the text of a line that is broken JSON, for the worker to reject."""

    def get(self, name: str) -> Any:
        """A field's decoded value, or None if it is missing or cannot be decoded."""
        value = self.fields.get(name) if isinstance(self.fields, dict) else None
        try:
            return msgspec.json.decode(value) if isinstance(value, msgspec.Raw) else value
        except (ValueError, RecursionError):
            return None

    def encoded(self, defaults: Mapping[str, Any]) -> bytes:
        """The request as JSON, with `defaults` for the fields that the row does not set."""
        if isinstance(self.fields, str):
            return self.fields.encode()
        return msgspec.json.encode({**defaults, **self.fields})
