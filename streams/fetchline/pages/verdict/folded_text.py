"""Folds a page's headlines and text once, so that they can be matched against the signals of every code."""

from typing import NamedTuple

from fetchline.messages.reasons import Code
from fetchline.pages.verdict.features import LEAD_CHARS, MAX_TEXT_CHARS, SHORT_CHARS, PageFeatures
from fetchline.pages.verdict.signals import any_code, codes_hinted_by, codes_named_by, fold
from fetchline.pages.words import (
    fold_unquoted,
    heading_variants,
    title_variants,
    weighted_length,
    without_long_tokens,
)

MAX_OPENING_LINES = 12
MAX_LABEL_CHARS = 120


class FoldedLine(NamedTuple):
    """A title, a heading or a short line, with its folded variants and the codes that they point to."""

    text: str
    variants: list[str]
    named: set[Code]
    """The codes for which it is a label."""
    hinted: set[Code]


class FoldedText:
    """The parts of a page that are searched for signals."""

    def __init__(self, features: PageFeatures) -> None:
        title = features.title or ""
        self.title = _line(title, title_variants(title))
        self.h1 = [_line(text, heading_variants(text)) for text in features.h1]
        self.subheadings = [_line(text, heading_variants(text)) for text in features.subheadings]
        lines = features.lines or features.picture_texts
        lead = _first_lines(lines, LEAD_CHARS)
        self.opening = [
            _line(text, heading_variants(text))
            for text in lead[:MAX_OPENING_LINES]
            if len(text) < MAX_LABEL_CHARS and text not in features.h1
        ]
        names = (url.partition("?")[0].rpartition("/")[2].rpartition(".")[0] for url in features.picture_urls)
        self.picture_names = [_line(name, [fold(name)]) for name in names]
        self.lead = _folded(lead, 2 * LEAD_CHARS)
        self.text = _folded(lines, MAX_TEXT_CHARS)
        self.noscript = fold_unquoted(features.noscript)
        start = _folded(_first_lines(lines, SHORT_CHARS), SHORT_CHARS)
        self.start = f"{' '.join(self.title.variants)} {start} {fold(' '.join(features.buttons[:5]))}"
        """The title, the start of the text and the first buttons, in which single words count."""
        self.has_phrase = bool(
            any_code().phrases.find(" ".join((*self.title.variants, self.text, self.noscript)))
        )
        self.has_word = bool(any_code().words.find(self.start))


def _line(text: str, variants: list[str]) -> FoldedLine:
    named: set[Code] = set()
    hinted: set[Code] = set()
    for variant in variants:
        named.update(codes_named_by(variant))
        hinted.update(codes_hinted_by(variant))
    return FoldedLine(text, variants, named, hinted)


def _first_lines(lines: list[str], chars: int) -> list[str]:
    """The lines that start within the first `chars` of the text."""
    first = []
    for line in lines:
        if chars <= 0:
            break
        first.append(line)
        chars -= weighted_length(without_long_tokens(line))
    return first


def _folded(lines: list[str], chars: int) -> str:
    return fold_unquoted(without_long_tokens(" ".join(lines))[:chars])
