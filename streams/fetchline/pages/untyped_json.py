"""Reads and writes JSON that has no schema with orjson, except for values that it would change or refuse."""

import json
import re
from contextlib import suppress
from typing import Any

import msgspec
import orjson

from fetchline.pages.words import without_lone_surrogates

# Turns whatever may come before a JSON number into a space, and its sign and digits into zeros.
_NUMBER_SHAPE = bytes.maketrans(b":,[\t\r\n-123456789", b"      0000000000")
# An integer of up to 19 characters fits in 64 bits.
_LONG_NUMBER = b"0" * 20
_FRACTION_OR_LONG_INTEGER = re.compile(r"[:,\[]\s*+-?(?:[0-9]++[.eE]|[0-9]{19})")


def parse_json(source: bytes) -> Any:
    """Parses a JSON body, or raises ValueError."""
    if not _may_hold_huge_integer(source):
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


def parse_lenient_json(content: bytes) -> Any:
    """Returns the value, or None if the content is not JSON.

    It accepts what scrapers pass on from pages: a byte-order mark is skipped, NaN and Infinity become null,
    and invalid UTF-8 and lone surrogates become U+FFFD. Integers of any size stay exact.
    """
    if not _may_hold_huge_integer(content):
        with suppress(orjson.JSONDecodeError, orjson.JSONEncodeError):
            value = orjson.loads(content)
            # orjson reads deeper nesting than Python can work with, but it refuses to write it.
            orjson.dumps(value)
            return value
    try:
        value = json.loads(content.decode("utf-8-sig", "replace"), parse_constant=lambda _: None)
        text = json.dumps(value, ensure_ascii=False, allow_nan=False)
        return json.loads(without_lone_surrogates(text))
    except (ValueError, RecursionError):
        return None


def dump_json(value: Any) -> bytes:
    """Returns compact JSON. A value always gives the same bytes, because a page's hash is taken of them."""
    # orjson refuses integers beyond 64 bits, keys that are not strings, and more than 254 levels.
    with suppress(orjson.JSONEncodeError):
        encoded = orjson.dumps(value, option=orjson.OPT_UTC_Z)
        # orjson writes 1e+16 where the stored hashes were taken of 1e16.
        if b"e+" not in encoded:
            return encoded
    return msgspec.json.encode(value)


def _may_hold_huge_integer(content: bytes) -> bool:
    """orjson reads an integer beyond 64 bits as a float, which would corrupt an id without any error."""
    shape = content.translate(_NUMBER_SHAPE)
    return shape.startswith(_LONG_NUMBER) or b" " + _LONG_NUMBER in shape
