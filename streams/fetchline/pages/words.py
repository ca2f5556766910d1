"""Text helpers that the rest of the package shares: cleaning, measuring and splitting headlines."""

import re

from fetchline.pages.verdict.signals import fold, prefixes, vocabulary

MAX_TITLE_CHARS = 500

_CJK = re.compile("[\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af]")
_CONTROL = re.compile("[\x00-\x08\x0e-\x1b\x7f-\x9f]")
_QUOTED = re.compile('"[^"]{1,100}"|[“„«「][^“”»」]{1,100}[“”»」]')
_SITE_SEPARATOR = re.compile(r" [-–—/>»«•·~]+ | ?(?:[|｜]|::) ?|(?<=[^\x00-\u2e7f])[-_]|_")
_CLAUSE_SEPARATOR = re.compile(r"[:：!！?。] ?|\. | [-–—|] ")
_LONG_TOKEN = re.compile(r" [!-~]{40,}")
_MAX_WORDS_OUTSIDE_CLAUSE = 4


def collapse_spaces(text: str) -> str:
    text = text.strip()
    # Most text is already collapsed, and this test is faster than splitting. Only " " is a printable space.
    return text if text.isprintable() and "  " not in text else " ".join(text.split())


def clean_title(text: str) -> str | None:
    """The title without control characters or extra spaces, cut to length. None if it is blank."""
    return collapse_spaces(_CONTROL.sub("", text[: MAX_TITLE_CHARS * 8]))[:MAX_TITLE_CHARS] or None


def without_lone_surrogates(text: str) -> str:
    """Joins each pair of surrogates into its character, and replaces any other surrogate with U+FFFD."""
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def weighted_length(text: str) -> int:
    """The text's length, with each Chinese, Japanese or Korean character counted as three."""
    return len(text) if text.isascii() else len(text) + 2 * len(_CJK.findall(text, 0, 10_000))


def without_long_tokens(text: str) -> str:
    """The text without long URLs and codes. A block page may print thousands of characters of them."""
    return _LONG_TOKEN.sub("", f" {text}")[1:]


def fold_unquoted(text: str) -> str:
    """Folds the text and drops its quotations, because a page that quotes an error is not showing one."""
    return fold(_QUOTED.sub(" x ", text))


def asks_for_javascript(line: str) -> bool:
    return "javascript" in line.lower() and vocabulary("needs_scripts").search(fold(line)) is not None


def is_loading_message(line: str) -> bool:
    """Whether a line only tells the visitor to wait. "Loading bay 4 is closed today" does not."""
    if len(line) >= 80 or not (found := vocabulary("waiting").match(folded := fold(line))):
        return False
    rest = folded[found.end() :]
    return (
        len(rest.split()) <= 2 or line.endswith(("..", "…")) or vocabulary("waiting").search(rest) is not None
    )


def title_variants(title: str) -> list[str]:
    """The `heading_variants` of each part of a title, so that a site's name does not prevent a match."""
    return [line for part in _SITE_SEPARATOR.split(title[:200])[:5] for line in heading_variants(part)]


def heading_variants(heading: str) -> list[str]:
    """The folded heading, followed by each of its clauses that makes up most of it.

    The heading of an explanation, such as "How to fix a 404", gives one empty string, which matches no
    signal.
    """
    heading = _QUOTED.sub(" x ", heading[:200])
    whole = fold(heading)
    if prefixes("explainers").find(whole):
        return [""]
    clauses = _CLAUSE_SEPARATOR.split(heading)
    if len(clauses) == 1:
        return [whole]
    min_spaces = whole.count(" ") - _MAX_WORDS_OUTSIDE_CLAUSE
    return [whole, *(line for line in map(fold, clauses[:4]) if line and line.count(" ") >= min_spaces)]


def quote(text: str) -> str:
    """A short excerpt in quotation marks, for a reason's detail."""
    text = collapse_spaces(_CONTROL.sub("", text[:400]))
    return f'"{text[:79]}…"' if len(text) > 80 else f'"{text}"'
