"""Lists in JSON Lines, or in one JSON array."""

import difflib
import json
from typing import Any

import msgspec
from msgspec import Raw

from fetchline.cli.lists.addresses import as_url, is_address, name_rank
from fetchline.cli.lists.rows import ListRow, Note
from fetchline.errors import UsageError
from fetchline.messages.request import Request

_FIELDS = Request.__struct_fields__
_UNREADABLE = (ValueError, RecursionError)


def json_rows(text: str, name: str, url_key: str | None, note: Note) -> list[ListRow]:
    strangers: dict[str, None] = {}
    rows = [
        ListRow(f"{name}:{line}", _fields(entry, url_key, strangers)) for line, entry in _entries(text, name)
    ]
    for key in strangers:
        close = difflib.get_close_matches(key, _FIELDS, n=1, cutoff=0.75)
        doubt = f" (is it meant to be `{close[0]}`?)" if close else ""
        note(f"{name}: `{key[:60]}` is not a request field{doubt}, so it goes to `meta`")
    return rows


def _entries(text: str, name: str) -> list[tuple[int, str]]:
    """Each entry's line and text. A value may span lines, and a broken line stands for itself."""
    decoder = json.JSONDecoder(parse_int=str)
    in_array = text.lstrip().startswith("[")
    entries = []
    position, line = 0, 1
    while position < len(text):
        char = text[position]
        if char.isspace() or char == "," or (in_array and char in "[]"):
            end = position + 1
        else:
            try:
                end = decoder.raw_decode(text, position)[1] if char in '{"' or in_array else 0
            except _UNREADABLE as error:
                if in_array:
                    raise UsageError(f"{name} is not valid JSON: {error}") from None
                end = 0
            end = end or text.find("\n", position) + 1 or len(text)
            if not text.startswith(("#", "// "), position):
                entries.append((line, text[position:end].strip()))
        line += text.count("\n", position, end)
        position = end
    return entries


def _fields(entry: str, url_key: str | None, strangers: dict[str, None]) -> dict[str, Any] | str:
    if not entry.startswith("{"):
        return {"url": as_url(entry if not entry.startswith('"') else _text(Raw(entry)) or entry)}
    try:
        # Values stay raw, so that a long number or a decimal in `meta` comes back as it was written.
        given = msgspec.json.decode(msgspec.json.format(entry, indent=-1), type=dict[str, Raw])
    except _UNREADABLE:
        return entry
    url_key = _url_key(given, url_key)
    fields: dict[str, Any] = {}
    others = {}
    for key, value in given.items():
        field = "url" if key == url_key else key.strip().lower()
        taken = key != url_key and (field == "url" or (field != key and field in given))
        if field not in _FIELDS or taken:
            others[key] = value
            strangers[key] = None
        elif bytes(value) != b"null":
            fields[field] = value
    if "url" in fields and (url := _text(fields["url"])) is not None:
        fields["url"] = as_url(url)
    if others:
        fields["meta"] = others | _as_object(fields.get("meta"))
    return fields


def _url_key(given: dict[str, Raw], wanted: str | None) -> str | None:
    if wanted is not None:
        return next((key for key in given if key.lower() == wanted.lower()), None)
    if "url" in given:
        return "url"
    named = [key for key, value in given.items() if name_rank(key) and is_address(_text(value) or "")]
    return max(named, key=name_rank, default=next((key for key in given if key.lower() == "url"), None))


def _text(value: Raw) -> str | None:
    try:
        return msgspec.json.decode(value, type=str)
    except _UNREADABLE:
        return None


def _as_object(meta: Raw | None) -> dict[str, Raw]:
    if meta is None:
        return {}
    return msgspec.json.decode(meta, type=dict[str, Raw]) if bytes(meta)[:1] == b"{" else {"meta": meta}
