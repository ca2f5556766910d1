"""Reads plain text lists: addresses, lines of `URL | title`, and Markdown links."""

import re
from typing import Any, NamedTuple

from fetchline.cli.lists.addresses import (
    KNOWN_NAME,
    MARKDOWN_LINK,
    as_url,
    has_scheme,
    is_address,
    link_target,
    name_rank,
    strip_paste_marks,
)
from fetchline.cli.lists.rows import ListRow
from fetchline.cli.screen import note
from fetchline.messages.urls import mask_password

_BULLET = re.compile(r"(?:[-*+•]|\d{1,6}[.)])\s+")
_COMMENT = re.compile(r"(?:^|\s)#(?:\s.*|$)|^#.*")
# A bar, comma or semicolon with no space or quotes beside it may be part of the address.
_BEFORE_TITLE = re.compile(r'"\s?\|\s?"|\s\||\|(?:\s|$)|\s[,;]\s(?!\s*+https?:)')
_ESCAPE = re.compile(r"\\([!-/:-@\[-`{-~])")
_URL_IN_PROSE = re.compile(r"https?://[^\s<>]*[^\s<>.,;:!?)]")
_MAX_NOTES = 5


class _Entry(NamedTuple):
    line: int
    text: str
    title: str = ""


def is_titled_address(line: str) -> bool:
    """Whether the line is `URL | title`, and not two different URLs."""
    address, title = _split_title(line) or ("", "")
    return bool(address) and (title == address or not has_scheme(title))


def starts_with_link(line: str) -> bool:
    """Whether the line, after any bullet, starts with a Markdown link and is no row of a table."""
    link = MARKDOWN_LINK.match(_without_bullet(line))
    return link is not None and link_target(link) is not None


def line_rows(lines: list[str], name: str) -> list[ListRow]:
    """The rows of a plain text list. Titles and a header above the first address are skipped."""
    links = [_links_of(line.strip(), number) for number, line in enumerate(lines, 1)]
    if any(links):
        return _markdown_rows(lines, links, name)
    entries = [entry for number, line in enumerate(lines, 1) for entry in _entries_of(line, number)]
    data_start = next((n for n, entry in enumerate(entries) if _holds_address(entry)), 0)
    headers = [n for n, entry in enumerate(entries[: data_start + 1]) if name_rank(entry.text) >= KNOWN_NAME]
    preamble = entries[: headers[0] + 1 if headers else data_start]
    for title in preamble[:-1] if headers else preamble:
        note(f"{name}:{title.line}: skipped as a title: {title.text[:60]!r}")
    header = preamble[-1].text if headers else None
    return [_row(entry, name) for entry in entries[len(preamble) :] if entry.text != header]


def _markdown_rows(lines: list[str], links: list[list[_Entry]], name: str) -> list[ListRow]:
    """The rows of a list that has Markdown links. Such a file has prose too, which is skipped with a note."""
    rows, skipped = [], []
    for number, (line, entries) in enumerate(zip(lines, links, strict=True), 1):
        for entry in entries or _entries_of(line, number):
            is_prose = not entries and not entry.text.startswith("{") and not is_address(entry.text)
            if not is_prose:
                rows.append(_row(entry, name))
            elif urls := _URL_IN_PROSE.findall(MARKDOWN_LINK.sub("", entry.text)):
                rows += [_row(_Entry(number, url), name) for url in urls]
            else:
                skipped.append(entry)
    for entry in skipped[:_MAX_NOTES]:
        note(f"{name}:{entry.line}: skipped, as it has no full URL: {mask_password(entry.text)[:60]!r}")
    if len(skipped) > _MAX_NOTES:
        note(f"{name}: {len(skipped) - _MAX_NOTES} more lines have no full URL, and are skipped")
    return rows


def _holds_address(entry: _Entry) -> bool:
    return is_address(entry.text) or "://" in entry.text


def _row(entry: _Entry, name: str) -> ListRow:
    fields: dict[str, Any] = {"url": as_url(entry.text)} | (
        {"meta": {"title": entry.title}} if entry.title else {}
    )
    return ListRow(f"{name}:{entry.line}", entry.text if entry.text.startswith("{") else fields)


def _links_of(line: str, number: int) -> list[_Entry]:
    """The line's Markdown links. One `#` starts a comment, and more start a heading."""
    is_comment = line.startswith("#") and not line.startswith("##")
    if "](" not in line or is_comment or line.startswith("{") or has_scheme(line.partition("[")[0]):
        return []
    return [
        _Entry(number, url, _ESCAPE.sub(r"\1", MARKDOWN_LINK.sub(r"\g<text>", link["text"])).strip())
        for link in MARKDOWN_LINK.finditer(line)
        if (url := link_target(link))
    ]


def _entries_of(line: str, number: int) -> list[_Entry]:
    """A line's entries: usually just the line, but several if it is addresses separated by spaces."""
    if titled := _split_title(line):
        return [_Entry(number, *titled)]
    line = strip_paste_marks(_COMMENT.sub("", line.strip()))
    if not line.strip(",;| \t"):
        return []
    words = [word.rstrip(",;") for word in _without_bullet(line).split()]
    several = len(words) > 1 and (all(map(has_scheme, words)) or not any("/" in word for word in words))
    is_split = (several or (_BULLET.match(line) and len(words) == 1)) and all(map(is_address, words))
    return [_Entry(number, text) for text in (words if is_split else [line])]


def _split_title(line: str) -> tuple[str, str] | None:
    """The address and the title of a line of `URL | title`."""
    if not _BEFORE_TITLE.search(line):
        return None
    address, *title = _BEFORE_TITLE.split(_without_bullet(strip_paste_marks(line)), maxsplit=1)
    is_titled = title and len(address.split()) == 1 and is_address(address)
    return (address.strip(), title[0].strip("| \t")) if is_titled else None


def _without_bullet(line: str) -> str:
    line = line.strip()
    bullet = _BULLET.match(line)
    return line[bullet.end() :] if bullet else line
