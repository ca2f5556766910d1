"""Collects the evidence that a page deserves one content code, and scores each piece in points."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from fetchline.messages.reasons import Code
from fetchline.pages.task import PageTask
from fetchline.pages.verdict import http_evidence
from fetchline.pages.verdict.features import LEAD_CHARS, SHORT_CHARS, THIN_CHARS, PageFeatures
from fetchline.pages.verdict.signals import (
    CodeSignals,
    WordMatcher,
    codes_named_by,
    fold,
    trouble_words,
    vocabulary,
)
from fetchline.pages.words import fold_unquoted, heading_variants, quote, title_variants, weighted_length

MAX_TEXT_CHARS = 2500
SENTENCE_CHARS = 150

_DOMAIN_NAME = re.compile(r"(?:[a-z0-9-]+\.){1,3}[a-z]{2,10}", re.IGNORECASE)


class Evidence(NamedTuple):
    """One observation that suggests a content code. Its description goes into the rejection's detail."""

    points: int
    description: str
    is_strong: bool = False
    """Whether it concerns the page as a whole, as a title, a main heading, a redirect or a header does."""


class FoldedText:
    """A page's headlines and text, folded once and then matched against the signals of every code."""

    def __init__(self, features: PageFeatures) -> None:
        self.title = title_variants(features.title) if features.title else []
        self.h1 = [(text, heading_variants(text)) for text in features.h1]
        self.subheadings = [(text, heading_variants(text)) for text in features.subheadings]
        lead: list[str] = []
        chars = 0
        for line in features.lines:
            if chars < LEAD_CHARS:
                lead.append(line)
                chars += weighted_length(line)
        self.opening = [
            (line, heading_variants(line))
            for line in lead[:12]
            if len(line) < 120 and line not in features.h1
        ]
        self.lead = fold_unquoted(" ".join(lead)[: 2 * LEAD_CHARS])
        self.text = fold_unquoted(" ".join(features.lines)[:MAX_TEXT_CHARS])
        self.noscript = fold_unquoted(features.noscript)
        is_short = features.own_chars <= SHORT_CHARS
        self.short_page_text = (
            f"{' '.join(self.title)} {self.text} {fold(' '.join(features.buttons))}" if is_short else ""
        )
        """All the text of a short page. It is empty for a longer page, where single words mean little."""
        self.trouble_words = (
            _distinct(trouble_words(), f"{self.short_page_text} {fold(' '.join(features.links))}")
            if is_short
            else []
        )


def collect_evidence(
    signals: CodeSignals, features: PageFeatures, folded: FoldedText, task: PageTask
) -> list[Evidence]:
    """All the evidence for one code."""
    evidence = [*_from_http(signals, task), *_from_headlines(signals, features, folded)]
    evidence += _from_text(signals, features, folded)
    words = _distinct(signals.words, folded.short_page_text)
    if (
        evidence
        or words
        or features.own_chars <= THIN_CHARS
        or (features.has_few_links and features.own_chars <= SHORT_CHARS)
    ):
        evidence += _from_markup(signals, features)
    if features.own_chars <= SHORT_CHARS and not any(item.is_strong for item in evidence):
        evidence += _from_weak_signals(
            signals, features, folded, words, sum(item.points for item in evidence)
        )
    location = http_evidence.location_of(features.declared_url or "")
    if features.declared_url and signals.url.search(location):
        evidence.append(Evidence(2, f"it gives its own URL as {quote(location)}"))
    if signals.code is Code.LOGIN and features.passwords:
        evidence.append(Evidence(2, "it has a password field"))
        is_explainer = any(lines == [""] for _, lines in folded.h1)
        if not is_explainer and _share_about("account_words", features) > 0.7:
            evidence.append(Evidence(3, "its text is all about accounts", True))
    if signals.code is Code.CONSENT and _is_all_consent(features, folded):
        evidence.append(Evidence(5, "its text is a consent notice with a button to agree"))
    return evidence


def _from_http(signals: CodeSignals, task: PageTask) -> Iterator[Evidence]:
    if location := http_evidence.matching_redirect(signals, task):
        yield Evidence(5, f"it was redirected to {location}", True)
    if header := http_evidence.matching_header(signals, task):
        yield Evidence(4, f"it has the header {header}", True)


