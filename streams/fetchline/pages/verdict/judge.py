"""Decides, with no rules from the user, whether an HTML page stands in for the one asked for.

Walls and errors say little besides what they are. So each code gathers points of evidence, and the more
text a page has of its own, the more points it takes to stop it.
"""

from fetchline.messages.reasons import Code
from fetchline.pages.task import PageRejection, PageTask
from fetchline.pages.verdict import route
from fetchline.pages.verdict.empty_page import lack_of_content
from fetchline.pages.verdict.evidence import Clue, Wording, clues_for
from fetchline.pages.verdict.outline import THIN_CHARS, Outline
from fetchline.pages.verdict.signals import CodeSignals, all_signals, codes_named_by
from fetchline.pages.words import is_waiting

SIZE_STOPPED_BY_POINTS = (-1, 30, 200, 600, 1200, 1800, 2500, 3200, 5000, 6000, 8000)
"""The most text of its own that a page can have and still be stopped, for 0, 1, 2... points."""


def judge(outline: Outline, task: PageTask) -> PageRejection | None:
    rejection = _named_fault(outline, task) if outline.main_size <= SIZE_STOPPED_BY_POINTS[-1] else None
    # A shell's first words are often the apology that its scripts will take away.
    if rejection is None or (
        rejection.code is Code.MAINTENANCE and outline.lines and is_waiting(outline.lines[0])
    ):
        rejection = lack_of_content(outline) or rejection
    if rejection is not None and rejection.code not in task.skipped_codes:
        return rejection
    return route.sent_home(task)


def _named_fault(outline: Outline, task: PageTask) -> PageRejection | None:
    wording = Wording(outline)
    best: tuple[int, PageRejection] | None = None
    for signals in all_signals():
        if signals.code in task.skipped_codes or route.was_asked_for(signals, task):
            continue
        clues = clues_for(signals, outline, wording, task)
        if not clues:
            continue
        points = sum(clue.points for clue in clues) - _doubt(signals, clues, outline, wording, task)
        limit = SIZE_STOPPED_BY_POINTS[max(0, min(points, len(SIZE_STOPPED_BY_POINTS) - 1))]
        if not route.redirected_to(signals, task):
            limit = min(limit, signals.max_chars)
        if points == 1 and (outline.seen_chars > THIN_CHARS or outline.has_headed_content):
            continue
        # Teasers around <main> do not save a page, if what it says there is clear enough.
        size = outline.main_size if points >= 3 else outline.size
        if size <= limit and (best is None or points > best[0]):
            said = "; ".join(clue.says for clue in sorted(clues, key=lambda clue: -clue.points)[:3])
            best = points, PageRejection(signals.code, f"{said}; it has {size} characters of its own text")
    return best[1] if best else None


def _doubt(
    signals: CodeSignals, clues: list[Clue], outline: Outline, wording: Wording, task: PageTask
) -> int:
    """Points off for the signs of a page that is about such things, or merely has one in a corner."""
    code = signals.code
    doubt = 0
    # Parked domains have a price, and servers' default pages show paths and commands.
    if code is not Code.PLACEHOLDER:
        doubt += 7 * (outline.is_entry and not outline.passwords)
        doubt += 3 * (outline.has_code and (outline.size > THIN_CHARS or not outline.is_bare))
    if code is Code.CHALLENGE and outline.inputs:
        doubt += 2  # a form for messages has a captcha of its own
    if outline.size > THIN_CHARS:
        doubt += 3 * outline.is_work
        if code is Code.LOGIN and not outline.has_controls:
            # Instructions for logging in have the same name, but offer no way to do it.
            is_only_named = all(clue.is_prominent for clue in clues)
            has_no_way = not (outline.links or outline.is_bare)
            doubt += 4 + 3 * is_only_named + 6 * has_no_way if task.final_url == task.requested_url else 2
        doubt += 5 * _explains(code, outline, wording)
        asked = route.words_asked(task)
        if task.final_url == task.requested_url and any(
            len(line) > 2 and line in asked for line in wording.title[:1]
        ):
            doubt += 6
    if not any(clue.is_prominent for clue in clues):
        names = [lines[0] for text, lines in wording.h1 if " " in text and lines[0] in wording.title]
        has_subject = any(not signals.hint.match(name) for name in names)
        doubt += code is Code.PLACEHOLDER and outline.media >= 3
        doubt += has_subject * (1 + outline.has_inner_heading)
        if code is Code.LOGIN:
            doubt += max(0, sum(clue.points for clue in clues) - 3) + (not outline.passwords)
    return doubt


def _explains(code: Code, outline: Outline, wording: Wording) -> bool:
    """A page about an error returns to its name again and again. The error page says it once or twice."""
    if outline.size <= 3 * THIN_CHARS or outline.passwords or code in (Code.CONSENT, Code.PLACEHOLDER):
        return False
    headlines = (*wording.title, *(line for _, lines in wording.h1 for line in lines))
    names = {max(line.split(), key=_is_telling) for line in headlines if code in codes_named_by(line)}
    return any(wording.text.count(name) >= 4 for name in names)


def _is_telling(word: str) -> tuple[bool, int]:
    return word.isdigit(), len(word)
