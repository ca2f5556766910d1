"""Collects the offers that a page's metadata makes for the page's own product."""

import re
from dataclasses import replace
from itertools import islice

from fetchline.pages.document import Document
from fetchline.pages.fields.items import Item, first_scalar, objects, scalar, types_of
from fetchline.pages.fields.layout import ProductLayout, similarity
from fetchline.pages.fields.microdata import microdata_items, rdfa_items
from fetchline.pages.fields.offers import MAX_OFFERS, Offer, clean_id, offers_of
from fetchline.pages.fields.prices import amount_in, stated_currency
from fetchline.pages.fields.shown_prices import ShownPrices

MAX_PRODUCTS = 200

_MAX_SHELL_CHARS = 200
_PRODUCT_TYPE = re.compile(r"(?i)Product(?:Group|Model)?$|^(?:Book|Vehicle|Car)$")
_AVAILABILITY = {
    "instock": "InStock", "availablefororder": "InStock", "oos": "OutOfStock", "outofstock": "OutOfStock",
    "preorder": "PreOrder", "backorder": "BackOrder", "discontinued": "Discontinued",
}  # fmt: skip


def stated_products(document: Document, json_ld: list[Item]) -> list[list[Item]]:
    """The products in JSON-LD, in microdata and in RDFa."""
    products = [item for item in json_ld if _is_product(item)]
    # An offer may also point at its product, where the product does not point at the offer.
    for offer in json_ld:
        for product in objects(offer.get("itemOffered"), 1):
            if len(products) < MAX_PRODUCTS and _is_product(product) and not product.get("offers"):
                products.append(product | {"offers": offer | {"itemOffered": None}})
    notations = (
        products,
        microdata_items(document.tree, _is_product),
        rdfa_items(document.tree, _is_product),
    )
    return [list(islice(items, MAX_PRODUCTS)) for items in notations]


def own_offers(
    products: list[Item], layout: ProductLayout, prices: ShownPrices, titles: list[str]
) -> list[Offer]:
    """The offers of the product that the page is about. There are none if it is about none of these."""
    nested = {id(each) for product in products for each in objects(product.get("hasVariant"), MAX_OFFERS)}
    products = [product for product in products if id(product) not in nested] or products
    headings = list(filter(None, (layout.heading_text, *titles)))
    scores = [_relevance(product, layout, headings) for product in products]
    names = set(filter(None, (scalar(product.get("name")) for product in products)))
    best = max(scores, default=-1)
    if not products or (best <= 0 and len(names) > 1):
        return []
    chosen = [product for product, score in zip(products, scores, strict=True) if score == best]
    # A review widget repeats the product with the exact name and no offers, so the next best may have them.
    if not any(map(_has_offers, chosen)):
        name = scalar(chosen[0].get("name"))
        chosen += [
            product
            for product, score in zip(products, scores, strict=True)
            if 0 <= score < best and similarity(scalar(product.get("name")) or name, name) >= 0.6
        ]
    offers: list[Offer] = []
    for product in chosen:
        if len(offers) < MAX_OFFERS:
            offers += offers_of(product)
    # A product of another page, or one with no word of the titles, is an accessory unless its price is shown.
    is_shell = layout.heading is None or len(layout.text) <= _MAX_SHELL_CHARS
    has_other_name = names and not any(similarity(min(names), text) for text in headings)
    is_shown = prices.main and any(offer.amount == prices.main.amount for offer in offers)
    if (best < 0 or (best == 0 and has_other_name and not is_shell)) and not is_shown:
        return []
    if len({offer.product_id for offer in offers if offer.price} - {None}) > 1:
        # The products are variants that have no group, so none of their ids is the whole product's.
        group = first_scalar(chosen[0], "inProductGroupWithID")
        offers = [
            replace(each, product_id=group, variant_id=each.variant_id or each.product_id) for each in offers
        ]
    return offers


def open_graph_offer(document: Document) -> Offer:
    tags: dict[str, str] = {}
    for node in document.tree.css(
        'meta:is([property^="product:"], [property^="og:"], [name^="product:"], [name^="og:"])'
    ):
        name = node.attrs.get("property") or node.attrs.get("name") or ""
        if content := (node.attrs.get("content") or "").strip():
            tags.setdefault(name.lower().removeprefix("og:").removeprefix("product:"), content)
    currency = stated_currency(tags.get("price:currency") or tags.get("sale_price:currency"))
    amounts = (tags.get(name) for name in ("sale_price:amount", "price:amount"))
    return Offer(
        name=tags.get("title"),
        product_id=clean_id(tags.get("retailer_item_id") or tags.get("sku")),
        price=next((price for price in map(amount_in, amounts) if price and float(price)), None),
        currency=currency,
        availability=_AVAILABILITY.get(
            re.sub("[^a-z]", "", tags.get("availability", "")[-40:].rpartition("/")[2].lower())
        ),
    )


def _is_product(item: Item) -> bool:
    return any(map(_PRODUCT_TYPE.search, types_of(item)))


def _has_offers(product: Item) -> bool:
    return any(product.get(key) for key in ("offers", "hasVariant", "price"))


def _relevance(product: Item, layout: ProductLayout, headings: list[str]) -> int:
    """How well a product's URL and name match the page's. It is negative for another page's product.

    The scale is coarse on purpose. Products that match about as well must tie, so that their prices compete.
    """
    holders = (product, *objects(product.get("offers"), 1))
    urls = [url for each in holders if (url := scalar(each.get("url")))]
    is_here = layout.address.is_this_page(urls[0]) if urls else None
    name, sku = scalar(product.get("name")), scalar(product.get("sku")) or ""
    shares = [(similarity(name, text), similarity(text, name)) for text in headings]
    match = max((of_name * of_heading for of_name, of_heading in shares), default=0)
    has_sku = len(sku) > 3 and any(similarity(sku, text) == 1 for text in headings)
    if is_here is False and name and match <= 0.5 and not has_sku:
        return -1
    if not has_sku and all(max(pair) < 0.6 for pair in shares):
        return 3 * bool(is_here)
    is_variant = any(map(layout.address.has_parameters_of, urls))
    return (4 if match >= 0.9 else 2) + 3 * bool(is_here) + 4 * is_variant
