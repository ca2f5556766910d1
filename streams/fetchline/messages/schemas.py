"""Generates the JSON Schemas of the public records: python -m fetchline.messages.schemas FOLDER"""

import sys
from pathlib import Path
from typing import Any

import msgspec
import orjson

from fetchline.messages.command import Command
from fetchline.messages.due import Due
from fetchline.messages.events import BreakerRow, Event
from fetchline.messages.outcome import Outcome
from fetchline.messages.request import Request
from fetchline.messages.watch import PageRecord, Watch

_INPUTS = {"request": Request, "command": Command, "watch": Watch}
_OUTPUTS = {"outcome": Outcome, "event": Event, "breaker": BreakerRow, "poll": Due, "page": PageRecord}
_PRETTY = orjson.OPT_INDENT_2 | orjson.OPT_APPEND_NEWLINE


def schema_files() -> dict[str, str]:
    """The text of each schema file, by file name."""
    return {
        f"{name}.json": orjson.dumps(_schema(kind, is_input=name in _INPUTS), option=_PRETTY).decode()
        for name, kind in (_INPUTS | _OUTPUTS).items()
    }


def _schema(kind: type, *, is_input: bool) -> dict[str, Any]:
    schema = msgspec.json.schema(_without_raw_defaults(kind))
    for definition in schema["$defs"].values():
        fields = definition.get("properties", {})
        for name, field in fields.items():
            takes_null = field.get("default", ...) is None
            if is_input and not takes_null and name not in definition["required"]:
                fields[name] = {"anyOf": [field, {"type": "null"}]}  # in an input, null means absent
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **schema}


def _without_raw_defaults(kind: type) -> type:
    """A copy of the type whose `Raw` fields default to None, since msgspec cannot put `Raw` in a schema."""
    raw = [(f.name, Any, None) for f in msgspec.structs.fields(kind) if isinstance(f.default, msgspec.Raw)]
    return msgspec.defstruct(
        kind.__name__, raw, bases=(kind,), kw_only=True, namespace={"__doc__": kind.__doc__}
    )


if __name__ == "__main__":
    for file_name, text in schema_files().items():
        (Path(sys.argv[1]) / file_name).write_text(text)
