"""Extracts an article's fields from JSON-LD, microdata, Open Graph and markup, in that order."""

import re

from fetchline.pages.document import Document
from fetchline.pages.fields.items import Item, types_of
from fetchline.pages.fields.json_ld import json_ld_items
from fetchline.pages.fields.microdata import microdata_items
from fetchline.pages.fields.structured import BODY_KEYS, Fields, article_from
from fetchline.pages.words import collapse_spaces

_ARTICLE_TYPE = re.compile(r"Article$|(?<!Job)Posting$|^Report$")


def article_fields(document: Document) -> Fields:
    """An article's fields. `body` is present only if the metadata has it; else the caller adds it."""
    tree = document.tree
    notations = (filter(_is_article, json_ld_items(tree)), microdata_items(tree, _is_article, BODY_KEYS))
    layers = [article_from(next(items, {})) for items in notations]
    heading = tree.css_first("article h1, main h1") or tree.css_first("h1")
    plain = {
        "title": document.meta("og:title") or (heading and collapse_spaces(heading.text())) or document.title,
        "author": document.meta("author") or document.meta("article:author"),
        "published": document.meta("article:published_time")
        or document.attribute("article time", "datetime"),
    }
    found: Fields = {}
    for layer in (*layers, plain):
        found |= {name: value for name, value in layer.items() if value and name not in found}
    return found


def _is_article(item: Item) -> bool:
    return any(map(_ARTICLE_TYPE.search, types_of(item)))
