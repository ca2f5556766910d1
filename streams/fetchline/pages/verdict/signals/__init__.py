"""Compiles the signals: the patterns that identify block pages, error pages and placeholders.

The patterns are in the TOML files in this package, and common.toml explains each key.
"""

import re
import tomllib
import unicodedata
from collections import defaultdict
from collections.abc import Iterable
from functools import cache, cached_property, lru_cache
from importlib.resources import files
from typing import Any

from fetchline.messages.reasons import Code

# If two codes have the same number of points, the earlier one wins.
CODES = (
    Code.CHALLENGE,
    Code.DENIED,
    Code.PLACEHOLDER,
    Code.SOFT_404,
    Code.MAINTENANCE,
    Code.CONSENT,
    Code.LOGIN,
)

_IGNORED_MARKS = re.compile("[\u0300-\u036f\u064b-\u0655'’‘`´\u00ad\u200b]")
_PUNCTUATION = re.compile(
    r"[\x00-/:-@\[-`{-¿×،؟\u2000-\u2bff\u3000-\u3004\u3008-\u303f・\U0001f000-\U0001faff]+"
)
# Many scripts after Latin, Greek and Cyrillic put no space between words, or join small words to the next.
_UNSPACED_SCRIPT = re.compile("[\u0590-\uffff]")
_LEADING_CHOICE = re.compile(r"\(\?:([^()]+)\)(?![?*+{])(.*)")
# Matches a pattern whose every match starts with its first letter. A top-level "|" rules that out.
_PLAIN_INITIAL = re.compile(r"\w(?![?*+{])(?:[^|()]|\((?:[^()]|\([^()]*\))*\))*$")
_NEVER = "(?!)"


class WordMatcher:
    """Finds patterns at the starts of words in folded text.

    It searches for a literal space, which is faster than a word boundary. Patterns in scripts without spaces
    match anywhere.
    """

    def __init__(self, patterns: list[str]) -> None:
        self._spaced = re.compile(
            f" ({_grouped_alternation(p for p in patterns if not _UNSPACED_SCRIPT.search(p))})"
        )
        self._unspaced = re.compile(_alternation(filter(_UNSPACED_SCRIPT.search, patterns)))

    def find(self, folded: str) -> list[str]:
        found: list[str] = self._spaced.findall(f" {folded}")
        if not folded.isascii() and _UNSPACED_SCRIPT.search(folded):
            found += self._unspaced.findall(folded)
        return found


class CodeSignals:
    """The signals of one content code. The large patterns are compiled when a page first needs them."""

    def __init__(self, code: Code) -> None:
        self.code = code
        self._table = table = _read(code.name.lower())
        self.max_chars: int = table["max_chars"]
        self.markup: list[bytes] = [text.encode() for text in table.get("markup", ())]
        self.vendors: list[bytes] = [text.encode() for text in table.get("vendors", ())]
        self.url = re.compile("|".join(table["urls"]) or _NEVER)
        headers: dict[str, str] = table.get("headers", {})
        self.headers = {name: re.compile(value) for name, value in headers.items()}

    @cached_property
    def label(self) -> re.Pattern[str]:
        return _whole_line(self._table["labels"], self._table["phrases"], self._table.get("filler", []))

    @cached_property
    def hint(self) -> re.Pattern[str]:
        return _whole_line(self._table["hints"], [], self._table.get("filler", []))

    @cached_property
    def phrases(self) -> WordMatcher:
        return WordMatcher(self._table["phrases"])

    @cached_property
    def words(self) -> WordMatcher:
        return _prefix_matcher(self._table.get("words", []))


def fold(text: str) -> str:
    """Normalises text for matching: lower case, no accents or apostrophes, and spaces for punctuation."""
    return _PUNCTUATION.sub(" ", _unaccented(text)).strip()


@cache
def all_signals() -> tuple[CodeSignals, ...]:
    return tuple(map(CodeSignals, CODES))


