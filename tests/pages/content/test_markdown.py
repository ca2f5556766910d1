"""Markdown, read back by an independent parser, says what its source said."""

import random
from html import escape

import pytest
from markdown_it import MarkdownIt
from selectolax.lexbor import LexborHTMLParser

from fetchline.messages.request import Extract
from fetchline.pages.content.clean_html import clean_html
from fetchline.pages.content.formatted_reader import read_blocks
from fetchline.pages.content.markdown import markdown

PARSER = MarkdownIt("commonmark", {"maxNesting": 100}).enable(["table", "strikethrough"])
PIECES = [
    *"*_`~\\[]()<>!#&|-+=:.\"'é水",
    *("**", "~~", "```", "---", "<b>", "&amp;", "&#35;", "amp;", "[a]:", "](", "1. ", "2) "),
    *("# ", "- ", "> ", "a", "weir", " 12 ", " 3.5 ", " ", " ", " ", " "),
]  # fmt: skip
BLOCK_TAGS = "p, h2, li, blockquote, pre, td, th, br"


def text(rng):
    return escape("".join(rng.choices(PIECES, k=rng.randint(1, 4))))


def inline(rng, tags=("b", "i", "s", "code", "a", "span", "sub")):
    parts = []
    for _ in range(rng.randint(1, 4)):
        roll = rng.random()
        if roll < 0.4 and tags:
            tag = rng.choice(tags)
            href = f' href="/{text(rng).strip()}x"' if tag == "a" else ""
            parts.append(f"<{tag}{href}>{inline(rng, [each for each in tags if each != tag][:4])}</{tag}>")
        else:
            parts.append("<br>" if roll > 0.93 else text(rng))
    return "".join(parts)


def block(rng, depth=0):
    def blocks():
        return "".join(block(rng, depth + 1) for _ in range(rng.randint(1, 2)))

    match rng.randrange(8 if depth < 3 else 5):
        case 0:
            return f"<h2>{inline(rng)}</h2>"
        case 1:
            lines = (rng.choice(["", "  ", "\t"]) + text(rng) for _ in range(rng.randint(0, 3)))
            return "<pre>x\n" + "\n".join(lines) + "x</pre>"
        case 2:
            rows = ("".join(f"<{tag}>{inline(rng)}x</{tag}>" for _ in range(2)) for tag in ("th", "td"))
            return f"<table><tr>{'<tr>'.join(rows)}</table>"
        case 5:
            return f"<blockquote>{blocks()}</blockquote>"
        case 6:
            return f"<ul><li>{blocks()}<li>{blocks()}</ul>"
        case 7:
            return f"<ol start={rng.choice([1, 9, 99])}><li><p>x</p>{blocks()}<li><p>x</p></ol>"
    return f"<p>{inline(rng)}</p>"


def facts(html):
    """The words, code, cells and list numbers of some HTML."""
    tree = LexborHTMLParser(html)
    code = [pre.text().rstrip("\n") for pre in tree.css("pre")]
    for node in tree.css(BLOCK_TAGS):
        node.insert_before(" ")
        node.insert_after(" ")
    return {
        "words": tree.body.text().split(),
        "code": code,
        "cells": [[cell.text().split() for cell in row.iter()] for row in tree.css("tr")],
        "numbers": [(each.attrs.get("start", "1"), len(list(each.iter()))) for each in tree.css("ol")],
    }


@pytest.mark.parametrize("seed", range(2))
def test_random_pages_keep_their_words_code_cells_and_numbers(seed):
    rng = random.Random(seed)
    for _ in range(100):
        source = block(rng) + block(rng)
        blocks = read_blocks([LexborHTMLParser(source).body], "https://shop.test/", Extract())
        written, expected = markdown(blocks), facts(source)
        assert facts(PARSER.render(written)) == expected, f"{source}\n{written}"
        assert facts(clean_html(blocks)) == expected, source
