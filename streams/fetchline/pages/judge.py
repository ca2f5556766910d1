"""Decides, with no rules from the user, whether an HTML page stands in for the one asked for.

Walls and errors say little besides what they are. So each code gathers points of evidence, and the more
text a page has of its own, the more points it takes to stop it.
"""

from fetchline.messages.reasons import Code
from fetchline.pages import route
from fetchline.pages.evidence import Clue, Wording, clues_for
from fetchline.pages.lack import THIN_CHARS, lack_of_content
from fetchline.pages.outline import Outline
from fetchline.pages.signals import all_signals, labelled
from fetchline.pages.task import Fault, Task

SIZE_STOPPED_BY_POINTS = (-1, 30, 200, 600, 1200, 1800, 2500, 3200, 5000, 6000, 8000)
"""The most text of its own that a page can have and still be stopped, for 0, 1, 2... points."""


def judge(outline: Outline, task: Task) -> Fault | None:
    fault = _named_fault(outline, task) if outline.size <= SIZE_STOPPED_BY_POINTS[-1] else None
    if fault is None:
        fault = lack_of_content(outline)
    if fault is not None and fault.code not in task.skipped:
        return fault
    return route.sent_home(task)


def _named_fault(outline: Outline, task: Task) -> Fault | None:
    wording = Wording(outline)
    best: tuple[int, Fault] | None = None
    for signals in all_signals():
        if signals.code in task.skipped or route.was_asked_for(signals, task):
            continue
        clues = clues_for(signals, outline, wording, task)
        if not clues:
            continue
        points = sum(clue.points for clue in clues) - _doubt(signals.code, clues, outline, wording, task)
        limit = SIZE_STOPPED_BY_POINTS[max(0, min(points, len(SIZE_STOPPED_BY_POINTS) - 1))]
        if not route.redirected_to(signals, task):
            limit = min(limit, signals.max_chars)
        if points == 1 and outline.seen_chars > THIN_CHARS:
            continue
        if outline.size <= limit and (best is None or points > best[0]):
            said = "; ".join(clue.says for clue in sorted(clues, key=lambda clue: -clue.points)[:3])
            best = points, Fault(signals.code, f"{said}; it has {outline.size} characters of its own text")
    return best[1] if best else None


def _doubt(code: Code, clues: list[Clue], outline: Outline, wording: Wording, task: Task) -> int:
    """Points off for the signs of a page that is about such things, or merely has one in a corner."""
    doubt = 0
    if outline.size > THIN_CHARS:
        doubt += 3 * outline.is_work
        # Servers' default pages show paths and commands too.
        doubt += 3 * (outline.has_code and code is not Code.PLACEHOLDER)
        if code is Code.LOGIN and not outline.has_controls:
            doubt += 4 if task.url == task.asked else 2
        doubt += 5 * _explains(code, outline, wording)
        asked = route.words_asked(task)
        if task.url == task.asked and any(len(line) > 2 and line in asked for line in wording.title[:1]):
            doubt += 6
    if not any(clue.is_prominent for clue in clues):
        has_subject = any(" " in lines[0] and lines[0] in wording.title for _, lines in wording.h1)
        doubt += has_subject
        if code is Code.LOGIN:
            doubt += max(0, sum(clue.points for clue in clues) - 3) + (not outline.passwords)
    return doubt


def _explains(code: Code, outline: Outline, wording: Wording) -> bool:
    """A page about an error returns to its name again and again. The error page says it once or twice."""
    if outline.size <= 3 * THIN_CHARS or outline.passwords or code in (Code.CONSENT, Code.PLACEHOLDER):
        return False
    headlines = (*wording.title, *(line for _, lines in wording.h1 for line in lines))
    names = {max(line.split(), key=_is_telling) for line in headlines if code in labelled(line)}
    return any(wording.text.count(name) >= 4 for name in names)


def _is_telling(word: str) -> tuple[bool, int]:
    return word.isdigit(), len(word)
