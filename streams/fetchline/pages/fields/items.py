"""Reads values from a schema.org item, in which any property may be absent, single or a list."""

import re
from html import unescape
from itertools import islice
from typing import Any

from fetchline.pages.words import collapse_spaces

Item = dict[str, Any]

MAX_SCALAR_CHARS = 2000
"""References let many items share one value, so the work of reading a value has to be bounded."""

# Unless it is escaped first, the `&curren` in a URL's `&currency=` is read as an entity.
_QUERY_AMPERSAND = re.compile(r"&(?=[\w.%\[\]-]++=)")


def as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [] if value is None else [value]


def objects(value: Any, limit: int | None = None) -> list[Item]:
    """The objects among a property's first `limit` values. Some sites wrap a list in another list."""
    values = (inner for outer in as_list(value)[:limit] for inner in as_list(outer))
    return [each for each in islice(values, limit) if isinstance(each, dict)]


def scalar(value: Any, max_chars: int | None = MAX_SCALAR_CHARS) -> str | None:
    """A string or a number, or the first of a list, as clean text. None for any other value."""
    value = next(iter(as_list(value)), None)
    if isinstance(value, dict):
        value = value.get("@value")
    if isinstance(value, bool) or not isinstance(value, str | int | float):
        return None
    text = _QUERY_AMPERSAND.sub("&amp;", str(value)[:max_chars])
    return collapse_spaces(unescape(text)) or None


def first_scalar(item: Item, *keys: str) -> str | None:
    """The value of the first of these properties that has one."""
    return next(filter(None, (scalar(item[key]) for key in keys if key in item)), None)


def term(value: Any) -> str:
    """A type, a property or a member of an enumeration without its vocabulary, such as `InStock`."""
    value = next(iter(as_list(value)), None)
    text = scalar(value.get("@id") if isinstance(value, dict) else value) or ""
    return text.rstrip("/").rpartition("/")[2].rpartition("#")[2].rpartition(":")[2]


def types_of(item: Item) -> list[str]:
    return [term(name) for name in as_list(item.get("@type"))[:8]]
