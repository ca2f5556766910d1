"""A bounded look at markup, without a parse, that clears most good pages. It never rejects one."""

import re
from collections.abc import Iterator
from html import unescape
from typing import NamedTuple

from fetchline.pages.signals import labelled
from fetchline.pages.words import clean_title, heading_lines, title_lines

WINDOW_BYTES = 768 * 1024
MAX_STOPS = 1500
RICH_CHARS = 1800
"""A page with this much prose is not stopped without a sign in its headlines, headers or redirects."""
MAX_HEADINGS = 6

_UNREAD = (
    b"script",
    b"style",
    b"noscript",
    b"template",
    b"svg",
    b"textarea",
    b"select",
    b"nav",
    b"footer",
    b"aside",
    b"dialog",
)
_STOPS = b"|".join((*_UNREAD, b"title", b"h1", b"h2"))
# Passes over tags and short texts, and stops at prose, a comment or one of the elements above.
_NEXT_STOP = re.compile(
    rb"(?>(?:\s*+[^<]{0,39}+<(?!!--|(?i:%b)[\s>])[^>]*+>){0,8000})\s*+"
    rb"(?:(?P<prose>[^<]{40,}+)|[^<]*+<(?:(?P<comment>!--)|(?P<name>(?i:%b))(?=[\s>])[^>]*+>))"
    % (_STOPS, _STOPS)
)
_CLOSING = {name: re.compile(rb"</(?i:%b)" % name) for name in _STOPS.split(b"|")}
_TAG = re.compile(r"<[^<>]*+>")
# The tail of an attribute that holds a ">", a template's source, or a consent notice.
_NOT_PROSE = (b">", b"{", b"ookie")


class Glance(NamedTuple):
    title: str | None
    is_clear: bool
    """The page is rich in prose, and neither its title nor its first headings name an error or a wall."""


def glance(markup: bytes) -> Glance:
    title, position = find_title(markup)
    # Where a page says which part is its own, the prose of its menus and dialogs proves nothing.
    start = max(position, markup.find(b"<main", position, WINDOW_BYTES))
    has_main = start > position
    headings: list[bytes] = []
    has_h1 = False
    prose = 0
    for name, inside, end in _stops(markup, start):
        if name == b"prose":
            prose += _prose_chars(inside)
            if prose >= RICH_CHARS:
                if has_main and markup.find(b"</main", start, end) >= 0:
                    break
                if not has_h1:
                    headings += _first_h1(markup, position)
                return Glance(title, _is_innocent(title, headings))
        elif name != b"title" and len(headings) < (MAX_HEADINGS if name == b"h1" else 3):
            headings.append(inside)
            has_h1 = has_h1 or name == b"h1"
    return Glance(title, False)


def find_title(markup: bytes) -> tuple[str | None, int]:
    """The title and where it ends, or None and 0."""
    for name, inside, end in _stops(markup, 0):
        if name == b"title":
            return clean_title(unescape(inside.decode(errors="ignore"))), end
    return None, 0


def _stops(markup: bytes, position: int) -> Iterator[tuple[bytes, bytes, int]]:
    """Each run of prose, title and heading, with where it ends."""
    for _ in range(MAX_STOPS):
        stop = _NEXT_STOP.match(markup, position, WINDOW_BYTES)
        if stop is None:
            return
        position = stop.end()
        if stop.lastgroup == "prose":
            yield b"prose", stop["prose"], position
        elif stop.lastgroup == "comment":
            position = markup.find(b"-->", position - 2, WINDOW_BYTES) + 3
            if position < 3:
                return
        elif (name := stop["name"].lower()) != b"svg" or markup[position - 2 : position] != b"/>":
            closing = _CLOSING[name].search(markup, position, WINDOW_BYTES)
            if closing is None:
                return
            if name not in _UNREAD:
                yield name, markup[position : min(closing.start(), position + 4000)], closing.start()
            position = closing.start()


def _prose_chars(run: bytes) -> int:
    run = run[:8000]
    if any(map(run.__contains__, _NOT_PROSE)):
        return 0
    if b"  " in run or b"\t" in run:
        run = b" ".join(run.split())
    return max(0, len(run if run.isascii() else run.decode(errors="ignore")) - 4 * run.count(b"&"))


def _first_h1(markup: bytes, position: int) -> list[bytes]:
    start = markup.find(b"<h1", position, WINDOW_BYTES)
    return [markup[start : start + 4000].partition(b"</h1")[0]] if start >= 0 else []


def _is_innocent(title: str | None, headings: list[bytes]) -> bool:
    lines = title_lines(title) if title else []
    for heading in headings:
        text = unescape(_TAG.sub(" ", heading.decode(errors="ignore")))
        lines += heading_lines(" ".join(text.split()))
    return not any(map(labelled, lines))
