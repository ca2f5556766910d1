"""Maps a schema.org item, or the object in a JSON body, to the fields of an article or a product."""

import re
from dataclasses import replace
from typing import Any

from fetchline.pages.fields.items import Item, as_list, first_scalar, scalar
from fetchline.pages.fields.offers import combine, offers_of
from fetchline.pages.fields.price_choice import NoPriceError, choose_stated_offer
from fetchline.pages.fields.prices import currency_in
from fetchline.pages.fields.variants import PageAddress
from fetchline.pages.task import PageTask
from fetchline.pages.words import collapse_spaces

Fields = dict[str, Any]

REQUIRED = {"article": ("title", "body"), "product": ("id", "currency", "price")}
BODY_KEYS = ("articleBody", "body", "text", "content")
_TAG = re.compile(r"<(?:/?[A-Za-z]|[!?])[^<>]*>")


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


def product_from(item: Item, task: PageTask) -> tuple[Fields, str | None]:
    """A product's fields, with None for each that the item lacks, and the reason if a price was withheld."""
    offers = offers_of(item)
    address = PageAddress(task.final_url, task.requested_url, None)
    try:
        offer, refusal = choose_stated_offer(address, offers), None
    except NoPriceError as error:
        offer, refusal = replace(combine(offers), price=None, availability=None), str(error)
    return {
        "id": (offer.is_named_by_url and offer.variant_id) or offer.product_id or offer.variant_id,
        "name": offer.name,
        "price": offer.price,
        "currency": currency_in(offer.currency, host=address.host),
        "availability": offer.availability,
    }, refusal
