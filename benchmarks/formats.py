"""Scores the main content of saved pages against their data sets' own answers, beside other extractors.

    pip install trafilatura rs-trafilatura    # one that is absent is left out
    python benchmarks/formats.py FOLDER [--part tuning|held-out|all]

The score is the mean over pages of word F1, which ignores order and case. Each Chinese or Japanese character
is a word. fetchline is scored on its Markdown, without the links' targets and the images, and the others on
their plain text with default settings, but without the comments under an article.
"""

import argparse
import re
import time
from collections import Counter, defaultdict
from contextlib import suppress
from pathlib import Path
from statistics import mean

from corpus import PARTS, by_site, saved_pages

from fetchline.pages.body import read_body
from fetchline.pages.reading import read_page
from fetchline.pages.task import PageTask

IDEOGRAPHS = "\u3040-\u30ff\u3400-\u9fff"
WORD = re.compile(rf"[{IDEOGRAPHS}]|[^\W_{IDEOGRAPHS}]+")
MARKUP = re.compile(
    r"!\[[^\]]*\]|(?<=\])\((?:[^()]|\([^()]*\))*\)|</?su[bp]>|<br>|(?<=^```)\w+", re.MULTILINE
)


def ours(html, url):
    task = PageTask(
        kind="html",
        utf8=html.encode(),
        final_url=url or "https://site.example/page",
        formats=("markdown",),
        is_clearly_good=True,
    )
    return MARKUP.sub(" ", read_page(task).content["markdown"])


def extractors():
    found = {"fetchline": ours}
    with suppress(ImportError):
        import trafilatura

        found["trafilatura"] = lambda html, url: trafilatura.extract(html, url=url, include_comments=False)
    with suppress(ImportError):
        import rs_trafilatura

        found["rs-trafilatura"] = lambda html, url: rs_trafilatura.extract(html, url=url).main_content
    return found


def decoded(body):
    """Some data sets saved their pages as UTF-8, and left the <meta> that names the old encoding."""
    try:
        return body.decode()
    except UnicodeDecodeError:
        return read_body(body, "text/html").text


def score(text, truth):
    """Precision, recall and F1."""
    got, wanted = (Counter(WORD.findall(each.lower())) for each in (text, truth))
    if not (shared := (got & wanted).total()):
        return (float(got == wanted),) * 3
    return shared / got.total(), shared / wanted.total(), 2 * shared / (got.total() + wanted.total())


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--part", choices=PARTS, default="tuning")
    arguments = parser.parse_args()
    candidates = extractors()
    scores = defaultdict(lambda: defaultdict(list))
    cpu_s = Counter()
    sizes = []
    for page in by_site(saved_pages(arguments.folder), arguments.part):
        if (truth := page.truth().get("main_content")) is None:
            continue
        html = decoded(page.body())
        sizes.append(len(html.encode()))
        for name, extract in candidates.items():
            start = time.process_time()
            text = extract(html, page.url) or ""
            cpu_s[name] += time.process_time() - start
            for group in (page.page_type, "~all"):
                scores[group][name].append(score(text, truth))
    print(f"{'F1 (precision, recall)':24}{'pages':>6}", *(f"{name:>22}" for name in candidates))
    for group, by_name in sorted(scores.items()):
        means = (map(mean, zip(*each, strict=True)) for each in by_name.values())
        cells = (f"{f1:.3f} ({precision:.2f}, {recall:.2f})".rjust(22) for precision, recall, f1 in means)
        print(f"{group.lstrip('~'):24}{len(by_name['fetchline']):6}", *cells)
    times = (f"{seconds * 1000 / len(sizes):22.1f}" for seconds in cpu_s.values())
    print(f"{f'CPU ms, {mean(sizes) / 1000:.0f} KB a page':30}", *times)


if __name__ == "__main__":
    main()
