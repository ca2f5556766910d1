"""Extracts article and product fields from JSON-LD, microdata, Open Graph and markup, in that order."""

import re
from collections.abc import Iterator
from html import unescape
from typing import Any

from selectolax.lexbor import LexborNode

from fetchline.pages.document import Document
from fetchline.pages.fields.prices import amount_in, currency_in
from fetchline.pages.untyped_json import parse_json_ld
from fetchline.pages.words import collapse_spaces

Fields = dict[str, Any]

REQUIRED = {"article": ("title", "body"), "product": ("id", "currency", "price")}
_SCHEMA_TYPES = {
    "article": re.compile(r"Article$|Posting$|^Report$"),
    "product": re.compile(r"Product(?:Group|Model)?$|^(?:Book|Vehicle|Car)$"),
}
_ID_KEYS = (
    "sku",
    "productID",
    "mpn",
    "gtin13",
    "gtin",
    "gtin12",
    "gtin14",
    "gtin8",
    "isbn",
    "productGroupID",
)
_ID_MARKUP = {
    "[data-sku]": "data-sku",
    ".sku, #sku, .product-sku, .product-id, #product-id": None,
    "[data-product-id]": "data-product-id",
    "[data-productid]": "data-productid",
    'input[name="sku" i], input[name="product_id" i]': "value",
    'input[name="productid" i], [name="add-to-cart"]': "value",
}
_ID_LABEL = re.compile(r"(?i)^(?:sku|id|item|ref|art\w*)[\s.-]*(?:no|nr|number)?\.?\s*[:#]\s*")
_PRICE_MARKUP = '[class*="price" i], [id*="price" i], [data-price]'
_NOT_THE_PRICE = re.compile(r"(?i)(?<![a-z])(?:old|was|compare|strike|cart|shipping|related|rrp|msrp)")
_TAG = re.compile(r"<[^<>]*>")


def article_fields(document: Document) -> Fields:
    """An article's fields. `body` is present only if the metadata has it; else the caller adds it."""
    items = _items(document, "article")
    found = _merge([article_from(item) for item in items[:2]])
    heading = document.tree.css_first("article h1, main h1") or document.tree.css_first("h1")
    plain = {
        "title": document.meta("og:title") or (heading and collapse_spaces(heading.text())) or document.title,
        "author": document.meta("author") or document.meta("article:author"),
        "published": document.meta("article:published_time")
        or document.attribute("article time", "datetime"),
    }
    return _merge([found, plain])


def product_fields(document: Document) -> Fields:
    """A product's fields. Plain markup is searched only if the metadata lacks a required one."""
    # Only the first product in each notation is read, because later ones are accessories and suggestions.
    offers = [product_from(item) for item in _items(document, "product")]
    meta = document.meta
    offers.append(
        {
            "id": meta("product:retailer_item_id") or meta("product:sku") or meta("og:sku"),
            "name": meta("og:title"),
            "price": amount_in(meta("product:price:amount") or meta("og:price:amount")),
            "currency": currency_in(meta("product:price:currency") or meta("og:price:currency")),
        }
    )
    found = _merge(offers)
    if all(name in found for name in REQUIRED["product"]):
        return found
    return _merge([found, _product_from_markup(document)])


def article_from(item: Fields) -> Fields:
    """Maps a schema.org item or a JSON object to an article's fields."""
    author = _first(item.get("author"))
    body = _scalar(item.get("articleBody") or item.get("body") or item.get("text") or item.get("content"))
    return {
        "title": _scalar(item.get("headline") or item.get("title") or item.get("name")),
        "body": body and collapse_spaces(_TAG.sub(" ", body)),
        "author": _scalar(author.get("name") if isinstance(author, dict) else author),
        "published": _scalar(item.get("datePublished")),
    }


def product_from(item: Fields) -> Fields:
    """Maps a schema.org item or a JSON object to a product's fields."""
    variant = _first_object(item.get("hasVariant"))
    offer = _first_object(item.get("offers")) or _first_object(variant.get("offers"))
    layers = (offer, _first_object(offer.get("priceSpecification")), _first_object(offer.get("offers")), item)
    prices = (_scalar(layer.get(key)) for key in ("price", "lowPrice") for layer in layers)
    currencies = (_scalar(layer.get(key)) for key in ("priceCurrency", "currency") for layer in layers)
    ids = (_scalar(layer.get(key)) for layer in (item, offer, variant) for key in (*_ID_KEYS, "id"))
    price = next(filter(None, prices), None)
    return {
        "id": next(filter(None, ids), None),
        "name": _scalar(item.get("name")),
        "price": amount_in(price, is_machine_readable=True),
        "currency": currency_in(next(filter(None, currencies), price)),
        "availability": (_scalar(offer.get("availability")) or "").rpartition("/")[2],
    }


