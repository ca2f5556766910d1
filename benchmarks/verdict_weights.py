"""Fits the verdict's weights, and tests the fit on collections that were left out of it.

    python -m benchmarks.verdict_weights CORPUS [--also FOLDER ...] [--manuals FOLDER ...] [--write]

The pages are the tuning part of CORPUS and all of each `--also` folder, in the form that corpus.py reads, the
HTML files under each `--manuals` folder, which are all good, and the samples of the verdict's tests. The
model is a logistic regression with a row for each code that a page has evidence of. It needs SciPy.
"""

import argparse
import dataclasses
import re
import tomllib
from collections import Counter
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit

from benchmarks.acceptance import CODE_OF_LABEL
from benchmarks.corpus import by_collection, saved_pages
from fetchline.pages.body import read_body
from fetchline.pages.document import Document
from fetchline.pages.task import PageTask
from fetchline.pages.verdict import judge
from fetchline.pages.verdict.features import PageFeatures, page_features
from tests.support.pages import samples

WEIGHTS_FILE = Path(judge.__file__).with_name("weights.toml")
TABLES = tomllib.loads(WEIGHTS_FILE.read_text(encoding="utf-8"))
BOUNDS = {"start": (None, None), "for": (0, None), "support": (0, None), "against": (None, 0)}
"""Evidence may not count for the opposite of what it means, however a small corpus happens to fall."""
NAMES = [name for table in BOUNDS for name in TABLES[table]]
PRIORS = {"start": 0, "for": 4, "support": 1, "against": -2}
"""The L2 penalty pulls each weight towards its table's value here, so that rare evidence still counts."""
PENALTY = 0.3
SHORTENED_CHARS = (150, 400, 900)
SAMPLES = "samples"
TASK = PageTask(kind="html", utf8=b"")


class Example(NamedTuple):
    name: str
    collection: str
    label: str
    features: PageFeatures
    is_copy: bool = False


def example(name, collection, label, data):
    utf8 = read_body(data, "text/html").utf8
    return Example(
        name, collection, CODE_OF_LABEL.get(label, label), page_features(Document(utf8, None), utf8)
    )


def sample_examples():
    return [
        example(sample.id, SAMPLES, "good" if kind == "good" else sample.values[0], sample.values[1].encode())
        for kind in ("good", "bad")
        for sample in samples(kind)
    ]


