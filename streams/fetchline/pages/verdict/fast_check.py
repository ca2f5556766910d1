"""A bounded scan of the markup that accepts most good pages without parsing them. It never rejects one.

The scan begins at <main> or the first heading. A page passes if it has more text than `judge` would reject,
given the signals that the scan found. Any other page is parsed and judged in full.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from html import unescape
from typing import NamedTuple

from fetchline.pages.verdict.features import LEAD_CHARS, LINK_DISCOUNT, SHORT_CHARS, THIN_CHARS
from fetchline.pages.verdict.signals import any_code, codes_hinted_by, codes_named_by, vocabulary
from fetchline.pages.words import (
    asks_for_javascript,
    clean_title,
    collapse_spaces,
    fold_unquoted,
    heading_variants,
    title_variants,
    weighted_length,
    without_long_tokens,
)

WINDOW_BYTES = 768 * 1024
MAX_TOKENS = 1500
MAX_HEADINGS = 6
RICH_CHARS = 1800
"""A page with this much text is rejected only for a label, an early phrase, a header or a redirect."""
RICH_CHARS_WITH_TOPIC = 1200
"""Less text is enough if the title repeats the first heading, which `judge` counts in the page's favour."""

_SKIPPED_TAGS = b"script|style|noscript|template|svg|textarea|select|button|nav|footer|aside|dialog"
_HEADINGS = (b"h1", b"h2", b"h3")
_TOKEN_TAGS = b"|".join((_SKIPPED_TAGS, b"title", *_HEADINGS))
_PLAIN_TAG = rb"<(?:/(?!main)|div|span|a |li|p|img|meta|(?!!--|/|(?i:%b)[\s>]))[^>]*+>" % _TOKEN_TAGS
# Skips plain tags and short texts. A token is a longer text, a comment, </main> or one of `_TOKEN_TAGS`.
_NEXT_TOKEN = re.compile(
    rb"((?>(?:\s*+[^<]{0,15}+\s*+(?>%b)){0,8000}))\s*+"
    rb"(?:([^<]{16,}+)|[^<]*+<(?:(!--)|(/main|(?i:%b))(?=[\s>])[^>]*+>))" % (_PLAIN_TAG, _TOKEN_TAGS)
)
_CLOSING = {name: re.compile(rb"</(?i:%b)(?:[\s/][^>]{0,100}+)?>" % name) for name in _TOKEN_TAGS.split(b"|")}
_CLOSING[b"!--"] = re.compile(b"-->")
_LANDMARK = re.compile(rb"<(?:main|h1)[\s>]")
_LOGO = re.compile(rb"<h1[^>]{0,300}+>\s*+<(?:a|img|svg|/h1)[\s>]")
_TAG = re.compile(r"<[^<>]*+>")


class FastCheckResult(NamedTuple):
    """The page's title, and whether the page passed."""

    title: str | None
    is_clearly_good: bool
    """Whether the page has enough text of its own, and no signal of an error or a block page."""


@dataclass(slots=True)
class _Scanned:
    start: int
    end: int
    headings: list[bytes] = field(default_factory=list)
    texts: list[str] = field(default_factory=list)
    chars: int = 0
    first_heading: list[str] = field(default_factory=list)
    """The variants of the first heading."""
    has_topic: bool = False
    """Whether the title repeats the first heading."""
    is_rich: bool = False


def fast_check(markup: bytes) -> FastCheckResult:
    """Scans UTF-8 markup for its title, and for enough text to accept it without a parse."""
    title, position = find_title(markup)
    headlines = title_variants(title) if title else []
    if any(map(codes_named_by, headlines)):
        return FastCheckResult(title, False)
    scanned = _scan_own_text(markup, _content_start(markup, position), headlines)
    if scanned.chars <= (THIN_CHARS if scanned.has_topic else SHORT_CHARS):
        return FastCheckResult(title, False)
    headlines += scanned.first_heading
    for heading in scanned.headings[1 : 2 if scanned.is_rich else MAX_HEADINGS]:
        headlines += _variants_of(heading)
    if any(map(codes_named_by, headlines)):
        return FastCheckResult(title, False)
    is_article = scanned.is_rich and scanned.has_topic
    return FastCheckResult(title, is_article or not _has_signal(markup, headlines, scanned))


