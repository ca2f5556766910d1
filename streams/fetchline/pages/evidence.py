"""Collects what speaks for one content code, and what each piece is worth."""

from collections.abc import Iterator
from typing import NamedTuple

from fetchline.messages.reasons import Code
from fetchline.pages import route
from fetchline.pages.outline import Outline
from fetchline.pages.signals import Signals, fold, labelled, vocabulary
from fetchline.pages.task import Task
from fetchline.pages.words import heading_lines, quote, spoken, title_lines, weight

LEAD_CHARS = 300
"""A wall or an error speaks first. What a page says after this much text counts for little."""
READ_CHARS = 2500


class Clue(NamedTuple):
    points: int
    says: str
    is_prominent: bool = False


class Wording:
    """A page's text, folded once for all the codes."""

    def __init__(self, outline: Outline) -> None:
        self.title = title_lines(outline.title) if outline.title else []
        self.h1 = [(text, heading_lines(text)) for text in outline.h1]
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


def clues_for(signals: Signals, outline: Outline, wording: Wording, task: Task) -> list[Clue]:
    clues = [*_from_route(signals, task), *_from_headlines(signals, outline, wording)]
    clues += _from_text(signals, outline, wording)
    if clues or outline.size <= 2 * LEAD_CHARS:
        clues += _from_markup(signals, outline)
    if signals.code is Code.LOGIN and outline.passwords:
        clues.append(Clue(2, "it has a password field"))
    if signals.code is Code.CONSENT and _is_all_consent(outline):
        clues.append(Clue(5, "its text is a consent notice with a button to agree"))
    return clues


def _from_route(signals: Signals, task: Task) -> Iterator[Clue]:
    if place := route.redirected_to(signals, task):
        yield Clue(5, f"it was redirected to {place}", True)
    if header := route.telling_header(signals, task):
        yield Clue(4, f"it has the header {header}", True)


def _from_headlines(signals: Signals, outline: Outline, wording: Wording) -> Iterator[Clue]:
    places = [("the title", 5, [(outline.title or "", wording.title)]), ("the heading", 4, wording.h1)]
    hinted = None
    for place, points, headlines in places:
        named = next((text for text, lines in headlines if _names(signals, lines)), None)
        if named is not None:
            yield Clue(points, f"{place} is {quote(named)}", True)
            continue
        for text, lines in headlines:
            if any(signals.hint.match(line) or signals.phrase.search(line) for line in lines):
                hinted = hinted or Clue(2, f"{place} is {quote(text)}")
    if hinted:
        yield hinted


def _from_text(signals: Signals, outline: Outline, wording: Wording) -> list[Clue]:
    """The strongest thing that the text says, and a point for more of the same."""
    text = wording.text
    for _, lines in wording.h1:
        if _names(signals, lines):  # counted already
            text = text.replace(lines[0], " ", 1)
    phrases = list(dict.fromkeys(found[0] for found in signals.phrase.finditer(text)))
    line = next((line for line, lines in wording.opening if _names(signals, lines)), None)
    points = 4 if line in outline.subheadings else 3
    if line is None and signals.code is not Code.LOGIN:
        line = next((line for line in outline.subheadings if _names(signals, heading_lines(line))), None)
    if line is not None:
        clues = [Clue(points, f"it says {quote(line)}")]
        phrases = [phrase for phrase in phrases if phrase not in fold(line)]
    elif phrases:
        phrase = phrases.pop(0)
        clues = [Clue(3 if phrase in wording.lead else 2, f"it says {quote(phrase)}")]
    elif outline.size < 100 and (found := signals.phrase.search(wording.noscript)):
        return [Clue(2, f"it says {quote(found[0])}")]
    else:
        hinted = (line for line, lines in wording.opening[:3] if any(map(signals.hint.match, lines)))
        return [Clue(1, f"it says {quote(line)}") for line in hinted][:1]
    return clues + [Clue(1, f"it says {quote(phrase)}") for phrase in phrases[:2]]


def _from_markup(signals: Signals, outline: Outline) -> list[Clue]:
    for points, marks in ((3, signals.markup), (0 if outline.inputs else 1, signals.vendors)):
        if points and (mark := next((mark for mark in marks if mark in outline.markup), None)):
            return [Clue(points, f"its markup has {mark.decode().strip()}")]
    return []


def _names(signals: Signals, lines: list[str]) -> bool:
    return any(signals.code in labelled(line) for line in lines)


def _is_all_consent(outline: Outline) -> bool:
    if not any(vocabulary("accept_buttons").match(fold(button)) for button in outline.buttons):
        return False
    on_consent = sum(len(line) for line in outline.lines if vocabulary("consent_words").search(fold(line)))
    return on_consent * 5 > sum(map(len, outline.lines)) * 3