def precompile() -> None:
    """Compiles the patterns of the fast check, so that the first pages do not wait for them."""
    for compiled in (all_signals, any_phrase, any_word, any_hint, _any_label):
        compiled()


@cache
def vocabulary(name: str) -> re.Pattern[str]:
    """A pattern that matches any entry of the named list in common.toml."""
    return re.compile(_alternation(_read("common")[name]))


@cache
def trouble_words() -> WordMatcher:
    """Matches the words that block pages and error pages of every kind use."""
    return _prefix_matcher(_read("common")["trouble"])


@cache
def any_phrase() -> WordMatcher:
    """Matches the `phrases` of every code."""
    return WordMatcher(_of_all_codes("phrases"))


@cache
def any_word() -> WordMatcher:
    """Matches the `words` of every code."""
    return _prefix_matcher(_of_all_codes("words"))


@cache
def header_names() -> frozenset[str]:
    """The names of the response headers that any signal looks at."""
    return frozenset(name for signals in all_signals() for name in signals.headers)


@lru_cache(maxsize=4096)
def codes_named_by(line: str) -> tuple[Code, ...]:
    """The codes for which a folded line is a label, or starts with a phrase."""
    if not _any_label().match(line):
        return ()
    return tuple(signals.code for signals in all_signals() if signals.label.match(line))


@cache
def any_hint() -> re.Pattern[str]:
    """Matches a line that is one of the `hints` of any code."""
    return _whole_line(_of_all_codes("hints"), [], _of_all_codes("filler"))


@cache
def _any_label() -> re.Pattern[str]:
    return _whole_line(_of_all_codes("labels"), _of_all_codes("phrases"), _of_all_codes("filler"))


def _of_all_codes(key: str) -> list[str]:
    return [pattern for code in CODES for pattern in _read(code.name.lower()).get(key, [])]


@cache
def _read(name: str) -> dict[str, Any]:
    return tomllib.loads(files(__name__).joinpath(f"{name}.toml").read_text(encoding="utf-8"))


def _whole_line(names: list[str], openings: list[str], more_filler: list[str]) -> re.Pattern[str]:
    """A pattern for a line that is one of `names` or starts with one of `openings`, ignoring filler words."""
    filler = _grouped_alternation(_read("common")["filler"] + more_filler)
    before, after = f"(?:{filler}(?: |(?![a-zа-я]))){{0,4}}", f"(?: ?{filler}){{0,2}}$"
    return re.compile(f"{before}(?:{_grouped_alternation(names)}{after}|{_grouped_alternation(openings)})")


def _prefix_matcher(patterns: list[str]) -> WordMatcher:
    return WordMatcher([pattern.replace("$", r"\b") for pattern in patterns])


def _grouped_alternation(patterns: Iterable[str]) -> str:
    """Like `_alternation`, but grouped by first letter, so that each word is tried against few patterns."""
    groups: defaultdict[str, list[str]] = defaultdict(list)
    for pattern in map(_unaccented, patterns):
        choice = _LEADING_CHOICE.match(pattern)
        for each in [first + choice[2] for first in choice[1].split("|")] if choice else [pattern]:
            initial = each[0] if _PLAIN_INITIAL.match(each) else ""
            groups[initial].append(each[len(initial) :])
    choices = "|".join(f"{initial}(?:{'|'.join(rests)})" for initial, rests in groups.items())
    return f"(?:{choices or _NEVER})"


def _alternation(patterns: Iterable[str]) -> str:
    return f"(?:{'|'.join(map(_unaccented, patterns)) or _NEVER})"


def _unaccented(text: str) -> str:
    if text.isascii():
        return text.lower().replace("'", "")
    bare = _IGNORED_MARKS.sub("", unicodedata.normalize("NFKD", text.replace("´", "").casefold()))
    return unicodedata.normalize("NFC", bare)
