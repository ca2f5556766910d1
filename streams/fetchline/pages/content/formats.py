"""Collects the requested formats, and decides which go inline in the record and which to the store."""

from typing import Any, NamedTuple

import msgspec

from fetchline.core.calls import Response
from fetchline.messages.reasons import Code
from fetchline.messages.request import Extract, Format
from fetchline.pages.body import Body, read_body
from fetchline.pages.task import PageRejection

DERIVED_FORMATS = frozenset({"clean_html", "markdown", "chunks", "text", "links"})
_SHAPED_FORMATS = frozenset({"clean_html", "markdown"})
"""The formats that a provider may supply and that the options in `extract` would change."""

_TEXT_TYPES = {"html": "text/html", "clean_html": "text/html", "markdown": "text/markdown"}
_encode = msgspec.json.Encoder().encode


class Blob(NamedTuple):
    """Bytes to write to the store."""

    data: bytes
    media_type: str


Content = dict[str, Any]
"""Maps a format's name to a Blob, a string or another JSON value."""


def body_to_judge(body: Body, supplied: dict[Format, Any]) -> Body:
    """The response's body or, if a provider sent none, the supplied format that is closest to one."""
    if body.utf8 or body.kind == "binary" or not supplied:
        return body
    name: Format
    for name in ("html", "clean_html", "markdown", "text"):
        if isinstance(text := supplied.get(name), str) and text.strip():
            return read_body(text.encode(), _TEXT_TYPES.get(name, "text/plain"), transcoded=True)
    for name in ("data", "links"):
        if supplied.get(name) is not None:
            return read_body(_encode(supplied[name]), "application/json", transcoded=True)
    return Body("binary", None) if any(supplied.values()) else body


def formats_to_make(
    formats: tuple[Format, ...], body: Body, supplied: dict[Format, Any], extract: Extract
) -> tuple[Format, ...]:
    """The requested formats that must be made from the body.

    These are the ones that no provider supplied, and those that `extract` shapes, which a provider ignores.
    """
    is_shaped = body.kind == "html" and msgspec.structs.replace(extract, chunk_chars=None) != Extract()
    return tuple(
        name
        for name in formats
        if (name in DERIVED_FORMATS or (name == "data" and body.kind == "json"))
        and (supplied.get(name) is None or (is_shaped and name in _SHAPED_FORMATS))
    )


def collect_formats(
    formats: tuple[Format, ...], response: Response, body: Body, made: dict[Format, Any]
) -> Content | PageRejection:
    """The content for each requested format, or a rejection if a screenshot, PDF or data is missing.

    A binary body that is asked for as `html` is also returned as `raw`. If a provider sent no body, the
    formats that it did send are returned under their own names.
    """
    content: Content = {}
    for name in formats:
        if name in made:
            content[name] = made[name]
        elif (value := response.supplied.get(name)) is not None:
            content[name] = _blob_if_bytes(value)
        elif name == "html" and body.kind != "binary" and (response.body or not response.supplied):
            content[name] = body.text
        elif name in ("screenshot", "data") or (name == "pdf" and body.media_type != "application/pdf"):
            return PageRejection(Code.MISSING_FIELD, f"the answer has no {name}", own_rule=True)
        elif response.body or not response.supplied:
            raw = Blob(response.body, body.media_type or "application/octet-stream")
            content[name] = raw
            if name == "html":
                content["raw"] = raw
        else:
            content |= {
                key: _blob_if_bytes(value) for key, value in response.supplied.items() if value is not None
            }
    return content


def split_by_size(content: Content, room: int) -> tuple[dict[str, msgspec.Raw], dict[str, Blob]]:
    """Splits content into JSON that fits in `room` bytes, and blobs. The largest formats are stored."""
    inline, blobs = {}, {}
    for name, value in content.items():
        if isinstance(value, Blob):
            blobs[name] = value
        elif isinstance(value, str) and len(value) > room:
            blobs[name] = _as_blob(name, value)
        else:
            inline[name] = msgspec.Raw(_encode(value))
    while inline and sum(map(len, inline.values())) > room:
        name = max(inline, key=lambda name: len(inline[name]))
        blobs[name] = _as_blob(name, content[name])
        del inline[name]
    return inline, blobs


def blob_of(data: bytes) -> Blob:
    """A Blob whose media type is sniffed from its first bytes."""
    return Blob(data, read_body(data[:1024], None).media_type or "application/octet-stream")


def _blob_if_bytes(value: Any) -> Any:
    return blob_of(value) if isinstance(value, bytes) else value


def _as_blob(name: str, value: Any) -> Blob:
    if isinstance(value, str) and name != "data":
        return Blob(value.encode(), f"{_TEXT_TYPES.get(name, 'text/plain')}; charset=utf-8")
    return Blob(_encode(value), "application/json")
