"""`fetchline check`: judges and converts saved pages offline, with the code that a worker uses."""

import asyncio
import gzip
import re
import tempfile
import zlib
from contextlib import aclosing
from pathlib import Path
from typing import Annotated, Any

import msgspec
from cyclopts import Parameter

from fetchline.cli.options import Config, Json, parse_json_option
from fetchline.cli.wording import printable
from fetchline.core.calls import Accepted, Call, CallKind, Failed, Response
from fetchline.errors import UsageError
from fetchline.messages.near_matches import suggestion
from fetchline.messages.outcome import Reason
from fetchline.messages.reasons import Code
from fetchline.messages.request import Expect, Extract, Format, Request
from fetchline.messages.urls import parse_url
from fetchline.messages.validation_errors import explain
from fetchline.pages import find_rules_error
from fetchline.settings import Settings, load_settings
from fetchline.settings.loading import read_toml
from fetchline.settings.store import StoreSettings
from fetchline.worker.finisher import Finisher

MANIFEST = "fixtures.toml"

_RECORD_BYTES = 2**31
_MEDIA_TYPES = {
    ".html": "text/html",
    ".htm": "text/html",
    ".xhtml": "application/xhtml+xml",
    ".json": "application/json",
    ".xml": "application/xml",
    ".rss": "application/rss+xml",
    ".atom": "application/atom+xml",
    ".txt": "text/plain",
    ".md": "text/markdown",
    ".csv": "text/csv",
    ".pdf": "application/pdf",
    ".docx": "application/vnd.openxmlformats-officedocument.wordprocessingml.document",
    ".pptx": "application/vnd.openxmlformats-officedocument.presentationml.presentation",
    ".xlsx": "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet",
    ".doc": "application/msword",
    ".ppt": "application/vnd.ms-powerpoint",
    ".xls": "application/vnd.ms-excel",
    ".odt": "application/vnd.oasis.opendocument.text",
    ".odp": "application/vnd.oasis.opendocument.presentation",
    ".ods": "application/vnd.oasis.opendocument.spreadsheet",
    ".rtf": "application/rtf",
    ".epub": "application/epub+zip",
}
_PRINTABLE_FORMATS = ("markdown", "chunks", "text", "clean_html", "html", "links", "data")
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


class Fixture(msgspec.Struct, forbid_unknown_fields=True):
    """How a saved page was served, and the verdict that it should get."""

    url: str | None = None
    final_url: str | None = None
    status: int = 200
    headers: dict[str, str] = {}
    expect: Expect | None = None
    extract: Extract | None = None
    formats: tuple[Format, ...] = ()
    """The formats that must be made, whether or not they are printed."""
    verdict: str = "accepted"

    def __post_init__(self) -> None:
        if self.verdict not in ("accepted", "rejected", *Code):
            hint = suggestion(self.verdict, ("accepted", "rejected", *map(str, Code)))
            raise ValueError(f"the verdict {self.verdict!r} is not accepted, rejected or a reason code{hint}")
        if error := find_rules_error(self.expect, self.extract):
            raise ValueError(error)
        for url in filter(None, (self.url, self.final_url)):
            try:
                parse_url(url)
            except ValueError as error:
                raise ValueError(f"a URL cannot be used: {error}") from None


def check(
    *files: Path,
    url: str | None = None,
    final_url: str | None = None,
    expect: str | None = None,
    extract: str | None = None,
    formats: Annotated[
        tuple[str, ...], Parameter(name=("--format", "--formats"), negative="", show_default=False)
    ] = (),
    config: Config = None,
    json: Json = False,
) -> int:
    """Judge saved pages and documents offline, say why, and show what they are converted to.

    Exits 1 if a page is rejected, or, where a fixtures.toml beside it names a verdict, gets another.

    Parameters
    ----------
    files
        Saved pages or documents, plain or gzipped, or folders of them.
    url
        The URL that was asked for. It also chooses the source whose rules apply.
    final_url
        Where the redirects ended, if there were any.
    expect
        More rules, as the JSON of a request's `expect`.
    extract
        What the Markdown and the chunks are made of, as the JSON of a request's `extract`.
    formats
        Also print this format of each accepted page: markdown, chunks, text, clean_html, html, links or data.
    """
    if not files:
        raise UsageError("name at least one saved page, or a folder of them")
    settings = load_settings(config)
    printed = _parse_formats(formats)
    overrides = {
        "url": url,
        "final_url": final_url,
        "expect": parse_json_option("--expect", expect),
        "extract": parse_json_option("--extract", extract),
    }
    overrides = {name: value for name, value in overrides.items() if value}
    paths = [path for name in files for path in _find_pages(name)]
    manifests = {folder: _read_manifest(folder) for folder in {path.parent for path in paths}}
    fixtures = [
        (path, _parse_fixture(path, manifests[path.parent].get(path.name, {}) | overrides)) for path in paths
    ]
    # Every printable format stays inline, and anything else that a worker would store is thrown away.
    with tempfile.TemporaryDirectory() as folder:
        store = StoreSettings(url=folder, inline_max_bytes=_RECORD_BYTES)
        settings = msgspec.structs.replace(settings, store=store)
        return asyncio.run(_check_all(fixtures, printed, settings, json))


def _parse_formats(given: tuple[str, ...]) -> list[Format]:
    names = " ".join(given).replace(",", " ").split()
    for name in names:
        if name not in _PRINTABLE_FORMATS:
            hint = suggestion(name, _PRINTABLE_FORMATS, list_all=True)
            raise UsageError(f"--format cannot print {name!r}{hint}")
    return msgspec.convert(list(dict.fromkeys(names)), list[Format])


