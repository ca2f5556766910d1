"""The options of the commands that take lists."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from cyclopts import Parameter

from fetchline.cli.options import Flag, parse_json_option
from fetchline.client.values import checked_request
from fetchline.errors import UsageError
from fetchline.pages import find_rules_error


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
        help="URLs, or lists: text, CSV, JSON Lines, sitemaps or feeds. With none, or -, standard input.",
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
    """What to keep of each page, with commas: html, markdown, chunks, text and so on; none for facts only."""
    expect: str | None = None
    """Rules that each page must meet, as the JSON of a request's `expect`."""
    extract: str | None = None
    """What the Markdown and the chunks are made of, as the JSON of a request's `extract`."""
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
            "expect": parse_json_option("--expect", self.expect),
            "extract": parse_json_option("--extract", self.extract),
            "render": self.render or None,
            "track_changes": self.track_changes or None,
        }
        request, _ = checked_request(fields)
        if error := find_rules_error(request.expect, request.extract):
            raise UsageError(error)
        return {name: value for name, value in fields.items() if value is not None}
