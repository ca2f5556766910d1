"""Converts between seconds since the epoch, used in the program, and RFC 3339, used on the topics."""

from datetime import UTC, datetime
from functools import lru_cache
from typing import Annotated

import msgspec

Time = Annotated[str, msgspec.Meta(extra_json_schema={"format": "date-time"})]

_LAST_MS = 253402300799_999  # the end of year 9999


def format_time(seconds: float) -> str:
    """Formats a time in UTC with milliseconds, clamped to the years 1970 to 9999."""
    whole, milliseconds = divmod(min(max(round(seconds * 1000), 0), _LAST_MS), 1000)
    return f"{_format_second(whole)}.{milliseconds:03d}Z"


@lru_cache(maxsize=256)
def _format_second(second: int) -> str:
    return datetime.fromtimestamp(second, UTC).strftime("%Y-%m-%dT%H:%M:%S")


def parse_time(text: str) -> float:
    """Seconds since the epoch. Raises ValueError unless the text is an RFC 3339 time with a zone."""
    try:
        moment = msgspec.convert(text, datetime)
    except msgspec.ValidationError:
        raise ValueError("it is not an RFC 3339 time, such as 2030-01-02T03:04:05Z") from None
    if moment.tzinfo is None:
        raise ValueError("it has no time zone; add Z for UTC")
    return moment.timestamp()