def shortened(examples):
    """Yields two short copies of each good page, because corpora have few short pages.

    One keeps the start of the text and all else. The other is a bare page with the title and a later passage.
    """
    for number, page in enumerate(examples):
        chars, features = SHORTENED_CHARS[number % len(SHORTENED_CHARS)], page.features
        if page.label != "good" or features.main_chars <= chars:
            continue
        start = _cut(features.lines, chars)
        subheadings = [text for text in features.subheadings if text in start]
        passage = _cut([line for line in features.lines[len(start) :] if len(line) > 60], chars // 2)
        bare = PageFeatures(title=features.title, lines=passage, visible_chars=chars // 2, has_few_links=True)
        for copy in (dataclasses.replace(features, lines=start, subheadings=subheadings), bare):
            copy.own_chars = copy.main_chars = chars // 2 if copy is bare else chars
            yield page._replace(features=copy, is_copy=True)


def disguised(examples):
    """Yields two copies of each bad page with less evidence, because the signals were written for the page.

    One has a site's layout and title around the message. The other has the title, and no known wording.
    """
    for page in examples:
        features = dataclasses.replace(page.features, markup=b"")
        if page.label != "good" and features.lines:
            for changes in (
                {"title": "Site", "has_few_links": False},
                {"h1": [], "subheadings": [], "lines": []},
            ):
                yield page._replace(features=dataclasses.replace(features, **changes), is_copy=True)


def _cut(lines, chars):
    kept = []
    for line in lines:
        if chars > 0:
            kept.append(line[:chars])
            chars -= len(line)
    return kept


def training_rows(examples):
    """Yields a row for each code that a good page has evidence of, and for a bad page's own code."""
    for page in examples:
        for candidate in judge.candidates(page.features, TASK):
            if page.label in ("good", candidate.code.partition(".")[2]):
                amounts = Counter(bias=1)
                for item in candidate.evidence:
                    amounts[item.name] += item.amount
                yield page, [amounts[name] for name in NAMES]


def fit(rows):
    """The weights that minimise the penalised log loss."""
    amounts = np.array([row for _, row in rows])
    signs = np.array([-1 if page.label == "good" else 1 for page, _ in rows])
    importance = np.array([_importance(page) for page, _ in rows])
    penalties = np.array([0 if name == "bias" else PENALTY for name in NAMES])
    priors = np.array([PRIORS[table] for table in BOUNDS for _ in TABLES[table]])

    def loss_and_gradient(weights):
        margins = signs * (amounts @ weights)
        loss = importance @ np.logaddexp(0, -margins) + penalties @ (weights - priors) ** 2 / 2
        return loss, penalties * (weights - priors) - amounts.T @ (importance * signs * expit(-margins))

    bounds = [BOUNDS[table] for table in BOUNDS for _ in TABLES[table]]
    weights = minimize(loss_and_gradient, np.zeros(len(NAMES)), jac=True, bounds=bounds).x
    return {
        name: round(float(weight), 2) + 0.0 for name, weight in zip(NAMES, weights, strict=True)
    } | TABLES["fixed"]


def _importance(page):
    """A sample stands for a whole kind of page, and a copy may have lost what made it good or bad.

    Stopping a good page is the worse error, so good pages count twice.
    """
    importance = 0.3 if page.is_copy else 6 if page.collection == SAMPLES else 1
    return importance * (2 if page.label == "good" else 1)


def cross_validated(examples, rows):
    """Yields each real page with its rejection, under weights that were fitted without its collection."""
    for collection in sorted({page.collection for page in examples} - {SAMPLES}):
        weights = fit([(page, row) for page, row in rows if page.collection != collection])
        for page in examples:
            if page.collection == collection:
                yield page, judge.judge(page.features, TASK, weights)


def report(heading, verdicts):
    total, right = Counter(), Counter()
    print(heading)
    for page, rejection in verdicts:
        kind = "good, kept" if page.label == "good" else "bad, stopped"
        total[kind] += 1
        if (rejection is None) == (page.label == "good"):
            right[kind] += 1
        else:
            print(f"  {page.name} ({page.label}): {rejection.detail if rejection else 'kept'}")
    for kind in sorted(total):
        print(f"  {kind}: {right[kind]} of {total[kind]}")


def write(weights):
    """Replaces the numbers in the file, and keeps its comments."""

    def line(found):
        setting = f"{found[1]} = {weights[found[1]]}"
        return f"{setting:31}{found[2]}" if found[2] else setting

    text = WEIGHTS_FILE.read_text(encoding="utf-8")
    WEIGHTS_FILE.write_text(re.sub(r"(?m)^(\w+) = \S+ *(#.*)?$", line, text), encoding="utf-8")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("--also", type=Path, nargs="*", default=[])
    parser.add_argument("--manuals", type=Path, nargs="*", default=[])
    parser.add_argument("--write", action="store_true", help="store the weights in weights.toml")
    arguments = parser.parse_args()
    pages = by_collection(saved_pages(arguments.corpus), "tuning")
    pages += [page for folder in arguments.also for page in saved_pages(folder)]
    real = [
        example(page.path.name, page.collection, page.label, page.body())
        for page in pages
        if page.label != "unlabelled"
    ]
    real += [
        example(str(path), str(folder), "good", path.read_bytes())
        for folder in arguments.manuals
        for path in sorted(folder.rglob("*.html"))
    ]
    written = sample_examples()
    rows = list(training_rows([*real, *written, *shortened(real), *disguised(real + written)]))
    report("Each collection left out of the fit in turn", cross_validated(real, rows))
    weights = fit(rows)
    for heading, examples in (("Fitted on all", real), ("The samples", written)):
        report(heading, ((page, judge.judge(page.features, TASK, weights)) for page in examples))
    if arguments.write:
        write(weights)


if __name__ == "__main__":
    main()
