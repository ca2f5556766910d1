"""Small measures of text that the rest of the package shares."""

import re

from fetchline.pages.verdict.signals import fold, vocabulary

MAX_TITLE_CHARS = 500

_DENSE = re.compile("[\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af]")
_CONTROL = re.compile("[\x00-\x08\x0e-\x1b\x7f-\x9f]")
_QUOTED = re.compile('"[^"]{1,100}"|[“„«「][^“”»」]{1,100}[“”»」]')
_SITE_SEPARATOR = re.compile(r" [-–—/>»«•·~]+ | ?(?:[|｜]|::) ?|(?<=[^\x00-\u2e7f])[-_]|_")
_CLAUSE_SEPARATOR = re.compile(r"[:：!！?。] ?|\. | [-–—|] ")
_ASIDE_WORDS = 4


def squeeze(text: str) -> str:
    return " ".join(text.split())


def clean_title(text: str) -> str | None:
    return squeeze(_CONTROL.sub("", text[: MAX_TITLE_CHARS * 8]))[:MAX_TITLE_CHARS] or None


def weight(text: str) -> int:
    """How much a text says, in Latin characters: a Chinese, Japanese or Korean one counts for three."""
    return len(text) if text.isascii() else len(text) + 2 * len(_DENSE.findall(text, 0, 10_000))


def spoken(text: str) -> str:
    """The folded text without its quotations: a page that quotes an error message is not giving it."""
    return fold(_QUOTED.sub(" x ", text))


def demands_scripts(line: str) -> bool:
    return "javascript" in line.lower() and vocabulary("needs_scripts").search(fold(line)) is not None


def is_waiting(line: str) -> bool:
    return vocabulary("waiting").match(fold(line)) is not None


def title_lines(title: str) -> list[str]:
    """What a title may be saying, apart from the site's name."""
    return [line for part in _SITE_SEPARATOR.split(title[:200])[:5] for line in heading_lines(part)]


def heading_lines(heading: str) -> list[str]:
    """The folded heading, and each clause that is most of it. A how-to names no error of its own."""
    heading = _QUOTED.sub(" x ", heading[:200])
    whole = fold(heading)
    if vocabulary("explainers").search(f" {whole} "):
        return [""]
    clauses = _CLAUSE_SEPARATOR.split(heading)
    if len(clauses) == 1:
        return [whole]
    most = whole.count(" ") - _ASIDE_WORDS
    return [whole, *(line for line in map(fold, clauses[:4]) if line and line.count(" ") >= most)]


def quote(text: str) -> str:
    """A short excerpt for a reason's detail."""
    text = squeeze(_CONTROL.sub("", text[:400]))
    return f'"{text[:79]}…"' if len(text) > 80 else f'"{text}"'
