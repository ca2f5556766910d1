"""Decides, with no rules from the user, whether an HTML page stands in for the one asked for.

Walls and errors say little besides what they are. So each code gathers points of evidence, and the more
text a page has of its own, the more points it takes to stop it.
"""

from fetchline.messages.reasons import Code
from fetchline.messages.urls import mask_password
from fetchline.pages import route
from fetchline.pages.evidence import Clue, Wording, clues_for
from fetchline.pages.outline import Outline
from fetchline.pages.signals import all_signals, fold, vocabulary
from fetchline.pages.task import Fault, Task
from fetchline.pages.words import quote

SIZE_STOPPED_BY_POINTS = (-1, 30, 200, 600, 1200, 1800, 2500, 3200, 5000, 6000, 8000)
"""The most text of its own that a page can have and still be stopped, for 0, 1, 2... points."""

BARE_CHARS = 30
THIN_CHARS = 200


def judge(outline: Outline, task: Task) -> Fault | None:
    fault = _named_fault(outline, task) if outline.size <= SIZE_STOPPED_BY_POINTS[-1] else None
    if fault is None:
        fault = _lack_of_content(outline)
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
        asked = route.words_asked(task)
        if task.url == task.asked and any(len(line) > 2 and line in asked for line in wording.title[:1]):
            doubt += 6
    if not any(clue.is_prominent for clue in clues):
        has_subject = any(" " in lines[0] and lines[0] in wording.title for _, lines in wording.h1)
        doubt += has_subject
        if code is Code.LOGIN:
            doubt += max(0, sum(clue.points for clue in clues) - 3) + (not outline.passwords)
    return doubt


def _lack_of_content(outline: Outline) -> Fault | None:
    if outline.size > THIN_CHARS:
        return None
    if outline.refresh_to:
        return Fault(
            Code.WRONG_PAGE, f"it only sends the browser on to {quote(mask_password(outline.refresh_to))}"
        )
    if outline.scripts and (sign := _shell_sign(outline)):
        return Fault(Code.JS_SHELL, f"{sign}; it has {outline.size} characters of its own text")
    if outline.banner and outline.size <= BARE_CHARS and outline.media < 2:
        return Fault(Code.CONSENT, f"it has nothing but a consent notice: {quote(outline.banner)}")
    if outline.seen_chars == 0 and not (outline.media or outline.inputs or outline.passwords):
        return Fault(Code.EMPTY, "it has no visible text or media")
    return None


def _shell_sign(outline: Outline) -> str | None:
    if outline.empty_mount and (outline.size <= 100 or not outline.h1):
        return f"its {outline.empty_mount} is left for scripts to fill"
    for line in outline.lines:
        folded = fold(line)
        demands = "javascript" in folded and vocabulary("needs_scripts").search(folded)
        waits = len(line) < 80 and not outline.h1 and vocabulary("waiting").match(folded)
        if (demands and len(line) * 3 >= outline.size) or (waits and len(line) + BARE_CHARS >= outline.size):
            return f"it says {quote(line)}"
    if outline.media > 2 or outline.inputs or outline.passwords:
        return None
    if outline.size <= BARE_CHARS * 2 and "javascript" in outline.noscript.lower():
        return f"it says {quote(outline.noscript)}"
    if outline.size == 0 and not outline.media and not outline.banner:
        return (
            "its body is only scripts"
            if outline.seen_chars == 0
            else "it has only scripts and the site's menus"
        )
    if outline.size <= BARE_CHARS * 2 and outline.scripts >= 5 and len(outline.markup) > 10_000:
        return f"it has {outline.scripts} scripts"
    return None
