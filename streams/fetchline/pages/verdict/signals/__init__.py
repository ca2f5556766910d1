"""The signs of pages that stand in for the one asked for. The data is in the TOML files beside this one."""

import re
import tomllib
import unicodedata
from collections import defaultdict
from collections.abc import Iterable
from functools import cache, cached_property, lru_cache
from importlib.resources import files
from typing import Any

from fetchline.messages.reasons import Code

# Where two have the same weight of evidence, the earlier is given.
CODES = (
    Code.CHALLENGE,
    Code.DENIED,
    Code.PLACEHOLDER,
    Code.SOFT_404,
    Code.MAINTENANCE,
    Code.CONSENT,
    Code.LOGIN,
)

_UNWRITTEN = re.compile("[\u0300-\u036f\u064b-\u0655'’‘`´\u00ad\u200b]")
_PUNCTUATION = re.compile(
    r"[\x00-/:-@\[-`{-¿×،؟\u2000-\u2bff\u3000-\u3004\u3008-\u303f・\U0001f000-\U0001faff]+"
)
# Past Latin, Greek and Cyrillic: scripts that put no space between words, or join small words to the next.
_UNSPACED = re.compile("[\u0590-\uffff]")
_LEADING_CHOICE = re.compile(r"\(\?:([^()]+)\)(?![?*+{])(.*)")
# With a bare "|" further on, the letter would start only one of the choices.
_PLAIN_INITIAL = re.compile(r"\w(?![?*+{])(?:[^|()]|\((?:[^()]|\([^()]*\))*\))*$")
_NEVER = "(?!)"


class Finder:
    """Finds patterns at the starts of words. A literal space is quicker to look for than a boundary."""

    def __init__(self, patterns: list[str]) -> None:
        self._spaced = re.compile(f" ({_by_initial(p for p in patterns if not _UNSPACED.search(p))})")
        self._unspaced = re.compile(_any_words(filter(_UNSPACED.search, patterns)))

    def find(self, folded: str) -> list[str]:
        found: list[str] = self._spaced.findall(f" {folded}")
        if not folded.isascii() and _UNSPACED.search(folded):
            found += self._unspaced.findall(folded)
        return found


class CodeSignals:
    """One code's signs. The large patterns are compiled when a page first needs them."""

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
    def phrases(self) -> Finder:
        return Finder(self._table["phrases"])

    @cached_property
    def words(self) -> Finder:
        return _word_starts(self._table.get("words", []))


def fold(text: str) -> str:
    """The form in which text meets the signals."""
    return _PUNCTUATION.sub(" ", _unaccented(text)).strip()


@cache
def all_signals() -> tuple[CodeSignals, ...]:
    return tuple(map(CodeSignals, CODES))


def prepare() -> None:
    """Compiles what every glance needs, so that the first pages do not wait for it."""
    for compiled in (all_signals, any_phrase, any_word, any_hint, _any_label):
        compiled()


@cache
def vocabulary(name: str) -> re.Pattern[str]:
    """One of the lists in common.toml."""
    return re.compile(_any_words(_read("common")[name]))


@cache
def trouble() -> Finder:
    return _word_starts(_read("common")["trouble"])


@cache
def any_phrase() -> Finder:
    return Finder(_of_all_codes("phrases"))


@cache
def any_word() -> Finder:
    return _word_starts(_of_all_codes("words"))


@cache
def header_names() -> frozenset[str]:
    return frozenset(name for signals in all_signals() for name in signals.headers)


@lru_cache(maxsize=4096)
def codes_named_by(line: str) -> tuple[Code, ...]:
    """The codes whose pages a folded line names."""
    if not _any_label().match(line):
        return ()
    return tuple(signals.code for signals in all_signals() if signals.label.match(line))


@cache
def any_hint() -> re.Pattern[str]:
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
    """Matches a line that is one of the names, or that starts with one of the openings, filler aside."""
    filler = _by_initial(_read("common")["filler"] + more_filler)
    before, after = f"(?:{filler}(?: |(?![a-zа-я]))){{0,4}}", f"(?: ?{filler}){{0,2}}$"
    return re.compile(f"{before}(?:{_by_initial(names)}{after}|{_by_initial(openings)})")


def _word_starts(patterns: list[str]) -> Finder:
    return Finder([pattern.replace("$", r"\b") for pattern in patterns])


def _by_initial(patterns: Iterable[str]) -> str:
    """The same as `_any_words`, sorted under first letters, so that a word meets few of the patterns."""
    groups: defaultdict[str, list[str]] = defaultdict(list)
    for pattern in map(_unaccented, patterns):
        choice = _LEADING_CHOICE.match(pattern)
        for each in [first + choice[2] for first in choice[1].split("|")] if choice else [pattern]:
            initial = each[0] if _PLAIN_INITIAL.match(each) else ""
            groups[initial].append(each[len(initial) :])
    choices = "|".join(f"{initial}(?:{'|'.join(rests)})" for initial, rests in groups.items())
    return f"(?:{choices or _NEVER})"


def _any_words(patterns: Iterable[str]) -> str:
    return f"(?:{'|'.join(map(_unaccented, patterns)) or _NEVER})"


def _unaccented(text: str) -> str:
    if text.isascii():
        return text.lower().replace("'", "")
    bare = _UNWRITTEN.sub("", unicodedata.normalize("NFKD", text.replace("´", "").casefold()))
    return unicodedata.normalize("NFC", bare)
