"""Declares and parses the options that several commands share."""

import re
import time
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated, Any

import msgspec
from cyclopts import Parameter, validators

from fetchline.errors import UsageError

Config = Annotated[Path | None, Parameter(name="--config", help="Settings file. Default: ./fetchline.toml.")]
Flag = Annotated[bool, Parameter(negative="", show_default=False)]
Json = Annotated[bool, Parameter(name="--json", negative="", help="Print one JSON object a line.")]
Wait = Annotated[
    float, Parameter(validator=validators.Number(gt=0), help="Seconds to wait for the workers to confirm.")
]

_AGE = re.compile(r"(\d{1,9}(?:\.\d+)?)\s*([smhdw])")
_SECONDS_PER_UNIT = {"s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 604_800}


def parse_json_option(option: str, text: str | None) -> Any:
    """The value of an option that takes JSON, or None if it is not given."""
    try:
        return msgspec.json.decode(text) if text else None
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{option} is not JSON: {error}") from None


def parse_interval(option: str, text: str) -> float:
    """The seconds in an interval such as `90s` or `1.5h`."""
    if not (interval := _AGE.fullmatch(text.strip())):
        raise UsageError(f"{option} {text!r}: give a number and a unit, as 30s, 15m, 1.5h, 1d or 2w")
    return float(interval[1]) * _SECONDS_PER_UNIT[interval[2]]


def parse_since(text: str) -> float:
    """Seconds since the epoch, from an age (`15m`), a date or a time. A time with no zone is in UTC."""
    if _AGE.fullmatch(text.strip()):
        return max(time.time() - parse_interval("--since", text), 0)
    try:
        moment = datetime.fromisoformat(text.strip())
    except ValueError:
        raise UsageError(
            f"--since {text!r}: give an age, as 15m, 2h or 7d, or a time, as 2030-01-02T03:04:05Z"
        ) from None
    return max(moment.replace(tzinfo=moment.tzinfo or UTC).timestamp(), 0)
