"""Maps a schema.org item, or the object in a JSON body, to the fields of an article or a product."""

import re
from typing import Any

from fetchline.pages.fields.items import Item, as_list, first_scalar, scalar
from fetchline.pages.fields.offers import combine, offers_of
from fetchline.pages.words import collapse_spaces

Fields = dict[str, Any]

REQUIRED = {"article": ("title", "body"), "product": ("id", "currency", "price")}
BODY_KEYS = ("articleBody", "body", "text", "content")
_TAG = re.compile(r"<[^<>]*>")


def article_from(item: Item) -> Fields:
    """An article's fields, with None for each that the item lacks."""
    author = next(iter(as_list(item.get("author"))), None)
    body = next(filter(None, (scalar(item.get(key), None) for key in BODY_KEYS)), None)
    return {
        "title": first_scalar(item, "headline", "title", "name"),
        "body": body and collapse_spaces(_TAG.sub(" ", body)),
        "author": scalar(author.get("name") if isinstance(author, dict) else author),
        "published": scalar(item.get("datePublished")),
    }


def product_from(item: Item) -> Fields:
    """A product's fields, with None for each that the item lacks. Offers that disagree give no price."""
    offer = combine(offers_of(item))
    return {
        "id": offer.product_id or offer.variant_id,
        "name": offer.name,
        "price": offer.price,
        "currency": offer.currency,
        "availability": offer.availability,
    }
