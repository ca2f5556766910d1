"""Parses JSON that has no schema with orjson, except where orjson would change a value or lose data."""

import json
import re
from contextlib import suppress
from typing import Any

import msgspec
import orjson

_DIGITS_TO_ZEROS = bytes.maketrans(b"123456789", b"0" * 9)
_FRACTION_OR_LONG_INTEGER = re.compile(r"[:,\[]\s*+-?(?:[0-9]++[.eE]|[0-9]{19})")


def parse_json(source: bytes) -> Any:
    """Parses a JSON body, or raises ValueError."""
    # orjson silently rounds an integer beyond 64 bits to a float. Such an integer has 19 digits or more.
    if b"0" * 19 not in source.translate(_DIGITS_TO_ZEROS):
        return orjson.loads(source)
    try:
        return msgspec.json.decode(source)
    except RecursionError:
        raise ValueError("it is nested too deeply") from None


def parse_json_ld(text: str) -> Any:
    """Parses a JSON-LD script, or returns None. Numbers keep their digits, so 24.90 becomes "24.90"."""
    if not _FRACTION_OR_LONG_INTEGER.search(text):
        with suppress(ValueError):
            return orjson.loads(text)
    # Only this parser keeps a number's text. It also accepts the raw line breaks and lone surrogates that
    # sites leave in strings.
    try:
        return json.loads(text, strict=False, parse_float=str, parse_int=str)
    except (ValueError, RecursionError):
        return None
