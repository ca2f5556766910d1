"""Detects pages without content: script shells, meta-refresh stubs, lone consent notices and blank pages."""

from fetchline.messages.reasons import Code
from fetchline.messages.urls import mask_password
from fetchline.pages.task import PageRejection
from fetchline.pages.verdict.features import SHORT_CHARS, THIN_CHARS, PageFeatures
from fetchline.pages.words import asks_for_javascript, is_loading_message, quote

NEARLY_EMPTY_CHARS = 30


def check_empty_page(features: PageFeatures) -> PageRejection | None:
    """A rejection if the page has no content, or None."""
    if features.scripts and (evidence := _unrendered_evidence(features)):
        return PageRejection(Code.JS_SHELL, evidence)
    if features.own_chars > THIN_CHARS:
        return None
    if features.refresh_url:
        return PageRejection(
            Code.WRONG_PAGE, f"it only sends the browser on to {quote(mask_password(features.refresh_url))}"
        )
    if features.scripts and (evidence := _thin_shell_evidence(features)):
        return PageRejection(
            Code.JS_SHELL, f"{evidence}; it has {features.own_chars} characters of its own text"
        )
    if (
        features.consent_text
        and features.own_chars <= NEARLY_EMPTY_CHARS
        and features.media < 2
        and not features.has_headed_content
    ):
        return PageRejection(
            Code.CONSENT, f"it has nothing but a consent notice: {quote(features.consent_text)}"
        )
    if features.visible_chars == 0 and not (features.media or features.inputs or features.passwords):
        return PageRejection(Code.EMPTY, "it has no visible text or media")
    return None


def _unrendered_evidence(features: PageFeatures) -> str | None:
    """Evidence of a shell with some text: an empty mount point, a template or a JavaScript notice."""
    if features.own_chars > 6 * THIN_CHARS or features.has_code or features.has_content_metadata:
        return None
    if (
        features.empty_mount_point
        and features.own_chars <= SHORT_CHARS
        and not features.h1
        and features.media <= 5
    ):
        return f"its {features.empty_mount_point} is left for scripts to fill"
    placeholders = [line for line in features.lines if "{{" in line and "}}" in line]
    if len(placeholders) >= 3 and sum(map(len, placeholders)) * 2 > features.own_chars:
        return f"its text is an unfilled template: {quote(placeholders[0])}"
    demands = [line for line in features.lines if asks_for_javascript(line)]
    if demands and features.own_chars <= 2 * THIN_CHARS and sum(map(len, demands)) * 2 >= features.own_chars:
        return f"it says {quote(demands[0])}"
    return None


def _thin_shell_evidence(features: PageFeatures) -> str | None:
    """Evidence of a shell that counts only on a page with at most `THIN_CHARS` of its own text."""
    if features.empty_mount_point and (features.own_chars <= 100 or not features.h1):
        return f"its {features.empty_mount_point} is left for scripts to fill"
    for line in () if features.h1 else features.lines:
        if features.own_chars - NEARLY_EMPTY_CHARS <= len(line) < 80 and is_loading_message(line):
            return f"it says {quote(line)}"
    if features.media > 2 or features.inputs or features.passwords or features.has_headed_content:
        return None
    if features.loading_indicator and features.own_chars <= NEARLY_EMPTY_CHARS * 2:
        return f"it waits for scripts at {features.loading_indicator}"
    has_little_content = features.own_chars <= NEARLY_EMPTY_CHARS * 2 or not (
        features.media or features.subheadings
    )
    if has_little_content and "javascript" in features.noscript.lower():
        return f"it says {quote(features.noscript)}"
    if features.own_chars == 0 and not features.media and not features.consent_text:
        return (
            "its body is only scripts"
            if features.visible_chars == 0
            else "it has only scripts and the site's menus"
        )
    if (
        features.own_chars <= NEARLY_EMPTY_CHARS * 2
        and features.scripts >= 5
        and len(features.markup) > 10_000
    ):
        return f"it has {features.scripts} scripts"
    return None