async def _check_all(
    fixtures: list[tuple[Path, Fixture]], printed: list[Format], settings: Settings, as_json: bool
) -> int:
    unexpected = 0
    async with aclosing(Finisher(settings, lambda: _RECORD_BYTES)) as finisher:
        for path, fixture in fixtures:
            fixture.formats = tuple(dict.fromkeys((*fixture.formats, *printed)))
            result = await _judge(path, fixture, settings, finisher)
            row = _result_row(path, fixture, result)
            if printed:
                made = result.page.content if result.page else {}
                row["content"] = {name: msgspec.json.decode(made[name]) for name in printed if name in made}
            unexpected += not row["as_expected"]
            print(msgspec.json.encode(row).decode() if as_json else _format_row(row, fixture))
    return 1 if unexpected else 0


async def _judge(path: Path, fixture: Fixture, settings: Settings, finisher: Finisher) -> Accepted | Failed:
    final = fixture.final_url or fixture.url
    domain = parse_url(fixture.url or final).domain if final else ""
    limit = settings.policy_of(domain).max_body_bytes
    body = _read(path, limit + 1)
    if len(body) > limit:
        return Failed(Code.CONTENT_TOO_LARGE, f"the body is over max_body_bytes, which is {limit}")
    headers = {name.lower(): value for name, value in fixture.headers.items()}
    if media_type := _media_type_of(path):
        headers.setdefault("content-type", media_type)
    call = Call(
        kind=CallKind.FETCH,
        request=Request(url=fixture.url, expect=fixture.expect, extract=fixture.extract),
        domain=domain,
        hop_domain=domain,
        url=final,
        formats=fixture.formats,
    )
    # Tools that save a page often recode it to UTF-8, and leave its old declaration in place.
    is_recoded = "charset" not in headers.get("content-type", "") and _is_utf8(body)
    response = Response(url=final, status=fixture.status, headers=headers, body=body, transcoded=is_recoded)
    return await finisher.finish(call, response)


def _result_row(path: Path, fixture: Fixture, result: Accepted | Failed) -> dict[str, Any]:
    reason = Reason.of(result.code, result.detail) if isinstance(result, Failed) else None
    state = "rejected" if reason else "accepted"
    return {
        "file": str(path).encode(errors="replace").decode(),
        "state": state,
        "reason": reason,
        "title": result.page.title if result.page else None,
        "fields": result.page.fields if result.page else {},
        "as_expected": fixture.verdict in (state, reason and reason.code),
    }


def _format_row(row: dict[str, Any], fixture: Fixture) -> str:
    line = f"{row['state']}  {row['file']}"
    if reason := row["reason"]:
        line += f"  {reason.code}: {reason.detail}"
    elif row["fields"]:
        line += "  " + ", ".join(f"{name}={str(value)[:40]}" for name, value in row["fields"].items())
    if fixture.verdict != "accepted":
        line += "  (as expected)" if row["as_expected"] else f"  (EXPECTED {fixture.verdict})"
    content = [_CONTROL.sub("", _format_content(*each)) for each in row.get("content", {}).items()]
    return "\n".join([printable(line), *(f"{text}\n" for text in content)])


def _format_content(name: str, value: Any) -> str:
    """A format as text: links and chunks one to a line, the chunks as JSON."""
    if name == "links":
        return "\n".join(value)
    if name in ("chunks", "data"):
        return "\n".join(
            msgspec.json.encode(item).decode() for item in (value if name == "chunks" else [value])
        )
    return str(value)


def _find_pages(path: Path) -> list[Path]:
    """The file itself, or the saved pages in a folder and those that its manifest names."""
    if not path.exists():
        raise UsageError(f"cannot read {path}: there is no such file")
    if not path.is_dir():
        return [path]
    named = {path / name for name in _read_manifest(path)}
    found = sorted(named | {file for file in path.rglob("*") if file.is_file() and _media_type_of(file)})
    if not found:
        raise UsageError(f"{path} holds no saved pages")
    return found


def _read_manifest(folder: Path) -> dict[str, dict[str, Any]]:
    """The tables of a folder's fixtures.toml by file name. It is empty if the folder has no such file."""
    path = folder / MANIFEST
    tables = read_toml(path) if path.is_file() else {}
    for name, table in tables.items():
        if not isinstance(table, dict) or not (folder / name).is_file():
            raise UsageError(f'{path}: {name!r} is not a file beside it; give each a table, as ["page.html"]')
    return tables


def _parse_fixture(path: Path, table: dict[str, Any]) -> Fixture:
    try:
        return msgspec.convert(table, Fixture)
    except msgspec.ValidationError as error:
        raise UsageError(f"{path}: {explain(error, Fixture, noun='key', under='')}") from None


def _media_type_of(path: Path) -> str | None:
    return _MEDIA_TYPES.get(Path(path.name.lower().removesuffix(".gz")).suffix)


def _read(path: Path, max_bytes: int) -> bytes:
    """Reads up to `max_bytes` of a file, decompressing it if it is gzipped."""
    try:
        with path.open("rb") as file:
            return (gzip.GzipFile(fileobj=file) if file.peek(2)[:2] == b"\x1f\x8b" else file).read(max_bytes)
    except (OSError, EOFError, zlib.error) as error:
        raise UsageError(f"cannot read {path}: {getattr(error, 'strerror', None) or error}") from None


def _is_utf8(body: bytes) -> bool:
    """Whether the body is valid UTF-8 and has a character outside ASCII."""
    return not body.isascii() and body.decode(errors="ignore").encode() == body
