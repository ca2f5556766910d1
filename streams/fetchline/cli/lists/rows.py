"""The row type that every list format is parsed into."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import msgspec

from fetchline.errors import UsageError

# A request over MAX_REQUEST_BYTES is still sent, and gets a rejection. Kafka would refuse one over this size.
_MAX_RECORD_BYTES = 900_000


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
        """The request as JSON, with `defaults` for unset fields. Raises UsageError if it is too large."""
        fields = self.fields
        record = fields.encode() if isinstance(fields, str) else msgspec.json.encode({**defaults, **fields})
        if len(record) > _MAX_RECORD_BYTES:
            raise UsageError(
                f"{self.location}: the row takes {len(record):,} bytes, which is too much for a request"
            )
        return record
