"""The two small languages of a description: JMESPath selectors, and JSON templates that hold them."""

import re
from collections.abc import Callable, Iterator
from typing import Any
from urllib.parse import quote

import jmespath
from jmespath import exceptions, functions, visitor

from fetchline.fetchers.providers.json_codec import dump_json
from fetchline.messages.validation_errors import nearest

Scope = dict[str, Any]
Node = dict[str, Any]

NAMES = frozenset(
    {"url", "render", "params", "crawl", "formats", "fresh", "timeout_ms", "options", "id", "captured"}
    | {"status", "headers", "body", "text", "state", "item", "ref", "cursor", "count"}
)
"""What a selector may start from."""

_PLACEHOLDER = re.compile(r"\{\{(.+?)\}\}(?!\})", re.DOTALL)
_MATCHED_CHARS = 4096
# In these nodes only the first child sees the scope; the others see what it selected.
_CHAINS = {"subexpression", "index_expression", "pipe", "projection", "filter_projection", "value_projection"}


def is_true(value: Any) -> bool:
    """JMESPath's truth: zero is true, and empty things are not."""
    return bool(value) or type(value) in (int, float)


class _Functions(functions.Functions):
    @functions.signature({"types": []}, {"types": []})
    def _func_if(self, condition: Any, value: Any) -> Any:
        return value if is_true(condition) else None

    @functions.signature({"types": []}, {"types": ["string"]})
    def _func_match(self, text: Any, pattern: str) -> str | None:
        found = re.search(pattern, text[:_MATCHED_CHARS], re.IGNORECASE) if isinstance(text, str) else None
        return found[1 if found.re.groups else 0] if found else None

    @functions.signature({"types": ["string"]}, {"types": ["string"]}, {"types": ["string"]})
    def _func_replace(self, text: str, old: str, new: str) -> str:
        return text.replace(old, new)


_INTERPRETER = visitor.TreeInterpreter(visitor.Options(custom_functions=_Functions()))
_SIGNATURES: dict[str, Any] = vars(_Functions)["FUNCTION_TABLE"]


class Selector:
    """A checked JMESPath expression. A reply of an unexpected shape selects null."""

    def __init__(self, source: object) -> None:
        if not isinstance(source, str):
            raise ValueError("expected a selector, as text")
        try:
            tree: Any = jmespath.compile(source).parsed
        except exceptions.JMESPathError as error:
            cause = str(error).splitlines()[0].removesuffix(", for expression:").rstrip(":")
            raise ValueError(f"{source!r} is not JMESPath ({cause})") from None
        _check(tree)
        self._tree = tree

    def __call__(self, scope: Scope) -> Any:
        try:
            return _INTERPRETER.visit(self._tree, scope)
        except (TypeError, ValueError, OverflowError):
            return None

    def holds(self, scope: Scope) -> bool:
        return is_true(self(scope))


def _check(tree: Node) -> None:
    """JMESPath reads a misspelt name as null, and finds a wrong call only when it runs."""
    for node, at_root in _walk(tree, True):
        name: Any = node.get("value")
        if node["type"] == "field" and at_root and name not in NAMES:
            if name in ("true", "false", "null"):
                raise ValueError(f"a literal needs backticks: `{name}`")
            raise ValueError(f"there is no {name!r} to select; the nearest is {nearest(name, NAMES)!r}")
        if node["type"] == "function_expression":
            _check_call(name, node["children"])


def _check_call(name: str, arguments: list[Node]) -> None:
    if name not in _SIGNATURES:
        raise ValueError(f"there is no function {name}(); the nearest is {nearest(name, _SIGNATURES)}()")
    wanted = _SIGNATURES[name]["signature"]
    if len(arguments) < len(wanted) or (len(arguments) > len(wanted) and not wanted[-1].get("variadic")):
        raise ValueError(f"{name}() takes {len(wanted)} arguments, not {len(arguments)}")
    if name == "match":
        pattern: Any = arguments[1]["value"] if arguments[1]["type"] == "literal" else None
        try:
            re.compile(pattern)
        except (re.error, TypeError) as error:
            raise ValueError(f"match() needs a regular expression in single quotes ({error})") from None


def _walk(node: Node, at_root: bool) -> Iterator[tuple[Node, bool]]:
    yield node, at_root
    for position, child in enumerate(node["children"]):
        if isinstance(child, dict):
            moved = node["type"] == "expref" or (node["type"] in _CHAINS and position > 0)
            yield from _walk(child, at_root and not moved)


def as_text(value: Any) -> str:
    if value is None or isinstance(value, str):
        return value or ""
    return dump_json(value).decode()


class Template:
    """A JSON value with `{{ selector }}` in its texts. One alone keeps its type; null is left out."""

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
        """Raises ValueError if a value is missing, or would climb out of the route."""
        return "".join([part if isinstance(part, str) else _segment(part(scope)) for part in self._parts])


def _segment(value: Any) -> str:
    text = as_text(value)
    if text in ("", ".", ".."):
        raise ValueError(f"{text!r} cannot be part of a path")
    return quote(text, safe="")


def _split(text: str) -> list[str | Selector]:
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
