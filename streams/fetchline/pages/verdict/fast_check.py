"""A bounded look at markup, without a parse, that clears most good pages. It never rejects one.

It reads from where the page's own part begins, and clears the page once it has seen more text than the judge
would stop on the signs that are there.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from html import unescape
from typing import NamedTuple

from fetchline.pages.verdict.outline import LEAD_CHARS, LINK_DISCOUNT, SHORT_CHARS, THIN_CHARS
from fetchline.pages.verdict.signals import any_hint, any_phrase, any_word, codes_named_by
from fetchline.pages.words import (
    clean_title,
    demands_scripts,
    heading_lines,
    spoken,
    squeeze,
    title_lines,
    weight,
)

WINDOW_BYTES = 768 * 1024
MAX_STOPS = 1500
MAX_HEADINGS = 6
RICH_CHARS = 1800
"""A page with this much text is not stopped without a sign in its headlines, headers or redirects."""

_UNREAD = b"script|style|noscript|template|svg|textarea|select|button|nav|footer|aside|dialog"
_HEADINGS = (b"h1", b"h2", b"h3")
_STOPS = b"|".join((_UNREAD, b"title", *_HEADINGS))
_PLAIN_TAG = rb"<(?:/(?!main)|div|span|a |li|p|img|meta|(?!!--|/|(?i:%b)[\s>]))[^>]*+>" % _STOPS
# Passes over tags and short texts, and stops at a longer text, a comment, </main> or an element above.
_NEXT_STOP = re.compile(
    rb"((?>(?:\s*+[^<]{0,15}+\s*+(?>%b)){0,8000}))\s*+"
    rb"(?:([^<]{16,}+)|[^<]*+<(?:(!--)|(/main|(?i:%b))(?=[\s>])[^>]*+>))" % (_PLAIN_TAG, _STOPS)
)
_CLOSING = {name: re.compile(rb"</(?i:%b)(?:[\s/][^>]{0,100}+)?>" % name) for name in _STOPS.split(b"|")}
_CLOSING[b"!--"] = re.compile(b"-->")
_LANDMARK = re.compile(rb"<(?:main|h1)[\s>]")
_LOGO = re.compile(rb"<h1[^>]{0,300}+>\s*+<(?:a|img|svg|/h1)[\s>]")
_TAG = re.compile(r"<[^<>]*+>")


class Glance(NamedTuple):
    title: str | None
    is_clearly_good: bool
    """The page has text of its own, and no sign of an error or a wall."""


@dataclass(slots=True)
class _Seen:
    start: int
    end: int
    headings: list[bytes] = field(default_factory=list)
    texts: list[str] = field(default_factory=list)
    chars: int = 0


def fast_check(markup: bytes) -> Glance:
    title, position = find_title(markup)
    headlines = title_lines(title) if title else []
    if any(map(codes_named_by, headlines)):
        return Glance(title, False)
    seen = _own_part(markup, _landmark(markup, position))
    if seen.chars <= THIN_CHARS:
        return Glance(title, False)
    headings = [_lines_of(heading) for heading in seen.headings[:MAX_HEADINGS]]
    has_subject = bool(headings) and " " in headings[0][0] and headings[0][0] in headlines
    headlines += [line for lines in headings for line in lines]
    if (seen.chars <= SHORT_CHARS and not has_subject) or any(map(codes_named_by, headlines)):
        return Glance(title, False)
    return Glance(title, seen.chars >= RICH_CHARS or not _has_sign(markup, headlines, seen))


def find_title(markup: bytes) -> tuple[str | None, int]:
    """The title and where it ends, or None and 0."""
    for name, inside, _, end in _stops(markup, 0):
        if name == b"title":
            return clean_title(unescape(inside.decode(errors="ignore"))), end
    return None, 0


def _landmark(markup: bytes, position: int) -> int:
    """Where <main> or the heading begins, if the page has one. What comes before is the site's."""
    best = position
    for _ in range(10):
        found = _LANDMARK.search(markup, position, WINDOW_BYTES)
        if found is None:
            break
        start = found.start()
        script = markup.rfind(b"<script", position, start)
        if script >= 0 and markup.find(b"</script", script, start) < 0:
            end = _CLOSING[b"script"].search(markup, start, WINDOW_BYTES)
            position = end.end() if end else WINDOW_BYTES
        elif _LOGO.match(markup, start):
            best, position = start, found.end()
        else:
            return start
    return best


def _own_part(markup: bytes, start: int) -> _Seen:
    """Reads to the end of <main>, or until the page is known to be rich."""
    seen = _Seen(start, start)
    is_main = markup.startswith(b"<main", start)
    in_link = past_footer = False
    # `in` is slow on bytes, hence `find`.
    for name, inside, way, seen.end in _stops(markup, start):
        if not (is_main or past_footer):
            has_begun = bool(seen.chars or seen.headings)
            past_footer = has_begun and (name == b"footer" or way.find(b"footer") >= 0)
        opened = way.rfind(b"<a ")
        if opened >= 0 or in_link:
            in_link = way.find(b"</a>", opened + 1) < 0
        if name in _HEADINGS:
            seen.headings.append(inside)
        elif name == b"text":
            text = inside.decode(errors="ignore")
            # The tail of an attribute that holds a ">", a template's source, or a consent notice.
            if ">" in text or "{" in text or "ookie" in text:
                continue
            if "  " in text or "\t" in text:
                text = squeeze(text)
            size = max(0, weight(text) - 4 * text.count("&"))
            seen.chars += size // LINK_DISCOUNT if in_link or past_footer else size
            seen.texts.append(text)
            if seen.chars >= RICH_CHARS:
                break
    return seen


def _stops(markup: bytes, position: int) -> Iterator[tuple[bytes, bytes, bytes, int]]:
    """Each stop's name (or `text`), what is inside it, the tags passed on the way, and where it ends."""
    for _ in range(MAX_STOPS):
        found = _NEXT_STOP.match(markup, position, WINDOW_BYTES)
        if found is None:
            return
        position = found.end()
        way, text, comment, name = found.groups()
        if text:
            yield b"text", text[:8000], way, position
            continue
        if name == b"/main":
            return
        name = (name or comment).lower()
        inside = b""
        if name != b"svg" or markup[position - 2 : position] != b"/>":
            closing = _CLOSING[name].search(markup, position - 2 if comment else position, WINDOW_BYTES)
            if closing is None:
                return
            inside = markup[position : min(closing.start(), position + 4000)]
            position = closing.end()
        yield name, inside, way, position


def _lines_of(heading: bytes) -> list[str]:
    return heading_lines(squeeze(unescape(_TAG.sub(" ", heading.decode(errors="ignore")))))


def _has_sign(markup: bytes, headlines: list[str], seen: _Seen) -> bool:
    """A page of middling length can be stopped for its first lines, and a short one for single words."""
    is_short = seen.chars <= SHORT_CHARS
    text = " ".join(seen.texts)[: SHORT_CHARS if is_short else LEAD_CHARS + 100]
    if markup.find(b"password", seen.start, seen.end) >= 0 or demands_scripts(text):
        return True
    lead = f"{' '.join(dict.fromkeys(headlines))} {spoken(unescape(text))}"
    if any(map(any_hint().match, headlines)) or any_phrase().find(lead):
        return True
    return is_short and bool(any_word().find(lead))
