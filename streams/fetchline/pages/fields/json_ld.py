"""Reads a page's JSON-LD, with the syntax errors that sites leave in it."""

import re
from html import unescape
from typing import Any

from selectolax.lexbor import LexborHTMLParser

from fetchline.pages.fields.items import Item, as_list, objects
from fetchline.pages.untyped_json import parse_json_ld

_WRAPPERS = ("@graph", "mainEntity", "object")
_REFERENCES = (
    "mainEntity", "author", "offers", "hasVariant", "isVariantOf", "priceSpecification", "itemOffered",
)  # fmt: skip
_MARKERS = re.compile(r"(?://[ \t]?)?<!\[CDATA\[|<!--|(?:\]\]|--)(?:>|&gt;)")
# A quotation mark ends a string only before punctuation or a line's end, so `"a 12" pan"` is one string.
_TOKEN = re.compile(
    r"""
    "(?P<double>(?:[^"\\]++|\\.|"(?![ \t]*+(?:[:}\]\r\n]|/[/*]|,\s*+(?:["'{}\[\]/,]|\w++\s*+:)|\Z)))*+)"?
    | '(?P<single>(?:[^'\\]++|\\.)*+)'?
    | //[^\n]*+ | /\*.*?(?:\*/|\Z)
    | (?P<mark>[{}\[\]:,])
    | (?P<word>(?:(?<=:)|(?<=:\s))[\d.]++(?:,\d[\d.]*+)++ | [^\s"'{}\[\]:,;/]++)
    """,
    re.VERBOSE | re.DOTALL,
)
_ESCAPE_OR_QUOTE = re.compile(r"""(\\(?:["\\/bfnrt]|u[0-9a-fA-F]{4}))|\\(')|(["\\])""")
_MAX_REPAIRED_CHARS = 1_000_000
_MAX_SCRIPTS = 500


def json_ld_items(tree: LexborHTMLParser) -> list[Item]:
    """The page's top-level items, with those in `@graph` and `mainEntity`. `@id` references are resolved."""
    pending = []
    room = _MAX_REPAIRED_CHARS
    for script in tree.css('script[type*="ld+json" i]')[:_MAX_SCRIPTS]:
        text = script.text()
        value = parse_json_ld(text)
        if value is None and len(text) <= room:
            room -= len(text)
            value = parse_json_ld(_repair(text))
        pending += objects(value)
    _resolve_references(pending)
    items: dict[int, Item] = {}
    for item in pending:
        if id(item) not in items:
            items[id(item)] = item
            pending += [inner for key in _WRAPPERS if key in item for inner in objects(item[key])]
    return list(items.values())


def _repair(text: str) -> str:
    """Rewrites a script as a JSON array of the values in it. A script that is cut short stays invalid.

    This mends comments, CDATA markers, HTML escapes, missing and extra commas, and wrong quoting.
    """
    if sum(map(text.count, ("&quot;", "&#34;", "&#034;", "&#x22;"))) > text.count('"'):
        text = unescape(text)
    parts = ["["]
    depth = 0
    is_after_value = False
    for token in _TOKEN.finditer(_MARKERS.sub("", text)):
        kind, mark = token.lastgroup, token["mark"]
        if kind is None or (depth == 0 and mark not in ("{", "[")):
            continue
        if mark in (",", "}", "]") and parts[-1] == ":":
            parts.append("null")
            is_after_value = True
        if mark == ",":
            continue
        if is_after_value and mark not in (":", "}", "]"):
            parts.append(",")
        is_after_value = mark not in ("{", "[", ":")
        depth += (mark in ("{", "[")) - (mark in ("}", "]"))
        if token["word"] in ("null", "undefined", "None"):
            parts.append("null")
        else:
            parts.append(mark or f'"{_ESCAPE_OR_QUOTE.sub(_escape, token[kind])}"')
    return "".join(parts) + "]"


def _escape(match: re.Match[str]) -> str:
    return match[1] or match[2] or f"\\{match[3]}"


def _resolve_references(roots: list[Item]) -> None:
    """Replaces each reference with the item that has its `@id`, in place. The result may have cycles."""
    items = list(roots)
    for item in items:
        items += [
            inner for value in item.values() if isinstance(value, dict | list) for inner in objects(value)
        ]
    by_id: dict[str, Item] = {}
    for item in items:
        if isinstance(name := item.get("@id"), str) and not _is_reference(item):
            by_id.setdefault(name, item)

    def resolve(value: Any) -> Any:
        name = value.get("@id") if isinstance(value, dict) and _is_reference(value) else value
        return by_id.get(name, value) if isinstance(name, str) else value

    for item in items if by_id else ():
        for key in _REFERENCES:
            if key in item:
                item[key] = [resolve(value) for value in as_list(item[key])]


def _is_reference(item: Item) -> bool:
    return len(item) <= 2 and item.keys() <= {"@id", "@type"}
