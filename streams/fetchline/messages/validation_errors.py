"""Rewrites msgspec's validation errors as messages for users."""

import difflib
import re
from collections.abc import Iterable

import msgspec
from msgspec import inspect

_UNKNOWN_FIELD = re.compile(r"Object contains unknown field `(.*)`$", re.DOTALL)


def nearest(name: str, known: Iterable[str]) -> str:
    """The known name that is closest to a mistyped one."""
    return difflib.get_close_matches(name[:100].lower(), list(known), n=1, cutoff=0)[0]


def explain(error: msgspec.ValidationError, root: type, *, noun: str = "field", under: str = "") -> str:
    """Says which field is wrong, as a dotted path, and why. For an unknown field it suggests a known one.

    `root` is the type that was being decoded, and `under` is a prefix for the path.
    """
    problem, _, location = str(error).partition(" - at `")
    steps = [step for step in location.rstrip("`").split(".")[1:] if step]
    path = [under, *steps] if under else steps
    if unknown := _UNKNOWN_FIELD.match(problem):
        name = unknown[1][:100]
        message = f"unknown {noun} `{'.'.join([*path, name])}`"
        known = _field_names(inspect.type_info(root), steps)
        return f"{message}; the nearest known one is `{nearest(name, known)}`" if known else message
    problem = problem[0].lower() + problem[1:300].replace(" | null", "")
    return f"`{'.'.join(path)}`: {problem}" if path else problem


def _field_names(info: inspect.Type, steps: list[str]) -> list[str]:
    """The field names of the struct that the path `steps` leads to."""
    if isinstance(info, inspect.UnionType):
        return [name for member in info.types for name in _field_names(member, steps)]
    if isinstance(info, inspect.DictType):
        return _field_names(info.value_type, steps)
    if isinstance(info, inspect.CollectionType):
        return _field_names(info.item_type, steps)
    if not isinstance(info, inspect.StructType):
        return []
    fields = {field.encode_name: field.type for field in info.fields}
    if not steps:
        return list(fields)
    inner = fields.get(steps[0].partition("[")[0])
    return _field_names(inner, steps[1:]) if inner else []
