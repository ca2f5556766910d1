"""Says in plain words why a value does not fit its type."""

import difflib
import re
from collections.abc import Iterable

import msgspec
from msgspec import inspect

_UNKNOWN = re.compile(r"Object contains unknown field `(.*)`$", re.DOTALL)


def nearest(name: str, known: Iterable[str]) -> str:
    return difflib.get_close_matches(name[:100].lower(), list(known), n=1, cutoff=0)[0]


def explain(error: msgspec.ValidationError, root: type, *, noun: str = "field", under: str = "") -> str:
    """Names the field, as a dotted path, and the fault; for an unknown one, also the nearest known."""
    fault, _, place = str(error).partition(" - at `")
    steps = [step for step in place.rstrip("`").split(".")[1:] if step]
    path = [under, *steps] if under else steps
    if unknown := _UNKNOWN.match(fault):
        name = unknown[1][:100]
        message = f"unknown {noun} `{'.'.join([*path, name])}`"
        known = _field_names(inspect.type_info(root), steps)
        return f"{message}; the nearest known one is `{nearest(name, known)}`" if known else message
    fault = fault[0].lower() + fault[1:300].replace(" | null", "")
    return f"`{'.'.join(path)}`: {fault}" if path else fault


def _field_names(info: inspect.Type, steps: list[str]) -> list[str]:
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
