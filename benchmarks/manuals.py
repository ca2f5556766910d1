"""Counts the pages of a manual whose Markdown lacks a paragraph or a code block.

    python benchmarks/manuals.py FOLDER... [--content CSS] [--sample N] [--show]

The reference is every <p> and <pre> in the element where the manual's generator puts what the author wrote.
It is read from the untouched page, with none of fetchline's rules, so closed tabs count too. One is lost if
its letters and digits do not stand together in the rendered Markdown, as often as they do in the page.
"""

import argparse
import random
import re
from collections import Counter
from pathlib import Path

from markdown_it import MarkdownIt
from selectolax.lexbor import LexborHTMLParser

from fetchline.pages.body import read_body
from fetchline.pages.reading import read_page
from fetchline.pages.task import PageTask

# The first selector that matches is the content. The last serves DocBook and Texinfo, which have no wrapper.
CONTENT = {
    "Material for MkDocs": "article.md-content__inner",
    "Docusaurus": ".theme-doc-markdown",
    "VitePress": ".vp-doc",
    "Sphinx and MkDocs": "div[role=main], #yui-main",
    "mdBook, rustdoc and Javadoc": "main",
    "Doxygen": "div.contents",
    "AsciiDoc": "#header ~ #content",
    "others": "body",
}
# What generators add to the author's text: navigation, permalinks, line numbers and the site's footer.
GENERATED = (
    "script, style, button, .navheader, .navfooter, div.header, .nav-panel, a.headerlink, .linenos, .lineno, "
    ".source-line-no, body > footer"
)
RENDERER = MarkdownIt().enable(["table", "strikethrough"])


def letters(text):
    return re.sub(r"[\W_]+", "", text)


def reference(html, content):
    tree = LexborHTMLParser(html)
    root = next(filter(None, map(tree.css_first, [content] if content else CONTENT.values())), None)
    if root is None:
        return Counter()
    for node in root.css(GENERATED):
        node.decompose(recursive=False)
    return Counter(filter(None, (letters(node.text()) for node in root.css("p, pre, div.fragment"))))


def markdown_of(html):
    task = PageTask(
        kind="html",
        utf8=html.encode(),
        final_url="https://manual.example/page.html",
        formats=("markdown",),
        is_clearly_good=True,
    )
    return read_page(task).content["markdown"]


def lost_from(html, wanted):
    got = letters(LexborHTMLParser(RENDERER.render(markdown_of(html))).text())
    return [text for text, count in wanted.items() if got.count(text) < count]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folders", type=Path, nargs="+")
    parser.add_argument("--content", help="a selector for the content, for a generator that is not listed")
    parser.add_argument("--sample", type=int, help="read at most this many pages of each folder")
    parser.add_argument("--show", action="store_true", help="print the start of what each page lost")
    arguments = parser.parse_args()
    for folder in arguments.folders:
        paths = sorted(path for path in folder.rglob("*.html") if path.is_file())
        random.Random(0).shuffle(paths)
        pages = blocks = pages_with_loss = 0
        for path in paths[: arguments.sample]:
            html = read_body(path.read_bytes(), "text/html").text
            if not (wanted := reference(html, arguments.content)):
                continue
            lost = lost_from(html, wanted)
            pages, blocks, pages_with_loss = pages + 1, blocks + wanted.total(), pages_with_loss + bool(lost)
            if lost and arguments.show:
                print(f"  {path.relative_to(folder)} lost {len(lost)}: {[text[:60] for text in lost[:2]]}")
        print(f"{folder}: {pages_with_loss} of {pages} pages lose any of {blocks} paragraphs and code blocks")


if __name__ == "__main__":
    main()
