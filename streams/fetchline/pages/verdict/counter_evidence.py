"""Collects the evidence that a page is real content, even though it has the signals of a content code.

Such a page may discuss an error, or have a login box or a captcha. weights.toml explains each piece.
"""

from collections.abc import Iterator

from fetchline.messages.reasons import Code
from fetchline.pages.task import PageTask
from fetchline.pages.verdict import http_evidence
from fetchline.pages.verdict.evidence import Evidence, distinct, is_domain_name, length_units, share_about
from fetchline.pages.verdict.features import THIN_CHARS, PageFeatures
from fetchline.pages.verdict.folded_text import FoldedLine, FoldedText
from fetchline.pages.verdict.signals import CodeSignals, prefixes, vocabulary


def evidence_against(
    signals: CodeSignals, features: PageFeatures, folded: FoldedText, task: PageTask
) -> list[Evidence]:
    """The evidence that the page does not deserve the code."""
    code = signals.code
    main = length_units(features.main_chars)
    amounts: dict[str, float] = {
        "length": main,
        "length_outside_main": length_units(features.own_chars) - main,
        "content_metadata": features.has_content_metadata,
        "sections": len(features.subheadings) >= 3,
        "login_form": code is not Code.LOGIN and features.passwords > 0,
        "contact_form": code is Code.CHALLENGE and features.inputs > 0,
        "named_by_url": _is_named_by_url(features, folded, task),
    }
    amounts |= _own_topic(code, features, folded)
    # Parked domains have a price, and servers' default pages show paths and commands.
    if code is not Code.PLACEHOLDER:
        amounts |= _discussion(code, features, folded)
    # After a redirect to a login URL, the form is no mere box, and scripts may be yet to draw it.
    if code is Code.LOGIN and not http_evidence.matching_redirect(signals, task):
        amounts["no_login_form"] = not features.has_controls and features.own_chars > THIN_CHARS
        if code not in folded.title.named:
            other_chars = features.main_chars * (1 - share_about("account_words", features))
            amounts["length_beside_login"] = length_units(other_chars)
            amounts["pictures_beside_login"] = features.media >= 5
            amounts["login_box"] = _has_other_heading(folded)
    return [Evidence(name, amount=amount) for name, amount in amounts.items() if amount]


def _own_topic(code: Code, features: PageFeatures, folded: FoldedText) -> Iterator[tuple[str, float]]:
    """Evidence from an <h1> that has no signal, above all if the title repeats it."""
    title = " ".join(folded.title.variants)
    headings = _plain_headings(folded.h1)
    if folded.title.named or not headings or is_domain_name(folded.h1[0].text):
        return
    yield "plain_heading", not features.has_few_links
    topic = next((text for text in headings if text in title), None)
    if topic is None or folded.title.hinted:
        return
    if not features.has_few_links or (topic != title and " " in topic):
        yield "own_topic", True
    elif code is not Code.PLACEHOLDER:  # A site that is not open yet has its name as both.
        yield "title_as_heading", " " in topic


def _has_other_heading(folded: FoldedText) -> bool:
    """Whether the page has a heading about logging in, and another about something else."""
    headings = [*folded.h1, *folded.subheadings]
    return any(Code.LOGIN in line.named for line in (*headings, *folded.opening)) and any(
        " " in text and not vocabulary("account_words").search(text) for text in _plain_headings(headings)
    )


def _plain_headings(headings: list[FoldedLine]) -> list[str]:
    """The folded headings that are neither labels nor hints."""
    return [line.variants[0] for line in headings if line.variants[0] and not (line.named or line.hinted)]


def _discussion(code: Code, features: PageFeatures, folded: FoldedText) -> Iterator[tuple[str, float]]:
    """Evidence that the page is about an error, as a post, a manual or a product can be."""
    headlines = (folded.title, *folded.h1)
    yield "post_or_product", features.looks_like_post_or_product and not features.passwords
    yield "code_listing", features.has_code and not features.has_few_links
    yield "explainer_headline", any(line.text and line.variants == [""] for line in headlines)
    if code not in (Code.CONSENT, Code.LOGIN):
        yield "explanation", min(len(distinct(prefixes("explanations").find(folded.text))), 2)
        yield "repeated_name", _repeats_name(code, headlines, folded.text)


def _repeats_name(code: Code, headlines: tuple[FoldedLine, ...], text: str) -> bool:
    """Whether the text repeats the error's name, as an article does. An error page says it once or twice."""
    names = (
        max(line.variants[0].split(), key=_distinctiveness, default="")
        for line in headlines
        if code in line.named
    )
    return any(name and text.count(name) >= 4 for name in names)


def _distinctiveness(word: str) -> tuple[bool, int]:
    """A sort key that prefers a number, such as 404, and then the longest word."""
    return word.isdigit(), len(word)


def _is_named_by_url(features: PageFeatures, folded: FoldedText, task: PageTask) -> bool:
    """Whether the requested URL has the page's title in it, which makes it the page that was asked for."""
    name = folded.title.variants[0]
    return (
        features.own_chars > THIN_CHARS
        and task.final_url == task.requested_url
        and len(name) > 2
        and name in http_evidence.requested_slug(task)
    )
