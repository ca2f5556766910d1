"""Compares ways to make Markdown of a page's main content, on the good pages of a labelled folder.

    pip install trafilatura rs-trafilatura resiliparse    # those that are absent are left out
    python benchmarks/formats.py FOLDER [--part tuning|held-out]

The reference is the element that the page's own author marked as the article's body, on pages with exactly
one. Its marks are removed before any candidate sees the page. Precision and recall are of three-word runs.
"Structure" is the share of the reference's headings, list items, tables, code blocks and links that come out
as such.
"""

import argparse
import gzip
import re
import statistics
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from acceptance import labelled_pages
from selectolax.lexbor import LexborHTMLParser, LexborNode

from fetchline.pages.body import read_body
from fetchline.pages.reading import read_page
from fetchline.pages.task import PageTask

URL = "https://site.example/section/page"
MARKED_BODY = '[itemprop="articleBody"], .entry-content, .post-content, .article-body, .mw-parser-output'
MARKDOWN_OF = {
    "h2, h3": r"^#+ (.*)",
    "li": r"^[\s>]*(?:[-*+•]|\d+\.) (.*)",
    "tr": r"^\s*\|(.*)",
    "pre": r"^\s*```.*\n\s*(.*)",
    "p a[href]": r"\[([^\[\]]*)\]\(<?https?://",
}


def ours(html: str) -> str:
    task = PageTask(
        kind="html", utf8=html.encode(), final_url=URL, formats=("markdown",), is_clearly_good=True
    )
    return read_page(task).content["markdown"]


def candidates() -> dict[str, Callable[[str], str | None]]:
    from html_to_markdown import ConversionOptions, convert

    whole = ConversionOptions(extract_metadata=False, base_url=URL)
    found = {"fetchline": ours, "html-to-markdown alone": lambda html: convert(html, whole).content}
    with suppress(ImportError):
        import trafilatura

        found["trafilatura"] = lambda html: trafilatura.extract(
            html, url=URL, output_format="markdown", include_links=True, include_comments=False
        )
    with suppress(ImportError):
        import rs_trafilatura

        options = {"url": URL, "output_markdown": True, "include_links": True}
        found["rs-trafilatura"] = lambda html: rs_trafilatura.extract(html, **options).content_markdown
    with suppress(ImportError):
        from resiliparse.extract.html2text import extract_plain_text

        found["resiliparse"] = lambda html: extract_plain_text(html, main_content=True)
    return found


def words(text: str) -> list[str]:
    return re.findall(r"[^\W_]+", re.sub(r"!\[[^\]]*\]|(?<=\])\([^)]*\)", " ", text).lower())


def runs(text: str) -> Counter:
    found = words(text)
    return Counter(zip(found, found[1:], found[2:], strict=False))


def with_reference(html: str) -> tuple[str, LexborNode | None]:
    tree = LexborHTMLParser(html)
    marked = tree.css(MARKED_BODY)
    if len(marked) != 1:
        return html, None
    for name in ("class", "itemprop"):
        with suppress(KeyError):
            del marked[0].attrs[name]
    for script in tree.css('script[type="application/ld+json"]'):
        script.decompose()
    unmarked = tree.html
    marked[0].strip_tags(["script", "style", "noscript", "svg"])
    return unmarked, marked[0] if len(words(marked[0].text(separator=" "))) >= 100 else None


def structure_kept(reference: LexborNode, markdown: str) -> list[bool]:
    kept = []
    for selector, pattern in MARKDOWN_OF.items():
        starts = {tuple(words(line)[:1]) for line in re.findall(pattern, markdown, re.MULTILINE)}
        firsts = (tuple(words(node.text(separator=" "))[:1]) for node in reference.css(selector))
        kept += [first in starts for first in firsts if first]
    return kept


def measure(convert: Callable[[str], str | None], pages: list[tuple[str, LexborNode | None]]) -> str:
    precision, recall, structure = [], [], []
    blank, cpu_s = 0, 0.0
    for html, reference in pages:
        start = time.process_time()
        markdown = convert(html) or ""
        cpu_s += time.process_time() - start
        blank += len(words(markdown)) < 10
        if reference is not None:
            got, wanted = runs(markdown), runs(reference.text(separator=" "))
            shared = (got & wanted).total()
            precision.append(shared / max(got.total(), 1))
            recall.append(shared / wanted.total())
            if kept := structure_kept(reference, markdown):
                structure.append(statistics.mean(kept))
    scores = "".join(f"{statistics.mean(each):11.2f}" for each in (precision, recall, structure))
    return f"{scores}{blank:7}{cpu_s * 1000 / len(pages):11.1f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--part", choices=["all", "tuning", "held-out"], default="all")
    arguments = parser.parse_args()
    paths = labelled_pages(arguments.folder, arguments.part)["good"]
    pages = [
        with_reference(read_body(gzip.decompress(path.read_bytes()), "text/html").text) for path in paths
    ]
    print(f"{len(pages)} pages, {sum(reference is not None for _, reference in pages)} with a reference")
    print(f"{'':24}{'precision':>11}{'recall':>11}{'structure':>11}{'blank':>7}{'ms a page':>11}")
    for name, convert in candidates().items():
        print(f"{name:24}{measure(convert, pages)}")


if __name__ == "__main__":
    main()