def _items(document: Document, kind: str) -> list[Fields]:
    """The first item of the kind in JSON-LD, and the first in microdata."""
    json_ld = next((item for item in _json_ld(document) if _has_type(item.get("@type"), kind)), None)
    scopes = document.tree.css("[itemscope][itemtype]")
    scope = next((node for node in scopes if _has_type(node.attrs.get("itemtype"), kind)), None)
    return [item for item in (json_ld, scope and _microdata(scope, 0)) if item]


def _has_type(declared: Any, kind: str) -> bool:
    names = declared if isinstance(declared, list) else [declared]
    return any(
        isinstance(name, str)
        and _SCHEMA_TYPES[kind].search(name.strip().rpartition("/")[2])
        and "JobPosting" not in name
        for name in names
    )


def _json_ld(document: Document) -> Iterator[Fields]:
    """Yields the objects in the page's JSON-LD scripts, with those in `@graph` and similar wrappers."""
    for script in document.tree.css('script[type*="ld+json" i]'):
        text = re.sub(
            r"^\W*CDATA\[\s*(?:\*/)?|^<!--|(?:/[/*]\s*)?\]\]>\W*$|-->$|;$", "", script.text().strip()
        )
        pending = [parse_json_ld(text)]
        for value in pending:
            if isinstance(value, list):
                pending += value
            elif isinstance(value, dict):
                yield value
                pending += [value[key] for key in ("@graph", "mainEntity", "object") if key in value]


def _microdata(scope: LexborNode, depth: int) -> Fields:
    """The properties of an `itemscope` element, in the shape that JSON-LD would give them."""
    item: Fields = {}
    pending = list(scope.iter())[::-1]
    while pending:
        node = pending.pop()
        attributes = node.attributes if node.is_element_node else {}
        is_scope = "itemscope" in attributes
        for name in (attributes.get("itemprop") or "").split()[:4]:
            if name in item:
                continue
            if is_scope and depth < 3:
                item[name] = _microdata(node, depth + 1)
            else:
                stated = (attributes.get(key) for key in ("content", "datetime", "value"))
                link = attributes.get("href") if node.tag == "link" else None
                item[name] = next(filter(None, stated), link) or node.text(
                    separator=" " * (name == "articleBody")
                )
        if not is_scope:
            pending += list(node.iter())[::-1]
    return item


def _product_from_markup(document: Document) -> Fields:
    heading = document.tree.css_first("h1")
    found: Fields = {"name": heading and collapse_spaces(heading.text())}
    for selector, attribute in _ID_MARKUP.items():
        if (node := document.tree.css_first(selector)) and not found.get("id"):
            text = collapse_spaces((node.attrs.get(attribute) or "") if attribute else node.text())
            found["id"] = _ID_LABEL.sub("", text) if len(text) < 80 else None
    for node in document.tree.css(_PRICE_MARKUP)[:50]:
        if _NOT_THE_PRICE.search(node.attrs.get("class") or "") or node.css_matches(
            ":is(del, s, nav *, del *, s *)"
        ):
            continue
        text = collapse_spaces(node.text())
        price = amount_in(node.attrs.get("data-price") or text)
        currency = currency_in(node.attrs.get("data-currency") or text) or _page_currency(document)
        if len(text) < 40 and price and float(price) > 0:
            return found | {"price": price, "currency": currency}
    return found


def _page_currency(document: Document) -> str | None:
    node = document.tree.css_first('.currency, [itemprop="priceCurrency"], [data-currency]')
    return (
        currency_in(node.attrs.get("content") or node.attrs.get("data-currency") or node.text())
        if node
        else None
    )


def _merge(layers: list[Fields]) -> Fields:
    """Merges fields, taking each from the first layer in which it has a value."""
    found: Fields = {}
    for layer in layers:
        found |= {name: value for name, value in layer.items() if value and name not in found}
    return found


def _first(value: Any) -> Any:
    return next(iter(value), None) if isinstance(value, list) else value


def _first_object(value: Any) -> Fields:
    value = _first(value)
    return value if isinstance(value, dict) else {}


def _scalar(value: Any) -> str | None:
    """A string or a number, or the first of a list, as clean text. None for any other value."""
    value = _first(value)
    if isinstance(value, bool) or not isinstance(value, str | int | float):
        return None
    return collapse_spaces(unescape(str(value))) or None
