"""Chooses the offer that a buyer would get at the page's URL, or says why none can be trusted."""

from collections.abc import Callable
from dataclasses import replace
from decimal import Decimal

from fetchline.pages.fields.marks import Mark
from fetchline.pages.fields.offers import Offer, applicable, combine, distinct_prices
from fetchline.pages.fields.product_page import ProductPage
from fetchline.pages.fields.shown_details import marked_id, shown_id
from fetchline.pages.fields.shown_prices import ShownPrice
from fetchline.pages.fields.variants import PageAddress
from fetchline.pages.words import quote


class NoPriceError(Exception):
    """The page has prices, and none of them is sure to be the one that was asked for."""


def choose_offer(page: ProductPage) -> Offer:
    """Returns the offer, which is empty if the page has no price at all. Raises `NoPriceError`."""
    # Most shops write 0 for a price that they do not have.
    is_free = page.prices.says_free()

    def has_price(offers: list[Offer]) -> bool:
        return any(offer.amount or (offer.price and is_free) for offer in offers)

    sources = list(filter(has_price, page.sources))
    if not sources:
        return _offer_from_text(page)
    if offers := _named_offers(page.address, sources, has_price):
        offer = replace(_single_offer(page, offers), is_named_by_url=True)
        return _check_against_page(page, offer, [each for source in sources for each in source])
    return _check_against_page(page, _single_offer(page, sources[0]), list(map(combine, sources[1:])))


def choose_stated_offer(address: PageAddress, offers: list[Offer]) -> Offer:
    """Returns the offer for the URL where there is no page to check it against. Raises `NoPriceError`."""

    def has_price(offers: list[Offer]) -> bool:
        return any(offer.price for offer in offers)

    named = _named_offers(address, [offers], has_price) if has_price(offers) else None
    offers = applicable(named or offers)
    if len(prices := distinct_prices(offers)) > 1:
        raise _several_prices(prices)
    return replace(combine(offers), is_named_by_url=bool(named))


def _named_offers(
    address: PageAddress, sources: list[list[Offer]], has_price: Callable[[list[Offer]], bool]
) -> list[Offer] | None:
    """The offers for the variant that the URL names, or None if it singles out none of them."""
    named = [offers for source in sources if (offers := address.named_offers(source)) is not None]
    if offers := next(filter(has_price, named), None):
        return offers
    variant = address.variant
    if named:
        raise NoPriceError(f"the page has no offer for {quote(variant) if variant else 'this variant'}")
    if variant and any(len(distinct_prices(applicable(source))) > 1 for source in sources):
        raise NoPriceError(f"its offers differ, and none is marked as {quote(variant)}")
    return None


def _single_offer(page: ProductPage, offers: list[Offer]) -> Offer:
    """The offers as one. If their prices differ, the price that the page shows decides."""
    offers = applicable(offers)
    prices = distinct_prices(offers)
    if len(prices) == 1:
        return combine(offers)
    shown = page.prices.main
    if shown and page.prices.is_single(shown):
        matching = [
            offer if offer.high_price is None else replace(offer, price=shown.price, high_price=None)
            for offer in offers
            if offer.price
            and Decimal(offer.price) <= shown.amount <= Decimal(offer.high_price or offer.price)
        ]
        matching = [offer for offer in matching if offer.currency == page.currency_of(shown)] or matching
        if len(distinct_prices(matching)) == 1:
            return combine(matching)
    raise _several_prices(prices)


def _several_prices(prices: list[str]) -> NoPriceError:
    listed = ", ".join(prices[:4]) + (", …" if len(prices) > 4 else "")
    return NoPriceError(f"it is offered at several prices ({listed}), and the URL does not name one")


def _check_against_page(page: ProductPage, offer: Offer, others: list[Offer]) -> Offer:
    """Corrects or refuses a stated price that the page contradicts. `others` are other stated offers."""
    assert offer.price is not None
    prices, shown, amount = page.prices, page.prices.main, Decimal(offer.price)
    if shown and shown.amount != amount and _is_comparable(page, shown, offer):
        is_stated_too = any(other.amount == shown.amount for other in others)
        is_reduced = shown.amount < amount and prices.is_struck_out(amount)
        if offer.is_named_by_url:
            # Until a script has run, many pages show their default variant whatever the URL names.
            if is_reduced and not is_stated_too:
                return replace(offer, price=shown.price)
        elif is_reduced or is_stated_too:
            return replace(offer, price=shown.price)
        elif _contradicts(page, shown, offer.price):
            if offer.is_expired:
                return replace(offer, price=shown.price)
            raise NoPriceError(f"its metadata says {offer.price}, but the page shows {quote(shown.text)}")
    # Many shops never renew the date, so an expired price still counts if the page shows it.
    if offer.is_expired and not prices.mentions(offer.price):
        raise NoPriceError(f"its offer at {offer.price} is not valid today, and the page does not show it")
    return offer


def _is_comparable(page: ProductPage, shown: ShownPrice, offer: Offer) -> bool:
    return page.prices.is_single(shown) and offer.currency in (None, page.currency_of(shown))


def _contradicts(page: ProductPage, shown: ShownPrice, stated_price: str) -> bool:
    """Whether the shown price is prominent, and the stated one is absent or may be another variant's."""
    is_prominent = shown.has_currency and _is_beside_heading(page, shown, 600)
    return is_prominent and (page.address.variant is not None or not page.prices.mentions(stated_price))


def _is_beside_heading(page: ProductPage, shown: ShownPrice, max_chars: int) -> bool:
    return bool(shown.marks & Mark.PRICE) and abs(shown.start - page.layout.heading_end) < max_chars


def _offer_from_text(page: ProductPage) -> Offer:
    """The price that the page shows, where its metadata has none."""
    if page.stated_product_count > 1 and not page.is_declared_product and not page.buy_buttons:
        raise NoPriceError(f"the page lists {page.stated_product_count} products, and is about none of them")
    shown = page.prices.main
    if shown is None:
        return Offer()
    if not _is_about_one_product(page, shown):
        raise NoPriceError(f"the page shows {quote(shown.text)}, but it is not the page of one product")
    if shown.is_in_range:
        raise NoPriceError(f"the page shows only a range of prices, from {quote(shown.text)}")
    if rivals := page.prices.rivals(shown):
        both = f"{quote(shown.text)} and {quote(rivals[0].text)}"
        shown = page.prices.selected([shown, *rivals])
        # Until a script has run, the pressed button may be the default one whatever the URL names.
        if shown is None or shown.is_in_range or page.address.variant:
            raise NoPriceError(f"the page shows both {both} as prices")
    return Offer(price=shown.price, currency=page.currency_of(shown))


def _is_about_one_product(page: ProductPage, shown: ShownPrice) -> bool:
    if page.is_declared_product or page.is_declared_other:
        return page.is_declared_product
    has_id = shown_id(page.layout) or marked_id(page.layout)
    return bool(has_id or page.buy_buttons or _is_beside_heading(page, shown, 100))
