"""Decides, without any rule from the user, whether an HTML page is a block page or an error page.

Such pages have little text besides their message. So each content code collects points of evidence, and the
more text a page has of its own, the more points it takes to reject it.
"""

from fetchline.messages.reasons import Code
from fetchline.pages.document import Document
from fetchline.pages.task import PageRejection, PageTask
from fetchline.pages.verdict import http_evidence
from fetchline.pages.verdict.empty_page import check_empty_page
from fetchline.pages.verdict.evidence import Evidence, FoldedText, collect_evidence
from fetchline.pages.verdict.features import THIN_CHARS, PageFeatures, page_features
from fetchline.pages.verdict.signals import CodeSignals, all_signals, codes_named_by
from fetchline.pages.words import is_loading_message

MAX_CHARS_BY_POINTS = (-1, 30, 200, 600, 1200, 1800, 2500, 3200, 5000, 6000, 8000)
"""Indexed by points of evidence: the most text of its own that a page can have and still be rejected."""


def judge_page(document: Document, task: PageTask) -> PageRejection | None:
    """Judges an HTML page. It prunes the tree, so nothing else may read the document afterwards."""
    return judge(page_features(document, task.utf8), task)


def judge(features: PageFeatures, task: PageTask) -> PageRejection | None:
    """The reason to reject the page, or None to accept it."""
    rejection = (
        _best_supported_rejection(features, task) if features.main_chars <= MAX_CHARS_BY_POINTS[-1] else None
    )
    # A script shell often starts with "something went wrong", which its scripts would remove.
    if rejection is None or (
        rejection.code is Code.MAINTENANCE and features.lines and is_loading_message(features.lines[0])
    ):
        rejection = check_empty_page(features) or rejection
    if rejection is not None and rejection.code not in task.skipped_codes:
        return rejection
    return http_evidence.check_home_redirect(task)


def _best_supported_rejection(features: PageFeatures, task: PageTask) -> PageRejection | None:
    """The rejection for the code with the most points, among those with enough for the page's length."""
    folded = FoldedText(features)
    best: tuple[int, PageRejection] | None = None
    for signals in all_signals():
        if signals.code in task.skipped_codes or http_evidence.was_requested(signals, task):
            continue
        evidence = collect_evidence(signals, features, folded, task)
        if not evidence:
            continue
        points = sum(item.points for item in evidence) - _discount(signals, evidence, features, folded, task)
        limit = MAX_CHARS_BY_POINTS[max(0, min(points, len(MAX_CHARS_BY_POINTS) - 1))]
        if not http_evidence.matching_redirect(signals, task):
            limit = min(limit, signals.max_chars)
        if points == 1 and (features.visible_chars > THIN_CHARS or features.has_headed_content):
            continue
        # With enough evidence only <main> is measured, so that teasers around an error do not hide it.
        size = features.main_chars if points >= 3 else features.own_chars
        if size <= limit and (best is None or points > best[0]):
            strongest = sorted(evidence, key=lambda item: -item.points)[:3]
            detail = "; ".join(item.description for item in strongest)
            best = points, PageRejection(signals.code, f"{detail}; it has {size} characters of its own text")
    return best[1] if best else None


def _discount(
    signals: CodeSignals, evidence: list[Evidence], features: PageFeatures, folded: FoldedText, task: PageTask
) -> int:
    """The points to subtract if the page only discusses an error, or only has a login box or a captcha."""
    code = signals.code
    was_redirected = task.final_url != task.requested_url
    discount = 0
    # Parked domains have a price, and servers' default pages show paths and commands.
    if code is not Code.PLACEHOLDER:
        discount += 7 * (features.looks_like_post_or_product and not features.passwords)
        discount += 3 * (
            features.has_code and (features.own_chars > THIN_CHARS or not features.has_few_links)
        )
    if code is Code.CHALLENGE and features.inputs:
        discount += 2  # Contact forms have captchas too.
    if features.own_chars > THIN_CHARS:
        discount += 3 * features.has_content_metadata
        if code is Code.LOGIN and not features.has_controls:
            # A help page about logging in has the same title as a login page, but no form.
            has_only_strong_evidence = all(item.is_strong for item in evidence)
            has_no_own_links = not (features.links or features.has_few_links)
            discount += 2 if was_redirected else 4 + 3 * has_only_strong_evidence + 6 * has_no_own_links
        discount += 5 * _is_article_about_error(code, features, folded)
        slug = http_evidence.requested_slug(task)
        if not was_redirected and any(len(line) > 2 and line in slug for line in folded.title[:1]):
            discount += 6
    if not any(item.is_strong for item in evidence):
        names = [lines[0] for text, lines in folded.h1 if " " in text and lines[0] in folded.title]
        has_own_topic = any(not signals.hint.match(name) for name in names)
        discount += code is Code.PLACEHOLDER and features.media >= 3
        discount += has_own_topic * (1 + features.has_inner_heading)
        if code is Code.LOGIN:
            discount += max(0, sum(item.points for item in evidence) - 3) + (not features.passwords)
    return discount


def _is_article_about_error(code: Code, features: PageFeatures, folded: FoldedText) -> bool:
    """Whether the text repeats the error's name, as an article does. An error page says it once or twice."""
    if features.own_chars <= 3 * THIN_CHARS or features.passwords or code in (Code.CONSENT, Code.PLACEHOLDER):
        return False
    headlines = (*folded.title, *(line for _, lines in folded.h1 for line in lines))
    names = {max(line.split(), key=_distinctiveness) for line in headlines if code in codes_named_by(line)}
    return any(folded.text.count(name) >= 4 for name in names)


def _distinctiveness(word: str) -> tuple[bool, int]:
    """A sort key that prefers a number, such as 404, and then the longest word."""
    return word.isdigit(), len(word)