def find_title(markup: bytes) -> tuple[str | None, int]:
    """The page's title and the offset at which it ends, or None and 0."""
    for name, inside, _, end in _tokens(markup, 0):
        if name == b"title":
            return clean_title(unescape(inside.decode(errors="ignore"))), end
    return None, 0


def _content_start(markup: bytes, position: int) -> int:
    """The offset of <main> or of the first <h1> that is not a logo. What comes before it is boilerplate."""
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


def _scan_own_text(markup: bytes, start: int, title: list[str]) -> _Scanned:
    """Collects headings and texts up to the end of <main>, or until the page is rich in text."""
    scanned = _Scanned(start, start)
    is_main = markup.startswith(b"<main", start)
    in_link = past_footer = False
    # This loop uses `find`, because `in` is slower on bytes.
    for name, inside, skipped, scanned.end in _tokens(markup, start):
        if not (is_main or past_footer):
            has_begun = bool(scanned.chars or scanned.headings)
            past_footer = has_begun and (name == b"footer" or skipped.find(b"footer") >= 0)
        opened = skipped.rfind(b"<a ")
        if opened >= 0 or in_link:
            in_link = skipped.find(b"</a>", opened + 1) < 0
        if name in _HEADINGS:
            if not scanned.headings:
                scanned.first_heading = _variants_of(inside)
                scanned.has_topic = " " in scanned.first_heading[0] and scanned.first_heading[0] in title
            scanned.headings.append(inside)
        elif name == b"text":
            text = inside.decode(errors="ignore")
            # Skip the tail of an attribute that holds a ">", a template's source, and consent notices.
            if ">" in text or "{" in text or "ookie" in text:
                continue
            if "  " in text or "\t" in text:
                text = collapse_spaces(text)
            if text.count(" ") * 10 < len(text):
                text = without_long_tokens(text)
            size = max(0, weighted_length(text) - 4 * text.count("&"))
            scanned.chars += size // LINK_DISCOUNT if in_link or past_footer else size
            if not in_link:
                scanned.texts.append(text)
            if scanned.chars >= (RICH_CHARS_WITH_TOPIC if scanned.has_topic else RICH_CHARS):
                scanned.is_rich = True
                break
    return scanned


def _tokens(markup: bytes, position: int) -> Iterator[tuple[bytes, bytes, bytes, int]]:
    """Yields each token's tag name (or `text`), its content, the markup skipped before it, and its end."""
    for _ in range(MAX_TOKENS):
        found = _NEXT_TOKEN.match(markup, position, WINDOW_BYTES)
        if found is None:
            return
        position = found.end()
        skipped, text, comment, name = found.groups()
        if text:
            yield b"text", text[:8000], skipped, position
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
        yield name, inside, skipped, position


def _variants_of(heading: bytes) -> list[str]:
    return heading_variants(collapse_spaces(unescape(_TAG.sub(" ", heading.decode(errors="ignore")))))


def _has_signal(markup: bytes, headlines: list[str], scanned: _Scanned) -> bool:
    """Whether the first lines have a phrase, or a page that is not rich in text has a weaker signal."""
    text = " ".join(scanned.texts)[: LEAD_CHARS if scanned.is_rich else SHORT_CHARS]
    lead = f"{' '.join(dict.fromkeys(headlines))} {fold_unquoted(unescape(text))}"
    if any_code().phrases.find(lead):
        return True
    if scanned.is_rich:
        return False
    if markup.find(b"password", scanned.start, scanned.end) >= 0 and (
        scanned.chars <= SHORT_CHARS or vocabulary("account_words").search(lead)
    ):
        return True
    return (
        asks_for_javascript(text)
        or any(map(codes_hinted_by, headlines))
        or len(set(any_code().words.find(lead))) >= (1 if scanned.chars <= SHORT_CHARS else 3)
    )
