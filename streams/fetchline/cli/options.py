"""Options that several commands share."""

from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

Config = Annotated[Path | None, Parameter(name="--config", help="Settings file. Default: ./fetchline.toml.")]
Flag = Annotated[bool, Parameter(negative="", show_default=False)]
Json = Annotated[bool, Parameter(name="--json", negative="", help="Print one JSON object a line.")]
