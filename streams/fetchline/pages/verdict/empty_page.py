"""Finds pages that have no content yet: script shells, forwarding stubs and blank pages."""

from fetchline.messages.reasons import Code
from fetchline.messages.urls import mask_password
from fetchline.pages.task import PageRejection
from fetchline.pages.verdict.outline import SHORT_CHARS, THIN_CHARS, Outline
from fetchline.pages.words import demands_scripts, is_waiting, quote

BARE_CHARS = 30


def lack_of_content(outline: Outline) -> PageRejection | None:
    if outline.scripts and (sign := _unbuilt_sign(outline)):
        return PageRejection(Code.JS_SHELL, sign)
    if outline.size > THIN_CHARS:
        return None
    if outline.refresh_to:
        return PageRejection(
            Code.WRONG_PAGE, f"it only sends the browser on to {quote(mask_password(outline.refresh_to))}"
        )
    if outline.scripts and (sign := _shell_sign(outline)):
        return PageRejection(Code.JS_SHELL, f"{sign}; it has {outline.size} characters of its own text")
    if outline.banner and outline.size <= BARE_CHARS and outline.media < 2 and not outline.has_headed_content:
        return PageRejection(Code.CONSENT, f"it has nothing but a consent notice: {quote(outline.banner)}")
    if outline.seen_chars == 0 and not (outline.media or outline.inputs or outline.passwords):
        return PageRejection(Code.EMPTY, "it has no visible text or media")
    return None


def _unbuilt_sign(outline: Outline) -> str | None:
    """For shells with more text: a demand for JavaScript, or a place or template that nothing has filled."""
    if outline.size > 6 * THIN_CHARS or outline.has_code or outline.is_work:
        return None
    if outline.empty_mount and outline.size <= SHORT_CHARS and not outline.h1 and outline.media <= 5:
        return f"its {outline.empty_mount} is left for scripts to fill"
    slots = [line for line in outline.lines if "{{" in line and "}}" in line]
    if len(slots) >= 3 and sum(map(len, slots)) * 2 > outline.size:
        return f"its text is an unfilled template: {quote(slots[0])}"
    demands = [line for line in outline.lines if demands_scripts(line)]
    if demands and outline.size <= 2 * THIN_CHARS and sum(map(len, demands)) * 2 >= outline.size:
        return f"it says {quote(demands[0])}"
    return None


def _shell_sign(outline: Outline) -> str | None:
    if outline.empty_mount and (outline.size <= 100 or not outline.h1):
        return f"its {outline.empty_mount} is left for scripts to fill"
    for line in () if outline.h1 else outline.lines:
        if outline.size - BARE_CHARS <= len(line) < 80 and is_waiting(line):
            return f"it says {quote(line)}"
    if outline.media > 2 or outline.inputs or outline.passwords or outline.has_headed_content:
        return None
    if outline.waiting_sign and outline.size <= BARE_CHARS * 2:
        return f"it waits for scripts at {outline.waiting_sign}"
    is_slight = outline.size <= BARE_CHARS * 2 or not (outline.media or outline.subheadings)
    if is_slight and "javascript" in outline.noscript.lower():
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
