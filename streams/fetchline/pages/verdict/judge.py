"""Decides, without any rule from the user, whether an HTML page is a block page or an error page.

Each content code that has evidence gets a score: the sum of the weights of all the evidence for and against
it, from weights.toml. The page is rejected with the code that has the highest score, if that is above zero.
A page that passes may still have no content, or be the home page in place of another.
"""

import tomllib
from collections.abc import Iterator
from functools import cache
from importlib.resources import files
from typing import NamedTuple

from fetchline.messages.reasons import Code
from fetchline.pages.document import Document
from fetchline.pages.task import PageRejection, PageTask
from fetchline.pages.verdict import http_evidence
from fetchline.pages.verdict.counter_evidence import evidence_against
from fetchline.pages.verdict.empty_page import check_empty_page, starts_with_script_error
from fetchline.pages.verdict.evidence import Evidence, evidence_for, supporting_evidence
from fetchline.pages.verdict.features import MAX_JUDGED_CHARS, PageFeatures, page_features
from fetchline.pages.verdict.folded_text import FoldedText
from fetchline.pages.verdict.signals import all_signals

Weights = dict[str, float]

_CONCLUSIVE = {"redirect", "header", "title_label", "heading_label", "markup"}


class Candidate(NamedTuple):
    """A content code that the page may deserve, with all the evidence for and against it."""

    code: Code
    evidence: list[Evidence]
    is_allowed: bool
    """Whether the source skips this check, or the caller asked for this kind of page."""

    def score(self, weights: Weights) -> float:
        return weights["bias"] + sum(weights[item.name] * item.amount for item in self.evidence)


def judge_page(document: Document, task: PageTask) -> PageRejection | None:
    """Judges an HTML page. It prunes the tree, so nothing else may read the document afterwards."""
    return judge(page_features(document, task.utf8), task)


def judge(features: PageFeatures, task: PageTask, weights: Weights | None = None) -> PageRejection | None:
    """The reason to reject the page, or None to accept it."""
    rejection = _best_rejection(features, task, weights or stored_weights())
    # A script shell often starts with "something went wrong", which its scripts would remove.
    if rejection is None or (rejection.code is Code.MAINTENANCE and starts_with_script_error(features)):
        rejection = check_empty_page(features) or rejection
    if rejection is not None and rejection.code not in task.skipped_codes:
        return rejection
    return http_evidence.check_home_redirect(task)


def candidates(features: PageFeatures, task: PageTask) -> Iterator[Candidate]:
    """The codes for which the page has any evidence."""
    if features.main_chars > MAX_JUDGED_CHARS:
        return
    folded = FoldedText(features)
    support = None
    for signals in all_signals():
        if evidence := evidence_for(signals, features, folded, task):
            if support is None:
                support = list(supporting_evidence(features, folded))
            evidence += support + evidence_against(signals, features, folded, task)
            is_allowed = signals.code in task.skipped_codes or http_evidence.was_requested(signals, task)
            yield Candidate(signals.code, evidence, is_allowed)


@cache
def stored_weights() -> Weights:
    """The weights in weights.toml, by the name of the evidence."""
    tables = tomllib.loads(files(__package__).joinpath("weights.toml").read_text(encoding="utf-8"))
    return {name: weight for table in tables.values() for name, weight in table.items()}


def _best_rejection(features: PageFeatures, task: PageTask, weights: Weights) -> PageRejection | None:
    """The rejection for the code with the highest score above zero.

    If that code is allowed, it explains the page's wording, and so another code needs conclusive evidence.
    """
    passing = [candidate for candidate in candidates(features, task) if candidate.score(weights) > 0]
    for rank, candidate in enumerate(sorted(passing, key=lambda each: -each.score(weights))):
        is_conclusive = any(item.name in _CONCLUSIVE for item in candidate.evidence)
        if not candidate.is_allowed and (rank == 0 or is_conclusive):
            return PageRejection(candidate.code, _detail(candidate, features, weights))
    return None


def _detail(candidate: Candidate, features: PageFeatures, weights: Weights) -> str:
    """The three weightiest pieces of evidence, and the page's length."""
    described = (item for item in candidate.evidence if item.description)
    strongest = sorted(described, key=lambda item: -weights[item.name] * item.amount)[:3]
    parts = [item.description for item in strongest]
    return "; ".join([*parts, f"it has {features.main_chars} characters of its own text"])
