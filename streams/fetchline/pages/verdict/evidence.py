"""Collects the evidence that a page deserves one content code. weights.toml explains each piece."""

import re
from collections.abc import Iterator
from math import sqrt
from typing import NamedTuple

from fetchline.messages.reasons import Code
from fetchline.pages.task import PageTask
from fetchline.pages.verdict import http_evidence
from fetchline.pages.verdict.features import SHORT_CHARS, THIN_CHARS, PageFeatures
from fetchline.pages.verdict.folded_text import FoldedText
from fetchline.pages.verdict.signals import CodeSignals, fold, prefixes, vocabulary
from fetchline.pages.words import quote

SENTENCE_CHARS = 150
SUBJECT_DISTANCE = 70
"""A subject and a state make a message if they are within this many characters of each other."""

_DOMAIN_NAME = re.compile(r"(?:[a-z0-9-]+\.){1,3}[a-z]{2,10}", re.IGNORECASE)
_DIAGNOSTIC = re.compile(
    r"\b(?:ip\b\D{0,30}\d+[.:][\w.:]{5,40}"
    r"|(?:ray|reference|request|incident|support|event|error|trace|attack) ?(?:id|code|#)"
    r"|(?:nginx|openresty|apache|varnish|squid|cloudflare|cloudfront|litespeed|tengine)\b)",
    re.IGNORECASE,
)


class Evidence(NamedTuple):
    """One observation about a page. Its name selects a weight, and its description goes into the detail."""

    name: str
    description: str = ""
    amount: float = 1
    """How many times the weight counts."""


def evidence_for(
    signals: CodeSignals, features: PageFeatures, folded: FoldedText, task: PageTask
) -> list[Evidence]:
    """The evidence that points to one code."""
    evidence = [*_from_urls_and_headers(signals, features, task), *_from_headlines(signals, features, folded)]
    evidence += _from_text(signals, features, folded)
    evidence += _from_words(signals, folded, evidence)
    if signals.code is Code.LOGIN and features.passwords:
        evidence.append(Evidence("password_field", "it has a password field"))
        if share_about("account_words", features) > 0.7:
            evidence.append(Evidence("all_about_accounts", "its text is all about accounts"))
    if signals.code is Code.CONSENT and _is_all_consent(features, folded):
        evidence.append(Evidence("all_about_consent", "its text is a consent notice with a button to agree"))
    evidence += _from_pictures(signals.code, features, folded)
    # Searching the markup is slow, and on a longer page a match alone would not be enough.
    if evidence or features.own_chars <= (SHORT_CHARS if features.has_few_links else THIN_CHARS):
        evidence += _from_markup(signals, features)
    if evidence and signals.code in (Code.PLACEHOLDER, Code.CHALLENGE) and is_domain_name(folded.title.text):
        evidence.append(Evidence("domain_as_title", "its title is a domain name"))
    return evidence


def supporting_evidence(features: PageFeatures, folded: FoldedText) -> Iterator[Evidence]:
    """The evidence that something is wrong, which supports any code that has evidence of its own."""
    if words := distinct(prefixes("trouble").find(f"{folded.start} {fold(' '.join(features.links))}")):
        yield Evidence("trouble_word", f"it has {_listed(words)}", sqrt(min(len(words), 4)))
    if found := _DIAGNOSTIC.search(" ".join(features.lines[:40])[: 2 * SHORT_CHARS]):
        yield Evidence("diagnostics", f"it shows {quote(found[0])}")
    if features.has_few_links:
        yield Evidence("few_links", "it has almost no links")


def share_about(vocabulary_name: str, features: PageFeatures) -> float:
    """The share of the text that is about a vocabulary's subject. Each mention counts for one sentence."""
    mentions = vocabulary(vocabulary_name).findall
    chars = sum(min(len(line), SENTENCE_CHARS * len(mentions(fold(line)))) for line in features.lines)
    return chars / max(1, sum(map(len, features.lines)))


def length_units(chars: float) -> float:
    """The square root of the length in hundreds, so that the first sentences count for most."""
    return sqrt(chars / 100)


def is_domain_name(text: str) -> bool:
    return _DOMAIN_NAME.fullmatch(text) is not None


def distinct(words: list[str]) -> list[str]:
    """The words, counting those with the same first five letters once."""
    return list({word[:5]: word for word in words}.values())


def _from_urls_and_headers(
    signals: CodeSignals, features: PageFeatures, task: PageTask
) -> Iterator[Evidence]:
    if location := http_evidence.matching_redirect(signals, task):
        yield Evidence("redirect", f"it was redirected to {location}")
    if header := http_evidence.matching_header(signals, task.headers):
        yield Evidence("header", f"it has the header {header}")
    for url in filter(None, (features.declared_url, features.refresh_url, *features.frames)):
        if signals.url.search(location := http_evidence.location_of(url)):
            yield Evidence("own_url", f"it points to {quote(location)}")
            break


