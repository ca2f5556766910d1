"""One entry of a list."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import msgspec

Note = Callable[[str], None]
"""Tells the user of a choice that was made for them."""


class ListRow(NamedTuple):
    place: str
    """Where it stands, as `urls.csv:7`."""
    fields: dict[str, Any] | str
    """The request's fields, or the text of a line that is broken JSON, for the worker to reject."""

    def get(self, name: str) -> Any:
        value = self.fields.get(name) if isinstance(self.fields, dict) else None
        try:
            return msgspec.json.decode(value) if isinstance(value, msgspec.Raw) else value
        except (ValueError, RecursionError):
            return None

    def encoded(self, defaults: Mapping[str, Any]) -> bytes:
        if isinstance(self.fields, str):
            return self.fields.encode()
        return msgspec.json.encode({**defaults, **self.fields})
