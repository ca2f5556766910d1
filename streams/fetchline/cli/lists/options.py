"""The options of the commands that take lists."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from cyclopts import Parameter

from fetchline.cli.options import Flag
from fetchline.client.values import checked_request
from fetchline.errors import UsageError


def _refuse_unknown_option(_: type, given: object) -> None:
    """Refuses a mistyped option. These parameters allow a leading hyphen only so that `-` works."""
    for word in map(str, given if isinstance(given, tuple) else [given]):
        if word.startswith("-") and word != "-":
            raise UsageError(f"{word} is not an option here, and not a file; --help lists the options")


Out = Annotated[
    Path | None, Parameter(name=("--out", "-o"), allow_leading_hyphen=True, validator=_refuse_unknown_option)
]
Sources = Annotated[
    str,
    Parameter(
        name="URL-OR-FILE",
        allow_leading_hyphen=True,
        validator=_refuse_unknown_option,
        help="URLs, or lists of them: text, CSV, TSV or JSON Lines. With none, or -, standard input.",
    ),
]


@Parameter(name="*", group="Requests")
@dataclass(frozen=True, kw_only=True)
class ListOptions:
    """A field that a row sets for itself wins over these."""

    url_column: str | None = None
    """The name or number of the column that holds the URLs, if that is not plain."""
    tenant: str | None = None
    """Who is asking."""
    batch: str | None = None
    """A name for these requests, to find, cancel or redrive them by."""
    provider: str | None = None
    """direct, or the name of a provider in the settings."""
    formats: Annotated[str | None, Parameter(name=("--formats", "--format"))] = None
    """What to keep of each page, with commas: html, markdown, text, links and so on; none for facts only."""
    render: Flag = False
    """Ask the provider for a browser."""
    track_changes: Flag = False
    """Say whether each page has changed since it was last accepted."""

    def defaults(self) -> dict[str, Any]:
        """The request fields that these options set."""
        formats = None
        if self.formats is not None:
            formats = [name for name in self.formats.replace(",", " ").split() if name != "none"]
        fields = {
            "tenant": self.tenant,
            "batch": self.batch,
            "provider": self.provider,
            "formats": formats,
            "render": self.render or None,
            "track_changes": self.track_changes or None,
        }
        checked_request(fields)
        return {name: value for name, value in fields.items() if value is not None}
