"""Extracts a product's fields. The price is what a buyer would pay, or else there is a reason for none."""

from collections.abc import Iterable

from fetchline.pages.document import Document
from fetchline.pages.fields.offers import Offer, combine
from fetchline.pages.fields.price_choice import NoPriceError, choose_offer
from fetchline.pages.fields.product_page import ProductPage
from fetchline.pages.fields.shown_details import marked_id, shown_availability, shown_id
from fetchline.pages.fields.structured import Fields
from fetchline.pages.task import PageTask


def read_product(document: Document, task: PageTask) -> tuple[Fields, str | None]:
    """Returns the product's fields, and the reason if a price was withheld."""
    page = ProductPage(document, task)
    try:
        offer, refusal = choose_offer(page), None
    except NoPriceError as error:
        offer, refusal = Offer(), str(error)
    stated = [offer, *map(combine, page.sources)]
    is_product = bool(offer.price or page.is_declared_product or page.buy_buttons)
    found = {
        "id": _stated_id(page, offer) or _id_from_page(page, stated) or (is_product and page.address.as_id()),
        "name": _first(each.name for each in stated) or page.layout.heading_text,
        "price": offer.price,
        "currency": _currency(page, offer, stated),
        "availability": is_product and _availability(page, offer, stated),
    }
    return {name: value for name, value in found.items() if value}, refusal


def _stated_id(page: ProductPage, offer: Offer) -> str | None:
    """The id of the variant that the URL names, or else the product's, or else that of its only variant."""
    if offer.is_named_by_url and offer.variant_id:
        return offer.variant_id
    for offers in (*page.schema_offers, [page.open_graph]):
        if product_id := _first(each.product_id for each in offers):
            return product_id
        if len(variant_ids := {each.variant_id for each in offers} - {None}) == 1:
            return variant_ids.pop()
    return None


def _id_from_page(page: ProductPage, stated: list[Offer]) -> str | None:
    variant_id = _first(each.variant_id for each in stated)
    # The number that a platform gives a variant says less than an id in the page's markup.
    if page.schema_offers:
        return shown_id(page.layout) or variant_id or marked_id(page.layout)
    return shown_id(page.layout) or marked_id(page.layout) or variant_id


def _currency(page: ProductPage, offer: Offer, stated: list[Offer]) -> str | None:
    if offer.currency or not offer.price:
        return _first(each.currency for each in stated)
    shown = [each for each in page.prices.own if each.has_currency]
    same = next((each for each in shown if each.amount == offer.amount), None)
    if same:
        return page.currency_of(same)
    main = page.prices.main
    return page.declared_currency or (page.currency_of(main) if main else None)


def _availability(page: ProductPage, offer: Offer, stated: list[Offer]) -> str | None:
    # What the page says of the product as a whole may not hold for the variant that was asked for.
    if offer.is_named_by_url:
        return offer.availability
    return _first(each.availability for each in stated) or shown_availability(page.layout, page.buy_buttons)


def _first(values: Iterable[str | None]) -> str | None:
    return next(filter(None, values), None)
