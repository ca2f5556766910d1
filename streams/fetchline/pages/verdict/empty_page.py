"""Detects pages without content: script shells, meta-refresh stubs, lone consent notices and blank pages."""

from fetchline.messages.reasons import Code
from fetchline.messages.urls import mask_password
from fetchline.pages.task import PageRejection
from fetchline.pages.verdict.features import LINK_DISCOUNT, SHORT_CHARS, THIN_CHARS, PageFeatures
from fetchline.pages.verdict.signals import fold, vocabulary
from fetchline.pages.words import asks_for_javascript, is_loading_message, quote, weighted_length

NEARLY_EMPTY_CHARS = 30
MENU_ITEM_CHARS = 16
"""Links that are longer than this on average are titles, and so are content."""
MANY_SCRIPTS = 5


def check_empty_page(features: PageFeatures) -> PageRejection | None:
    """A rejection if the page has no content, or None."""
    if features.scripts and (evidence := _unrendered_evidence(features)):
        return PageRejection(Code.JS_SHELL, evidence)
    if features.refresh_url and features.own_chars <= THIN_CHARS:
        return PageRejection(
            Code.WRONG_PAGE, f"it only sends the browser on to {quote(mask_password(features.refresh_url))}"
        )
    if evidence := _waiting_evidence(features) or _thin_shell_evidence(features) or _menus_evidence(features):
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
    if features.visible_chars or features.inputs or features.passwords:
        return None
    if features.frames and features.media <= len(features.frames):
        return PageRejection(Code.EMPTY, f"it only frames {quote(mask_password(features.frames[0]))}")
    return None if features.media else PageRejection(Code.EMPTY, "it has no visible text or media")


def starts_with_script_error(features: PageFeatures) -> bool:
    """Whether the first line is a notice that a page shows when its scripts have not run properly."""
    return any(vocabulary("script_errors").match(fold(line)) for line in features.lines[:1])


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


def _waiting_evidence(features: PageFeatures) -> str | None:
    """Evidence that the page says "Loading", and has little else but headings and menus."""
    if features.own_chars > SHORT_CHARS or features.link_chars > SHORT_CHARS:
        return None
    messages = [line for line in features.lines if is_loading_message(line)]
    if features.scripts and not features.h1 and starts_with_script_error(features):
        messages.append(features.lines[0])
    if not messages or features.media > (2 if features.h1 else 5) or features.looks_like_post_or_product:
        return None
    other_chars = _chars_besides(features, [*messages, *features.h1, *features.subheadings])
    limit = NEARLY_EMPTY_CHARS if features.h1 or not features.scripts else THIN_CHARS // 2
    return f"it says {quote(messages[0])}" if other_chars <= limit else None


def _thin_shell_evidence(features: PageFeatures) -> str | None:
    """Evidence of a shell that counts only on a page with at most `THIN_CHARS` of its own text."""
    if not features.scripts or features.own_chars > THIN_CHARS:
        return None
    if features.empty_mount_point and (features.own_chars <= 100 or not features.h1):
        return f"its {features.empty_mount_point} is left for scripts to fill"
    if features.media > 2 or features.inputs or features.passwords or features.has_headed_content:
        return None
    is_nearly_empty = features.own_chars <= NEARLY_EMPTY_CHARS * 2
    if features.loading_indicator and is_nearly_empty:
        return f"it waits for scripts at {features.loading_indicator}"
    has_little_content = is_nearly_empty or not (features.media or features.subheadings)
    if has_little_content and "javascript" in features.noscript.lower():
        return f"it says {quote(features.noscript)}"
    if features.visible_chars == 0 and not features.media:
        return "its body is only scripts"
    if features.own_chars == 0 and not features.media and not features.consent_text:
        return "it has only scripts and the site's menus"
    if is_nearly_empty and features.scripts >= MANY_SCRIPTS and len(features.markup) > 10_000:
        return f"it has {features.scripts} scripts"
    return None


def _menus_evidence(features: PageFeatures) -> str | None:
    """Evidence that the page is only a frame of menus, where the markup does not name them as such."""
    is_frame = (
        features.scripts >= MANY_SCRIPTS
        and not (features.h1 or features.passwords)
        and features.media <= 3
        and features.own_chars <= SHORT_CHARS
        and len(features.links) >= 3
        and sum(map(weighted_length, features.links)) <= MENU_ITEM_CHARS * len(features.links)
        and features.link_chars <= SHORT_CHARS
        and _chars_besides(features, []) <= NEARLY_EMPTY_CHARS
    )
    return "it has only scripts and the site's menus" if is_frame else None


def _chars_besides(features: PageFeatures, lines: list[str]) -> int:
    """The length of the page's own text without its links, its copyright notice and the given lines."""
    ignored = (line for line in features.lines if line in lines or "©" in line or "opyright" in line)
    return features.own_chars - features.link_chars // LINK_DISCOUNT - sum(map(weighted_length, ignored))
