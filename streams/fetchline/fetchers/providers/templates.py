"""A description's templates: JSON values and paths with `{{ selector }}` placeholders."""

import re
from collections.abc import Callable
from typing import Any
from urllib.parse import quote

from fetchline.fetchers.providers.selectors import Scope, Selector
from fetchline.pages.untyped_json import dump_json

_PLACEHOLDER = re.compile(r"\{\{(.+?)\}\}(?!\})", re.DOTALL)


def as_text(value: Any) -> str:
    """Returns a string as it is, null as an empty string, and any other value as JSON."""
    if value is None or isinstance(value, str):
        return value or ""
    return dump_json(value).decode()


class Template:
    """A JSON value whose strings may hold placeholders.

    A string that is only a placeholder keeps the selected value's type. Nulls are left out.
    """

    def __init__(self, source: object) -> None:
        self._render = _compile(source)

    def __call__(self, scope: Scope) -> Any:
        return self._render(scope)


class PathTemplate:
    """A path whose placeholders each fill one segment, or part of one."""

    def __init__(self, source: object) -> None:
        if not isinstance(source, str) or not source.startswith("/"):
            raise ValueError("expected a path that starts with /")
        self._parts = _split(source)
        if any(isinstance(part, str) and re.search(r"[^!-~]|[?#]", part) for part in self._parts):
            raise ValueError("a path has no spaces, ? or #; give the query as `query`")
        if any(isinstance(part, str) and "{" in part for part in self._parts):
            raise ValueError("a placeholder has two braces, as in {{ id }}")

    def __call__(self, scope: Scope) -> str:
        """Returns the path. Raises ValueError if a value is missing, or is `.` or `..`."""
        return "".join([part if isinstance(part, str) else _segment(part(scope)) for part in self._parts])


def _segment(value: Any) -> str:
    text = as_text(value)
    if text in ("", ".", ".."):
        raise ValueError(f"{text!r} cannot be part of a path")
    return quote(text, safe="")


def _split(text: str) -> list[str | Selector]:
    """Splits a text into its literal parts and its selectors."""
    pieces = _PLACEHOLDER.split(text)
    if any("{{" in piece for piece in pieces[::2]):
        raise ValueError(f"{text!r} has a {{{{ that is not closed")
    return [Selector(piece.strip()) if at % 2 else piece for at, piece in enumerate(pieces) if piece]


def _compile(source: object, path: str = "") -> Callable[[Scope], Any]:
    if isinstance(source, dict) and source:
        fields = [(key, _compile(value, f"{path}.{key}")) for key, value in source.items()]
        return lambda scope: {k: v for k, render in fields if (v := render(scope)) is not None} or None
    if isinstance(source, list) and source:
        items = [_compile(item, path) for item in source]
        return lambda scope: [value for render in items if (value := render(scope)) is not None] or None
    if isinstance(source, str) and "{{" in source:
        try:
            parts = _split(source)
        except ValueError as error:
            raise ValueError(f"in {path[1:]}: {error}" if path else error) from None
        if len(parts) == 1 and isinstance(parts[0], Selector):
            return parts[0]
        return lambda scope: "".join(p if isinstance(p, str) else as_text(p(scope)) for p in parts)
    return lambda _: source
