"""The signs of pages that stand in for the one asked for. The data is in the TOML files beside this one."""

import re
import tomllib
import unicodedata
from collections.abc import Iterable
from functools import cache, lru_cache
from importlib.resources import files
from typing import Any, NamedTuple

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
# Scripts that put no space between words have no word starts to look for.
_WORD_START = "(?<![a-zа-я])"
_NEVER = "(?!)"


class Signals(NamedTuple):
    code: Code
    max_chars: int
    label: re.Pattern[str]
    """Matches at the start of a line that is a label, or that opens with a phrase."""
    hint: re.Pattern[str]
    phrase: re.Pattern[str]
    markup: tuple[bytes, ...]
    vendors: tuple[bytes, ...]
    url: re.Pattern[str]
    headers: dict[str, re.Pattern[str]]


def fold(text: str) -> str:
    """The form in which text meets the signals."""
    return _PUNCTUATION.sub(" ", _unaccented(text)).strip()


@cache
def all_signals() -> tuple[Signals, ...]:
    return tuple(_compile(code, _read(code.name.lower())) for code in CODES)


@cache
def vocabulary(name: str) -> re.Pattern[str]:
    """One of the lists in common.toml."""
    return re.compile(_any_words(_read("common")[name]))


@cache
def header_names() -> frozenset[str]:
    return frozenset(name for signals in all_signals() for name in signals.headers)


@lru_cache(maxsize=4096)
def labelled(line: str) -> tuple[Code, ...]:
    """The codes whose pages a folded line names."""
    return tuple(signals.code for signals in all_signals() if signals.label.match(line))


def _compile(code: Code, table: dict[str, Any]) -> Signals:
    filler = _any_words(_read("common")["filler"] + table.get("filler", []))
    before, after = f"(?:{filler}(?: |(?![a-zа-я]))){{0,4}}", f"(?: ?{filler}){{0,2}}$"
    phrases = _any_words(table["phrases"])
    return Signals(
        code,
        table["max_chars"],
        label=re.compile(f"{before}(?:{_any_words(table['labels'])}{after}|{phrases})"),
        hint=re.compile(f"{before}{_any_words(table['hints'])}{after}"),
        phrase=re.compile(_WORD_START + phrases),
        markup=tuple(text.encode() for text in table.get("markup", ())),
        vendors=tuple(text.encode() for text in table.get("vendors", ())),
        url=re.compile("|".join(table["urls"]) or _NEVER),
        headers={name: re.compile(value) for name, value in table.get("headers", {}).items()},
    )


@cache
def _read(name: str) -> dict[str, Any]:
    return tomllib.loads(files(__name__).joinpath(f"{name}.toml").read_text(encoding="utf-8"))


def _any_words(patterns: Iterable[str]) -> str:
    return f"(?:{'|'.join(map(_unaccented, patterns)) or _NEVER})"


def _unaccented(text: str) -> str:
    if text.isascii():
        return text.lower().replace("'", "")
    bare = _UNWRITTEN.sub("", unicodedata.normalize("NFKD", text.replace("´", "").casefold()))
    return unicodedata.normalize("NFC", bare)