def _from_headlines(signals: CodeSignals, features: PageFeatures, folded: FoldedText) -> Iterator[Evidence]:
    """Evidence from the title and the <h1>s."""
    code = signals.code
    if code in folded.title.named:
        yield Evidence("title_label", f"the title is {quote(folded.title.text)}")
    if heading := next((line for line in folded.h1 if code in line.named), None):
        yield Evidence("heading_label", f"the heading is {quote(heading.text)}")
    # Such a page often fills its space with teasers, so this evidence grows to offset the length.
    if code is Code.SOFT_404 and (code in folded.title.named or (heading and len(folded.h1) == 1)):
        yield Evidence("headline_not_found", amount=length_units(features.main_chars))
    for line in (folded.title, *folded.h1):
        if code not in line.named and (
            code in line.hinted or (folded.has_phrase and any(map(signals.phrases.find, line.variants)))
        ):
            place = "title" if line is folded.title else "heading"
            yield Evidence("headline_hint", f"the {place} is {quote(line.text)}")
            break


def _from_text(signals: CodeSignals, features: PageFeatures, folded: FoldedText) -> Iterator[Evidence]:
    """The clearest message in the page's text, and any further phrases."""
    code = signals.code
    phrases = list(dict.fromkeys(signals.phrases.find(folded.text))) if folded.has_phrase else []
    # A subheading far down is often that of a login box.
    lines = folded.opening if code is Code.LOGIN else folded.opening + folded.subheadings
    label = next((line for line in lines if code in line.named), None)
    counted = [line.variants[0] for line in (*folded.h1, label) if line and code in line.named]
    phrases = [phrase for phrase in phrases if not any(phrase in line for line in counted)]
    if label:
        is_phrase = label in folded.opening and signals.phrases.find(label.variants[0])
        yield Evidence("opening_phrase" if is_phrase else "line_label", f"it says {quote(label.text)}")
    elif phrases:
        phrase = phrases.pop(0)
        yield Evidence("opening_phrase" if phrase in folded.lead else "phrase", f"it says {quote(phrase)}")
    elif folded.has_phrase and features.own_chars < 100 and (found := signals.phrases.find(folded.noscript)):
        yield Evidence("opening_phrase", f"it says {quote(found[0])}")
    elif hint := next((line for line in folded.opening[:3] if code in line.hinted), None):
        yield Evidence("line_hint", f"it says {quote(hint.text)}")
    if phrases:
        yield Evidence("phrase", f"it says {quote(phrases[0])}", min(len(phrases), 2))


def _from_words(signals: CodeSignals, folded: FoldedText, found: list[Evidence]) -> Iterator[Evidence]:
    """Evidence from single words, which catches wording that no phrase lists."""
    words = distinct(signals.words.find(folded.start)) if folded.has_word else []
    if not words:
        return
    if any(item.name.endswith(("_label", "phrase")) for item in found):
        words = words[1:]  # A label or a phrase usually has one of the words, which must not count twice.
    elif message := _subject_with_state(signals, folded.start):
        subject, state = message
        yield Evidence("subject_with_state", f"it says {quote(state)} of {quote(subject)}")
        words = [word for word in words if word[:5] != state[:5]]
    elif any(item.name == "line_hint" for item in found):
        words = words[1:]
    if len(words) == 1:
        yield Evidence("one_word", f"it has {_listed(words)}")
    elif words:
        yield Evidence("words", f"it has {_listed(words)}", min(len(words), 4))


def _subject_with_state(signals: CodeSignals, text: str) -> tuple[str, str] | None:
    for state in signals.states.find(text):
        start = text.find(state)
        nearby = text[max(0, start - SUBJECT_DISTANCE) : start + len(state) + SUBJECT_DISTANCE]
        if subjects := prefixes("subjects").find(nearby):
            return subjects[0], state
    return None


def _from_pictures(code: Code, features: PageFeatures, folded: FoldedText) -> list[Evidence]:
    """Evidence from a file name such as 404.svg. Where there are many pictures, most are only icons."""
    if code is Code.LOGIN or features.media > 3:
        return []
    names = [name.text for name in folded.picture_names if code in name.named | name.hinted]
    return [Evidence("picture_name", f"it has a picture named {quote(name)}") for name in names[:1]]


def _from_markup(signals: CodeSignals, features: PageFeatures) -> list[Evidence]:
    # A page with a form to fill in has its own reason for a captcha.
    vendors = [] if features.inputs or features.passwords else signals.vendors
    for name, markers in (("markup", signals.markup), ("vendor_markup", vendors)):
        if marker := next((marker for marker in markers if marker in features.markup), None):
            return [Evidence(name, f"its markup has {marker.decode().strip()}")]
    return []


def _is_all_consent(features: PageFeatures, folded: FoldedText) -> bool:
    """Whether the page's own text is mostly a consent notice, and has a button to accept it."""
    if any(map(vocabulary("policies").search, folded.title.variants)):
        return False
    choices = (*features.buttons, *features.links)
    has_choice = any(vocabulary("accept_buttons").match(fold(choice)) for choice in choices)
    return has_choice and share_about("consent_words", features) > 0.6


def _listed(words: list[str]) -> str:
    return ", ".join(map(quote, words[:3]))
