"""Validates `expect` and `extract` before any page is fetched, and evaluates paths into JSON."""

import re
from functools import lru_cache
from typing import Any

import jmespath
import msgspec
from jmespath.exceptions import JMESPathError
from selectolax.lexbor import LexborHTMLParser, SelectolaxError

from fetchline.messages.request import Expect, Extract

MAX_FIELDS = 64
MAX_TEXTS = 64
MAX_NAME_CHARS = 100
MAX_SELECTOR_CHARS = 500
MAX_PARENTHESES = 8

_ATTRIBUTE_SUFFIX = re.compile(r"(?:::attr\(([\w:.-]+)\)|@([\w:.-]+)|::text)$")
_MEDIA_RANGE = re.compile(r"\s*[\w.+*-]+(?:/[\w.+*-]+)?\s*(?:;[^,]*)?")
_PATH_STEP = re.compile(r"\.([\w@$-]+)|\[(-?\d{1,9})\]")


def find_rules_error(expect: Expect | None, extract: Extract | None) -> str | None:
    """A message that says why `expect` or `extract` is invalid, or None if both are valid."""
    return (expect and _expect_error(expect)) or (extract and _extract_error(extract)) or None


def _extract_error(extract: Extract) -> str | None:
    if len(extract.exclude or ()) > MAX_FIELDS:
        return f"`extract.exclude` has more than {MAX_FIELDS} selectors"
    for selector in extract.selectors:
        key = "extract.main" if selector == extract.main else "extract.exclude"
        if error := _size_error(key, selector):
            return error
        if not _is_css(selector):
            return f"`{key}` has {selector[:80]!r}, which is no CSS selector"
    return None


def _size_error(key: str, selector: str) -> str | None:
    if len(selector) > MAX_SELECTOR_CHARS:
        return f"`{key}` is longer than {MAX_SELECTOR_CHARS} characters"
    # Nested parentheses take exponential time, even on the empty page that validates a selector.
    if selector.count("(") > MAX_PARENTHESES:
        return f"`{key}` has more than {MAX_PARENTHESES} pairs of parentheses"
    return None


def _expect_error(expect: Expect) -> str | None:
    if len(expect.fields) > MAX_FIELDS:
        return f"`expect.fields` has more than {MAX_FIELDS} fields"
    for key, texts in (("contains", expect.contains), ("not_contains", expect.not_contains)):
        if len(texts) > MAX_TEXTS or not all(text.strip() for text in texts):
            return f"`expect.{key}` takes at most {MAX_TEXTS} texts, none of them blank"
    wanted = expect.content_type
    if wanted is not None and (len(wanted) > 200 or not all(map(_MEDIA_RANGE.fullmatch, wanted.split(",")))):
        return f"`expect.content_type` is {wanted[:60]!r}; give a media type, as text/html or image/*"
    for name, selector in expect.fields.items():
        if not 0 < len(name) <= MAX_NAME_CHARS:
            return f"a name in `expect.fields` must have 1 to {MAX_NAME_CHARS} characters"
        if error := _size_error(f"expect.fields.{name}", selector):
            return error
        if not _is_usable(selector):
            return f"`expect.fields.{name}` is {selector[:80]!r}, which is no CSS selector and no JSON path"
    return None


def split_selector(selector: str) -> tuple[str, str | None]:
    """Splits a selector into its CSS and the attribute that a final `@name` or `::attr(name)` asks for."""
    suffix = _ATTRIBUTE_SUFFIX.search(selector)
    return (selector[: suffix.start()], suffix[1] or suffix[2]) if suffix else (selector, None)


def value_at(data: Any, path: str) -> Any:
    """The value at a dotted path (`items.0.id`, `$.items[0].id`) or a JMESPath expression, or None."""
    steps = _plain_steps(path)
    if steps is None:
        try:
            value = jmespath.search(_as_jmespath(path), data)
            msgspec.json.encode(value)  # an expression such as `&a` gives an object that is not JSON
            return value
        except (JMESPathError, ValueError, TypeError, RecursionError):
            return None
    for step in steps:
        if isinstance(data, dict):
            data = data.get(step)
        elif isinstance(data, list) and step.removeprefix("-").isdecimal():
            data = data[int(step)] if -len(data) <= int(step) < len(data) else None
        else:
            return None
    return data


def _as_jmespath(path: str) -> str:
    """The path without the `$.` with which JSONPath starts, and which JMESPath does not accept."""
    return path.removeprefix("$").removeprefix(".")


def _plain_steps(path: str) -> list[str] | None:
    """The keys and indexes of a dotted path, or None if the text is not one."""
    rest = (
        path[1:] if path == "$" or path.startswith(("$.", "$[")) else path if path[:1] == "[" else f".{path}"
    )
    return None if _PATH_STEP.sub("", rest) else [name or index for name, index in _PATH_STEP.findall(rest)]


@lru_cache(maxsize=4096)
def _is_css(selector: str) -> bool:
    try:
        LexborHTMLParser("").css_first(selector)
    except (SelectolaxError, ValueError):
        return False
    return True


@lru_cache(maxsize=4096)
def _is_usable(selector: str) -> bool:
    if _plain_steps(selector) is not None or _is_css(split_selector(selector)[0]):
        return True
    try:
        jmespath.compile(_as_jmespath(selector))
        return True
    except (JMESPathError, ValueError, RecursionError):
        return False
