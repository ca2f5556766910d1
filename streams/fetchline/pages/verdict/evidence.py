"""Collects what speaks for one content code, and what each piece is worth."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from fetchline.messages.reasons import Code
from fetchline.pages.task import PageTask
from fetchline.pages.verdict import route
from fetchline.pages.verdict.outline import LEAD_CHARS, SHORT_CHARS, THIN_CHARS, Outline
from fetchline.pages.verdict.signals import CodeSignals, Finder, codes_named_by, fold, trouble, vocabulary
from fetchline.pages.words import heading_lines, quote, spoken, title_lines, weight

READ_CHARS = 2500
SENTENCE_CHARS = 150

_DOMAIN_NAME = re.compile(r"(?:[a-z0-9-]+\.){1,3}[a-z]{2,10}", re.IGNORECASE)


class Clue(NamedTuple):
    points: int
    says: str
    is_prominent: bool = False


class Wording:
    """A page's text, folded once for all the codes."""

    def __init__(self, outline: Outline) -> None:
        self.title = title_lines(outline.title) if outline.title else []
        self.h1 = [(text, heading_lines(text)) for text in outline.h1]
        self.subheadings = [(text, heading_lines(text)) for text in outline.subheadings]
        lead: list[str] = []
        chars = 0
        for line in outline.lines:
            if chars < LEAD_CHARS:
                lead.append(line)
                chars += weight(line)
        self.opening = [
            (line, heading_lines(line)) for line in lead[:12] if len(line) < 120 and line not in outline.h1
        ]
        self.lead = spoken(" ".join(lead)[: 2 * LEAD_CHARS])
        self.text = spoken(" ".join(outline.lines)[:READ_CHARS])
        self.noscript = spoken(outline.noscript)
        is_short = outline.size <= SHORT_CHARS
        self.all = f"{' '.join(self.title)} {self.text} {fold(' '.join(outline.buttons))}" if is_short else ""
        """Everything that a short page says; nothing for a longer one, where single words mean little."""
        self.trouble = _distinct(trouble(), f"{self.all} {fold(' '.join(outline.links))}") if is_short else []


def clues_for(signals: CodeSignals, outline: Outline, wording: Wording, task: PageTask) -> list[Clue]:
    clues = [*_from_route(signals, task), *_from_headlines(signals, outline, wording)]
    clues += _from_text(signals, outline, wording)
    words = _distinct(signals.words, wording.all)
    if clues or words or outline.size <= THIN_CHARS or (outline.is_bare and outline.size <= SHORT_CHARS):
        clues += _from_markup(signals, outline)
    if outline.size <= SHORT_CHARS and not any(clue.is_prominent for clue in clues):
        clues += _from_small_signs(signals, outline, wording, words, sum(clue.points for clue in clues))
    if outline.declared_url and signals.url.search(place := route.place_of(outline.declared_url)):
        clues.append(Clue(2, f"it gives its own URL as {quote(place)}"))
    if signals.code is Code.LOGIN and outline.passwords:
        clues.append(Clue(2, "it has a password field"))
        is_explainer = any(lines == [""] for _, lines in wording.h1)
        if not is_explainer and _share_on("account_words", outline) > 0.7:
            clues.append(Clue(3, "its text is all about accounts", True))
    if signals.code is Code.CONSENT and _is_all_consent(outline, wording):
        clues.append(Clue(5, "its text is a consent notice with a button to agree"))
    return clues


def _from_route(signals: CodeSignals, task: PageTask) -> Iterator[Clue]:
    if place := route.redirected_to(signals, task):
        yield Clue(5, f"it was redirected to {place}", True)
    if header := route.telling_header(signals, task):
        yield Clue(4, f"it has the header {header}", True)


def _from_headlines(signals: CodeSignals, outline: Outline, wording: Wording) -> Iterator[Clue]:
    places = [("the title", 5, [(outline.title or "", wording.title)]), ("the heading", 4, wording.h1)]
    hint = None
    for place, points, headlines in places:
        named = next((text for text, lines in headlines if _names(signals, lines)), None)
        if named is not None:
            # Pages keep a login box or a browser warning under a spare heading, but not a "not found".
            if signals.code is Code.SOFT_404 and len(headlines) == 1 and not _names(signals, wording.title):
                points += 2
            yield Clue(points, f"{place} is {quote(named)}", True)
            continue
        for text, lines in headlines:
            if any(signals.hint.match(line) or signals.phrases.find(line) for line in lines):
                hint = hint or Clue(2, f"{place} is {quote(text)}")
    if hint:
        yield hint


