"""The base class and the value types that the sections of the settings share."""

import os
import re
from typing import Annotated

from msgspec import Meta, Struct

from fetchline.errors import UsageError

# The upper bounds keep out `inf`, which TOML allows.
Seconds = Annotated[float, Meta(ge=0, le=1e9)]
PositiveSeconds = Annotated[float, Meta(gt=0, le=1e9)]
Rate = Annotated[float, Meta(ge=0, le=1e9)]
Count = Annotated[int, Meta(ge=0)]
PositiveCount = Annotated[int, Meta(ge=1)]

# Two or more short upper-case words, with at most three digits in all. A key may be a valid name too, such as
# `sk_live_4eC39` or an AWS key id, but it does not have this shape.
_ORDINARY_NAME = re.compile(r"(?!(?:\D*\d){4})[A-Z][A-Z0-9]{0,14}(?:_+[A-Z0-9]{1,15})+")


class Section(Struct, frozen=True, forbid_unknown_fields=True):
    """A table of the settings file. A subclass's `__post_init__` raises ValueError for a wrong value."""


def secret(variable: str, key: str) -> str:
    """The value of the environment variable that the setting `key` names. Raises UsageError if unset."""
    value = os.environ.get(variable, "").strip()
    if value:
        return value
    if is_safe_to_quote(variable):
        raise UsageError(f"the environment variable {variable}, which `{key}` names, is not set")
    raise UsageError(
        f"the environment variable that `{key}` names is not set;"
        " that setting takes the name of an environment variable, not the secret itself"
    )


def is_safe_to_quote(variable: str) -> bool:
    """Whether the value of an `_env` setting is clearly a variable's name, and not a pasted secret."""
    return variable in os.environ or _ORDINARY_NAME.fullmatch(variable) is not None
