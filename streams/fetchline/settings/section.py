"""The base class and the value types that the sections of the settings share."""

import os
from typing import Annotated

from msgspec import Meta, Struct

from fetchline.errors import UsageError

# The upper bounds keep out `inf`, which TOML allows.
Seconds = Annotated[float, Meta(ge=0, le=1e9)]
PositiveSeconds = Annotated[float, Meta(gt=0, le=1e9)]
Rate = Annotated[float, Meta(ge=0, le=1e9)]
Count = Annotated[int, Meta(ge=0)]
PositiveCount = Annotated[int, Meta(ge=1)]


class Section(Struct, frozen=True, forbid_unknown_fields=True):
    """A table of the settings file. A subclass's `__post_init__` raises ValueError for a wrong value."""


def secret(variable: str, key: str) -> str:
    """The value of the environment variable that the setting `key` names. Raises UsageError if unset."""
    value = os.environ.get(variable, "").strip()
    if not value:
        raise UsageError(f"the environment variable {variable}, which `{key}` names, is not set")
    return value