def _from_text(signals: CodeSignals, outline: Outline, wording: Wording) -> list[Clue]:
    """The strongest thing that the text says, and a point for more of the same."""
    text = wording.text
    for _, lines in wording.h1:
        if _names(signals, lines):  # counted already
            text = text.replace(lines[0], " ", 1)
    phrases = list(dict.fromkeys(signals.phrases.find(text)))
    line = next((line for line, lines in wording.opening if _names(signals, lines)), None)
    points = 4 if line in outline.subheadings else 3
    if line is None and signals.code is not Code.LOGIN:
        line = next((line for line, lines in wording.subheadings if _names(signals, lines)), None)
    if line is not None:
        clues = [Clue(points, f"it says {quote(line)}")]
        phrases = [phrase for phrase in phrases if phrase not in fold(line)]
    elif phrases:
        phrase = phrases.pop(0)
        clues = [Clue(3 if phrase in wording.lead else 2, f"it says {quote(phrase)}")]
    elif outline.size < 100 and (found := signals.phrases.find(wording.noscript)):
        return [Clue(2, f"it says {quote(found[0])}")]
    else:
        hinted = (line for line, lines in wording.opening[:3] if any(map(signals.hint.match, lines)))
        return [Clue(1, f"it says {quote(line)}") for line in hinted][:1]
    return clues + [Clue(1, f"it says {quote(phrase)}") for phrase in phrases[:2]]


def _from_markup(signals: CodeSignals, outline: Outline) -> list[Clue]:
    for points, marks in ((3, signals.markup), (0 if outline.inputs else 1, signals.vendors)):
        if points and (mark := next((mark for mark in marks if mark in outline.markup), None)):
            return [Clue(points, f"its markup has {mark.decode().strip()}")]
    return []


def _from_small_signs(
    signals: CodeSignals, outline: Outline, wording: Wording, words: list[str], points: int
) -> list[Clue]:
    """For wording that no list foresaw. One such sign proves nothing, and all only as much as a phrase."""
    signs = list(map(quote, words))
    if signals.code is Code.SOFT_404 and outline.shows_404:
        signs.append("a picture named 404")
    if (
        signals.code in (Code.PLACEHOLDER, Code.CHALLENGE)
        and signs
        and _DOMAIN_NAME.fullmatch(outline.title or "")
    ):
        signs.append("a domain name for a title")
    if not signs and not points:
        return []
    signs += [quote(word) for word in wording.trouble if word not in words][: 2 if signs else 1]
    if outline.is_unlisted:
        signs.append("a noindex tag")
    # The first word is likely to be the one that has been counted already.
    worth = min(len(signs) - bool(points and words), 3)
    return [Clue(worth, f"it has {', '.join(signs[:3])}")] if worth and worth + points >= 2 else []


def _distinct(finder: Finder, text: str) -> list[str]:
    """The words that match, one for each stem."""
    return list({word[:5]: word for word in finder.find(text)}.values())


def _names(signals: CodeSignals, lines: list[str]) -> bool:
    return any(signals.code in codes_named_by(line) for line in lines)


def _is_all_consent(outline: Outline, wording: Wording) -> bool:
    if any(map(vocabulary("policies").search, wording.title)):
        return False
    choices = (*outline.buttons, *outline.links)
    has_choice = any(vocabulary("accept_buttons").match(fold(choice)) for choice in choices)
    return has_choice and _share_on("consent_words", outline) > 0.6


def _share_on(subject: str, outline: Outline) -> float:
    """How much of the text is on a subject. One mention speaks for a sentence, not for a paragraph."""
    mentions = vocabulary(subject).findall
    chars = sum(min(len(line), SENTENCE_CHARS * len(mentions(fold(line)))) for line in outline.lines)
    return chars / max(1, sum(map(len, outline.lines)))