def _from_headlines(signals: CodeSignals, features: PageFeatures, folded: FoldedText) -> Iterator[Evidence]:
    """Evidence from the title and the <h1>s. A label scores in full, and a hint or a phrase scores less."""
    locations = [("the title", 5, [(features.title or "", folded.title)]), ("the heading", 4, folded.h1)]
    hint = None
    for location, points, headlines in locations:
        named = next((text for text, lines in headlines if _has_label(signals, lines)), None)
        if named is not None:
            # Good pages may have a heading for a login box or a browser warning, but never "not found".
            if (
                signals.code is Code.SOFT_404
                and len(headlines) == 1
                and not _has_label(signals, folded.title)
            ):
                points += 2
            yield Evidence(points, f"{location} is {quote(named)}", True)
            continue
        for text, lines in headlines:
            if any(signals.hint.match(line) or signals.phrases.find(line) for line in lines):
                hint = hint or Evidence(2, f"{location} is {quote(text)}")
    if hint:
        yield hint


def _from_text(signals: CodeSignals, features: PageFeatures, folded: FoldedText) -> list[Evidence]:
    """The strongest match in the page's text, and one point for each of up to two more phrases."""
    text = folded.text
    for _, lines in folded.h1:
        if _has_label(signals, lines):  # `_from_headlines` has counted it.
            text = text.replace(lines[0], " ", 1)
    phrases = list(dict.fromkeys(signals.phrases.find(text)))
    line = next((line for line, lines in folded.opening if _has_label(signals, lines)), None)
    points = 4 if line in features.subheadings else 3
    if line is None and signals.code is not Code.LOGIN:
        line = next((line for line, lines in folded.subheadings if _has_label(signals, lines)), None)
    if line is not None:
        evidence = [Evidence(points, f"it says {quote(line)}")]
        phrases = [phrase for phrase in phrases if phrase not in fold(line)]
    elif phrases:
        phrase = phrases.pop(0)
        evidence = [Evidence(3 if phrase in folded.lead else 2, f"it says {quote(phrase)}")]
    elif features.own_chars < 100 and (found := signals.phrases.find(folded.noscript)):
        return [Evidence(2, f"it says {quote(found[0])}")]
    else:
        hinted = (line for line, lines in folded.opening[:3] if any(map(signals.hint.match, lines)))
        return [Evidence(1, f"it says {quote(line)}") for line in hinted][:1]
    return evidence + [Evidence(1, f"it says {quote(phrase)}") for phrase in phrases[:2]]


def _from_markup(signals: CodeSignals, features: PageFeatures) -> list[Evidence]:
    for points, markers in ((3, signals.markup), (0 if features.inputs else 1, signals.vendors)):
        if points and (marker := next((marker for marker in markers if marker in features.markup), None)):
            return [Evidence(points, f"its markup has {marker.decode().strip()}")]
    return []


def _from_weak_signals(
    signals: CodeSignals, features: PageFeatures, folded: FoldedText, words: list[str], points: int
) -> list[Evidence]:
    """Evidence from single words and similar weak signals, which catches wording that no phrase lists.

    One weak signal alone scores nothing, and all of them together score no more than one phrase.
    """
    found = list(map(quote, words))
    if signals.code is Code.SOFT_404 and features.has_404_image:
        found.append("a picture named 404")
    if (
        signals.code in (Code.PLACEHOLDER, Code.CHALLENGE)
        and found
        and _DOMAIN_NAME.fullmatch(features.title or "")
    ):
        found.append("a domain name for a title")
    if not found and not points:
        return []
    found += [quote(word) for word in folded.trouble_words if word not in words][: 2 if found else 1]
    if features.is_noindex:
        found.append("a noindex tag")
    # If there is other evidence, it probably includes the first word, so that word is not counted again.
    extra_points = min(len(found) - bool(points and words), 3)
    if not extra_points or extra_points + points < 2:
        return []
    return [Evidence(extra_points, f"it has {', '.join(found[:3])}")]


def _distinct(matcher: WordMatcher, text: str) -> list[str]:
    """The words that match, counting those with the same first five letters once."""
    return list({word[:5]: word for word in matcher.find(text)}.values())


def _has_label(signals: CodeSignals, lines: list[str]) -> bool:
    return any(signals.code in codes_named_by(line) for line in lines)


def _is_all_consent(features: PageFeatures, folded: FoldedText) -> bool:
    """Whether the page's own text is mostly a consent notice, and has a button to accept it."""
    if any(map(vocabulary("policies").search, folded.title)):
        return False
    choices = (*features.buttons, *features.links)
    has_choice = any(vocabulary("accept_buttons").match(fold(choice)) for choice in choices)
    return has_choice and _share_about("consent_words", features) > 0.6


def _share_about(vocabulary_name: str, features: PageFeatures) -> float:
    """The share of the text that is about a vocabulary's subject. Each mention counts for one sentence."""
    mentions = vocabulary(vocabulary_name).findall
    chars = sum(min(len(line), SENTENCE_CHARS * len(mentions(fold(line)))) for line in features.lines)
    return chars / max(1, sum(map(len, features.lines)))
